"""Version 1, for a client that declared only some of what the journal may hold.

Each thing that it did not declare comes in the form that Claude's and Codex's adapters use for it.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from acphub.dialects import base
from acphub.dialects.base import Opening, Present, Sources, text_content
from acphub.protocol import events, jsonrpc
from acphub.protocol.addressing import readdress
from acphub.protocol.jsonrpc import Json
from acphub.protocol.optional import OPTIONAL_PREFIX
from acphub.protocol.options import Option
from acphub.protocol.prompts import PROMPT_PREFIX
from acphub.protocol.shapes import member, objects

_TOOL_KINDS = ("tool_call", "tool_call_update")
_SUBAGENT_KINDS = ("subagent_update", "session_message", "session_message_chunk")
_CODEX_OUTPUT, _ZED_OUTPUT = b'"terminal_output_delta":', b'"terminal_output":'
_TOOL_STATUSES = {"in_progress": "in_progress", "completed": "completed", None: "in_progress"}


class Declared(msgspec.Struct, frozen=True):
    notices: bool
    compaction: bool
    plans: bool
    subagents: bool
    cursors: bool
    flags: bool
    #: Zed's name for a command's output. Codex uses another unless it is told of this one.
    terminal_output: bool
    #: Emacs's agent-shell takes another client's turn only inside its `session/push`.
    pushes: bool

    @classmethod
    def of(cls, initialize: Json) -> "Declared":
        able = member(initialize, "clientCapabilities")
        session = member(able, "session")
        return cls(
            notices=session.get("notices") is not None,
            compaction=session.get("compaction") is not None,
            plans=able.get("plan") is not None,
            subagents=able.get("subagents") is not None,
            cursors=session.get("cursors") is not None,
            flags=member(session, "configOptions").get("boolean") is not None,
            terminal_output=member(able, "_meta").get("terminal_output") is True,
            pushes=member(initialize, "clientInfo").get("name") == "agent-shell",
        )


class Version1(base.Dialect):
    def __init__(self, initialize: Json) -> None:
        self._declared = Declared.of(initialize)

    def result(self, method: str, result: object) -> object:
        if self._declared.flags or not method.startswith("session/"):
            return result
        if isinstance(result, msgspec.Raw) and b'"boolean"' in bytes(result):
            result = msgspec.json.decode(result)
        return _without_flags(result) if isinstance(result, dict) else result

    def ask(self, method: str, params: Json) -> Json:
        return base.from_subagent(params) if self._declared.subagents else params

    def narrator(self, session_id: str, sources: Sources) -> "Narrator":
        return Narrator(session_id, sources, self._declared)


class Narrator(base.Narrator):
    def __init__(self, session_id: str, sources: Sources, declared: Declared) -> None:
        super().__init__(session_id, sources)
        self._declared = declared
        #: The latest plan in prose, and the latest compaction with its summary so far.
        self._prose = ""
        self._compaction: tuple[Any, str] = (None, "")

    def passes(self, data: bytes, is_plain: bool) -> bool:
        return is_plain and not (self._declared.terminal_output and _CODEX_OUTPUT in data)

    def tell(self, lines: list[bytes], positions: Iterable[int]) -> tuple[bytes, int]:
        return base.told(lines, positions, self._entry)

    def reach(self, opening: Opening, present: Present) -> bytes:
        self.is_replaying = False
        if present.commands is None or opening is Opening.CATCH_UP:
            return b""
        return self.update("available_commands_update", availableCommands=present.commands)

    def _entry(self, line: bytes, _: int) -> bytes:
        if line.startswith(events.EVENT_PREFIX):
            return self._event(base.event_in(line))
        if line.startswith(OPTIONAL_PREFIX):
            return self._optional(line)
        if self.own_prompts and line.startswith(PROMPT_PREFIX):
            return b"" if base.update_in(line).get("messageId") in self.own_prompts else line
        return line.replace(_CODEX_OUTPUT, _ZED_OUTPUT) if self._declared.terminal_output else line

    def _event(self, event: events.Event | None) -> bytes:
        match event:
            case events.TurnHeld() | events.TurnWithdrawn() if event.turn in self.own_prompts:
                return b""  # Its response has told it.
            case events.SubagentWrote():
                return self._subagent_wrote(event)
            case events.TurnStarted() if self._is_pushed(event.turn):
                params = {"sessionId": self.session_id}
                return jsonrpc.request(f"push-{event.turn}", "session/push", params)
            case events.TurnEnded() if event.turn not in self.own_prompts:
                failure = self._notice(base.failure_notice(event.error)) if event.error else b""
                return failure + self.update("session_push_end") * self._is_pushed(event.turn)
        remark = base.remark(event, is_replaying=self.is_replaying)
        return self._notice(remark, remark["severity"] != "info") if remark else b""

    def _is_pushed(self, turn: str) -> bool:
        return self._declared.pushes and not self.is_replaying and turn not in self.own_prompts

    def _subagent_wrote(self, wrote: events.SubagentWrote) -> bytes:
        lines = [line for line, _ in self.subagent_lines(wrote)]
        if self._declared.subagents:
            subagent = Narrator(wrote.session_id, self.sources, self._declared)
            subagent.is_replaying = self.is_replaying
            return b"".join([subagent._entry(line, 0) for line in lines])
        calls = (line for line in lines if base.update_in(line).get("sessionUpdate") in _TOOL_KINDS)
        return b"".join([readdress(line, self.session_id) for line in calls])

    def _optional(self, line: bytes) -> bytes:
        update, declared = base.update_in(line), self._declared
        match kind := update.get("sessionUpdate"):
            case "notice" if self.is_replaying:
                return b""  # An agent's notices are news, not history.
            case "notice" if not declared.notices:
                return self._notice(update)
            case "compaction_update" | "compaction_summary_chunk" if not declared.compaction:
                return self._compaction_as_call(update)
            case "plan_update" | "plan_removed" if not declared.plans:
                return self._plain_plan(member(update, "plan"))
            case "cursor_update" if not declared.cursors:
                return b""
            case "config_option_update" if not declared.flags:
                return self.line(_without_flags(update))
            case _ if kind in _SUBAGENT_KINDS and not declared.subagents:
                return self._subagent_as_call(update)
        return line

    def _notice(self, notice: Json, is_weighty: bool = True) -> bytes:
        if self._declared.notices:
            return self.line(notice)
        if not is_weighty:
            return b""
        title, rest = str(notice.get("title")), str(notice.get("description") or "")
        text = rest if rest.startswith(title) else f"{title}\n{rest}"
        quote = "\n".join(f"> {line}" for line in text.strip().splitlines())
        return self._message(f"\n\n{quote}\n\n")

    def _message(self, text: str) -> bytes:
        return self.update("agent_message_chunk", content={"type": "text", "text": text})

    def _plain_plan(self, plan: Json) -> bytes:
        if isinstance(prose := plan.get("content"), str):
            told, self._prose = self._prose, prose
            news = prose.removeprefix(told) if told and prose.startswith(told) else f"\n\n{prose}"
            return self._message(news) if news else b""
        return self.update("plan", entries=objects(plan.get("entries")))

    def _compaction_as_call(self, update: Json) -> bytes:
        name, (known, summary) = update.get("compactionId"), self._compaction
        summary = summary if name == known else ""
        if "summary" in update:
            summary = "".join(str(block.get("text", "")) for block in objects(update["summary"]))
        self._compaction = name, summary + str(member(update, "content").get("text", ""))
        if name == known and "status" not in update:
            return b""
        text = update.get("error") or self._compaction[1]
        return self.update(
            _TOOL_KINDS[name == known],
            toolCallId=str(name),
            title="Compact the conversation",
            kind="think",
            status=_TOOL_STATUSES.get(update.get("status"), "failed"),
            content=[text_content(str(text))] if text else [],
        )

    def _subagent_as_call(self, update: Json) -> bytes:
        if update["sessionUpdate"] == "session_message_chunk":
            return b""
        if update["sessionUpdate"] == "session_message":
            return self._session_message(update)
        call: Json = {"toolCallId": str(update.get("sessionId"))}
        if state := member(update, "state"):
            ending = "failed" if state.get("stopReason") in ("error", "cancelled") else "completed"
            call["status"] = ending if state.get("state") == "idle" else "in_progress"
        if update.get("title"):
            return self.update("tool_call", title=str(update["title"]), kind="think", **call)
        return self.update("tool_call_update", **call) if state else b""

    def _session_message(self, update: Json) -> bytes:
        """The task, and then the report, as the content of the subagent's call."""
        parties = update.get("senderSessionId"), update.get("recipientSessionId")
        others = {name for name in parties if isinstance(name, str) and name != self.session_id}
        content = [{"type": "content", "content": it} for it in objects(update.get("content"))]
        if len(others) != 1 or not content:
            return b""
        return self.update("tool_call_update", toolCallId=others.pop(), content=content)


def _without_flags(holder: Json) -> Json:
    """With each boolean option as a choice of two."""
    options = list(map(Option, objects(holder.get("configOptions"))))
    if not any(option.is_flag for option in options):
        return holder
    return holder | {
        "configOptions": [_as_select(it) if it.is_flag else it.fields for it in options]
    }


def _as_select(flag: Option) -> Json:
    choices = [{"value": value, "name": value.title()} for value in ("off", "on")]
    current = flag.choices.get(flag.value, "off")
    return flag.fields | {"type": "select", "currentValue": current, "options": choices}
