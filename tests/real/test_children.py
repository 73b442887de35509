"""A real agent as the child of another session."""

import pytest

from acphub.client import RpcError, blocking
from acphub.protocol import delegation

pytestmark = pytest.mark.lane


@pytest.mark.parametrize("agent", ["pi"])
def test_an_agent_that_never_asks_is_no_way_around_a_policy(real, agent):
    real.acphub("run", "--agent", "demo", "--name", "parent", "/echo hello")
    with blocking.connect(home=real.root / "hub") as client:
        pid = client.info("parent").agent_pid
        params = {"pid": pid, "cwd": "/", "agent": agent, "prompt": "[mock:chat]"}
        with pytest.raises(RpcError, match="never asks"):
            client.request(delegation.START, params)
        client.load_session("parent").set_policy("allow-all")
        [row] = client.wait(client.request(delegation.START, params)["sessionId"])
        assert row.outcome == "done"
