"""A local session's row, as the fleet gets it."""

import msgspec

from acphub.fleet.bus import wire
from acphub.fleet.bus.subjects import slot_of
from acphub.fleet.bus.wire import Question, Queued, Row
from acphub.fleet.masking.secrets import Secrets
from acphub.fleet.membership import Level
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import KIB
from acphub.protocol.standin import shortened
from acphub.store.journal import Journal

_LONGEST_ID = KIB
_LONGEST_QUEUE = 100
# (characters of a string, items of a list), tried in turn until a row fits in a message.
_CUTS = ((16 * KIB, 200), (KIB, 20))


def shared_id(session_id: str, secrets: Secrets) -> str:
    """A session's own id, or its hash if it is very long or looks like a secret."""
    is_fit = len(session_id) <= _LONGEST_ID and secrets.mask_value(session_id) == session_id
    return session_id if is_fit else slot_of(session_id)


def row_of(journal: Journal, session_id: str, epoch: str, level: Level, secrets: Secrets) -> Row:
    """At `list` it has no text from a prompt, an answer or a tool call: masking is not enough."""
    assert level != "none"
    record, run = journal.record, journal.record.run
    row = Row(
        *(session_id, epoch, level, record.cwd, record.status),
        *(max(record.created_at, 0), max(record.updated_at, 0)),
        *(record.agent, record.name),
        parent=record.parent and shared_id(record.parent, secrets),
        tool_calls=record.tool_calls,
        tokens=record.tokens,
        cost=record.cost,
        unpriced=record.unpriced,
        archived=record.archived,
        project=record.project,
        forked_from=record.forked_from and shared_id(record.forked_from, secrets),
        outcome=record.outcome,
        started_by=next((shared_id(it, secrets) for it in record.lineage[:1] if it), None),
        unread=record.unread if level == "control" else None,
    )
    if level != "list":
        row.title, row.recent_tool_calls = record.title, list(record.recent_tool_calls)
        row.branch, row.changes, row.limit = record.branch, record.changes, record.limit
        asks = record.asks
        row.questions = [Question(key, ask.at, ask.method, ask.params) for key, ask in asks.items()]  # type: ignore[arg-type]
        row.turn = run.turn.id if run.turn else None
        row.queue = [
            Queued(turn.id, turn.by, turn.at, turn.preview, turn.phase == "held")
            for turn in run.queue[:_LONGEST_QUEUE]
        ]
        row.modes, row.models = run.modes, run.models
        row.config_options = run.config_options
    return row


def pack_row(row: Row, secrets: Secrets, limit: int) -> bytes:
    """A row in one message. Long values are cut if need be, and only after masking."""
    data = wire.pack(row, secrets)
    if len(data) <= limit:
        return data
    fields: Json = msgspec.to_builtins(secrets.mask_value(row))
    for characters, items in _CUTS:
        data = wire.pack(msgspec.convert(shortened(fields, characters, items), Row), secrets)
        if len(data) <= limit:
            return data
    cwd = fields["cwd"][:KIB]
    stub = Row(row.id, row.epoch, row.share, cwd, row.status, row.created_at, row.updated_at)
    stub.length = row.length
    return wire.pack(stub, secrets)


def read_row(data: bytes, slot: str) -> Row:
    """Raises `wire.Unreadable`."""
    row, _ = wire.unpack(data, Row)
    if slot_of(row.id) != slot:
        raise wire.Unreadable("a row is under another session's key")
    row.digest = wire.digest(data)
    return row
