"""What a document is to the store: new, grown, moved, rewritten, or a copy of what it has."""

import os
from collections.abc import Iterator
from types import GenericAlias
from typing import Any, BinaryIO, Literal

import apsw
import msgspec

from acphub.protocol import events, updates
from acphub.protocol.framer import split_lines
from acphub.protocol.limits import MIB
from acphub.protocol.messages import decode_entries
from acphub.store import archive, catalogue, imports
from acphub.store.archive import Original
from acphub.store.batches import stored_data
from acphub.store.database import value_of
from acphub.store.imports import Transcript
from acphub.store.records import Record
from acphub.transcripts.documents import Document, Recognised
from acphub.transcripts.formats import FORMATS
from acphub.transcripts.formats.base import Format, Origin
from acphub.transcripts.messages import Outcome
from acphub.transcripts.recorder import KnownTurn, Story, digest

# A longer file that has grown in place is compared with the archive only at its two ends.
_COMPARED_WHOLE = MIB


class Plan(msgspec.Struct):
    """Where an import starts: at `original.converted`, and at `position` in the journal."""

    session_id: str
    transcript: Transcript
    original: Original
    story: Story
    format: Format
    position: int = 0
    replaces: int = 0


class Left(Exception):
    """There is nothing to import, for this reason."""

    def __init__(self, outcome: Outcome, session_id: str = "") -> None:
        self.outcome = outcome
        self.session_id = session_id


def saved_state(story: Story, format: Format) -> bytes:
    return msgspec.msgpack.encode((story, format))


def restored_state(transcript: Transcript) -> tuple[Story, Format]:
    kind: Any = GenericAlias(tuple, (Story, FORMATS[transcript.format]))
    state: tuple[Story, Format] = msgspec.msgpack.decode(transcript.state, type=kind)
    return state


class Matcher:
    def __init__(self, db: apsw.Connection, *, while_busy: bool) -> None:
        self._db = db
        self._while_busy = while_busy
        self._renamed = imports.renamed_sessions(db)

    def plan(self, document: Document, found: Recognised, *, again: bool) -> Plan:
        """Raises `Left`, or `OSError`."""
        self._db.execute("BEGIN")  # One snapshot for all of it.
        try:
            return self._plan(document, found, again)
        finally:
            self._db.execute("COMMIT")

    def _plan(self, document: Document, found: Recognised, again: bool) -> Plan:
        db, name, file = self._db, found.identity.session_id, document.file
        fresh = Plan(
            name,
            Transcript(name, 0, found.format.name),
            Original(name, 0, found.identity.segment, file.path, file.modified),
            Story(),
            found.format(),
        )
        known = imports.transcript(db, name)
        key = known.session if known else self._renamed.get(name)
        key = key or value_of(db, "SELECT key FROM sessions WHERE id = ?", name)
        record = catalogue.read(db, key) if key else None
        if key is None or record is None:
            if imports.is_removed(db, name) and not again:
                raise Left("removed")
            return fresh
        if record.status in ("running", "waiting") and not self._while_busy:
            raise Left("busy", record.id)
        if record.peer:
            raise Left("duplicate")
        end = value_of(
            db,
            "SELECT position + count FROM batches WHERE session = ? ORDER BY position DESC LIMIT 1",
            key,
        )
        plan = msgspec.structs.replace(fresh, session_id=record.id, position=end or 0)
        if known is None:
            return self._beside_journal(plan, key, record)
        story, format = restored_state(known)
        if hosted := list(_turns(db, key, known.position)):
            story.known_turns += [KnownTurn(turn.start, turn.end) for turn in hosted]
            story.is_shared, story.in_turn, story.may_end = True, False, False
        fresh.replaces = 0 if story.is_shared or self._while_busy else key
        if type(format) is not found.format:
            return self._other_format(plan, fresh, known, record)
        plan.transcript, plan.story, plan.format = known, story, format
        return self._same_format(document, plan, fresh)

    def _beside_journal(self, plan: Plan, key: int, record: Record) -> Plan:
        """The hub has the session from elsewhere. Archive the file, and add only other turns."""
        if plan.format.origin is not Origin.TRANSCRIPT:
            raise Left("duplicate")
        turns = [KnownTurn(0, record.created_at), *_turns(self._db, key, 0)]
        plan.story = Story(known_turns=turns, muted=True, is_shared=True)
        plan.transcript.session = key
        return plan

    def _other_format(self, plan: Plan, fresh: Plan, known: Transcript, record: Record) -> Plan:
        ours, theirs = FORMATS[known.format], plan.format
        if ours.agent and theirs.agent and ours.agent != theirs.agent:
            raise OSError(f"its id {known.id} belongs to a session of {ours.agent}")
        if ours.origin is Origin.OUTPUT and theirs.origin is not Origin.OUTPUT and fresh.replaces:
            return fresh
        plan.transcript.version = known.version
        return self._beside_journal(plan, known.session, record)

    def _same_format(self, document: Document, plan: Plan, fresh: Plan) -> Plan:
        file, format = document.file, plan.format
        originals = archive.originals(self._db, plan.transcript.id)
        rivals = [each for each in originals if each.segment == fresh.original.segment]
        for original in rivals:
            with document.open() as content:
                relation = self._compare(content, original, document)
            if relation == "continues":
                original.path, original.modified = file.path, max(file.modified, original.modified)
                plan.original = original
                return plan
            if relation == "is_part":
                raise Left("unchanged" if original.path == file.path else "duplicate")
        here = [each for each in rivals if each.path == file.path]
        if not rivals or (format.origin is Origin.OUTPUT and not here):
            plan.original.number = len(originals)
            return plan
        [rewritten, *_] = here or rivals
        # Of two copies that differ, the later one counts. A database's path ends in `#ID`.
        is_later = file.modified >= rewritten.modified
        if not (here or is_later) and os.path.exists(rewritten.path.partition(b"#ses")[0]):
            raise Left("duplicate")
        plan.original.number = rewritten.number
        if format.is_rewritten:
            return plan
        if fresh.replaces and len(originals) == 1:
            return fresh
        if format.origin is not Origin.TRANSCRIPT:
            raise Left("duplicate")
        # The journal has more than this file can give back, so it stays as it is.
        plan.story.known_turns.append(KnownTurn(0, plan.story.at))
        plan.story.muted, plan.format = True, fresh.format
        return plan

    def _compare(
        self, content: BinaryIO, original: Original, document: Document
    ) -> Literal["continues", "is_part", "differs"]:
        end, file = original.converted, document.file
        spans = [(0, end)]
        has_grown = file.path == original.path and file.size > original.size
        if has_grown and end > _COMPARED_WHOLE and content.seekable():
            spans = [(0, 1024), (end - 1024, end)]
        for start, stop in spans:
            if start:
                content.seek(start)
            for expected in archive.read_original(self._db, original, start, stop):
                actual = content.read(len(expected))
                if actual != expected:
                    return "is_part" if expected.startswith(actual) else "differs"
        return "continues"


def _turns(db: apsw.Connection, key: int, position: int) -> Iterator[KnownTurn]:
    """The turns that begin in a journal from `position` on."""
    rows: list[Any] = db.execute(
        "SELECT id, position, packed FROM batches"
        " WHERE session = ? AND position + count > ? AND NOT plain ORDER BY position",
        (key, position),
    ).fetchall()
    turn = None
    for row_id, start, packed in rows:
        lines = split_lines(stored_data(db, row_id, packed))[max(position - start, 0) :]
        wanted = [x for x in lines if x.startswith(events.EVENT_PREFIX) or b'"user_mes' in x]
        for entry in decode_entries(wanted):
            if isinstance(entry, events.TurnStarted):
                yield (turn := KnownTurn(entry.at, entry.at))
            elif turn and isinstance(entry, events.TurnEnded):
                turn.end = entry.at
            elif turn and turn.prompt is None and isinstance(entry, updates.UserMessageChunk):
                turn.prompt = digest(entry.content.text or "")
