"""Journals for the targets that read one."""

from random import Random

import msgspec

from acphub.hub.agent.output import Other, Updates, sort
from acphub.protocol import events
from acphub.protocol.framer import DECODE_ERRORS, Framer
from acphub.protocol.optional import OPTIONAL_KINDS, as_optional
from acphub.protocol.updates import update_line
from tests.conversation.test_condense import call, chunk, random_line, update

_TERMINAL = {"terminal_id": "t", "cwd": "/p", "data": "out\n", "exit_code": 0}
_DIFF = {"type": "diff", "path": "/a", "oldText": "a\nb\n", "newText": "a\nc\n"}
_FLAG = {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": True}
_GROUP = {"group": "g", "name": "G", "options": [{"value": "a", "name": "A"}]}
_TEXT = {"type": "text", "text": "x"}
_RARER_UPDATES = {
    "plan_update": {"plan": {"type": "markdown", "planId": "p", "content": "First"}},
    "plan_removed": {"planId": "p"},
    "notice": {"severity": "warning", "title": "Mind", "description": "this"},
    "compaction_update": {"compactionId": "c", "status": "in_progress", "summary": [_TEXT]},
    "compaction_summary_chunk": {"compactionId": "c", "content": _TEXT},
    "subagent_update": {"sessionId": "child", "title": "Look", "state": {"state": "idle"}},
    "session_message": {"senderSessionId": "s", "recipientSessionId": "child", "content": [_TEXT]},
    "available_commands_update": {"availableCommands": [{"name": "a", "input": {"hint": "b"}}]},
    "current_mode_update": {"currentModeId": "plan"},
    "config_option_update": {
        "configOptions": [_FLAG, _FLAG | {"id": "m", "type": "select", "options": [_GROUP]}]
    },
}
_UPDATES = [
    call("e", rawInput={"file_path": "/a"}, locations=[{"path": "/a", "line": 3}], content=[_DIFF]),
    update("e", content=[_DIFF | {"_meta": {"kind": "modify", "acphub": {"oldPath": "/b"}}}]),
    call("t", _meta=dict.fromkeys(["terminal_info", "terminal_output"], _TERMINAL)),
    update("t", status="completed", _meta={"terminal_exit": _TERMINAL}),
    chunk("Done"),
]
_EVENTS: list[events.Event] = [
    events.TurnStarted("1", "me", at=1),
    events.Asked("a", "session/request_permission", {}, at=1),
    events.Answered("a", "me", {}, at=1),
    events.SubagentWrote("child", 0, 2, at=1),
    events.TurnWithdrawn("2", "me", [_TEXT], at=1),
    events.TurnEnded("1", "end_turn", at=1),
]

SEEDS = [
    *(b"".join(map(random_line, [Random(seed)] * 20)) for seed in range(3)),
    b"".join(update_line("s", each) for each in _UPDATES),
    b"".join(update_line("s", {"sessionUpdate": k} | v) for k, v in _RARER_UPDATES.items()),
    b"".join(events.event_line("s", each) + update_line("s", chunk("a")) for each in _EVENTS),
]


def journal_of(data: bytes) -> list[bytes]:
    """What a journal would hold of these lines: an agent's notifications, and events."""
    framer, lines = Framer(), []
    for found in sort([*framer.feed(data), *framer.finish()], strip_cr=b"\r" in data):
        if isinstance(found, Updates):
            for line, route in zip(found.lines, found.routes, strict=True):
                is_optional = route.params.update.session_update in OPTIONAL_KINDS
                lines.append(as_optional(line) if is_optional else line)
        elif isinstance(found, Other) and found.message.method and not found.message.is_request:
            lines.append(found.line)
    return [line for line in lines if _is_representable(line)]


def _is_representable(line: bytes) -> bool:
    """The checks compare decoded values, which a number such as 1e999 has none of."""
    try:
        msgspec.json.decode(line)
    except DECODE_ERRORS:
        return False
    return True
