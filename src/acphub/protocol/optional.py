"""Updates that not every client may get as they are.

They are journaled behind a prefix of their own. So a run of other updates, which is nearly all of
them, goes to any version 1 client without being looked at.
"""

import msgspec

from acphub.protocol import jsonrpc

OPTIONAL_KINDS = frozenset(
    {
        "notice",
        "compaction_update",
        "compaction_summary_chunk",
        "plan_update",
        "plan_removed",
        "subagent_update",
        "session_message",
        "session_message_chunk",
        "config_option_update",
        "cursor_update",
    }
)
OPTIONAL_PREFIX = b'{"method":"session/update","jsonrpc":"2.0","params":'


def as_optional(line: bytes) -> bytes:
    """The same `session/update` notification, behind the prefix."""
    params = msgspec.json.decode(line, type=jsonrpc.Envelope).params
    return b"%s%s}\n" % (OPTIONAL_PREFIX, bytes(params))
