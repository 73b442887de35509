"""Giving a new agent process a session's context, mode and options."""

import asyncio

from acphub.hub import errors
from acphub.hub.agent import masks
from acphub.hub.agent.channel import Channel
from acphub.hub.capabilities import supports
from acphub.hub.session import entries, options
from acphub.hub.session.agent_output import AgentOutput
from acphub.hub.session.past import as_preface, brief_of, has_context
from acphub.hub.settings import Limits
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.shapes import member
from acphub.store.journal import Journal
from acphub.store.records import RunState

FROM_SUMMARY = "/from-summary"

_LOST = (
    "This conversation began in an earlier session whose context is lost, and this is a brief of "
    "it. Check the files before you rely on it."
)
# Some agents replay after they have answered `session/load`, and give no sign of the end.
_REPLAY_START_SECONDS = 2.0
_REPLAY_PAUSE_SECONDS = 0.25


def patience(limits: Limits) -> float:
    """An agent reads its whole transcript, which may be gigabytes, before it answers."""
    return limits.start_seconds * 10


def keeps_to_its_folder(program: str | None) -> bool:
    """Such an agent fails in another folder than its session's first, or works on in that one."""
    return program in ("OpenCode", "gemini-cli", "pi-acp")


def session_id_in(result: Json, channel: Channel) -> str:
    session_id = result.get("sessionId")
    if not (isinstance(session_id, str) and session_id):
        raise errors.failed(f"The agent {channel.name} made a session and gave it no id.")
    return session_id


class Restoring:
    """The requests to one agent before it is ready. Each method raises `RpcError`."""

    def __init__(self, journal: Journal, output: AgentOutput, setup: Json, limits: Limits) -> None:
        self._journal = journal
        self._record, self._run = journal.record, journal.record.run
        self._output, self._channel = output, output.channel
        self._setup = setup
        self._seconds = patience(limits)

    async def reopen(self, *, from_summary: bool) -> None:
        self._channel.conceal(masks.of_servers(self._setup))
        result = await self._open(from_summary)
        self._run.moved_from = None
        await self._set_again(result)

    async def take_up_fork(self, result: Json) -> None:
        # Some agents open the fork as they make it, and some only copy the transcript.
        if self._run.prompted and supports(self._channel.greeting, "resume"):
            try:
                result = await self._request("session/resume", self._setup)
            except RpcError as error:
                if error.reason:
                    raise
        await self._set_again(result)

    async def _open(self, from_summary: bool) -> Json:
        run, channel = self._run, self._channel
        cause = "it can neither resume nor load a session"
        has_moved = run.moved_from not in (None, self._record.cwd)
        if is_left_behind := has_moved and keeps_to_its_folder(channel.program):
            cause = "it cannot take its context to another folder"
        for way in () if is_left_behind else ("resume", "load"):
            if run.prompted and supports(channel.greeting, way):
                try:
                    result = await self._request(f"session/{way}", self._setup)
                except RpcError as error:
                    if error.reason or error.code == Code.AUTH_REQUIRED:
                        raise
                    cause = f"it answered: {_cause(error)[:500]}"
                else:
                    if way == "load":
                        await self._outwait_replay()
                    return result
        is_lost = await has_context(self._journal)
        if is_lost and not (from_summary or has_moved):
            raise errors.failed(
                f"The agent {channel.name} cannot restore this session's context: {cause}. The "
                f"history is safe. To go on from a summary of it, start your prompt with "
                f"{FROM_SUMMARY}, or use `acphub send --from-summary`.",
                "context_lost",
            )
        summary = await brief_of(self._journal, self._journal.end) if is_lost else None
        result = await channel.request("session/new", self._setup, self._seconds, dict)
        agent_id = session_id_in(result, channel)
        run.agent_session_id = None if agent_id == self._record.id else agent_id
        run.prompted = False
        if summary:
            run.prefaces.insert(0, as_preface(f"{_LOST}\n\n{summary}"))
            text = f"The agent goes on from a summary of the history, because {cause}."
            entries.note(self._journal, text, "warning")
        return result

    async def _outwait_replay(self) -> None:
        loop, output = asyncio.get_running_loop(), self._output
        began, seen = loop.time(), -1
        while self._channel.exit is None and loop.time() - began < self._seconds:
            is_awaited = not output.replayed and loop.time() - began < _REPLAY_START_SECONDS
            if seen == self._channel.received and not is_awaited:
                return
            seen = self._channel.received
            await asyncio.sleep(_REPLAY_PAUSE_SECONDS)

    async def _set_again(self, result: Json) -> None:
        """Apply the session's settings, and tell clients of any that still differ."""
        journal, run, actual = self._journal, self._run, RunState()
        options.take_state(actual, result)
        for refused in await options.set_again(run, actual, self._request):
            entries.note(journal, f"The restarted agent refused {refused}.", "warning")
        mode = member(actual.modes).get("currentModeId")
        if mode is not None and mode != member(run.modes).get("currentModeId"):
            entries.announce(
                journal, {"sessionUpdate": "current_mode_update", "currentModeId": mode}
            )
        if actual.config_options not in (None, run.config_options):
            entries.announce(journal, options.options_update(actual))
        options.take_state(run, options.state_of(actual))

    async def _request(self, method: str, params: Json) -> Json:
        addressed = {"sessionId": self._record.agent_id} | params
        return await self._channel.request(method, addressed, self._seconds, dict)


def _cause(error: RpcError) -> str:
    details = member(error.data).get("details")
    return f"{error.message}: {details}" if details else error.message.rstrip(".")
