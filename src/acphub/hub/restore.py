"""Starting a session's agent again, with its context, mode and options."""

import os
from typing import TYPE_CHECKING

from acphub.hub import errors, options
from acphub.hub.capabilities import member, supports
from acphub.hub.channel import Channel
from acphub.hub.lobby import Lobby
from acphub.hub.mcp_secrets import conceal_secrets, without_secrets
from acphub.hub.summary import summarize
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.store.records import Hosting

if TYPE_CHECKING:
    from acphub.hub.connection import Connection
    from acphub.hub.hub import Hub
    from acphub.hub.session import Session

FROM_SUMMARY = "/from-summary"


async def restart_agent(
    session: "Session", client: "Connection | None", from_summary: bool
) -> None:
    hub, record, hosting = session.hub, session.record, session.record.hosting
    if record.agent is None:
        raise errors.failed("No agent is known for this session, so it can only be read.")
    check_folder(record.cwd)
    launch = hub.launcher.launch(record.agent, client.environment if client else os.environ)
    capabilities = hosting.client_capabilities or (client.capabilities if client else {})
    async with hub.launcher.started(launch, record.cwd, client, capabilities) as lobby:
        process = session.runner.attach(lobby, ready=False)
        result = await _open(session, lobby.channel, from_summary)
        await _set_again(session, lobby.channel, result)
        missing = [f"`{key}`" for key in hosting.setup_keys if key not in session.runner.setup]
        if hosting.mcp_server_names and "mcpServers" not in session.runner.setup:
            missing.append(f"MCP servers ({', '.join(hosting.mcp_server_names)})")
        if missing:
            session.note(
                f"The agent started without the session's {' and '.join(missing)}. Such settings "
                "may hold secrets, and are never stored. Open the session in your editor to give "
                "them again.",
                "warning",
            )
        process.ready = True
        session.refresh()


async def take_up_fork(session: "Session", lobby: Lobby, result: Json) -> None:
    """Make the agent that has just forked the new session's own."""
    process = session.runner.attach(lobby, ready=False)
    # Some agents open the fork as they make it, and some only copy the transcript.
    if supports(lobby.channel.greeting, "resume"):
        params = _setup(session) | {"sessionId": session.runner.agent_id}
        try:
            result = await lobby.channel.request(
                "session/resume", params, patience(session.hub), dict
            )
        except RpcError as error:
            if error.reason:
                raise
    await _set_again(session, lobby.channel, result)
    process.ready = True
    session.refresh()


def patience(hub: "Hub") -> float:
    """An agent reads its whole transcript, which may be gigabytes, before it answers."""
    return hub.settings().limits.start_seconds * 10


def check_folder(cwd: str) -> None:
    if not os.path.isabs(cwd):
        raise errors.invalid(f"cwd must be an absolute path, not {errors.quoted(cwd)}.")
    if not os.path.isdir(cwd):
        raise errors.invalid(
            f"The folder {errors.quoted(cwd)} does not exist on the hub's machine. Create it, or "
            "start a session in another."
        )


def _setup(session: "Session") -> Json:
    setup: Json = {"mcpServers": []} | session.runner.setup | {"cwd": session.record.cwd}
    folders = session.record.hosting.additional_directories
    return setup | ({"additionalDirectories": folders} if folders else {})


async def _open(session: "Session", channel: Channel, from_summary: bool) -> Json:
    """Have the agent take up the session. Returns its result."""
    hosting, setup, seconds = session.record.hosting, _setup(session), patience(session.hub)
    conceal_secrets(channel, setup)
    cause = "it can neither resume nor load a session"
    for way in ("resume", "load"):
        if hosting.prompted and supports(channel.greeting, way):
            params = setup | {"sessionId": session.runner.agent_id}
            try:
                return await channel.request(f"session/{way}", params, seconds, dict)
            except RpcError as error:
                if error.reason or error.code == Code.AUTH_REQUIRED:
                    raise
                cause = f"it answered: {without_secrets(_cause(error), setup)[:500]}"
    if hosting.prompted and not from_summary:
        raise errors.failed(
            f"The agent {channel.name} cannot restore this session's context: {cause}. The history "
            f"is safe. To go on from a summary of it, start your prompt with {FROM_SUMMARY}, or "
            "use `acphub send --from-summary`.",
            "context_lost",
        )
    summary = await summarize(session.journal) if hosting.prompted else None
    result = await channel.request("session/new", setup, seconds, dict)
    agent_id = session_id_in(result, channel)
    hosting.agent_session_id = None if agent_id == session.id else agent_id
    if summary:
        hosting.summary, hosting.prompted = summary, False
        session.note(
            f"The agent goes on from a summary of the history, because {cause}.", "warning"
        )
    return result


def session_id_in(result: Json, channel: Channel) -> str:
    session_id = result.get("sessionId")
    if not (isinstance(session_id, str) and session_id):
        raise errors.failed(f"The agent {channel.name} made a session and gave it no id.")
    return session_id


def _cause(error: RpcError) -> str:
    details = member(error.data).get("details")
    return f"{error.message}: {details}" if details else error.message.rstrip(".")


async def _set_again(session: "Session", channel: Channel, result: Json) -> None:
    """Apply the session's settings, and tell clients of any that still differ."""
    hosting, actual = session.record.hosting, Hosting()

    async def request(method: str, params: Json) -> Json:
        addressed = {"sessionId": session.runner.agent_id} | params
        return await channel.request(method, addressed, patience(session.hub), dict)

    options.take_state(actual, result)
    for refused in await options.set_again(hosting, actual, request):
        session.note(f"The restarted agent refused {refused}.", "warning")
    mode = member(actual.modes).get("currentModeId")
    if mode is not None and mode != member(hosting.modes).get("currentModeId"):
        session.announce({"sessionUpdate": "current_mode_update", "currentModeId": mode})
    if actual.config_options not in (None, hosting.config_options):
        session.announce(options.options_update(actual))
    options.take_state(hosting, options.state_of(actual))
