import pytest

from tests.support.real_agents import RealAgents


@pytest.fixture
def real(tmp_path, agent):
    """The real agent that the test's `agent` parameter names."""
    with RealAgents(tmp_path, [agent]) as agents:
        yield agents
