"""The output of `claude -p --output-format stream-json --verbose`."""

from pathlib import Path

from msgspec import field

from acphub.protocol.jsonrpc import Json
from acphub.transcripts.formats.base import Identity, Origin
from acphub.transcripts.formats.claude_messages import USAGE, ClaudeMessages
from acphub.transcripts.recording.content import string
from acphub.transcripts.recording.counts import NOTHING, Counts, added, counts, dollars, growth
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Naming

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
    costs: dict[str, float] = field(default_factory=dict)
    #: The counts so far of this turn's messages, whose lines repeat them.
    messages: dict[str, Counts] = field(default_factory=dict)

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
            case _:
                (out.leave_out if kind in _SILENT else out.unknown)(kind)

    def pause(self, out: Recorder, path: Path) -> None:
        self._tell(self.partial, {}, out)

    def _count(self, record: Json, usage: Json, out: Recorder) -> None:
        message = record["message"]
        key, model = string(message.get("id") or record["uuid"]), str(message.get("model"))
        before = self.messages.get(key, NOTHING)
        more = growth(counts(usage, USAGE), before)
        self.messages[key] = added(before, more)
        self.partial[model] = added(self.partial.get(model, NOTHING), more)

    def _result(self, record: Json, out: Recorder) -> None:
        totals: dict[str, Counts] = {}
        costs: dict[str, float] = {}
        for name, usage in (record.get("modelUsage") or {}).items():
            model = name.partition("[")[0]
            totals[model] = added(totals.get(model, NOTHING), counts(usage, _MODEL_USAGE))
            costs[model] = costs.get(model, 0) + (dollars(usage.get("costUSD")) or 0)
        if totals:
            # Totals run on from turn to turn. Ones too low for that are a new process's.
            runs_on = _size(totals) >= _size(self.totals) + _size(self.partial)
            before, self.totals = self.totals if runs_on else {}, totals
            turn = {name: growth(totals[name], before.get(name, NOTHING)) for name in totals}
            paid, self.costs = self.costs if runs_on else {}, costs
            costs = {name: cost - paid.get(name, 0) for name, cost in costs.items()}
        elif usage := record.get("usage"):
            turn = {next(iter(self.partial), out.story.model or ""): counts(usage, USAGE)}
        else:
            turn = self.partial
        self._tell(turn, costs, out)
        self.partial, self.told, self.messages = {}, {}, {}
        out.title(record.get("result"), Naming.COMMAND)
        if record.get("is_error"):
            out.fail(record.get("result") or record.get("subtype"))
        out.end_turn()

    def _tell(self, totals: dict[str, Counts], costs: dict[str, float], out: Recorder) -> None:
        for model, total in totals.items():
            before = self.told.get(model, NOTHING)
            more = growth(total, before)
            out.usage(more, model, request=None, cost=costs.get(model))
            self.told[model] = added(before, more)


def _size(usage: dict[str, Counts]) -> int:
    return sum(map(sum, usage.values()))
