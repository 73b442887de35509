"""Going on from a session in another: with the agent's own copy of it, or from a brief."""

import contextlib
import copy
import shlex
import sys
from functools import partial
from typing import NamedTuple

import msgspec

from acphub.hub import errors
from acphub.hub.agent import masks
from acphub.hub.agent.channel import Channel
from acphub.hub.capabilities import supports
from acphub.hub.creation import (
    Made,
    Order,
    check_order,
    create,
    made_earlier,
    outliving,
    placed,
    start_new,
)
from acphub.hub.hub import Hub
from acphub.hub.session import inputs as on
from acphub.hub.session import options, past
from acphub.hub.session.policies import check_agent
from acphub.hub.session.restore import keeps_to_its_folder, patience, session_id_in
from acphub.hub.session.session import Session
from acphub.protocol.addressing import readdress_all
from acphub.protocol.events import EVENT_PREFIX, Noted, TokensUsed, TurnHeld
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.messages import decode_entries
from acphub.store.records import Record

_FOR_ANY_AGENT = ("mcpServers", "additionalDirectories")


class Point(NamedTuple):
    """Where a fork leaves its parent: at the end, after a turn, or at a cursor of the agent's."""

    turn: int | None = None
    cursor: str | None = None
    #: The user's own wording of the brief, which also asks for a fork by one.
    brief: str | None = None


class _CannotFork(RpcError):
    pass


async def fork_session(hub: Hub, parent: Session, order: Order, point: Point) -> Made:
    if found := await made_earlier(hub, order.key):
        return found
    if order.cwd == parent.record.cwd:
        parent.setup.check_folder()
    check_order(hub, order)
    is_other_agent = order.agent not in (None, parent.record.agent)
    if is_other_agent or point.brief is not None or (point.turn and parent.is_busy):
        by_brief = partial(_by_brief, hub, parent, point=point)
        return await outliving(hub, order.key, placed(hub, order, by_brief, parent, point.turn))
    # From this request on, so that the fork's history and its context end at the same place.
    pause = contextlib.ExitStack()
    pause.enter_context(parent.between_turns())

    async def fork() -> Made:
        with pause:  # It ends earlier, unless the fork gets no place.
            by_either = partial(_by_either, hub, parent, point=point, pause=pause)
            return await placed(hub, order, by_either, parent, point.turn)

    return await outliving(hub, order.key, fork())


async def brief_for(parent: Session, turn: int | None) -> str:
    """What a new agent is told, unless the user words it otherwise."""
    record, journal = parent.record, parent.journal
    end = journal.end if turn is None else await past.end_of_turn(journal, turn)
    acphub, session = shlex.join([sys.executable, "-P", "-m", "acphub"]), shlex.quote(parent.id)
    until = f", up to the end of its turn {turn}" if turn else ""
    return (
        f"You are taking over from another session with {record.agent or 'an agent'} in "
        f"{record.cwd}. This is a brief of it{until}. Check the files before you rely on it.\n\n"
        f"{await past.brief_of(journal, end)}\n\n## The rest\n\n"
        f"`{acphub} show {session}` prints all of that session, and "
        f"`{acphub} search --session {session} WORDS` finds a place in it. If you have acphub's "
        "MCP tools, `read` and `search` do the same."
    )


async def _by_either(
    hub: Hub, parent: Session, order: Order, point: Point, pause: contextlib.ExitStack
) -> Made:
    run = parent.record.run
    if order.cwd != (run.moved_from or parent.record.cwd) and keeps_to_its_folder(run.program):
        return await _by_brief(hub, parent, order, point)
    try:
        return await _by_agent(hub, parent, order, point, pause)
    except _CannotFork:
        if order.agent is None and point.turn is None:
            raise
    return await _by_brief(hub, parent, order, point)


async def _by_brief(hub: Hub, parent: Session, order: Order, point: Point) -> Made:
    """This needs nothing of the parent's agent, and leaves the history with the parent."""
    brief = await brief_for(parent, point.turn) if point.brief is None else point.brief
    shared = {k: v for k, v in parent.setup.request.items() if k in _FOR_ANY_AGENT}
    request = {k: v for k, v in order.request.items() if v and k not in ("sessionId", "cursorId")}
    order = order._replace(
        request=shared | request,
        agent=order.agent or parent.record.agent,
        policy=order.policy or parent.record.run.policy,
    )

    def furnish(session: Session) -> None:
        session.record.title = parent.record.title
        session.tell_agent(past.as_preface(brief))
        _link(parent, session, point.turn, brief)

    # The caller's shell is the likelier to have the other agent's key.
    is_callers = parent.setup.is_for_project(order.client)
    environment = None if is_callers else await parent.setup.environment()
    # The conversation must not go to another endpoint than the one that its editor chose.
    logins = parent.setup.logins if order.agent == parent.record.agent else ()
    made = await start_new(hub, order, environment, logins, furnish)
    _link_back(parent, made[0])
    return made


async def _by_agent(
    hub: Hub, parent: Session, order: Order, point: Point, pause: contextlib.ExitStack
) -> Made:
    client = order.client
    async with contextlib.AsyncExitStack() as stack:
        with pause:
            parent.setup.offer_environment(client)
            await parent.run_before_agent()
            end, cursor = await _cut(parent, point)
            environment = await parent.setup.environment()
            launch = hub.pool.launch(parent.record.agent, environment, parent.setup.logins)
            request = parent.setup.request | order.request | {"sessionId": parent.record.agent_id}
            request |= {"cursorId": cursor} if cursor else {}
            # The fork gets a process of its own from the start: a session's agent serves no other.
            starting = hub.pool.started(launch, order.cwd, client, client.capabilities)
            channel = (agent := await stack.enter_async_context(starting)).channel
            channel.conceal(masks.of_servers(whole := launch.with_servers(request)))
            result, has_copy = await _ask_for_fork(hub, parent, channel, whole)
            record = _forked(parent.record, session_id_in(result, channel), order)
            record.run.prompted &= has_copy
        check_agent(record.run.policy, launch.name, channel.program)
        session = create(hub, record, order, request, {})
        try:
            session.setup.keep_environment(parent.setup.own_environment)
            session.setup.keep_logins(launch.logins)
            await _copy_history(parent, session, end)
            _link(parent, session, point.turn, None)
            await session.driver.process.attach(agent).take_up_fork(result)
            if channel.exit:
                raise channel.exit_error()
        except BaseException:
            await channel.process.stop()
            session.driver.handle(on.NotStarted(errors.cancelled().object))
            await session.delete("hub")
            raise
        session.driver.handle(on.Started(), on.Created())
    await session.journal.flush()
    return session, result | options.state_of(record.run)


async def _ask_for_fork(
    hub: Hub, parent: Session, channel: Channel, request: Json
) -> tuple[Json, bool]:
    """The agent's result, and whether it had anything to copy."""
    seconds = patience(hub.settings().limits)
    advice = f"`acphub fork --agent {channel.name}` goes on from a brief instead."
    if not supports(channel.greeting, "fork"):
        message = f"The agent {channel.name} cannot fork sessions. {advice}"
        raise _CannotFork(Code.METHOD_NOT_FOUND, message)
    try:
        return await channel.request("session/fork", request, seconds, dict), True
    except RpcError as error:
        if error.reason or error.code == Code.AUTH_REQUIRED:
            raise
        if await past.has_context(parent.journal):
            cause = f"The agent {channel.name} cannot fork it: {error.message.rstrip('.')}."
            raise _CannotFork(error.code, f"{cause} {advice}", error.data) from None
    # Claude and Codex know a session only once their model has seen it.
    fresh = {key: value for key, value in request.items() if key not in ("sessionId", "cursorId")}
    return await channel.request("session/new", fresh, seconds, dict), False


async def _cut(parent: Session, point: Point) -> tuple[int, str | None]:
    """The end of the fork's history, and the cursor that ends its context there."""
    journal = parent.journal
    if point.cursor is not None:
        return await past.place_of_cursor(journal, point.cursor), point.cursor
    whole = journal.end
    if point.turn is None or (end := await past.end_of_turn(journal, point.turn)) >= whole:
        return whole, None
    if (cursor := await past.cursor_at(journal, end)) is None:
        raise _CannotFork(Code.METHOD_NOT_FOUND, "The agent has no cursor there.")
    return end, cursor


def _link(parent: Session, fork: Session, turn: int | None, brief: str | None) -> None:
    fork.record.forked_from = parent.id
    place = f"session {parent.id}" + (f", after its turn {turn}" if turn else "")
    text = f"Forked from {place}." if brief is None else f"Goes on from a brief of {place}."
    fork.emit(Noted(text, "info", session=parent.id, brief=brief))


def _link_back(parent: Session, fork: Session) -> None:
    if not parent.journal.removed:
        text = f"Handed over to {fork.record.agent}, in session {fork.id}."
        parent.emit(Noted(text, "info", session=fork.id))


def _forked(parent: Record, agent_id: str, order: Order) -> Record:
    run = msgspec.structs.replace(parent.run, agent_session_id=None, queue=[], process=None)
    run.policy, run.moved_from = order.policy or run.policy, None
    return Record(
        id=agent_id,
        cwd=order.cwd,
        agent=parent.agent,
        title=parent.title,
        tool_calls=parent.tool_calls,
        recent_tool_calls=[*parent.recent_tool_calls],
        run=copy.deepcopy(run),
    )


async def _copy_history(parent: Session, fork: Session, end: int) -> None:
    await parent.journal.flush()
    position = 0
    while position < end:
        if (batch := parent.journal.read(position)) is None:
            raise errors.failed("The session was deleted while it was being forked.")
        lines = filter(_is_inherited, batch.between(position, end).lines())
        fork.journal.append(readdress_all([*lines], parent.id, fork.id))
        await fork.journal.flush()
        position = batch.end


def _is_inherited(line: bytes) -> bool:
    """Usage stays with the session that spent it, and a held prompt with the one that has it."""
    if not line.startswith(EVENT_PREFIX):
        return True
    return not isinstance(decode_entries([line])[0], TokensUsed | TurnHeld)
