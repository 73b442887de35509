"""Making a session, which exists whole or not at all."""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from msgspec.structs import replace

from acphub.agents.registry import Launch
from acphub.hub import errors
from acphub.hub.agent import masks
from acphub.hub.capabilities import offered_to_agents
from acphub.hub.clients.connection import Connection
from acphub.hub.hub import Hub
from acphub.hub.placing import Wish
from acphub.hub.session import choices, options
from acphub.hub.session import inputs as on
from acphub.hub.session.policies import check_agent
from acphub.hub.session.restore import session_id_in
from acphub.hub.session.session import Session
from acphub.hub.session.setup import check_folder
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.logins import Logins
from acphub.protocol.rows import Policy
from acphub.protocol.shapes import objects
from acphub.store import catalogue
from acphub.store.records import Record, RunState

#: A session, and the result of the request that made it.
Made: TypeAlias = tuple[Session, Json]

_MAX_NAME_CHARACTERS = 100
# An agent may start MCP servers before it answers.
_NEW_PATIENCE = 2


class Order(NamedTuple):
    """What a client asks for. `request` is the parameters that are meant for the agent."""

    client: Connection
    cwd: str
    request: Json
    agent: str | None = None
    name: str | None = None
    policy: Policy | None = None
    key: str | None = None
    #: As in `Record`.
    lineage: Sequence[str] = ()
    worktree: bool = False


def check_name(hub: Hub, name: str | None, session_id: str | None = None) -> None:
    if not name:
        return
    if len(name) > _MAX_NAME_CHARACTERS or not name.isprintable() or name != name.strip():
        raise errors.invalid(
            f"A name has at most {_MAX_NAME_CHARACTERS} printable characters, and no space at "
            "either end."
        )
    if "@" in name:
        raise errors.invalid("A name cannot contain `@`, which marks a peer's session.")
    uncommitted = [each.id for each in hub.sessions_in_use() if each.record.name == name]
    if others := {*catalogue.called(hub.store.db, name), *uncommitted} - {session_id}:
        raise errors.invalid(
            f"The name {name!r} is taken by session {str(others.pop())[:80]}. Choose another, or "
            "rename that one."
        )


async def new_session(hub: Hub, order: Order) -> Made:
    if found := await made_earlier(hub, order.key):
        return found
    check_order(hub, order)
    return await outliving(hub, order.key, placed(hub, order, partial(start_new, hub)))


async def made_earlier(hub: Hub, key: str | None) -> Made | None:
    """What a request with this key has made, or is making."""
    while key is not None:
        if key in hub.creating:
            return await asyncio.shield(hub.creating[key])
        if (session_id := catalogue.made_by(hub.store.db, key)) is None:
            break
        journal = hub.store.open(session_id)
        if journal and journal.record.run.life in ("open", "closed"):
            return hub.session_of(journal), options.state_of(journal.record.run)
        # The last hub died while it made this one, which is now being removed.
        await hub.store.revised_after(hub.store.revision)
    return None


async def outliving(hub: Hub, key: str | None, work: Coroutine[Any, Any, Made]) -> Made:
    """With a key the work outlives a lost link, since the request will come again."""
    if key is None:
        return await work
    hub.creating[key] = hub.detached(work)
    hub.creating[key].add_done_callback(lambda _: hub.creating.pop(key))
    return await asyncio.shield(hub.creating[key])


async def placed(
    hub: Hub,
    order: Order,
    make: Callable[[Order], Awaitable[Made]],
    parent: Session | None = None,
    turn: int | None = None,
) -> Made:
    """Make the session in the folder that the hub's placer gives it."""
    wish = Wish(order.client, order.cwd, order.name, order.worktree, parent, turn)
    async with hub.placer.place(wish) as cwd:
        session, result = await make(order._replace(cwd=cwd, request=order.request | {"cwd": cwd}))
    if parent and order.worktree:
        session.tell_agent(
            f"You now work in {cwd}, a git worktree with a copy of the files. Leave those in "
            f"{parent.record.cwd} alone, also where earlier messages name them."
        )
    return session, result


async def start_new(
    hub: Hub,
    order: Order,
    environment: Mapping[str, str] | None = None,
    logins: Logins = (),
    furnish: Callable[[Session], object] = id,
) -> Made:
    """`environment` and `logins` replace the client's. What `furnish` does commits with it."""
    client = order.client
    launch = await hub.pool.launch_for(client, order.agent)
    if environment is not None:
        launch = hub.pool.launch(launch.name, environment, launch.logins)
    launch = replace(launch, logins=logins or launch.logins)
    request: Json = {"mcpServers": []} | order.request
    run = RunState(
        policy=order.policy or hub.settings().registry.policy(launch.name),
        client_capabilities=offered_to_agents(client.capabilities),
    )
    async with hub.pool.started(launch, order.cwd, client, client.capabilities) as agent:

        def adopt(result: Json) -> Made:
            agent_id = session_id_in(result, agent.channel)
            record = Record(id=agent_id, cwd=order.cwd, agent=launch.name, run=run)
            session = create(hub, record, order, request, result)
            session.setup.keep_environment(environment or client.environment)
            furnish(session)
            session.setup.keep_logins(launch.logins)
            session.driver.process.attach(agent, is_ready=True)
            if not launch.options:
                session.driver.handle(on.Created())
            return session, result

        check_agent(run.policy, launch.name, agent.channel.program, is_child=bool(order.lineage))
        agent.channel.conceal(masks.of_servers(whole := launch.with_servers(request)))
        seconds = hub.settings().limits.start_seconds * _NEW_PATIENCE
        session, result = await agent.channel.request("session/new", whole, seconds, adopt)
    if launch.options:
        await _apply_defaults(session, order, launch)
        session.driver.handle(on.Created())
        result |= options.state_of(session.record.run)
    await session.journal.commit()
    return session, result


async def _apply_defaults(session: Session, order: Order, launch: Launch) -> None:
    """A session that was meant to start in plan mode must not start in another."""
    chosen = objects(order.request.get("configOptions"))
    try:
        await choices.apply_defaults(session, order.client, launch.options, chosen)
    except (ValueError, RpcError) as error:
        await session.delete("hub")
        raise errors.failed(f"`agents.{launch.name}.options` in config.toml: {error}") from None
    except asyncio.CancelledError:
        await session.delete("hub")
        raise


def check_order(hub: Hub, order: Order) -> None:
    hub.check_writable()
    check_folder(order.cwd)
    if order.policy is not None:
        hub.settings().check_policy(order.policy)
    check_name(hub, order.name)


def create(hub: Hub, record: Record, order: Order, request: Json, result: Json) -> Session:
    check_name(hub, order.name)
    agent_id = record.id
    # `@` marks a peer's session, and a path or header could not carry just any character.
    while "@" in record.id or not record.id.isprintable() or hub.store.open(record.id):
        record.id = f"{re.sub(r'[^A-Za-z0-9_.-]', '-', agent_id)[:64]}-{secrets.token_hex(4)}"
        record.run.agent_session_id = agent_id
    record.name, record.request_key, record.run.life = order.name or None, order.key, "creating"
    record.run.setup_keys = [key for key in ("systemPrompt", "_meta") if request.get(key)]
    record.lineage = [*order.lineage]
    hub.placer.mark(record)
    options.take_state(record.run, result)
    session = hub.session_of(hub.store.create(record))
    session.setup.remember(request)
    return session
