"""Making sessions: new ones, and forks."""

import asyncio
import copy
import re
import secrets
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from acphub.hub import errors, options, restore
from acphub.hub.capabilities import member, offered_to_agents, supports
from acphub.hub.mcp_secrets import conceal_secrets
from acphub.hub.methods import Call, Extended, Params
from acphub.hub.restore import check_folder, session_id_in
from acphub.protocol.addressing import readdress
from acphub.protocol.events import EVENT_PREFIX, TokensUsed
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.messages import decode_entries
from acphub.protocol.rows import Policy
from acphub.store.database import value_of
from acphub.store.records import Hosting, Record

if TYPE_CHECKING:
    from acphub.hub.hub import Hub
    from acphub.hub.session import Session

#: An id that a client makes up.
ClientKey = Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
Made = tuple["Session", Json]

_MAX_NAME_CHARACTERS = 100
# An agent may start MCP servers before it answers.
_NEW_PATIENCE = 2


class NewOptions(Params):
    agent: str | None = None
    name: str | None = None
    policy: Policy | None = None
    key: ClientKey | None = None
    peer: str | None = None
    follow: bool = True


class NewParams(Extended[NewOptions]):
    cwd: str
    mcp_servers: list[Json] | None = None
    additional_directories: list[str] | None = None


class ForkParams(NewParams, kw_only=True):
    session_id: str


def check_name(hub: "Hub", name: str | None, session_id: str | None = None) -> None:
    if not name:
        return
    if len(name) > _MAX_NAME_CHARACTERS or not name.isprintable() or name != name.strip():
        raise errors.invalid(
            f"A name has at most {_MAX_NAME_CHARACTERS} printable characters, and no space at "
            "either end."
        )
    if "@" in name:
        raise errors.invalid("A name cannot contain `@`, which marks a peer's session.")
    holders = hub.store.db.execute(
        "SELECT id FROM sessions WHERE id = ?1 OR (name = ?1 AND peer IS NULL)", (name,)
    ).fetchall()
    uncommitted = [(each.id,) for each in hub.sessions_in_use() if each.record.name == name]
    if others := {str(holder) for (holder,) in holders + uncommitted} - {session_id}:
        raise errors.invalid(
            f"The name {name!r} is taken by session {others.pop()[:80]}. Choose another, or "
            "rename that one."
        )


def remember_setup(session: "Session", params: Json) -> None:
    """Keep what an agent needs to open the session, for when it has to start again."""
    setup = {k: params[k] for k in ("mcpServers", "systemPrompt", "_meta") if params.get(k)}
    if "_meta" in setup:
        setup["_meta"] = member(session.runner.setup, "_meta") | member(setup, "_meta")
    if setup:
        session.hub.setups[session.id] = session.runner.setup | setup
    hosting = session.record.hosting
    names = [str(server.get("name")) for server in setup.get("mcpServers", ())]
    folders = params.get("additionalDirectories") or hosting.additional_directories
    wanted = (names or hosting.mcp_server_names, folders)
    if wanted != (hosting.mcp_server_names, hosting.additional_directories):
        hosting.mcp_server_names, hosting.additional_directories = wanted
        session.journal.save()
    process = hosting.process
    if process and set(names) - set(process.mcp_server_names) and session.runner.can_be_stopped:
        session.runner.stop_soon("it has to start again to get new MCP servers")


async def once(hub: "Hub", key: str | None, make: Callable[[], Coroutine[Any, Any, Made]]) -> Made:
    """Run `make`, unless a request with this key has. Then it outlives a lost link."""
    if key is None:
        return await make()
    if key not in hub.creating:
        made = value_of(hub.store.db, "SELECT id FROM sessions WHERE request_key = ?", key)
        if made is not None:
            session = hub.session(made)
            return session, options.state_of(session.record.hosting)
        hub.creating[key] = hub.detached(make())
        hub.creating[key].add_done_callback(lambda _: hub.creating.pop(key))
    return await asyncio.shield(hub.creating[key])


async def new_session(call: Call, params: NewParams) -> Made:
    hub, client = call.hub, call.connection
    ours = params.ours or NewOptions()
    _check(hub, params, ours)
    launch = hub.launcher.launch(ours.agent or client.agent, client.environment)
    request: Json = {"mcpServers": []} | call.for_agent()
    hosting = Hosting(
        policy=ours.policy or hub.settings().registry.policy(launch.name),
        client_capabilities=offered_to_agents(client.capabilities),
    )
    async with hub.launcher.started(launch, params.cwd, client, client.capabilities) as lobby:

        def adopt(result: Json) -> Made:
            agent_id = session_id_in(result, lobby.channel)
            record = Record(id=agent_id, cwd=params.cwd, agent=launch.name, hosting=hosting)
            session = _create(hub, record, ours, request, result)
            session.runner.attach(lobby, ready=True)
            return session, result

        conceal_secrets(lobby.channel, request)
        patience = hub.settings().limits.start_seconds * _NEW_PATIENCE
        session, result = await lobby.channel.request("session/new", request, patience, adopt)
    await session.journal.flush()
    return session, result


async def fork_session(call: Call, params: ForkParams) -> Made:
    hub, client = call.hub, call.connection
    parent, ours = hub.session(params.session_id), params.ours or NewOptions()
    _check(hub, params, ours)
    if parent.is_busy:
        raise errors.invalid("The session is in a turn. Wait for it to end, or cancel it first.")
    for hook in hub.before_turn:
        await hook(parent, client)
    launch = hub.launcher.launch(parent.record.agent, client.environment)
    request: Json = {"mcpServers": []} | parent.runner.setup | call.for_agent()
    request["sessionId"] = parent.runner.agent_id
    end = parent.journal.end
    # The fork gets a process of its own from the start: a session's agent serves no other.
    async with hub.launcher.started(launch, params.cwd, client, client.capabilities) as lobby:
        channel = lobby.channel
        if not supports(channel.greeting, "fork"):
            message = f"The agent {launch.name} cannot fork sessions. Start a new one instead."
            raise RpcError(Code.METHOD_NOT_FOUND, message)
        conceal_secrets(channel, request)
        result = await channel.request("session/fork", request, restore.patience(hub), dict)
        record = _forked(parent.record, session_id_in(result, channel), params.cwd, ours)
        session = _create(hub, record, ours, request, {})
        try:
            await _copy_history(parent, session, end)
            session.note(f"Forked from session {parent.id}.")
            await restore.take_up_fork(session, lobby, result)
        except BaseException:
            await channel.process.stop()
            await hub.store.remove(session.journal)
            raise
    await session.journal.flush()
    return session, result | options.state_of(record.hosting)


def _check(hub: "Hub", params: NewParams, ours: NewOptions) -> None:
    hub.check_writable()
    check_folder(params.cwd)
    check_name(hub, ours.name)


def _create(hub: "Hub", record: Record, ours: NewOptions, request: Json, result: Json) -> "Session":
    check_name(hub, ours.name)
    agent_id = record.id
    # `@` marks a peer's session, and a path or header could not carry just any character.
    while "@" in record.id or not record.id.isprintable() or hub.store.open(record.id):
        record.id = f"{re.sub(r'[^A-Za-z0-9_.-]', '-', agent_id)[:64]}-{secrets.token_hex(4)}"
        record.hosting.agent_session_id = agent_id
    record.name, record.request_key = ours.name or None, ours.key
    record.hosting.setup_keys = [key for key in ("systemPrompt", "_meta") if request.get(key)]
    options.take_state(record.hosting, result)
    hub.store.create(record)
    session = hub.session(record.id)
    remember_setup(session, request)
    return session


def _forked(parent: Record, agent_id: str, cwd: str, ours: NewOptions) -> Record:
    hosting = msgspec.structs.replace(parent.hosting, agent_session_id=None, queue=[], process=None)
    hosting.policy = ours.policy or hosting.policy
    return Record(
        id=agent_id,
        cwd=cwd,
        agent=parent.agent,
        title=parent.title,
        tool_calls=parent.tool_calls,
        recent_tool_calls=[*parent.recent_tool_calls],
        hosting=copy.deepcopy(hosting),
    )


async def _copy_history(parent: "Session", fork: "Session", end: int) -> None:
    await parent.journal.flush()
    position = 0
    while position < end and (batch := parent.journal.read(position)):
        lines = filter(_is_inherited, batch.between(position, end).lines())
        fork.journal.append([readdress(line, fork.id) for line in lines])
        await fork.journal.flush()
        position = batch.end


def _is_inherited(line: bytes) -> bool:
    """Usage stays with the session that spent it."""
    return not (line.startswith(EVENT_PREFIX) and isinstance(decode_entries([line])[0], TokensUsed))
