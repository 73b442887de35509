"""What a format says happened, written down as journal lines."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from acphub.protocol import events, updates
from acphub.protocol.jsonrpc import Code, ErrorObject
from acphub.protocol.rows import RecentToolCall, Tokens
from acphub.protocol.text import one_line
from acphub.protocol.updates import ContentBlock, Location, ToolContent, text_block
from acphub.transcripts.recording import known
from acphub.transcripts.recording.content import string
from acphub.transcripts.recording.counts import Counts, context, dollars
from acphub.transcripts.recording.injected import Tagged, Tags
from acphub.transcripts.recording.story import Naming, Story, milliseconds
from acphub.transcripts.recording.tools import describe_call, plan_entries

#: Who `turn_started` names as the sender of an imported prompt.
SENDER = "transcript"
#: A turn that has been silent for this long is over: its agent crashed or was killed.
ABANDONED_MILLISECONDS = 3_600_000

_TITLE_LENGTH = 100
_CALL_TITLE_LENGTH = 200
_SLASH_COMMAND = re.compile(r"/[\w:.-]+(?:\s|$)")
_RECENT_CALLS = 3
_MAX_OPEN_CALLS = 256
_MAX_KINDS = 100
_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)
# What a hub puts before a prompt, for an agent that lacks the session's context.
_END_OF_SUMMARY = "\n</earlier-conversation>"
_LINE_END = b"}}\n"

_encode = msgspec.json.Encoder().encode


class Output(msgspec.Struct):
    """What the records since the last `take` came to."""

    lines: list[bytes] = []
    tokens: Tokens | None = None
    tool_calls: int = 0
    prompts: int = 0
    last_prompt: str = ""


class Recorder:
    """Turns one transcript's story into `session/update` lines and the hub's events.

    Whatever order it is told things in, each turn and each call that it begins gets an end.
    `claim` says whether the usage of a model request is yet to be counted, in any session.
    `fallback_time` dates a transcript that has no times.
    """

    def __init__(
        self, session_id: str, story: Story, claim: Callable[[str], bool], fallback_time: int
    ) -> None:
        self.session_id = session_id
        self.story = story
        self.claim = claim
        #: The result that an earlier reading gave a call, for one whose side file is gone.
        self.recall: Callable[[str], list[ContentBlock]] = lambda call_id: []
        self.output = Output()
        self.unknown_kinds = Counter[str]()
        self.left_out = Counter[str]()
        #: The line that the current record came from.
        self.source_line = b""
        self._fallback_time = fallback_time
        self._stamp: object = None
        self._line_start = updates.update_line(session_id, {}).removesuffix(b"{}" + _LINE_END)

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

    # The session

    def time(self, stamp: object) -> None:
        """The current record's time: ISO text, or Unix milliseconds."""
        if stamp != self._stamp and (at := milliseconds(stamp)):
            self._stamp, self.story.at = stamp, at
            self.story.created_at = self.story.created_at or at

    def folder(self, cwd: object) -> None:
        """The first folder is the session's: an agent looks for its transcript under that one."""
        if not self.story.cwd and isinstance(cwd, str):
            self.story.cwd = cwd

    def model(self, name: object, provider: object = None) -> None:
        if name and isinstance(name, str):
            self.story.model = name
        if provider and isinstance(provider, str):
            self.story.provider = provider

    def title(self, text: object, naming: Naming) -> None:
        """Of two titles from one source, the first prompt stays, and the latest name."""
        story = self.story
        is_better = naming > story.naming or naming == story.naming > Naming.PROMPT
        if is_better and isinstance(text, str) and text.strip():
            story.title, story.naming = one_line(text, _TITLE_LENGTH), naming

    def unknown(self, kind: object) -> None:
        _tally(self.unknown_kinds, kind)

    def leave_out(self, kind: object) -> None:
        """Count something of a known kind that only the archive will have."""
        _tally(self.left_out, kind)

    # What people do

    def typed(
        self, content: list[ContentBlock], tags: Tags
    ) -> tuple[list[ContentBlock], list[Tagged]]:
        """A user message without the elements that were injected into it, and those."""
        typed, injected = [], []
        for block in content:
            text, found = tags.split(block.text or "")
            injected += found
            if not found:
                typed.append(block)
            elif text:
                typed.append(text_block(text))
        return typed, injected

    def prompt(self, content: list[ContentBlock], *, precision: int = 0) -> None:
        """`precision` is by how many milliseconds the format's times may be early."""
        if content and _END_OF_SUMMARY in (content[0].text or ""):
            self.leave_out("summary")
            rest = (content[0].text or "").rpartition(_END_OF_SUMMARY)[2].strip()
            content = [text_block(rest), *content[1:]] if rest else content[1:]
        if not content:
            return
        story = self.story
        if story.unanswered or story.open_calls:
            self.cut_off()
        self.end_turn()
        story.prompts += 1
        story.muted = (
            bool(story.known_prompts)
            and known.take(story.known_prompts, content, story.at, precision)
        ) or self._is_restated()
        text = next(
            (block.text for block in content if block.text and not block.text.isspace()), ""
        )
        if not story.muted:
            self.output.prompts, self.output.last_prompt = self.output.prompts + 1, text
        self._begin_turn()
        story.unanswered = True
        for block in content:
            self._update(updates.UserMessageChunk(block, f"t{story.turns}"))
        if story.naming < Naming.PROMPT:
            self._name_after(text)

    def shell(self, command: object) -> None:
        """The user ran a command, as with `!ls`."""
        self.prompt([text_block("!" + string(command).strip())])
        self.may_end()

    def shell_output(self, text: object, *, failed: object = False) -> None:
        if text or failed:
            self._aside("Output", "execute", string(text or ""), failed, None)
        self.may_end()

    def command_output(self, text: str) -> None:
        """What a slash command printed, without the model."""
        self.note(text.strip())
        self.story.command = None
        self.may_end()

    # What the agent does

    def answer(self, content: list[ContentBlock], *, continues: bool = False) -> None:
        self._say(updates.AgentMessageChunk, content, continues)
        if content and self.story.naming is Naming.NONE:
            self.title(content[0].text, Naming.STAND_IN)

    def thought(self, text: object, *, continues: bool = False) -> None:
        if text:
            self._say(updates.AgentThoughtChunk, [text_block(string(text))], continues)

    def tool_call(self, call_id: object, name: object, given: Any) -> None:
        story = self.story
        if call_id in story.open_calls:
            return
        call = describe_call(string(call_id), string(name), given, story.cwd)
        self._in_turn()
        self._update(call)
        self.count_call(call)
        if len(story.open_calls) >= _MAX_OPEN_CALLS:
            self._interrupt(next(iter(story.open_calls)))
        story.open_calls[call.tool_call_id] = bool(call.content)
        if call.kind == "think" and isinstance(given, dict):
            self.plan(given.get("todos") or given.get("plan"))

    def count_call(self, call: updates.ToolFields) -> None:
        if not self.story.muted:
            self.output.tool_calls += 1
            recent = self.story.recent_calls
            recent.append(RecentToolCall(call.tool_call_id, call.title, call.kind, call.status))
            del recent[:-_RECENT_CALLS]

    def tool_input(self, call_id: str, name: str, given: Any) -> None:
        """A call's whole input, once it is known."""
        if call_id in self.story.open_calls:
            call = describe_call(call_id, name, given, self.story.cwd)
            self._update(updates.ToolCallUpdate(**msgspec.structs.asdict(call)))
            self.story.open_calls[call_id] = bool(call.content)
            self._revise_recent(call_id, title=call.title, kind=call.kind)

    def tool_changes(self, call_id: str, diffs: list[ToolContent]) -> None:
        """What a call did to files, in place of what its input said."""
        if diffs and call_id in self.story.open_calls:
            paths = dict.fromkeys(string(diff.path) for diff in diffs)
            locations = list(map(Location, paths))
            self._update(
                updates.ToolCallUpdate(call_id, kind="edit", content=diffs, locations=locations)
            )
            self.story.open_calls[call_id] = True

    def tool_subagent(self, call_id: object, subagent: object) -> None:
        if call_id in self.story.open_calls and subagent:
            meta = {"acphub": {"subagent": string(subagent)}}
            self._update(updates.ToolCallUpdate(string(call_id), meta=meta))

    def tool_result(
        self,
        call_id: object,
        content: list[ContentBlock],
        *,
        failed: object = False,
        subagent: object = None,
    ) -> None:
        update = updates.ToolCallUpdate(string(call_id), status="failed" if failed else "completed")
        has_diffs = self.story.open_calls.pop(update.tool_call_id, None)
        if has_diffs is None:
            # Its turn was taken to be over, so readers have let go of the call.
            for call in self.story.recent_calls:
                if call.tool_call_id == call_id:
                    update.title, update.kind = call.title, call.kind
        elif has_diffs and not failed:
            # An update's content replaces the call's, and the diffs must stay.
            update.raw_output = "\n".join(block.text or "" for block in content) or None
            content = []
        if content or (has_diffs and failed):
            update.content = [ToolContent("content", block) for block in content]
        if subagent and isinstance(subagent, str):
            update.meta = {"acphub": {"subagent": subagent}}
        self._update(update)
        self._revise_recent(update.tool_call_id, status=update.status)

    def report(
        self, title: str, text: object, *, failed: object = False, subagent: object = None
    ) -> None:
        """News that nobody typed: a background task's result, or another agent's message."""
        may_end = self.story.may_end or not self.story.in_turn
        self._aside(title, "think", string(text or "").strip(), failed, subagent)
        if may_end:
            self.may_end()

    def plan(self, steps: object) -> None:
        if isinstance(steps, list):
            self._update(updates.Plan(plan_entries(steps)))

    def usage(
        self,
        spent: Counts,
        model: object = None,
        *,
        request: Counts | None,
        cost: object = None,
        cache_write_hour: int = 0,
        web_searches: int = 0,
    ) -> None:
        """`request` has the counts of the whole request that `spent` is of. None is for a sum."""
        story, cost = self.story, None if cost is None else dollars(cost)
        is_counted = story.is_copy or (story.muted and not story.is_announced)
        if (any(spent) or cost or web_searches) and not is_counted:
            tokens = Tokens(*spent) if any(spent) else Tokens()
            used = events.TokensUsed(
                tokens,
                model if model and isinstance(model, str) else story.model,
                provider=story.provider,
                context=request and context(request),
                cache_write_hour=cache_write_hour or None,
                web_searches=web_searches or None,
                service=story.service,
                cost=cost,
                at=self._now(),
            )
            self._write_event(used)
            self.count_tokens(tokens)

    def count_tokens(self, tokens: Tokens) -> None:
        self.output.tokens = self.output.tokens + tokens if self.output.tokens else tokens

    def note(self, text: object, level: str = "info") -> None:
        if text:
            self._event(events.Noted(string(text), level, at=self._now()))

    def compacted(self) -> None:
        self.note("The agent compacted its context.")

    def rewound(self) -> None:
        self.end_turn()
        self.note("Rewound: the conversation goes on from an earlier point.")

    # How turns end

    def may_end(self) -> None:
        """For formats that do not mark the end of a turn: this could be it."""
        self.story.may_end = self.story.in_turn

    def pause(self, *, final: bool = False) -> None:
        """The transcript has no more for now, or with `final` for good."""
        if self.story.may_end or final or 0 < self.abandoned_at() <= events.now():
            self.cut_off()
        known.forget_before(self.story.known_prompts, self.story.at)

    def abandoned_at(self) -> int:
        """When the journal's unfinished turn counts as over, or 0 if it has none."""
        is_open = self.story.in_turn and not self.story.muted
        return min(self._now(), events.now()) + ABANDONED_MILLISECONDS if is_open else 0

    def fail(self, error: object) -> None:
        self._in_turn()
        self.end_turn(error=error or "The turn failed.")

    def end_turn(self, reason: str = "end_turn", error: object = None) -> None:
        # A turn that is closed by the next prompt ended with its own last record.
        is_done = reason == "end_turn" and not error
        self._end(reason, error, self.story.updated_at if is_done else self._now())

    def cut_off(self) -> None:
        """No more of the turn will come, and nothing has said how it ended."""
        self._end("end_turn" if self.story.may_end else "cancelled", None, self.story.updated_at)

    def _end(self, reason: str, error: object, at: int) -> None:
        story = self.story
        if story.in_turn:
            for call_id in list(story.open_calls):
                self._interrupt(call_id)
            ended = events.TurnEnded(f"t{story.turns}", reason, at=at)
            if error:
                ended.stop_reason, ended.error = None, ErrorObject(Code.INTERNAL_ERROR, str(error))
            self._event(ended)
            story.in_turn = story.may_end = story.unanswered = False
            story.command = None

    def _is_restated(self) -> bool:
        story = self.story
        if story.is_announced:
            return True
        return story.at <= story.known_until if story.at else story.prompts <= story.known_count

    def _interrupt(self, call_id: str) -> None:
        del self.story.open_calls[call_id]
        meta = {"acphub": {"interrupted": True}}
        self._update(updates.ToolCallUpdate(call_id, status="failed", meta=meta))
        self._revise_recent(call_id, status="failed")

    def _revise_recent(self, call_id: str, **fields: str | None) -> None:
        recent = self.story.recent_calls
        for index, call in enumerate(recent):
            if call.tool_call_id == call_id:
                recent[index] = msgspec.structs.replace(call, **fields)

    def _name_after(self, prompt: str) -> None:
        if self.story.is_copy:
            self.title(prompt, Naming.COPIED)
        elif prompt.startswith("!") or _SLASH_COMMAND.match(prompt):
            self.title(prompt, Naming.COMMAND)
            self.story.command = one_line(prompt, _TITLE_LENGTH) if prompt[0] == "/" else None
        else:
            self.title(prompt, Naming.PROMPT)

    def _aside(self, title: str, kind: str, text: str, failed: object, subagent: object) -> None:
        """It shows and is searched as a finished call, though the agent made none."""
        self._in_turn()
        self.story.messages += 1
        call = updates.ToolCall(
            f"aside{self.story.messages}",
            one_line(title, _CALL_TITLE_LENGTH),
            kind,
            "failed" if failed else "completed",
            [ToolContent("content", text_block(text))] if text else None,
            meta={"acphub": {"aside": True}},
        )
        if subagent and isinstance(subagent, str):
            call.meta = {"acphub": {"aside": True, "subagent": subagent}}
        self._update(call)

    def _now(self) -> int:
        return self.story.at or self._fallback_time

    def _begin_turn(self) -> None:
        self.story.turns += 1
        self.story.in_turn = True
        self._event(events.TurnStarted(f"t{self.story.turns}", SENDER, at=self._now()))

    def _in_turn(self) -> None:
        story = self.story
        if not story.in_turn:
            self._begin_turn()
        elif story.command:
            self.title(story.command, Naming.PROMPT)
            story.command = None
        story.may_end = story.unanswered = False

    def _say(self, kind: type[updates.Chunk], content: list[ContentBlock], continues: bool) -> None:
        if content:
            self._in_turn()
            self.story.messages += not continues
            for block in content:
                self._update(kind(block, f"m{self.story.messages}"))

    def _update(self, update: Any) -> None:
        if not self.story.muted:
            # As `update_line`, without its scan for line ends, which only raw JSON can have.
            self.output.lines.append(b"".join((self._line_start, _encode(update), _LINE_END)))
            self.story.updated_at = self.story.at or self._fallback_time

    def _event(self, event: events.Event) -> None:
        if not self.story.muted:
            self._write_event(event)

    def _write_event(self, event: events.Event) -> None:
        self.output.lines.append(events.event_line(self.session_id, event))
        self.story.updated_at = event.at


def is_aside(call: updates.ToolFields) -> bool:
    match call.meta:
        case {"acphub": {"aside": True}}:
            return True
    return False


def _tally(kinds: Counter[str], kind: object) -> None:
    name = str(kind or "(no type)")
    if name not in kinds:
        name = one_line(name, 80) if len(kinds) < _MAX_KINDS else "(others)"
    kinds[name] += 1
