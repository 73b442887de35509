"""Journal entries to conversation items, as a stream of changes.

Every item gets one `Began`, any number of `Appended` and `Changed`, and one `Ended`. Items begin in
journal order, and several may be open at once. An entry costs the same however long its item is.
Only a tool call that its reader gives back, for a late update, changes and ends again.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from acphub.conversation.describe import ask_outcome
from acphub.conversation.items import (
    Appended,
    Ask,
    Began,
    Change,
    Changed,
    Ended,
    Item,
    Message,
    Note,
    Plan,
    Subagent,
    Text,
    Thought,
    ToolCall,
    TurnEnd,
    Unknown,
)
from acphub.protocol import events, updates
from acphub.protocol.jsonrpc import Json
from acphub.protocol.messages import Entry
from acphub.protocol.permissions import REQUEST_PERMISSION
from acphub.protocol.rows import Tokens
from acphub.protocol.shapes import objects

#: Past this many open tool calls, questions and subagents, the oldest one ends.
MAX_OPEN_ITEMS = 256
MAX_NAMED_CALLS = 1024
_REQUEST_CHARACTERS = 4000

_T = TypeVar("_T")
_TOOL_FIELDS = (
    "title",
    "name",
    "kind",
    "status",
    "content",
    "locations",
    "raw_input",
    "raw_output",
)
_COMPACTION_NOTES = {
    "in_progress": ("The agent is compacting its context", "info"),
    "completed": ("The agent compacted its context", "info"),
    "cancelled": ("The compaction was cancelled", "info"),
    "failed": ("The agent could not compact its context", "warning"),
}
_CHUNKS = (updates.AgentMessageChunk, updates.AgentThoughtChunk, updates.UserMessageChunk)


class Fold:
    """Folds one session's entries, the first of which is at `position`.

    Items change in place, so look at a change before taking the next one.
    """

    def __init__(
        self, position: int = 0, reopen: Callable[[str], ToolCall | None] = lambda _: None
    ) -> None:
        """`reopen` is asked for the call that an update names, if that has ended or began before
        `position`. What it gives is open again, with no `Began`. Otherwise a `partial` call begins.
        """
        #: The position of the next entry.
        self.position = position
        #: The latest update of each kind that describes the session, such as `usage_update`.
        self.state: dict[str, updates.KnownUpdate] = {}
        self._at_start = position == 0
        self._at: int | None = None
        self._turn: events.TurnStarted | None = None
        self._tokens: Tokens | None = None
        self._changed: events.FilesChanged | None = None
        self._open: dict[tuple[type[Item], str], Item] = {}
        # Items that end when the next one begins: the newest text or plan, and finished tool
        # calls, to which Claude sends a last update after `completed`.
        self._lingering: dict[Item, tuple[type[Item], str] | None] = {}
        self._newest: Item | None = None
        #: A denial is the last thing that has happened.
        self._at_denial = False
        self._chunk_type: type[updates.Chunk] | None = None
        self._message_id: str | None = None
        self._reopen = reopen
        #: What names each recent call, for an update that comes after the call has ended.
        self._names: dict[str, ToolCall] = {}

    def feed(self, entries: Iterable[Entry | None]) -> Iterator[Change]:
        """Take the next entries, one for each position. Exhaust the result before the next call."""
        deltas: list[str] = []
        entry: Any
        for entry in entries:
            if (
                type(entry) is self._chunk_type
                and entry.message_id == self._message_id
                and (text := entry.content.text) is not None
            ):
                deltas.append(text)
                continue
            if deltas:
                yield self._join(deltas)
            if entry is not None:
                yield from self._take(entry)
            self.position += 1
        if deltas:
            yield self._join(deltas)

    def finish(self) -> Iterator[Change]:
        """End the items that are still open, as they stand."""
        yield from self._end_lingering()
        for key in list(self._open):
            yield Ended(self._open.pop(key))

    def _join(self, deltas: list[str]) -> Appended:
        assert self._newest is not None
        appended = Appended(self._newest, self.position, "".join(deltas))
        self.position += len(deltas)
        self._newest.last_position = self.position - 1
        deltas.clear()
        return appended

    def _take(self, entry: Entry) -> Iterable[Change]:
        if isinstance(entry, _CHUNKS):
            return self._chunk(entry)
        if isinstance(entry, updates.ToolCall | updates.ToolCallUpdate):
            return self._tool(entry)
        if isinstance(entry, updates.Plan):
            return self._plan(Plan(entries=entry.entries))
        if isinstance(entry, updates.UnknownUpdate):
            return self._untyped(entry)
        if isinstance(entry, updates.Model):
            self.state[entry.session_update] = entry
            return ()
        self._at = entry.at
        return self._event(entry)

    def _begin(self, item: Item, key: str | None = None) -> Iterator[Change]:
        yield from self._end_lingering()
        item.position = item.last_position = self.position
        item.at = self._at
        self._newest, self._at_start, self._at_denial = item, True, False
        if key is not None:
            yield from self._keep_open(item, key)
        yield Began(item)

    def _keep_open(self, item: Item, key: str) -> Iterator[Change]:
        if len(self._open) >= MAX_OPEN_ITEMS:
            oldest = self._open.pop(next(iter(self._open)))
            self._lingering.pop(oldest, None)
            yield Ended(oldest)
        self._open[type(item), key] = item

    def _whole(self, item: Item) -> Iterator[Change]:
        yield from self._begin(item)
        yield Ended(item)

    def _end_lingering(self) -> Iterator[Change]:
        self._chunk_type = self._newest = None
        for item, key in self._lingering.items():
            if key is None or self._open.pop(key, None) is not None:
                yield Ended(item)
        self._lingering.clear()

    def _change(self, item: Item, values: Json) -> Iterator[Change]:
        item.last_position = self.position
        if changed := _assign(item, values):
            yield Changed(item, changed)

    def _chunk(self, chunk: updates.Chunk) -> Iterator[Change]:
        if type(chunk) is not self._chunk_type or chunk.message_id != self._message_id:
            if chunk.content.text == "":
                return
            item: Text
            if isinstance(chunk, updates.AgentThoughtChunk):
                item = Thought()
            elif isinstance(chunk, updates.UserMessageChunk):
                item = Message(role="user", by=self._turn.by if self._turn else None)
            else:
                item = Message()
            item.message_id, item.partial = chunk.message_id, not self._at_start
            yield from self._begin(item)
            self._lingering[item] = None
            self._chunk_type, self._message_id = type(chunk), chunk.message_id
        assert self._newest is not None
        self._newest.last_position = self.position
        text = chunk.content.text
        yield Appended(self._newest, self.position, chunk.content if text is None else text)

    def _tool(self, update: updates.ToolFields) -> Iterator[Change]:
        key = (ToolCall, update.tool_call_id)
        values, output = _tool_values(update), _terminal_output(update.meta)
        call = self._open.get(key)
        is_update = isinstance(update, updates.ToolCallUpdate)
        if call is None and is_update:
            if not (values or output):
                return
            if call := self._reopen(update.tool_call_id):
                yield from self._keep_open(call, update.tool_call_id)
        # Some agents use an id again once its call has finished.
        if call is not None and (is_update or call not in self._lingering):
            yield from self._change(call, values)
        else:
            ended = self._names.pop(update.tool_call_id, None) if is_update else None
            call = ended or ToolCall(tool_call_id=update.tool_call_id, partial=is_update)
            _assign(call, values)
            at_start = self._at_start
            yield from self._begin(call, update.tool_call_id)
            # Had the fold seen its call, this update would not have interrupted a message.
            self._at_start = at_start or not is_update
        if output:
            yield Appended(call, self.position, output)
        assert isinstance(call, ToolCall)
        if call.finished or not is_update or "title" in values:
            self._remember(call)
        if call.finished:
            self._lingering[call] = key
        else:
            self._lingering.pop(call, None)

    def _remember(self, call: ToolCall) -> None:
        self._names.pop(call.tool_call_id, None)
        self._names[call.tool_call_id] = _sequel(call)
        if len(self._names) > MAX_NAMED_CALLS:
            del self._names[next(iter(self._names))]

    def _plan(self, plan: Plan) -> Iterator[Change]:
        if isinstance(self._newest, Plan):
            values = {"entries": plan.entries, "markdown": plan.markdown}
            yield from self._change(self._newest, values)
        else:
            plan.partial = not self._at_start
            yield from self._begin(plan)
            self._lingering[plan] = None

    def _untyped(self, update: updates.UnknownUpdate) -> Iterable[Change]:
        """Kinds that an agent sends only to clients that ask for them."""
        match update.session_update, update.fields:
            case "notice", {"title": str(title), "severity": str(level)}:
                detail = update.fields.get("description")
                return self._whole(
                    Note(text=f"{title}: {detail}" if detail else title, level=level)
                )
            case "cursor_update", _:
                return ()
            case "compaction_update", _:
                return self._compaction(update.fields)
            case "compaction_summary_chunk", _:
                return self._summary(update.fields, [update.fields.get("content")])
            case "session_message", _:
                return self._session_message(update.fields)
            case "plan_removed" | "session_message_chunk", _:
                return ()
            case "plan_update", {"plan": {"type": "markdown", "content": str(markdown)}}:
                return self._plan(Plan(markdown=markdown))
            case "plan_update", {"plan": dict(fields)} if plan := _typed(fields, updates.Plan):
                return self._plan(Plan(entries=plan.entries))
            case "subagent_update", {"sessionId": str(session_id)}:
                return self._subagent(session_id, update.fields)
        return self._whole(Unknown(kind=update.session_update, fields=update.fields))

    def _compaction(self, fields: Json) -> Iterator[Change]:
        if self._message_id != fields.get("compactionId") or self._chunk_type is None:
            yield from self._summary(fields, objects(fields.get("summary")))
        if note := _COMPACTION_NOTES.get(str(fields.get("status"))):
            text, level = note
            cause = fields.get("error")
            yield from self._whole(
                Note(text=f"{text}: {cause}" if cause else f"{text}.", level=level)
            )

    def _summary(self, fields: Json, blocks: Iterable[object]) -> Iterator[Change]:
        """What the agent keeps of its context is shown as a thought is."""
        name = str(fields.get("compactionId"))
        for block in filter(None, (_typed(each, updates.ContentBlock) for each in blocks)):
            yield from self._chunk(updates.AgentThoughtChunk(block, name))

    def _session_message(self, fields: Json) -> Iterator[Change]:
        """A subagent's task, in its own session. Its parent links to that, and repeats nothing."""
        parties = (fields.get("senderSessionId"), fields.get("recipientSessionId"))
        is_subagents = any((Subagent, str(party)) in self._open for party in parties)
        texts = [it["text"] for it in objects(fields.get("content")) if type(it.get("text")) is str]
        if texts and not (is_subagents or "recipientMessageId" in fields):
            yield from self._begin(message := Message(role="user", by="another agent"))
            yield Appended(message, self.position, "\n".join(texts))
            yield Ended(message)

    def _subagent(self, session_id: str, fields: Json) -> Iterator[Change]:
        values: Json = {
            name: fields[name]
            for name in ("title", "description")
            if name in fields and isinstance(fields[name], str | None)
        }
        match fields:
            case {"state": {"state": str(state)} | (None as state)}:
                values["state"] = state
        if known := self._open.get((Subagent, session_id)):
            return self._change(known, values)
        return self._begin(Subagent(session_id=session_id, **values), session_id)

    def _event(self, event: events.Event) -> Iterator[Change]:
        match event:
            case events.TurnStarted():
                yield from self._end_lingering()
                self._turn, self._tokens, self._at_start = event, None, True
            case events.TurnSteered() if self._turn is not None:
                self._turn = msgspec.structs.replace(self._turn, by=event.by)
            case events.TokensUsed():
                self._tokens = event.tokens + (self._tokens or Tokens())
            case events.FilesChanged():
                self._changed = event
            case events.TurnEnded():
                yield from self._end_turn(event)
            case events.Asked() if (Ask, event.ask) not in self._open:
                ask = Ask(ask=event.ask, method=event.method, params=event.params)
                ask.tool = self._asked_about(event)
                yield from self._begin(ask, event.ask)
            case events.Answered() if (Ask, event.ask) in self._open:
                answered = self._open.pop((Ask, event.ask))
                values = {"by": event.by, "result": event.result, "rule": event.rule}
                yield from self._change(answered, values)
                yield Ended(answered)
                self._at_denial = isinstance(answered, Ask) and ask_outcome(answered) == "Denied"
            case events.CancelRequested():
                self._at_denial = False
            case events.TurnWithdrawn() if event.prompt:
                yield from self._not_run(event)
            case events.TurnHeld():
                text = f"Held, because {event.reason}: {event.preview}"
                yield from self._whole(Note(text=text, level="warning"))
            case events.RequestRefused():
                params = msgspec.json.encode(event.params).decode()[:_REQUEST_CHARACTERS]
                text = f"No client answered the agent's request {event.method}: {params}"
                yield from self._whole(Note(text=text, level="warning"))
            case events.Noted():
                note = Note(text=event.text, level=event.level)
                note.session, note.brief = event.session, event.brief
                yield from self._whole(note)

    def _not_run(self, withdrawn: events.TurnWithdrawn) -> Iterator[Change]:
        message = Message(role="user", message_id=withdrawn.turn, by=withdrawn.by, not_run=True)
        yield from self._begin(message)
        for fields in withdrawn.prompt:
            if block := _typed(fields, updates.ContentBlock):
                yield Appended(message, self.position, block if block.text is None else block.text)
        yield Ended(message)

    def _asked_about(self, asked: events.Asked) -> ToolCall | None:
        update = _typed(asked.params.get("toolCall"), updates.ToolCallUpdate)
        if asked.method != REQUEST_PERMISSION or update is None:
            return None
        call = self._open.get((ToolCall, update.tool_call_id))
        known = call if isinstance(call, ToolCall) else ToolCall(tool_call_id=update.tool_call_id)
        return msgspec.structs.replace(known, **_tool_values(update))

    def _end_turn(self, ended: events.TurnEnded) -> Iterator[Change]:
        yield from self._end_lingering()
        for key, item in list(self._open.items()):
            if isinstance(item, ToolCall):
                yield from self._change(item, {"status": "interrupted"})
            # A question can outlive its turn.
            if not isinstance(item, Ask):
                yield Ended(self._open.pop(key))
        end = TurnEnd(turn=ended.turn, stop_reason=ended.stop_reason, error=ended.error)
        end.at_denial = self._at_denial and ended.error is None
        if self._turn is not None:
            end.milliseconds, end.tokens = max(ended.at - self._turn.at, 0), self._tokens
        if self._changed and self._changed.turn == ended.turn:
            end.number, end.changes = self._changed.number, self._changed.totals
        self._turn = self._changed = None
        yield from self._whole(end)


def _sequel(call: ToolCall) -> ToolCall:
    """What an item starts from that shows an update to this call after its end."""
    return ToolCall(
        tool_call_id=call.tool_call_id,
        title=call.title[:1000],
        name=call.name,
        kind=call.kind,
        status=call.status if call.finished else "interrupted",
        partial=True,
    )


def _assign(item: Item, values: Json) -> frozenset[str]:
    changed = frozenset(name for name, value in values.items() if getattr(item, name) != value)
    for name in changed:
        setattr(item, name, values[name])
    return changed


def _tool_values(update: updates.ToolFields) -> Json:
    values = {name: value for name in _TOOL_FIELDS if (value := getattr(update, name)) is not None}
    if update.meta and isinstance(ending := update.meta.get("terminal_exit"), dict):
        if isinstance(code := ending.get("exit_code"), int):
            values["exit_code"] = code
        if signal := ending.get("signal"):
            values["signal"] = str(signal)
    match update.meta:
        case {"acphub": {"subagent": str(session_id)}}:
            values["subagent"] = session_id
        case {"acphub": {"interrupted": True}}:
            values["status"] = "interrupted"
    return values


def _terminal_output(meta: Json | None) -> str:
    """Codex and pi send a command's output outside the schema. Both send only what is new."""
    match meta:
        case {"terminal_output_delta": {"data": str(data)}} | {
            "terminal_output": {"data": str(data)}
        }:
            return data
    return ""


def _typed(fields: object, kind: type[_T]) -> _T | None:
    if not isinstance(fields, dict):
        return None
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError:
        return None
