"""What a turn adds to a session's usage, however the agent counts."""

from itertools import accumulate
from random import Random

import pytest

from acphub.hub.session.usage import meter_turn, note_cost
from acphub.protocol.rows import Tokens
from acphub.store.records import Process, Record


@pytest.fixture
def record():
    record = Record(id="s", cwd="/")
    record.run.process = Process("first", {})
    return record


def report(record, *turns):
    for given, output in turns:
        meter_turn(record, {"usage": {"inputTokens": given, "outputTokens": output}}, None)
    return record.tokens.input, record.tokens.output


def conversation(random):
    """Each turn's input, output and tool calls. Every request sends all that came before."""
    context = random.randrange(3000, 20_000)
    for _ in range(12):
        given = output = 0
        for _ in range(requests := random.choice([1, 1, 2, 9])):
            said = random.randrange(1, 500)
            given, output, context = given + context, output + said, context + said + 200
        yield given, output, requests - 1


@pytest.mark.parametrize("as_totals", [False, True])
def test_both_ways_of_counting_give_the_true_sum(as_totals):
    for seed in range(300):
        record = Record(id="s", cwd="/")
        given, output, calls = zip(*conversation(Random(seed)), strict=True)
        told = (accumulate(given), accumulate(output)) if as_totals else (given, output)
        for *counts, record.tool_calls in zip(*told, accumulate(calls), strict=True):
            found = report(record, counts)
        assert found == (sum(given), sum(output)), seed


@pytest.mark.parametrize(
    ("turns", "total"),
    [
        ([(100, 10), (250, 30)], (250, 30)),
        ([(100, 10), (250, 30), (250, 30), (450, 31)], (450, 31)),
        ([(100, 10), (100, 10)], (200, 20)),
        ([(9000, 10), (9100, 30)], (18_100, 40)),
        ([(100, 10), (250, 30), (90, 5), (900, 50)], (1340, 95)),
        # A total that starts again, as after /clear.
        ([*((100 * n, n) for n in range(1, 7)), (50, 1), (120, 2)], (720, 8)),
    ],
)
def test_running_totals_are_not_summed(record, turns, total):
    assert report(record, *turns) == total


def test_a_total_may_start_again_with_its_process(record):
    report(record, (100, 10), (250, 30))
    record.run.process = Process("second", {})
    assert report(record, (200, 5), (410, 9)) == (660, 39)


def test_an_agent_that_is_known_to_count_turns_is_summed(record):
    record.run.program = "OpenCode"
    assert report(record, (100, 10), (250, 30)) == (350, 40)


def test_each_model_of_a_turn_counts_and_the_agent_s_figure_covers_all(record):
    def spent(model, given):
        counts = {"inputTokens": given, "cachedInputTokens": 7, "outputTokens": 1}
        return {"model": model, "token_count": counts | {"totalTokens": given + 8}}

    quota = {"model_usage": [spent("big", 500), spent("small", 20)]}
    result = {"usage": {"inputTokens": 0, "outputTokens": 0}, "_meta": {"quota": quota}}
    note_cost(record.run, {"amount": 2, "currency": "USD"})
    found = [(it.model, it.tokens, it.cost, it.covers) for it in meter_turn(record, result, "auto")]
    assert found == [
        ("small", Tokens(20, 7, None, 1), None, 0),
        ("big", Tokens(500, 7, None, 1), 2, 1),
    ]


def test_the_agent_s_figure_is_a_running_total(record):
    def costs(amount, currency="USD"):
        note_cost(record.run, {"amount": amount, "currency": currency})
        return [used.cost for used in meter_turn(record, {}, None)]

    assert [costs(1), costs(1), costs(3.5), costs(9, "EUR"), costs(2)] == [[1], [], [2.5], [], [2]]
    record.tokens = Tokens(5)  # A turn in the agent's own terminal was imported.
    assert [costs(7), costs(8)] == [[], [1]]
