"""Version 2, and version 1 for a client that declares nothing.

Any journal is told as whole messages, and as the same ones however it is cut. Any request is
translated or refused.
"""

from contextlib import suppress
from random import Random
from zlib import crc32

import msgspec

from acphub.dialects.base import Dialect, Opening, Present
from acphub.dialects.v1 import Version1
from acphub.dialects.v2.dialect import Version2
from acphub.protocol import jsonrpc
from acphub.protocol.framer import split_lines
from acphub.protocol.jsonrpc import Envelope, Json, RpcError
from acphub.protocol.shapes import member
from acphub.protocol.updates import update_line
from fuzz import journals
from fuzz.framer import check_fit_to_send
from tests.conversation.test_condense import call, chunk

_SETUP = {
    "cwd": "/p",
    "mcpServers": [{"type": "stdio", "name": "a", "command": "a"}, {"type": "http", "name": "b"}],
    "configOptions": [{"configId": "mode", "type": "id", "value": "plan"}],
}
_REQUESTS: dict[str, Json] = {
    "initialize": {"protocolVersion": 2, "info": {"name": "a"}, "capabilities": {"auth": {}}},
    "session/new": _SETUP,
    "session/resume": {"sessionId": "s", "replayFrom": {"type": "start"}, **_SETUP},
    "session/load": {"sessionId": "s", "_meta": {"acphub": {"position": 1}}},
    "session/prompt": {"sessionId": "s", "prompt": [], "idempotencyKey": "k"},
    "session/set_config_option": {"sessionId": "s", "configId": "a", "type": "id", "value": "b"},
    "session/request_permission": {
        "sessionId": "s",
        "toolCall": call("c", content=[{"type": "diff", "path": "/a", "newText": "a"}]),
        "_meta": {"acphub": {"subagent": "child"}},
    },
}
SEEDS = [*journals.SEEDS, b"".join(jsonrpc.request(1, *each) for each in _REQUESTS.items())]
_SUBAGENTS = [update_line("child", each) for each in (chunk("Looking"), call("c"))]


class _Journal(list[bytes]):
    def lines(self, session_id: str, start: int, end: int) -> list[bytes]:
        return (self if session_id == "s" else _SUBAGENTS)[start:end]

    def settings(self, session_id: str) -> Json:
        return {"modes": {"currentModeId": "a", "availableModes": [{"id": "a"}, {"id": "plan"}]}}

    def told(self, dialect: Dialect, opening: Opening, step: int) -> list[object]:
        narrator, data, position = dialect.narrator("s", self), b"", 0
        assert narrator
        narrator.begin(opening, position)
        while position < len(self):
            piece, count = narrator.tell(
                self[position : position + step], range(position, len(self))
            )
            data, position = data + piece, position + count
        lines = split_lines(data + narrator.reach(opening, Present()))
        for line in lines:
            check_fit_to_send(line)
        return list(map(msgspec.json.decode, lines))


def check(data: bytes) -> None:
    journal, random = _Journal(journals.journal_of(data)), Random(crc32(data))
    opening = random.choice(list(Opening))
    for dialect in (Version2(), Version1({})):
        whole = journal.told(dialect, opening, len(journal))
        assert journal.told(dialect, opening, random.randint(1, 5)) == whole
    for message in map(jsonrpc.decode_envelope, split_lines(data)):
        if isinstance(message, Envelope) and message.method and message.is_request:
            with suppress(RpcError):
                _check_request(message.method, message.params)


def _check_request(method: str, raw: msgspec.Raw) -> None:
    params = jsonrpc.decode_params(raw, Json)
    if method == "session/request_permission":
        msgspec.json.encode(Version2().ask(method, params | {"sessionId": "s"}))
    # Without `info`, a client is taken for one of version 1.
    elif method != "initialize" or member(params, "info"):
        Version2().request(method, raw)
