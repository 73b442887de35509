"""Reading a session anew from its archive, around the entries that the archive cannot give back."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from io import BytesIO

import apsw
import msgspec

from acphub.protocol import events, updates
from acphub.protocol.messages import decode_entries
from acphub.protocol.rows import Tokens
from acphub.protocol.updates import ContentBlock
from acphub.store import archive, catalogue, imports
from acphub.store.archive import Original
from acphub.store.batches import BATCH_BYTES, read_batches, stored_end
from acphub.store.imports import READERS, Transcript
from acphub.store.records import Record
from acphub.transcripts import hosted
from acphub.transcripts.conversion import Conversion, Unpacked
from acphub.transcripts.documents import Document, Recognised, is_one_value, records_of
from acphub.transcripts.formats.base import Identity, Origin
from acphub.transcripts.matching import Plan, restored_state, resumed_state
from acphub.transcripts.messages import Reread, Step
from acphub.transcripts.opening import as_file
from acphub.transcripts.recording.recorder import SENDER, Recorder, is_aside
from acphub.transcripts.recording.story import Naming, Story, milliseconds
from acphub.transcripts.sources import File

_RECORDED_EVENTS = (events.TurnStarted, events.TurnEnded, events.TokensUsed, events.Noted)


class Rereading:
    """The steps that make a session again, from an empty journal. Raises `OSError`.

    The hub's own turns are kept line for line, and so is any imported turn that the archive no
    longer has, as when the agent rewrote its file without it. They go in by their times.
    """

    def __init__(
        self, db: apsw.Connection, transcript_id: str, is_uncounted: Callable[[int, int], bool]
    ) -> None:
        with db:
            transcript, record = _stored(db, transcript_id)
            self._originals = archive.originals(db, transcript_id)
            #: What the steps hold for.
            self.basis = Reread(
                transcript_id,
                record.id,
                transcript.session,
                transcript.version,
                stored_end(db, transcript.session),
            )
        self._db, self._record, self._old = db, record, transcript
        self._is_uncounted = partial(is_uncounted, transcript.session)
        self._old_story, format = restored_state(transcript)
        self._format = type(format)
        self._identity = Identity(transcript_id, record.parent)
        #: The hub made the session, or took it from another source, and had all that came before.
        is_ours = self._old_story.created_at in (0, record.created_at)
        self._known_until = 0 if is_ours else record.created_at
        self._recalled = 0

    def steps(self) -> Iterator[Unpacked]:
        old, story = self._old_story, Story(known_until=self._known_until)
        story.cwd, story.is_shared, story.muted = old.cwd, old.is_shared, bool(self._known_until)
        if old.naming >= Naming.AGENT:
            # It may have come from a file beside the transcript, which is not archived.
            story.title, story.naming = old.title, old.naming
        is_only_imported = not old.is_shared and self.basis.end == self._old.position
        if is_only_imported and not self._format.is_rewritten and len(self._originals) == 1:
            yield from self._converted(story)
            return
        times = self._times()
        story.is_shared |= hosted.take_in(story, (line for _, line in self._kept(times)))
        yield from _renumbered(_merged(self._converted(story), self._kept(times)))

    def _document(self, original: Original) -> Document:
        def content() -> Iterator[bytes]:
            size = 0
            for piece in archive.read_original(self._db, original):
                size += len(piece)
                yield piece
            if size != original.size:
                raise OSError("its archive lacks a part")

        at = self._record.updated_at if original.number else self._record.created_at
        file = File(original.path, original.size, at, "")
        return Document(file, lambda: nullcontext(as_file(content())))

    def _converted(self, story: Story) -> Iterator[Unpacked]:
        old, record = self._old, self._record
        transcript = Transcript(old.id, 0, old.format, old.version, readers=READERS)
        plan = Plan(record.id, transcript, self._originals[0], story, self._format(), record.parent)
        plan.title = self._old_story.title
        segments = set()
        for original in self._originals:
            is_version = original.segment in segments and self._format.origin is Origin.TRANSCRIPT
            if is_version and not self._format.is_rewritten:
                plan.go_on_after_known(self._format())
                story.known_count = 0  # Without times, keep both.
            segments.add(original.segment)
            plan.original = msgspec.structs.replace(original, converted=0, size=0)
            document = self._document(original)
            found = Recognised(self._format, self._identity, is_one_value(document))
            conversion = Conversion(document, found, plan, self._is_uncounted, self._recall)
            yield from conversion.steps(final=False)

    def _times(self) -> "array[int]":
        """The time of each record in the archive, in order."""
        clock = _Clock()
        for document in map(self._document, self._originals):
            format, path = self._format(), document.path
            for record in records_of(document):
                clock.guarded(format.read, record, clock, path)
        return array("q", sorted(clock.times))

    def _kept(self, times: "array[int]") -> Iterator[tuple[int, bytes]]:
        """The old lines that the archive does not account for, each with its turn's time."""

        def is_archived(at: int) -> bool:
            index = bisect_left(times, at)
            return at > self._known_until and (
                not times or times[index : index + 1] == array("q", [at])
            )

        # Whether the latest turn is one that the archive gives again, and whether it has ended.
        is_imported, in_turn, at = not self._known_until, False, 0
        for line in self._old_lines(0):
            if not line.startswith(events.EVENT_PREFIX):
                if not is_imported or not (in_turn or b'"toolCallId"' in line[:500]):
                    yield at, line
                continue
            event = decode_entries([line])[0]
            if isinstance(event, events.TurnStarted):
                is_imported, in_turn, at = (
                    event.by == SENDER and is_archived(event.at),
                    True,
                    event.at,
                )
                is_kept = not is_imported
            elif isinstance(event, events.TurnEnded):
                is_kept, in_turn = not (is_imported and in_turn), False
            elif not isinstance(event, _RECORDED_EVENTS):
                is_kept = True
            elif in_turn:
                is_kept = not is_imported
            else:
                is_kept, at = not (is_archived(event.at) and (times or is_imported)), event.at
            if isinstance(event, events.TurnQueued) and not in_turn:
                at = event.at
            if is_kept:
                yield at, line

    def _old_lines(self, position: int) -> Iterator[bytes]:
        for batch in read_batches(self._db, self.basis.session, position):
            if batch.position >= self.basis.end:
                break
            yield from batch.between(position, self.basis.end).lines()

    def _recall(self, call_id: str) -> list[ContentBlock]:
        """Results are asked for in the journal's order."""
        mark = msgspec.json.encode(call_id)
        for position, line in enumerate(self._old_lines(self._recalled), self._recalled):
            if mark in line[:500]:
                entry = decode_entries([line])[0]
                if isinstance(entry, updates.ToolCallUpdate) and entry.content:
                    self._recalled = position + 1
                    return [part.content for part in entry.content if part.content]
        return []


class _Clock(Recorder):
    """Takes down times, and nothing else."""

    def __init__(self) -> None:
        all_known = Story(known_until=2**62, known_count=2**62, muted=True)
        super().__init__("", all_known, lambda _: False, 0)
        self.times = array("q")

    def time(self, stamp: object) -> None:
        super().time(stamp)
        if at := milliseconds(stamp):
            self.times.append(at)


def turn_ending(db: apsw.Connection, transcript_id: str) -> Unpacked:
    """The step that ends a transcript's unfinished turn. Raises `OSError`."""
    with db:
        transcript, record = _stored(db, transcript_id)
        original = archive.originals(db, transcript_id)[-1]
        story, format = resumed_state(db, transcript)
        position = stored_end(db, transcript.session)
    plan = Plan(record.id, transcript, original, story, format, record.parent, position)
    plan.title = story.title
    document = Document(File(original.path, 0, record.updated_at, ""), BytesIO)
    found = Recognised(type(format), Identity(transcript_id), False)
    return Conversion(document, found, plan, lambda _: False).end_turn()


def _stored(db: apsw.Connection, transcript_id: str) -> tuple[Transcript, Record]:
    transcript = imports.transcript(db, transcript_id)
    if transcript is None or (record := catalogue.read(db, transcript.session)) is None:
        raise OSError("the session was removed")
    return transcript, record


def _merged(converted: Iterator[Unpacked], kept: Iterator[tuple[int, bytes]]) -> Iterator[Unpacked]:
    """Puts the kept lines before the first converted turn that is later."""
    waiting = next(kept, None)

    def kept_until(at: float, step: Step) -> Iterator[Unpacked]:
        nonlocal waiting
        while waiting and waiting[0] <= at:
            lines, size = [], 0
            while waiting and waiting[0] <= at and size < BATCH_BYTES:
                lines.append(waiting[1])
                size += len(waiting[1])
                waiting = next(kept, None)
            yield _beside(step, lines, counts=True)

    step = None
    for unpacked in converted:
        step, lines, done = unpacked.step, unpacked.lines, 0
        for index, line in enumerate(lines):
            if waiting and line.startswith(events.EVENT_PREFIX):
                event = decode_entries([line])[0]
                if isinstance(event, events.TurnStarted) and waiting[0] <= event.at:
                    yield _beside(step, lines[done:index], counts=False)
                    yield from kept_until(event.at, step)
                    done = index
        yield unpacked._replace(lines=lines[done:])
    assert step is not None
    yield from kept_until(float("inf"), step)


def _renumbered(steps: Iterator[Unpacked]) -> Iterator[Unpacked]:
    """Turns that were missed move the later ones' numbers, by which they are undone."""
    started = 0
    for unpacked in steps:
        for index, line in enumerate(unpacked.lines):
            event = decode_entries([line])[0] if line.startswith(events.EVENT_PREFIX) else None
            started += isinstance(event, events.TurnStarted)
            if isinstance(event, events.FilesChanged):
                event.number = started
                unpacked.lines[index] = events.event_line(unpacked.step.summary.session_id, event)
        yield unpacked


def _beside(step: Step, lines: list[bytes], *, counts: bool) -> Unpacked:
    """A step that only adds lines. With `counts`, their usage and calls go to the session's row."""
    summary = msgspec.structs.replace(step.summary, tokens=None, tool_calls=0, recent_calls=[])
    for entry in decode_entries(lines) if counts else ():
        if isinstance(entry, events.TokensUsed):
            summary.tokens = (summary.tokens or Tokens()) + entry.tokens
        summary.tool_calls += isinstance(entry, updates.ToolCall) and not is_aside(entry)
    return Unpacked(Step(step.transcript, 0, 0, summary, step.original, []), lines, 0, [])
