"""One document, from where its last import stopped, as steps for the hub to commit."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, Literal, NamedTuple

import msgspec

from acphub.protocol.events import EVENT_PREFIX, TurnEnded, TurnStarted
from acphub.protocol.limits import MIB
from acphub.protocol.messages import decode_entries
from acphub.protocol.rows import Outcome, outcome_for
from acphub.protocol.updates import ContentBlock
from acphub.store.archive import MAX_CHUNK_BYTES, Chunk
from acphub.store.batches import Packed, batches_of
from acphub.transcripts.documents import Document, Recognised, Records, pieces
from acphub.transcripts.formats.look_alikes import agent_by_place
from acphub.transcripts.jsonl import MAX_LINE_BYTES
from acphub.transcripts.matching import Plan, saved_state
from acphub.transcripts.messages import Step, Summary
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming, digest

# Compressing is most of an import. The default takes 70% longer, to save 9% of the bytes.
_ZSTD_LEVEL = 1
_PROMPT_CHARACTERS = 500


class Unpacked(NamedTuple):
    """A step, and what is yet to be compressed for it. Any thread may do that."""

    step: Step
    lines: list[bytes]
    start: int
    pieces: list[bytes]

    def pack(self) -> Step:
        step = self.step
        step.summary.last_turn = _last_turn(self.lines)
        step.batches = [Packed.of(batch, _ZSTD_LEVEL) for batch in batches_of(self.lines)]
        start, parts, lines = self.start, self.pieces, self.lines
        if sum(map(len, parts)) > MAX_CHUNK_BYTES:
            lines = []
        elif parts:
            parts = [b"".join(parts)]
        for part in parts:
            step.chunks.append(Chunk.of(start, part, step.position, lines))
            start += len(part)
        return step


class Conversion:
    """`is_uncounted` says whether no session has counted a request yet, and notes it."""

    def __init__(
        self,
        document: Document,
        found: Recognised,
        plan: Plan,
        is_uncounted: Callable[[int], bool],
        recall: Callable[[str], list[ContentBlock]] | None = None,
    ) -> None:
        self._document = document
        self._path = document.path
        self._found = found
        self._plan = plan
        self._is_uncounted = is_uncounted
        self._requests: list[int] = []
        self._out = Recorder(plan.session_id, plan.story, self._claim, document.file.modified)
        self._out.recall = recall or self._out.recall
        self.unknown_kinds, self.left_out = self._out.unknown_kinds, self._out.left_out
        self.lines = self.malformed = self.unfinished = 0
        #: Whether anything reached the journal.
        self.has_written = False

    def steps(self, *, final: bool) -> Iterator[Unpacked]:
        """Each piece is held back until the next is read, so a small file is a single step."""
        original, is_one_value = self._plan.original, self._found.is_one_value
        records = Records(is_one_value=is_one_value, at_start=not original.converted)
        original.size = original.converted
        held: list[bytes] = []
        story, format = self._plan.story, self._plan.format
        story.agent = story.agent or agent_by_place(format.name, self._path)
        format.begin(self._found.identity)
        with self._document.open() as file:
            _skip(file, original.converted)
            for piece in pieces(file):
                # A new session's row needs its first record, which a document has only at its end.
                if held and (self.lines or self._plan.position or original.size > MAX_LINE_BYTES):
                    yield self._step(held)
                    held = []
                held.append(piece)
                self._read(records.feed(piece))
                original.size += len(piece)
                if piece.endswith(b"\n") and not is_one_value:
                    original.converted = original.size
            # No part of a JSON object is one itself, so a last line that decodes is whole.
            last = list(records.finish())
            if final or all(type(record) is dict for _, record in last):
                self._read(last)
                original.converted = original.size
            else:
                self.unfinished = 1
            self._out.guarded(lambda _: format.pause(self._out, self._path), None)
            self._out.pause(final=final)
            # An agent that starts and gets no prompt leaves a file that is no session.
            if self._plan.transcript.version or self._plan.position or self._out.output.lines:
                yield self._step(held)

    def end_turn(self) -> Unpacked:
        """A step that reads nothing, and ends the turn that the transcript left unfinished."""
        self._out.pause(final=True)
        return self._step([])

    def _read(self, records: Iterable[tuple[bytes, Any]]) -> None:
        out, read, path = self._out, self._plan.format.read, self._path
        for out.source_line, record in records:
            self.lines += 1
            if type(record) is dict:
                out.guarded(read, record, out, path)
            else:
                self.malformed += 1
        out.source_line = b""

    def _claim(self, request: str) -> bool:
        key = digest(request)
        if is_ours := self._is_uncounted(key):
            self._requests.append(key)
        return is_ours

    def _step(self, held: list[bytes]) -> Unpacked:
        plan, story, output = self._plan, self._plan.story, self._out.take()
        modified = self._document.file.modified
        summary = Summary(
            session_id=plan.session_id,
            agent=story.agent or plan.format.agent or None,
            look_alike=story.agent if plan.format.agent else None,
            parent=plan.parent,
            name=story.name,
            cwd=story.cwd,
            title=story.title,
            title_is_chosen=story.naming > Naming.PROMPT,
            earlier_title=plan.title,
            created_at=story.created_at or modified,
            updated_at=story.updated_at or story.created_at or modified,
            tokens=output.tokens,
            tool_calls=output.tool_calls,
            recent_calls=list(story.recent_calls),
            prompts=output.prompts,
            last_prompt=output.last_prompt[:_PROMPT_CHARACTERS],
        )
        position, plan.position = plan.position, plan.position + len(output.lines)
        plan.transcript = msgspec.structs.replace(
            plan.transcript,
            version=plan.transcript.version + 1,
            state=saved_state(story, plan.format),
            abandoned_at=self._out.abandoned_at(),
        )
        original = msgspec.structs.replace(plan.original)
        step = Step(plan.transcript, position, plan.replaces, summary, original, self._requests)
        step.replaced_end = plan.replaced_end
        self._requests, plan.replaces, plan.title = [], 0, story.title
        self.has_written |= bool(output.lines)
        return Unpacked(step, output.lines, original.size - sum(map(len, held)), held)


def _last_turn(lines: list[bytes]) -> Outcome | Literal["unended"] | None:
    for line in reversed(lines):
        if line.startswith(EVENT_PREFIX) and b'"turn_' in line:
            match decode_entries([line])[0]:
                case TurnStarted():
                    return "unended"
                case TurnEnded(stop_reason=reason, error=error):
                    return outcome_for(reason, has_error=error is not None)
    return None


def _skip(file: BinaryIO, size: int) -> None:
    if file.seekable():
        file.seek(size)
    else:
        while size and (skipped := file.read(min(size, MIB))):
            size -= len(skipped)
