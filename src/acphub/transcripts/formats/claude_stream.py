"""The output of `claude -p --output-format stream-json --verbose`."""

from pathlib import Path
from typing import Any

from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.transcripts.formats.base import Identity, Origin
from acphub.transcripts.formats.claude import USAGE, ClaudeMessages
from acphub.transcripts.recorder import NOTHING, Counts, Naming, Recorder, added, counts, growth

_MODEL_USAGE = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
_SILENT = ("stream_event", "rate_limit_event", "tool_progress", "tool_use_summary", "auth_status")


class ClaudeStream(ClaudeMessages):
    name = "claude-stream-json"
    agent = "claude"
    origin = Origin.OUTPUT

    #: For each model: the partial counts of this turn's messages, which stand in until a `result`
    #: gives the true ones; how much of this turn the journal has; and the last result's totals.
    partial: dict[str, Counts] = field(default_factory=dict)
    told: dict[str, Counts] = field(default_factory=dict)
    totals: dict[str, Counts] = field(default_factory=dict)

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        match record:
            case {"type": "system" | "assistant" | "user" | "result", "session_id": str(session)}:
                return None if "sessionId" in record else Identity(session)
        return None

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        out.time(record.get("timestamp"))
        aside = bool(record.get("parent_tool_use_id"))
        match kind := record.get("type"):
            case "assistant":
                self._assistant(record, aside, out)
                # Only a `result` ends a turn here.
                out.story.may_end = False
            case "user":
                self._user(record, aside, out, path)
            case "system":
                out.folder(record.get("cwd"))
                out.model(record.get("model"))
                self._system(record, out)
            case "result":
                self._result(record, out)
            case _ if kind not in _SILENT:
                out.unknown(kind)

    def pause(self, out: Recorder, path: Path) -> None:
        self._tell(self.partial, out)

    def _claim(self, message_id: str, out: Recorder) -> bool:
        return True

    def _spend(self, more: Counts, model: Any, out: Recorder) -> None:
        self.partial[str(model)] = added(self.partial.get(str(model), NOTHING), more)

    def _result(self, record: Json, out: Recorder) -> None:
        totals: dict[str, Counts] = {}
        for name, usage in (record.get("modelUsage") or {}).items():
            model = name.partition("[")[0]
            totals[model] = added(totals.get(model, NOTHING), counts(usage, _MODEL_USAGE))
        if totals:
            # Totals run on from turn to turn. Ones too low for that are a new process's.
            runs_on = _size(totals) >= _size(self.totals) + _size(self.partial)
            before, self.totals = self.totals if runs_on else {}, totals
            turn = {name: growth(totals[name], before.get(name, NOTHING)) for name in totals}
        elif usage := record.get("usage"):
            turn = {next(iter(self.partial), out.story.model or ""): counts(usage, USAGE)}
        else:
            turn = self.partial
        self._tell(turn, out)
        self.partial, self.told = {}, {}
        if not out.story.naming:
            out.title(record.get("result"), Naming.PROMPT)
        if record.get("is_error"):
            out.fail(record.get("result") or record.get("subtype"))
        out.end_turn()

    def _tell(self, totals: dict[str, Counts], out: Recorder) -> None:
        for model, total in totals.items():
            before = self.told.get(model, NOTHING)
            more = growth(total, before)
            out.usage(more, model)
            self.told[model] = added(before, more)


def _size(usage: dict[str, Counts]) -> int:
    return sum(map(sum, usage.values()))
