"""ACP's methods, as the hub answers them. Those about prompts are in `turns`."""

import logging
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Raw

from acphub.dialects.base import Opening, Present
from acphub.hub import creation, errors, forking
from acphub.hub.capabilities import greeting_for_client
from acphub.hub.clients.rendering import View
from acphub.hub.creation import Made, Order
from acphub.hub.methods import peers
from acphub.hub.methods.call import Call, ClientKey, Count, Extended, Params, SessionParams
from acphub.hub.methods.sessions import TurnNumber
from acphub.hub.session import choices, options
from acphub.hub.session.session import Session
from acphub.hub.session.setup import check_absolute
from acphub.hub.session.tracking import TITLE_CHARACTERS
from acphub.hub.table import Methods
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.limits import MIB
from acphub.protocol.logins import Logins
from acphub.protocol.options import SET_MODE, SET_MODEL, SET_OPTION
from acphub.protocol.rows import Policy
from acphub.protocol.shapes import member
from acphub.protocol.text import one_line, printable
from acphub.store import catalogue
from acphub.store.records import Record

logger = logging.getLogger(__name__)

methods = Methods()

_NEIGHBOURS = 5


class _ClientOptions(Params):
    agent: str | None = None
    env: dict[str, str] | None = None
    probe: bool = True
    packets: bool = False
    events: bool = False
    condensed: bool | None = None
    asks: bool = True
    label: str | None = None
    logins: dict[str, Logins] = msgspec.field(default_factory=dict)


class _InitializeParams(Extended[_ClientOptions]):
    protocol_version: int
    client_capabilities: Json | None = None
    client_info: Json | None = None


@methods.add("initialize")
async def initialize(call: Call, params: _InitializeParams) -> object:
    client, ours = call.connection, params.ours or _ClientOptions()
    visitor = client.visitor
    client.initialize_params = call.for_agent()
    client.agent = ours.agent or client.agent
    client.logins = ours.logins or client.logins
    condensed = not (ours.packets or ours.events) if ours.condensed is None else ours.condensed
    client.view = View(ours.packets, ours.events, condensed)
    client.answers_asks = ours.asks and not visitor.grant.read_only
    if visitor.local and ours.env is not None:
        client.environment = ours.env
    if name := ours.label or member(params.client_info).get("name"):
        label = printable(one_line(str(name), 60))
        # A client names itself, so the token that let it in is part of what is journaled.
        client.label = label if visitor.local else f"{label} ({visitor.grant.name})"
    can_log_in = visitor.local and member(client.capabilities, "auth").get("terminal") is True
    greet = partial(
        greeting_for_client, read_only=visitor.grant.read_only, terminal_login=can_log_in
    )
    if not ours.probe or visitor.grant.read_only:
        return greet({})
    try:
        return greet(await call.hub.pool.greeting(client))
    except RpcError as error:
        # History can be read without the agent. A new session reports the fault.
        if client.agent is None or client.agent in call.hub.settings().registry:
            cause = error.message.partition("\n")[0]  # The rest may quote the agent.
            logger.warning("Answered initialize without the agent's capabilities: %s", cause)
        return greet({})


class _NewOptions(Params):
    agent: str | None = None
    name: str | None = None
    policy: Policy | None = None
    key: ClientKey | None = None
    peer: str | None = None
    follow: bool = True
    worktree: bool = False
    # For a fork.
    turn: TurnNumber | None = None
    brief: Annotated[str, msgspec.Meta(max_length=MIB)] | None = None


class _NewParams(Extended[_NewOptions]):
    cwd: str
    mcp_servers: list[Json] | None = None
    additional_directories: list[str] | None = None


class _ForkParams(_NewParams, kw_only=True):
    session_id: str
    cursor_id: str | None = None


@methods.add("session/new")
async def new(call: Call, params: _NewParams) -> Json:
    ours = params.ours or _NewOptions()
    if ours.peer is None:
        return _opened(call, ours, await creation.new_session(call.hub, _order(call, params)), 0)
    request = jsonrpc.decode_params(call.raw, Json)
    fleet, label = peers.fleet_of(call.hub), call.connection.label
    result = await fleet.forward(ours.peer, None, call.method, request, label)
    return _opened(call, ours, (call.hub.session(result["sessionId"]), result), 0)


@methods.add("session/fork")
async def fork(call: Call, params: _ForkParams) -> Json:
    parent, ours = call.hub.session(params.session_id), params.ours or _NewOptions()
    point = forking.Point(ours.turn, params.cursor_id, ours.brief)
    made = await forking.fork_session(call.hub, parent, _order(call, params), point)
    # The client has the history that was copied. One that began from a brief has none.
    has_copy = made[0].record.run.prompted
    return _opened(call, ours, made, made[0].journal.committed if has_copy else 0)


def _order(call: Call, params: _NewParams) -> Order:
    ours = params.ours or _NewOptions()
    check_absolute(params.cwd, params.additional_directories)
    request = call.for_agent()
    if call.method == "session/fork" and call.connection.is_editor:
        request.setdefault("additionalDirectories", [])
    chosen = (ours.agent, ours.name, ours.policy, ours.key)
    return Order(call.connection, params.cwd, request, *chosen, worktree=ours.worktree)


def _opened(call: Call, ours: _NewOptions, made: Made, position: int) -> Json:
    session, result = made

    def follow() -> None:
        session.follow(call.connection, position)
        session.offer_asks(call.connection)

    call.after_answer = follow if ours.follow else None
    return _with_position(result | {"sessionId": session.id}, position)


def _with_position(result: Json, position: int) -> Json:
    return result | {"_meta": member(result, "_meta") | {"acphub": {"position": position}}}


class _LoadOptions(Params):
    position: Count | None = None
    last_bytes: Count | None = None
    follow: bool = True
    #: With `position`: the link was lost during the replay that the client asked for.
    interrupted: bool = False
    own_turns: list[ClientKey] = msgspec.field(default_factory=list)


class _LoadParams(Extended[_LoadOptions]):
    session_id: str
    cwd: str | None = None
    mcp_servers: list[Json] | None = None
    additional_directories: list[str] | None = None
    config_options: list[Json] | None = None


@methods.add("session/load")
@methods.add("session/resume")
async def load(call: Call, params: _LoadParams) -> Json:
    client, ours, problem = call.connection, params.ours or _LoadOptions(), call.hub.store.problem
    session = call.hub.session(params.session_id)
    if not (client.visitor.grant.read_only or session.record.peer):
        await _set_up_again(call, session, params)
    position = _start_of_replay(call, session, ours)
    if client.is_editor and position == 0 and not (client.visitor.grant.read_only or problem):
        session.mark_seen()  # An editor shows it, and cannot say so.
    goes_on = ours.follow or session.id in client.subscriptions
    if subscription := session.follow(client, position):
        call.stream = session
        if problem:
            client.report_problem(problem)
        if ours.position is None:
            subscription.condense()
        opening = _opening(call, ours)
        subscription.open(opening, _present(call, session, opening), is_paused=bool(problem))
        for turn in ours.own_turns:
            subscription.hide_prompt(turn)
        if client.is_stock and ours.position is None:
            subscription.other_folder = params.cwd
        end_there = partial(subscription.send, b"", subscription.ending(), is_paused=bool(problem))
        call.after_answer = partial(session.offer_asks, client) if goes_on else end_there
    end = session.journal.committed if problem else session.journal.end
    return _with_position(options.state_of(session.record.run), end)


async def _set_up_again(call: Call, session: Session, params: _LoadParams) -> None:
    """An editor's list of folders is the whole list, unless it only goes on after a lost link."""
    request, client = call.for_agent(), call.connection
    is_opening = client.is_editor and not (params.ours and params.ours.position is not None)
    check_absolute(params.cwd if is_opening else None, params.additional_directories)
    session.setup.remember({"additionalDirectories": []} | request if is_opening else request)
    await choices.apply_initial(session, client, params.config_options or [])


def _opening(call: Call, ours: _LoadOptions) -> Opening:
    if ours.position is not None and not ours.interrupted:
        return Opening.CATCH_UP
    return Opening.REPLAY if call.method == "session/load" else Opening.RESUME


def _present(call: Call, session: Session, opening: Opening) -> Present:
    record, turn = session.record, session.record.run.turn
    is_in_turn = (
        record.is_busy if record.peer else bool(turn and (turn.request_id or turn.response))
    )
    # A replay has the session's own commands in it.
    commands = record.run.available_commands if opening is Opening.RESUME else []
    if not record.run.available_commands and call.connection.is_editor:
        commands = _commands_of_neighbour(call, record)
    return Present(is_in_turn=is_in_turn, asks=frozenset(session.asks), commands=commands or None)


def _commands_of_neighbour(call: Call, record: Record) -> list[Json]:
    """An imported session has none until its agent runs. The same agent had these in its folder."""
    store = call.hub.store
    page, _ = catalogue.latest(
        store.db, catalogue.Filter([record.cwd], agent=record.agent), None, _NEIGHBOURS
    )
    journals = (store.open(msgspec.json.decode(row)["sessionId"]) for row in page.rows)
    lists = (journal.record.run.available_commands for journal in journals if journal)
    return next(filter(None, lists), []) if record.agent else []


def _start_of_replay(call: Call, session: Session, ours: _LoadOptions) -> int | None:
    if ours.position is not None:
        if ours.position > session.journal.end:
            raise errors.invalid(
                f"Position {ours.position} is past the session's end, {session.journal.end}. "
                "Load it from the start."
            )
        return ours.position
    if ours.last_bytes is not None:
        return session.journal.position_of_last(ours.last_bytes)
    return 0 if call.method == "session/load" else None


class _ModeParams(SessionParams):
    mode_id: str


class _ModelParams(SessionParams):
    model_id: str


class _OptionParams(SessionParams):
    config_id: str
    value: str | bool


@methods.add(SET_MODE)
async def set_mode(call: Call, params: _ModeParams) -> Raw:
    return await _change(call, call.hub.session(params.session_id), SET_MODE, call.for_agent())


@methods.add(SET_MODEL)
async def set_model(call: Call, params: _ModelParams) -> Raw:
    return await _change(call, call.hub.session(params.session_id), SET_MODEL, call.for_agent())


@methods.add(SET_OPTION)
async def set_config_option(call: Call, params: _OptionParams) -> Json:
    session = call.hub.session(params.session_id)
    change = choices.as_the_agent_has_it(session, call.for_agent())
    result = member(msgspec.json.decode(await _change(call, session, *change)))
    state = options.state_of(session.record.run)
    # Version 2 has the mode and the model among the options.
    kept = state if call.connection.dialect.version > 1 else {}
    return kept | {"configOptions": state.get("configOptions", [])} | result


async def _change(call: Call, session: Session, method: str, params: Json) -> Raw:
    errand = choices.send_change(session, call.connection, method, params)
    call.stream, call.on_cancel = session, errand.cancel
    return await errand.result()


class _TitleParams(SessionParams):
    title: str


@methods.add("session/set_title")
async def set_title(call: Call, params: _TitleParams) -> Json:
    session = call.stream = call.hub.session(params.session_id)
    title = one_line(params.title, TITLE_CHARACTERS)
    if not title and call.connection.is_editor:
        raise errors.invalid("A title cannot be empty.")
    session.record.title, session.record.run.title_is_chosen = title or None, bool(title)
    session.announce({"sessionUpdate": "session_info_update", "title": title or None})
    session.journal.save()
    return {"title": title}


class _CloseOptions(Params):
    all: bool = False


class _CloseParams(Extended[_CloseOptions]):
    session_id: str


@methods.add("session/close")
async def close(call: Call, params: _CloseParams) -> Json:
    session, client = call.hub.session(params.session_id), call.connection
    call.stream = session
    # A prompt right behind the close reopens the session, and its client goes on following.
    if subscription := client.subscriptions.get(session.id):
        call.after_answer = partial(subscription.send, b"", subscription.ending())
    if params.ours and params.ours.all:
        await session.close(client.label)
    else:
        await session.leave(client)
    return {}


class _DeleteOptions(Params):
    force: bool = False


class _DeleteParams(Extended[_DeleteOptions]):
    session_id: str


@methods.add("session/delete")
async def delete(call: Call, params: _DeleteParams) -> Json:
    hub, force = call.hub, bool(params.ours and params.ours.force)

    async def delete_all() -> None:
        # ACP asks that deleting a session that does not exist should succeed.
        doomed = [*catalogue.subagents(hub.store.db, params.session_id), params.session_id]
        # None goes if one is refused.
        for each in doomed if len(doomed) > 1 and not force else ():
            if hub.store.open(each):
                await hub.session(each).check_deletion()
        for each in doomed:
            if hub.store.open(each):
                await hub.delete(hub.session(each), call.connection.label, force=force)

    await hub.finish(delete_all())
    return {}
