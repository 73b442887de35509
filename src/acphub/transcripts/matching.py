"""What a document is to the store: new, grown, moved, rewritten, or a copy of what it has."""

import os
from copy import copy
from functools import cached_property
from types import GenericAlias
from typing import Any, BinaryIO, Literal

import apsw
import msgspec

from acphub.protocol.limits import MIB
from acphub.protocol.rows import Tokens
from acphub.store import archive, catalogue, imports
from acphub.store.archive import Original
from acphub.store.batches import stored_end, turn_lines
from acphub.store.imports import READERS, Transcript
from acphub.store.records import Record
from acphub.transcripts import hosted
from acphub.transcripts.documents import Document, Recognised, records_of
from acphub.transcripts.formats import FORMATS
from acphub.transcripts.formats.base import Format, Origin
from acphub.transcripts.messages import Verdict
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Story

# A longer file that has grown in place is compared with the archive only at its two ends.
_COMPARED_WHOLE = MIB


class Plan(msgspec.Struct):
    """Where an import starts: at `original.converted`, and at `position` in the journal."""

    session_id: str
    transcript: Transcript
    original: Original
    story: Story
    format: Format
    #: The hub's id for the session that started this one.
    parent: str | None = None
    position: int = 0
    #: As in `Step`.
    replaces: int = 0
    replaced_end: int = 0
    #: The title that the transcript has given the session's row.
    title: str | None = None

    def go_on_after_known(self, format: Format) -> None:
        """Read another version of the file from its start, and take only its later turns."""
        story, self.format = self.story, format
        story.known_until, story.known_count = story.at, story.prompts
        story.prompts, story.muted = 0, True


class Left(Exception):
    """There is nothing to import, for this reason."""

    def __init__(self, verdict: Verdict, session_id: str = "") -> None:
        self.verdict = verdict
        self.session_id = session_id


def saved_state(story: Story, format: Format) -> bytes:
    return msgspec.msgpack.encode((story, format))


def restored_state(transcript: Transcript) -> tuple[Story, Format]:
    kind: Any = GenericAlias(tuple, (Story, FORMATS[transcript.format]))
    state: tuple[Story, Format] = msgspec.msgpack.decode(transcript.state, type=kind)
    return state


def resumed_state(db: apsw.Connection, transcript: Transcript) -> tuple[Story, Format]:
    """The saved state, and in it the turns that the hub has made since."""
    story, format = restored_state(transcript)
    # An earlier release kept the hub's turns in another form.
    start = transcript.position if transcript.readers == READERS or not story.is_shared else 0
    if hosted.take_in(story, turn_lines(db, transcript.session, start)):
        story.is_shared, story.in_turn, story.may_end, story.open_calls = True, False, False, {}
    return story, format


class Matcher:
    """For one job. It only reads the store, and the hub checks that each plan still holds."""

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
        parent = found.identity.parent
        if parent in self._renamed:
            renamed = catalogue.read(db, self._renamed[parent])
            parent = renamed.id if renamed else parent
        fresh = Plan(
            name,
            Transcript(name, 0, found.format.name),
            Original(name, 0, found.identity.segment, file.path),
            Story(),
            found.format(),
            parent,
        )
        known = imports.transcript(db, name)
        key = known.session if known else self._renamed.get(name)
        key = key or catalogue.key_of(db, name)
        # Claude announces `agent-ID` as `ID`.
        announced_as = name.removeprefix("agent-")
        key = key or (self._announced.get(announced_as) if parent else None)
        record = catalogue.read(db, key) if key else None
        if key is None or record is None:
            kin = (parent, announced_as, f"{parent}:subagent:{name}") if parent else ()
            if not again and any(imports.is_removed(db, each) for each in (name, *kin)):
                raise Left("removed", name)
            if parent:  # The hub may yet hear of it.
                self._wait_for_parent(parent, announced_as)
            return fresh
        if record.parent and record.is_announced:
            self._wait_for_parent(record.parent, record.id)
        if record.status in ("running", "waiting") and not self._while_busy:
            raise Left("busy", record.id)
        if record.peer:
            raise Left("duplicate")
        plan = msgspec.structs.replace(
            fresh, session_id=record.id, position=stored_end(db, key), original=copy(fresh.original)
        )
        if known is None:
            return self._beside_journal(plan, key, record)
        story, format = resumed_state(db, known)
        # No file gives back the hub's own turns, or a move to another folder.
        is_ours = story.is_shared or record.run.moved_from is not None
        fresh.replaces = 0 if is_ours or self._while_busy else key
        fresh.replaced_end = plan.position
        if type(format) is not found.format:
            return self._other_format(plan, fresh, known, record)
        plan.transcript, plan.story, plan.format, plan.title = known, story, format, story.title
        return self._same_format(document, plan, fresh, record)

    @cached_property
    def _announced(self) -> dict[str, int]:
        return imports.announced_subagents(self._db)

    def _wait_for_parent(self, parent_id: str, subagent_id: str) -> None:
        """Raises `Left` while the parent's agent, in the hub, may write to the subagent."""
        key = catalogue.key_of(self._db, parent_id)
        parent = catalogue.read(self._db, key) if key else None
        process = parent.run.process if parent else None
        if parent and process and (parent.run.turn or subagent_id in process.open_calls):
            raise Left("busy", parent_id)

    def _beside_journal(self, plan: Plan, key: int, record: Record) -> Plan:
        """The hub has the session from elsewhere. Archive the file, and add only other turns."""
        if plan.format.origin is not Origin.TRANSCRIPT:
            raise Left("duplicate")
        plan.story = Story(known_until=record.created_at, muted=True, is_shared=True)
        plan.story.is_announced = record.is_announced
        hosted.take_in(plan.story, turn_lines(self._db, key, 0))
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

    def _same_format(self, document: Document, plan: Plan, fresh: Plan, record: Record) -> Plan:
        file, format = document.file, plan.format
        originals = archive.originals(self._db, plan.transcript.id)
        rivals = [each for each in originals if each.segment == fresh.original.segment]
        # Each run has an output of its own. Of any other file, only the latest version can go on.
        for original in rivals if format.origin is Origin.OUTPUT else rivals[-1:]:
            with document.open() as content:
                relation = self._compare(content, original, document)
            if relation == "continues":
                original.path, plan.original = file.path, original
                return plan
            if relation == "is_part":
                raise Left("unchanged" if original.path == file.path else "duplicate")
        plan.original.number = len(originals)
        if not rivals:
            return plan
        if format.origin is Origin.OUTPUT:
            # The next run may have written over the last one's file. Only the usage tells.
            is_alone = fresh.replaces and [each.path for each in originals] == [file.path]
            if is_alone and record.tokens and record.tokens == _survey(document, fresh)[1]:
                return fresh
            return plan
        if len(rivals) < len(originals):
            fresh.replaces = 0
        return _rewritten(document, rivals[-1], plan, fresh)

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


def _rewritten(document: Document, last: Original, plan: Plan, fresh: Plan) -> Plan:
    """The document differs from `last`. It takes that one's place only if it spans as much."""
    is_here, ours = last.path == document.file.path, plan.story
    if is_here and plan.format.is_rewritten:
        plan.original.number = last.number
        return plan
    theirs, _ = _survey(document, fresh)
    if is_here and not ours.at and theirs.title != ours.title:
        # No times tell how the two relate, and they do not even begin alike.
        ours.known_count = ours.prompts = 0
        return plan
    has_start = theirs.created_at <= ours.created_at
    is_whole = has_start and (theirs.at >= ours.at if ours.at else theirs.turns >= ours.turns)
    has_more = (theirs.at, theirs.turns) > (ours.at, ours.turns)
    if is_here:
        is_wanted = is_whole or has_more
    elif has_start:
        is_wanted = has_more or (is_whole and plan.format.is_rewritten)
    else:
        # An excerpt has nothing that its source will not bring.
        is_wanted = has_more and not os.path.exists(last.path)
    if not is_wanted:
        raise Left("unchanged" if is_here else "duplicate")
    if is_whole:
        plan.original.number = last.number
    if plan.format.is_rewritten:
        return plan
    if is_whole and fresh.replaces:
        return fresh
    if plan.format.origin is Origin.EXPORT:
        raise Left("duplicate")
    # The journal has more than this file can give back, so it stays, and gets only later turns.
    if theirs.created_at <= ours.at:
        plan.go_on_after_known(fresh.format)
    return plan


def _survey(document: Document, fresh: Plan) -> tuple[Story, Tokens | None]:
    """What the document alone comes to."""
    format, path = type(fresh.format)(), document.path
    out = Recorder(fresh.session_id, Story(), lambda _: True, 0)
    for record in records_of(document):
        out.guarded(format.read, record, out, path)
        out.output.lines.clear()
    out.guarded(lambda _: format.pause(out, path), None)
    return out.story, out.output.tokens
