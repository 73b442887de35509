"""What the demo agent does with a prompt."""

import os
import sys
from typing import NoReturn

from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.text import one_line
from acphub.stress.demo import commands
from acphub.stress.demo.tour import tour
from acphub.stress.demo.turn import Batch, Turn, batches
from acphub.stress.workloads import Reasoning, Workload, chunk

_CONTEXT_WINDOW = 200_000
_TITLE_CHARACTERS = 60
_MAX_PREPARED_BYTES = 2_000_000_000
_FORM = {
    "type": "object",
    "properties": {
        "rounding": {"type": "string", "title": "Round half a cent", "enum": ["up", "to even"]},
        "note": {"type": "string", "title": "A note for the changelog"},
        "tests": {"type": "boolean", "title": "Add a test", "default": True},
    },
    "required": ["rounding"],
}


class Performer:
    def __init__(self) -> None:
        self.client_fills_forms = False
        self.big_list: commands.BigList | None = None
        self._prepared: dict[tuple[str, Workload], list[Batch]] = {}

    def perform(self, turn: Turn, prompt: str) -> None:
        """Raises `Cancelled` or `RpcError`."""
        command, text = commands.parse(prompt)
        match command:
            case None | commands.Permission():
                self._converse(turn, prompt, ask=bool(command))
            case Reasoning():
                self._reason(turn, command)
            case Workload():
                turn.play(command, self._prepared.get((turn.session.id, command)))
            case commands.Prepare():
                self._prepare(turn, text)
            case commands.BigList():
                self.big_list = command
            case commands.Help():
                turn.send(chunk("message", commands.help_table()))
            case commands.Echo():
                turn.send(chunk("message", text))
            case commands.Question():
                self._question(turn)
            case commands.Sleep():
                turn.send(chunk("message", f"Waiting for {command.seconds:g} seconds."))
                turn.sleep(command.seconds)
            case commands.Fail():
                raise RpcError(Code.INTERNAL_ERROR, "The demo agent failed, as /fail asks.")
            case commands.Crash():
                _crash(turn)

    def _converse(self, turn: Turn, prompt: str, *, ask: bool) -> None:
        session = turn.session
        if session.title is None:
            title = "Fix the rounding of totals" if ask else prompt
            session.title = one_line(title, _TITLE_CHARACTERS)
            turn.send({"sessionUpdate": "session_info_update", "title": session.title})
        tour(turn, ask=ask or session.settings["mode"] == "ask")
        used = min(session.context_tokens + usage(turn, prompt)["outputTokens"], _CONTEXT_WINDOW)
        turn.send({"sessionUpdate": "usage_update", "used": used, "size": _CONTEXT_WINDOW})

    def _reason(self, turn: Turn, workload: Reasoning) -> None:
        start = turn.clock.now()
        turn.play(workload)
        report = f"Emitted {turn.updates_sent} deltas in {turn.clock.now() - start:.1f} s."
        turn.sleep(workload.hold)
        closing = "\n```\n\n" if workload.name == "fence" else ""
        turn.send(chunk("message", closing + report))

    def _prepare(self, turn: Turn, prompt: str) -> None:
        workload, _ = commands.parse(prompt)
        if not isinstance(workload, Workload):
            raise RpcError(Code.INVALID_PARAMS, "Name a workload, as in: /prepare /burst")
        self._prepared.clear()
        prepared, size = [], 0
        for batch in batches(workload, turn.session.id):
            turn.check_cancelled()
            prepared.append(batch)
            if (size := size + len(batch[0])) > _MAX_PREPARED_BYTES:
                raise RpcError(Code.INVALID_PARAMS, "That is over 2 GB. Play it without /prepare.")
        self._prepared[turn.session.id, workload] = prepared

    def _question(self, turn: Turn) -> None:
        if not self.client_fills_forms:
            turn.say("This client did not say that it can show a form.")
            return
        request = {"mode": "form", "message": "How should totals round?", "requestedSchema": _FORM}
        answer = turn.ask("elicitation/create", request)
        content = answer.get("content")
        if answer.get("action") == "accept" and isinstance(content, dict):
            turn.say("You answered:\n\n" + "".join(f"- {k}: {v}\n" for k, v in content.items()))
        else:
            turn.say("You gave no answer, so I leave the rounding as it is.")


def usage(turn: Turn, prompt: str) -> Json:
    """Token counts that grow with the turn, as a model's would."""
    counts = {
        "inputTokens": len(prompt) // 4 + 1,
        "cachedReadTokens": turn.session.context_tokens,
        "outputTokens": 3 * turn.updates_sent,
    }
    return {**counts, "totalTokens": sum(counts.values())}


def _crash(turn: Turn) -> NoReturn:
    turn.send(chunk("message", "About to crash."))
    print("The demo agent crashed, as /crash asks.", file=sys.stderr, flush=True)
    os._exit(1)
