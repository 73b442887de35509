"""Costs in rows, through a real hub."""

import json

from tests.search.library import fill, json_lines, used
from tests.support.processes import until
from tests.support.scripted_agent import steps

NOON = 1_790_000_000_000


def costs(hub):
    rows = json_lines(hub.acphub("ls", "--json"))
    return {row["name"] or row["sessionId"]: (row["cost"], row.get("unpriced")) for row in rows}


def spending(model, **usage):
    meta = {"quota": {"model_usage": [{"model": model}]}}
    return ["respond", {"result": {"stopReason": "end_turn", "usage": usage, "_meta": meta}}]


def figure(amount):
    cost = {"amount": amount, "currency": "USD"}
    return ["update", {"sessionUpdate": "usage_update", "used": 1, "size": 2, "cost": cost}]


async def test_rows_follow_the_prices_in_config_toml(hub):
    await fill(
        hub,
        {"id": "known", "entries": [used(NOON, "claude-opus-4-5", output=100_000)]},
        {"id": "house", "entries": [used(NOON, "house-1.5", output=100_000)]},
        {"id": "none", "entries": [used(NOON, output=0)]},
    )
    before = hub.acphub("info", "known", "--json").stdout
    assert costs(hub) == {"known": (2.5, None), "house": (None, 100_000), "none": (None, None)}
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


async def test_a_live_turn_has_its_cost_at_once(hub):
    def turn(*arguments):
        hub.acphub(*arguments[:-1], json.dumps(arguments[-1]), check=True)

    counted = spending("claude-opus-4-5", inputTokens=10**6, outputTokens=0, totalTokens=10**6)
    turn("run", "--name", "counts", [counted])
    assert costs(hub)["counts"] == (5, None)
    turn("run", "--name", "figure", [figure(0.25)])
    assert costs(hub)["figure"] == (0.25, None)
    hub.restart()
    turn("send", "figure", [figure(1)])
    assert "$1.00" in hub.acphub("info", "figure").stdout

    # A client that does not ask to wait gets it unasked.
    client = await hub.connect()
    await client.result(client.start(session := await client.new(), steps(counted)))
    await until(
        lambda: hub.call("_acphub/info", {"session": session})["session"]["_meta"]["acphub"]["cost"]
    )
