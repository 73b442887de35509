"""Each check fails against a bridge that is broken in just that way."""

import sys
from pathlib import Path

import pytest

from acphub.stress.probes.wire import Unsuitable
from acphub.stress.scenarios import SCENARIOS, Sizes, run_scenario, verify
from acphub.stress.target import Target

BRIDGE = Path(__file__).with_name("broken_bridge.py")


def bridge(fault):
    return Target(fault, command=[sys.executable, str(BRIDGE), fault])


def failures(fault, scenario, timeout=60):
    found = {}
    for outcome in run_scenario(bridge(fault), scenario, Sizes(0.01), timeout):
        found |= outcome.failures
    return found


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_sound_bridge_passes(scenario):
    assert failures("none", scenario) == {}


def test_a_bridge_may_encode_anew_and_add_fields():
    assert failures("encode-anew", "odd-text") == {}


@pytest.mark.parametrize(
    ("fault", "scenario", "check", "found"),
    [
        ("drop", "chunks", "loss", "lost 1 of 1,000 updates, first 5"),
        ("repeat", "chunks", "duplicates", "repeated 1 updates, first 5"),
        ("swap", "chunks", "order", "1 updates out of order, first 5 after 6"),
        ("alter", "chunks", "integrity", "changed 1 updates, first 5"),
        ("garble", "chunks", "integrity", "1 messages are not JSON-RPC"),
        ("latin-1", "odd-text", "integrity", "changed 5 updates, first 0"),
        ("hoard", "slow-client", "memory", "it buffers the backlog"),
        ("skip-row", "big-list", "loss", "lost 1 of 52 rows, first listed-000003"),
        ("repeat-row", "big-list", "duplicates", "repeated 1 rows, first listed-000003"),
        ("endless-list", "big-list", "duplicates", "the list has no end"),
        ("padded-page", "big-list", "size", "one message of 15."),
        ("own-list-by-offset", "big-list", "duplicates", "repeated 1 rows"),
        ("fragile-input", "malformed", "close", "exited with code 1 and no message"),
    ],
)
def test_a_fault_fails_its_own_check_only(fault, scenario, check, found):
    result = failures(fault, scenario)
    assert list(result) == [check]
    assert found in result[check]


def test_an_update_after_the_response_is_late_and_not_lost():
    assert list(failures("late", "chunks")) == ["order"]


def test_splitting_on_unicode_line_ends_loses_that_update():
    assert failures("split-lines", "odd-text")["loss"] == "lost 1 of 11 updates, first 0"


def test_a_bridge_that_dies_of_its_agents_noise():
    assert failures("fragile-output", "malformed").keys() == {"close", "loss"}


def test_an_exit_is_reported_with_its_message_and_skips_the_replay():
    live, load = run_scenario(bridge("exit"), "burst", Sizes(0.01), 60)
    assert live.failures["close"] == "exited with code 3: queue overflow"
    assert "loss" in live.failures
    assert (load.skipped, load.failures) == ("an earlier failure", {})


def test_a_missing_response_ends_at_the_time_limit():
    assert "timeout" in failures("hang", "chunks", timeout=3)


def test_another_agent_is_never_prompted():
    with pytest.raises(Unsuitable, match="not the demo agent"):
        verify(bridge("another-agent"), 60)
