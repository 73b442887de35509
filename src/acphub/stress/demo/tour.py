"""The answer to an ordinary prompt: a scripted bug fix that shows each kind of update."""

import os

from acphub.protocol.jsonrpc import Json
from acphub.stress.demo.turn import Turn
from acphub.stress.workloads import tool_call, tool_output

_STEPS = ("Reproduce the failing test", "Fix the rounding in total()", "Run the tests again")

_WHOLE_FILE = {"_meta": {"kind": "modify"}}
_BEFORE = '''\
def total(prices, tax_rate):
    """The amount due, with tax."""
    subtotal = sum(prices)
    return round(subtotal * (1 + tax_rate), 2)
'''
_AFTER = '''\
from decimal import ROUND_HALF_UP, Decimal


def total(prices, tax_rate):
    """The amount due, with tax."""
    subtotal = sum(Decimal(str(price)) for price in prices)
    due = subtotal * (1 + Decimal(str(tax_rate)))
    return due.quantize(Decimal("0.01"), ROUND_HALF_UP)
'''
_FAILING = """\
...F........
FAILED tests/test_invoice.py::test_half_cent - assert 2.62 == Decimal('2.63')
1 failed, 11 passed in 0.21s
"""
_SUMMARY = """\
## Fixed

`total()` now rounds **half a cent up**, and all 12 tests pass.

| Price | Tax | Before | After |
| --- | --- | --- | --- |
| €2.50 | 5% | €2.62 | €2.63 |
| €19.99 | 20% | €23.99 | €23.99 |

```python
>>> total([2.50], 0.05)
Decimal('2.63')
```

"""
_INVITATION = """\
I am the demo agent: this was a script, and no file has changed. Things to try:

- `/permission` plays this turn again, and asks you before the edit.
- `/burst` sends 179 MB in one turn.
- `/help` lists the rest.
"""
_CHOICES = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "always", "name": "Always allow edits", "kind": "allow_always"},
    {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
]


def tour(turn: Turn, *, ask: bool) -> None:
    path = os.path.join(turn.session.cwd, "shop", "invoice.py")
    turn.think(
        "There is a failing test in this project. I will run it first, "
        "and read the code only once I know what goes wrong."
    )
    _plan(turn, done=0)
    turn.say("I'll start by running the tests.")
    _use(turn, "pytest -q", "execute", _FAILING, rawInput={"command": "pytest -q"})
    _use(turn, "Read shop/invoice.py", "read", _BEFORE, locations=[{"path": path, "line": 1}])
    turn.think(
        "2.50 × 1.05 is exactly 2.625, and round() takes a tie to the even digit. "
        "Money wants Decimal, with ties going up."
    )
    _plan(turn, done=1)
    turn.say("`round()` takes 2.625 down to the even cent. `Decimal` can round it up instead.")
    if turn.session.settings["mode"] == "plan":
        turn.say("\n\nI am in plan mode, so I stop here. Set the mode to `auto` to see the edit.")
    elif _edit(turn, path, ask=ask):
        _plan(turn, done=2)
        passing = "............\n12 passed in 0.19s\n"
        _use(turn, "pytest -q", "execute", passing, rawInput={"command": "pytest -q"})
        _plan(turn, done=3)
        turn.say(_SUMMARY + _INVITATION)
    else:
        turn.say("You rejected the edit, so I left `shop/invoice.py` as it is.")


def _plan(turn: Turn, done: int) -> None:
    states = ["completed"] * done + ["in_progress"] + ["pending"] * len(_STEPS)
    entries = [
        {"content": step, "priority": "medium", "status": state}
        for step, state in zip(_STEPS, states, strict=False)
    ]
    turn.send({"sessionUpdate": "plan", "entries": entries})


def _call_id() -> str:
    return f"call-{os.urandom(6).hex()}"


def _use(turn: Turn, title: str, kind: str, output: str, **fields: object) -> None:
    call_id = _call_id()
    turn.send(tool_call(call_id, title, kind, **fields))
    turn.pause(0.15)
    turn.send(tool_output(call_id, output))


def _edit(turn: Turn, path: str, *, ask: bool) -> bool:
    call: Json = {
        "toolCallId": _call_id(),
        "title": "Edit shop/invoice.py",
        "kind": "edit",
        "status": "pending",
        "locations": [{"path": path}],
        "content": [
            {"type": "diff", "path": path, "oldText": _BEFORE, "newText": _AFTER} | _WHOLE_FILE
        ],
    }
    turn.send({"sessionUpdate": "tool_call", **call})
    allowed = not ask or _permitted(turn, call)
    turn.pause(0.1)
    status = "completed" if allowed else "failed"
    turn.send(
        {"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"], "status": status}
    )
    return allowed


def _permitted(turn: Turn, call: Json) -> bool:
    answer = turn.ask("session/request_permission", {"toolCall": call, "options": _CHOICES})
    outcome = answer.get("outcome")
    choice = outcome.get("optionId") if isinstance(outcome, dict) else None
    if choice == "always" and turn.session.settings["mode"] != "auto":
        turn.session.configure("mode", "auto")
        turn.send({"sessionUpdate": "current_mode_update", "currentModeId": "auto"})
        options = turn.session.config_options()
        turn.send({"sessionUpdate": "config_option_update", "configOptions": options})
    return choice in ("allow", "always")
