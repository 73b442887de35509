"""Costs in rows, through a real hub."""

import asyncio
import json

import pytest

from acphub.history import costs as row_costs
from acphub.history.indexing import Indexing
from acphub.protocol.rows import Tokens
from acphub.store.store import open_store
from tests.search.library import append, fill, json_lines, used
from tests.support.processes import until
from tests.support.scripted_agent import steps

NOON = 1_790_000_000_000


def costs(hub):
    hub.acphub("usage", "--wait", check=True)  # On a busy machine, `ls` alone may not wait enough.
    rows = json_lines(hub.acphub("ls", "--json"))
    return {row["name"] or row["sessionId"]: (row["cost"], row.get("unpriced")) for row in rows}


def spending(model, **usage):
    meta = {"quota": {"model_usage": [{"model": model}]}}
    return ["respond", {"result": {"stopReason": "end_turn", "usage": usage, "_meta": meta}}]


def figure(amount):
    cost = {"amount": amount, "currency": "USD"}
    return ["update", {"sessionUpdate": "usage_update", "used": 1, "size": 2, "cost": cost}]


@pytest.mark.slow
async def test_rows_follow_the_prices_in_config_toml(hub):
    await fill(
        hub,
        {"id": "known", "entries": [used(NOON, "claude-opus-4-5", output=100_000)]},
        {"id": "house", "entries": [used(NOON, "house-1.5", output=100_000)]},
        {"id": "none", "entries": [used(NOON, output=0)]},
    )
    assert costs(hub) == {"known": (2.5, None), "house": (None, 100_000), "none": (None, None)}
    before = hub.acphub("info", "known", "--json").stdout
    table = hub.acphub("ls").stdout
    assert "$2.50" in table and "unpriced" in table

    hub.configure(tables='[prices."house-1.5"]\ninput = 1\noutput = 7')
    assert costs(hub)["house"] == (0.7, None)
    assert json_lines(hub.acphub("usage", "--json"))[0]["cost"] == 3.2
    assert hub.acphub("info", "known", "--json").stdout == before
    hub.stop()
    hub.configure()
    hub.start()
    assert costs(hub)["house"] == (None, 100_000)

    for table, complaint in (("input = -1", "input"), ("inptu = 1", "no such setting")):
        hub.configure(tables=f"[prices.x]\n{table}")
        assert complaint in hub.acphub("restart").stderr


@pytest.mark.slow
async def test_a_live_turn_is_priced_by_its_counts_or_the_agent_s_figure(hub):
    def turn(*arguments):
        hub.acphub(*arguments[:-1], json.dumps(arguments[-1]), check=True)

    counted = spending("claude-opus-4-5", inputTokens=10**6, outputTokens=0, totalTokens=10**6)
    turn("run", "--name", "counts", [counted])
    assert costs(hub)["counts"] == (5, None)
    turn("run", "--name", "figure", [figure(0.25)])
    assert costs(hub)["figure"] == (0.25, None)
    hub.restart()
    turn("send", "figure", [figure(1)])
    assert costs(hub)["figure"] == (1, None)
    assert "$1.00" in hub.acphub("info", "figure").stdout

    # A client that does not ask to wait gets it unasked.
    client = await hub.connect()
    await client.result(client.start(session := await client.new(), steps(counted)))
    await until(
        lambda: hub.call("_acphub/info", {"session": session})["session"]["_meta"]["acphub"]["cost"]
    )


async def test_whoever_waits_for_a_row_gets_its_latest_cost(tmp_path, monkeypatch):
    monkeypatch.setattr(row_costs, "_WAIT_SECONDS", 60)
    async with open_store(tmp_path / "acphub.db") as store:
        indexing = Indexing(store, lambda: False, dict)
        rows = row_costs.RowCosts(store, indexing)
        tasks = [asyncio.create_task(run()) for run in (indexing.run, rows.run)]
        try:
            for turn in (1, 2):
                journal = await append(store, "s", used(NOON, "claude-opus-4-5", output=100_000))
                journal.record.tokens = Tokens(output=turn * 100_000)
                journal.save()
                await journal.commit()
                await rows.wait()
                assert journal.record.cost == turn * 2.5
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
