"""The kit finds the known faults of real relays."""

import pytest

from acphub.stress.scenarios import Sizes, run_scenario
from bench import peers
from bench.harness import Bench, Missing

pytestmark = pytest.mark.lane


@pytest.fixture
def failures(tmp_path):
    def run(name, scenario, scale):
        try:
            with peers.peer(name, Bench(tmp_path).environment) as target:
                return [each.failures for each in run_scenario(target, scenario, Sizes(scale), 120)]
        except Missing as error:
            pytest.skip(str(error))

    return run


def test_acpremote_closes_normally_on_a_line_over_a_mebibyte(failures):
    under, over, small = failures(peers.ACPREMOTE, "big-line", 0.2)
    assert under == small == {}
    assert over["close"] == "closed with code 1000 and no reason"


@pytest.mark.parametrize("name", [peers.TYPESCRIPT, peers.TYPESCRIPT_HTTP, peers.PYTHON])
def test_the_sdk_servers_buffer_a_stalled_clients_backlog(failures, name):
    stalled, _ = failures(name, "slow-client", 0.2)
    assert "memory" in stalled


def test_a_plain_pipe_has_no_fault(failures):
    assert failures(peers.WEBSOCKETD, "burst", 0.05) == [{}, {}]
