"""What a format says happened, written down as journal lines."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from enum import IntEnum
from hashlib import blake2b
from typing import Any, TypeAlias

import msgspec

from acphub.protocol import events, updates
from acphub.protocol.jsonrpc import Code, ErrorObject, Json
from acphub.protocol.rows import RecentToolCall, Tokens
from acphub.protocol.text import one_line
from acphub.protocol.updates import ContentBlock, ToolContent, text_block
from acphub.transcripts.content import string
from acphub.transcripts.tools import describe_call, plan_entries

#: Uncached input, cache reads, cache writes and output.
Counts: TypeAlias = tuple[int, int, int, int]
NOTHING: Counts = (0, 0, 0, 0)

#: Who `turn_started` names as the sender of an imported prompt.
SENDER = "transcript"

_TITLE_LENGTH = 100
_BARE_COMMAND = re.compile(r"/[\w:-]+")
_RECENT_CALLS = 3
_MAX_OPEN_EDITS = 64
_MAX_UNKNOWN_KINDS = 100
_YEAR_9999 = 253_370_764_800_000
_MAX_COUNT = 2**40
_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


class Naming(IntEnum):
    """Where a title comes from. A later source replaces an earlier one."""

    NONE = 0
    PROMPT = 1
    SUMMARY = 2
    AGENT = 3
    USER = 4


class KnownTurn(msgspec.Struct, array_like=True):
    """A prompt that was recorded between these times, or that has this digest, is not new."""

    start: int
    end: int
    prompt: int | None = None


class Story(msgspec.Struct, omit_defaults=True):
    """What is known of a session so far. It is saved, so that a later import goes on from it."""

    cwd: str = ""
    #: An export says which agent and name its session had.
    agent: str | None = None
    name: str | None = None
    model: str | None = None
    title: str | None = None
    naming: Naming = Naming.NONE
    created_at: int = 0
    #: The time of the latest record, and of the latest one that reached the journal.
    at: int = 0
    updated_at: int = 0
    turns: int = 0
    messages: int = 0
    in_turn: bool = False
    #: The turn has no more than its prompt.
    unanswered: bool = False
    #: The turn is over, unless more of it follows.
    may_end: bool = False
    recent_calls: list[RecentToolCall] = []
    #: Unfinished calls whose content is diffs.
    open_edits: list[str] = []
    #: Turns that the journal has already, and whether the current one is among them.
    known_turns: list[KnownTurn] = []
    muted: bool = False
    #: The journal has turns that did not come from this transcript.
    is_shared: bool = False


class Output(msgspec.Struct):
    """What the records since the last `take` came to."""

    lines: list[bytes] = []
    tokens: Tokens | None = None
    tool_calls: int = 0
    prompts: int = 0


class Recorder:
    """Turns one transcript's story into `session/update` lines and the hub's events.

    `claim` says whether the usage of a model request is yet to be counted, in any session.
    `fallback_time` dates a transcript that has no times.
    """

    def __init__(
        self, session_id: str, story: Story, claim: Callable[[str], bool], fallback_time: int
    ) -> None:
        self.session_id = session_id
        self.story = story
        self.claim = claim
        self.output = Output()
        self.unknown_kinds = Counter[str]()
        #: The line that the current record came from.
        self.source_line = b""
        self._fallback_time = fallback_time
        self._stamp: object = None

    def take(self) -> Output:
        output, self.output = self.output, Output()
        return output

    def guarded(self, read: Callable[..., None], record: Any, *arguments: Any) -> None:
        """Call `read`. If the record is not shaped as its kind should be, count it and go on."""
        try:
            read(record, *arguments)
        except _WRONG_SHAPE:
            kind = record.get("type") if isinstance(record, dict) else None
            self.unknown(f"{kind or 'a record'} of an unexpected shape")

    def time(self, stamp: object) -> None:
        """The current record's time: ISO text, or Unix milliseconds."""
        if stamp != self._stamp and (at := milliseconds(stamp)):
            self._stamp, self.story.at = stamp, at
            self.story.created_at = self.story.created_at or at

    def folder(self, cwd: object) -> None:
        """The first folder is the session's: an agent looks for its transcript under that one."""
        if not self.story.cwd and isinstance(cwd, str):
            self.story.cwd = cwd

    def model(self, name: object) -> None:
        if name and isinstance(name, str):
            self.story.model = name

    def title(self, text: object, naming: Naming) -> None:
        if isinstance(text, str) and text.strip() and naming >= self.story.naming:
            self.story.title, self.story.naming = one_line(text, _TITLE_LENGTH), naming

    def unknown(self, kind: object) -> None:
        name = one_line(str(kind or "(no type)"), 80)
        known = name in self.unknown_kinds or len(self.unknown_kinds) < _MAX_UNKNOWN_KINDS
        self.unknown_kinds[name if known else "(others)"] += 1

    def prompt(self, content: list[ContentBlock]) -> None:
        if not content:
            return
        story = self.story
        self.end_turn("end_turn" if story.may_end or not story.unanswered else "cancelled")
        story.muted = bool(story.known_turns) and self._is_known(content[0])
        self.output.prompts += not story.muted
        self._begin_turn()
        story.unanswered = True
        for block in content:
            self._update(updates.UserMessageChunk(block, f"t{story.turns}"))
            if not story.naming and not _BARE_COMMAND.fullmatch(block.text or ""):
                self.title(block.text, Naming.PROMPT)

    def answer(self, content: list[ContentBlock], *, continues: bool = False) -> None:
        self._say(updates.AgentMessageChunk, content, continues)

    def thought(self, text: object, *, continues: bool = False) -> None:
        if text:
            self._say(updates.AgentThoughtChunk, [text_block(string(text))], continues)

    def tool_call(self, call_id: object, name: object, given: Any) -> None:
        call = describe_call(string(call_id), string(name), given, self.story.cwd)
        self._in_turn()
        self._update(call)
        self.count_call(call)
        if call.kind == "think" and isinstance(given, dict):
            self.plan(given.get("todos") or given.get("plan"))
        elif call.content:
            self.story.open_edits.append(call.tool_call_id)
            del self.story.open_edits[:-_MAX_OPEN_EDITS]

    def count_call(self, call: updates.ToolFields) -> None:
        if not self.story.muted:
            self.output.tool_calls += 1
            recent = self.story.recent_calls
            recent.append(RecentToolCall(call.tool_call_id, call.title, call.kind, call.status))
            del recent[:-_RECENT_CALLS]

    def tool_input(self, call_id: str, name: str, given: Any) -> None:
        """A call's whole input, once its fragments have arrived."""
        call = describe_call(call_id, name, given, self.story.cwd)
        self._update(updates.ToolCallUpdate(**msgspec.structs.asdict(call)))

    def tool_result(
        self,
        call_id: object,
        content: list[ContentBlock],
        *,
        failed: object = False,
        subagent: str | None = None,
    ) -> None:
        story = self.story
        update = updates.ToolCallUpdate(string(call_id), status="failed" if failed else "completed")
        if call_id in story.open_edits:
            # An update's content replaces the call's, and the diffs must stay.
            story.open_edits.remove(update.tool_call_id)
            if not failed:
                update.raw_output = "\n".join(block.text or "" for block in content) or None
                content = []
        update.content = [ToolContent("content", block) for block in content] or None
        if subagent:
            update.meta = {"acphub": {"subagent": subagent}}
        self._update(update)
        for index, call in enumerate(story.recent_calls):
            if call.tool_call_id == call_id:
                story.recent_calls[index] = msgspec.structs.replace(call, status=update.status)

    def plan(self, steps: object) -> None:
        if isinstance(steps, list):
            self._update(updates.Plan(plan_entries(steps)))

    def usage(self, counts: Counts, model: object = None) -> None:
        if any(counts):
            tokens = Tokens(*[max(each, 0) for each in counts])
            name = model if isinstance(model, str) else self.story.model
            self._event(events.TokensUsed(tokens, name, at=self._now()))
            self.count_tokens(tokens)

    def count_tokens(self, tokens: Tokens) -> None:
        if not self.story.muted:
            self.output.tokens = self.output.tokens + tokens if self.output.tokens else tokens

    def note(self, text: object, level: str = "info") -> None:
        if text:
            self._event(events.Noted(string(text), level, at=self._now()))

    def compacted(self) -> None:
        self.note("The agent compacted its context.")

    def rewound(self) -> None:
        self.end_turn()
        self.note("Rewound: the conversation goes on from an earlier point.")

    def may_end(self) -> None:
        """For formats that do not mark the end of a turn: this could be it."""
        self.story.may_end = self.story.in_turn

    def pause(self) -> None:
        """The transcript has no more for now."""
        story = self.story
        if story.may_end:
            self.end_turn()
        # The agent may be yet to write down the latest of them.
        story.known_turns = [
            KnownTurn(turn.start, turn.end) for turn in story.known_turns if turn.end >= story.at
        ]

    def fail(self, error: object) -> None:
        self._in_turn()
        self.end_turn(error=error or "The turn failed.")

    def end_turn(self, reason: str = "end_turn", error: object = None) -> None:
        story = self.story
        if story.in_turn:
            # A turn that is closed by the next prompt ended with its own last record.
            at = story.updated_at if reason == "end_turn" and not error else self._now()
            ended = events.TurnEnded(f"t{story.turns}", reason, at=at)
            if error:
                ended.stop_reason, ended.error = None, ErrorObject(Code.INTERNAL_ERROR, str(error))
            self._event(ended)
            story.in_turn = story.may_end = story.unanswered = False

    def _is_known(self, first: ContentBlock) -> bool:
        turns, at, text = self.story.known_turns, self.story.at, digest(first.text or "")
        known = next((turn for turn in turns if turn.start <= at <= turn.end), None)
        known = known or next((turn for turn in turns if turn.prompt == text), None)
        if known:
            known.prompt = None
        return known is not None

    def _now(self) -> int:
        return self.story.at or self._fallback_time

    def _begin_turn(self) -> None:
        self.story.turns += 1
        self.story.in_turn = True
        self._event(events.TurnStarted(f"t{self.story.turns}", SENDER, at=self._now()))

    def _in_turn(self) -> None:
        if not self.story.in_turn:
            self._begin_turn()
        self.story.may_end = self.story.unanswered = False

    def _say(self, kind: type[updates.Chunk], content: list[ContentBlock], continues: bool) -> None:
        if content:
            self._in_turn()
            self.story.messages += not continues
            for block in content:
                self._update(kind(block, f"m{self.story.messages}"))

    def _update(self, update: Any) -> None:
        if not self.story.muted:
            self.output.lines.append(updates.update_line(self.session_id, update))
            self.story.updated_at = self._now()

    def _event(self, event: events.Event) -> None:
        if not self.story.muted:
            self.output.lines.append(events.event_line(self.session_id, event))
            self.story.updated_at = event.at


def milliseconds(stamp: object) -> int:
    """ISO text or Unix milliseconds as the latter, or 0 if it is neither."""
    if isinstance(stamp, str):
        try:
            stamp = round(datetime.fromisoformat(stamp).timestamp() * 1000)
        except (ValueError, OverflowError):
            return 0
    return int(stamp) if isinstance(stamp, int | float) and 0 < stamp < _YEAR_9999 else 0


def count(value: object) -> int:
    if value is None:
        return 0
    if isinstance(value, int | float) and 0 <= value < _MAX_COUNT:
        return int(value)
    raise TypeError("expected a count")


def counts(usage: Json, names: tuple[str, str, str, str]) -> Counts:
    uncached, read, written, output = names
    get = usage.get
    return count(get(uncached)), count(get(read)), count(get(written)), count(get(output))


def growth(total: Counts, before: Counts) -> Counts:
    a, b, c, d = (max(new - old, 0) for new, old in zip(total, before, strict=True))
    return a, b, c, d


def added(first: Counts, second: Counts) -> Counts:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3]


def digest(text: str) -> int:
    """A stable 64-bit stand-in for an id."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)
