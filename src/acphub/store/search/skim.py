"""Reading a journal for its messages alone, without decoding the tool output between them."""

import re

from acphub.protocol.limits import KIB
from acphub.protocol.messages import Entry, decode_entries

# A shorter line is as quick to decode.
_LONG_LINE = 2 * KIB
# The start of a tool call or its update as most writers lay it out. Any other is decoded whole.
_TOOL_HEAD = re.compile(
    rb'\{"jsonrpc":"2.0","method":"session/update","params":\{"sessionId":"[^"\\]*",'
    rb'"update":\{"sessionUpdate":"tool_call(?:_update)?","toolCallId":"[^"\\]*"'
)


def skim_entries(lines: list[bytes]) -> list[Entry | None]:
    """As `decode_entries`, but a long tool call may keep only what parts two messages."""
    return decode_entries([line if len(line) < _LONG_LINE else _cut(line) for line in lines])


def _cut(line: bytes) -> bytes:
    head = _TOOL_HEAD.match(line)
    return head[0] + b',"title":"-"}}}\n' if head else line
