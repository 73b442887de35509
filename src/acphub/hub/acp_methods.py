"""ACP's methods, as the hub answers them."""

import logging
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Raw

from acphub.hub import creation, errors, options, passthrough, peers
from acphub.hub.capabilities import greeting_for_client, member
from acphub.hub.creation import ClientKey, ForkParams, Made, NewOptions, NewParams
from acphub.hub.methods import LATER, Call, Extended, Methods, Params, SessionParams
from acphub.hub.restore import FROM_SUMMARY
from acphub.hub.session import Session
from acphub.hub.tracking import TITLE_CHARACTERS
from acphub.hub.turns import new_turn_id
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.rows import Status
from acphub.protocol.standin import bounded
from acphub.protocol.text import one_line, printable
from acphub.protocol.updates import ContentBlock
from acphub.store import catalogue

logger = logging.getLogger(__name__)

methods = Methods()

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class _ClientOptions(Params):
    agent: str | None = None
    env: dict[str, str] | None = None
    probe: bool = True
    packets: bool = False
    events: bool = False
    asks: bool = True
    label: str | None = None


class _InitializeParams(Extended[_ClientOptions]):
    protocol_version: int
    client_capabilities: Json | None = None
    client_info: Json | None = None


@methods.add("initialize", reads=True)
def initialize(call: Call, params: _InitializeParams) -> object:
    client, ours = call.connection, params.ours or _ClientOptions()
    peer = client.peer
    client.initialize_params = call.for_agent()
    client.agent = ours.agent or client.agent
    client.wants_packets, client.wants_events = ours.packets, ours.events
    client.answers_asks = ours.asks and not peer.grant.read_only
    if peer.local and ours.env is not None:
        client.environment = ours.env
    if name := ours.label or member(params.client_info).get("name"):
        label = printable(one_line(str(name), 60))
        # A client names itself, so the token that let it in is part of what is journaled.
        client.label = label if peer.local else f"{label} ({peer.grant.name})"
    can_log_in = peer.local and member(client.capabilities, "auth").get("terminal") is True
    greet = partial(greeting_for_client, read_only=peer.grant.read_only, terminal_login=can_log_in)

    async def with_agent() -> Json:
        try:
            return greet(await call.hub.launcher.greeting(client))
        except RpcError as error:
            # History can be read without the agent. A new session reports the fault.
            if client.agent is None or client.agent in call.hub.settings().registry:
                logger.warning("Answered initialize without the agent's capabilities: %s", error)
            return greet({})

    return with_agent() if ours.probe and not peer.grant.read_only else greet({})


@methods.add("session/new")
async def new(call: Call, params: NewParams) -> object:
    ours = params.ours or NewOptions()
    if ours.peer is None:
        make = partial(creation.new_session, call, params)
        return _open_new(call, ours, await creation.once(call.hub, ours.key, make), 0)
    request = jsonrpc.decode_params(call.raw, Json)
    fleet, label = peers.of(call.hub), call.connection.label
    result = await fleet.forward(ours.peer, None, call.method, request, label)
    return _open_new(call, ours, (call.hub.session(result["sessionId"]), result), 0)


@methods.add("session/fork", on_owner=True)
async def fork(call: Call, params: ForkParams) -> object:
    make = partial(creation.fork_session, call, params)
    ours = params.ours or NewOptions()
    made = await creation.once(call.hub, ours.key, make)
    return _open_new(call, ours, made, made[0].journal.committed)


def _open_new(call: Call, ours: NewOptions, made: Made, position: int) -> object:
    session, result = made
    call.reply(_with_position(result | {"sessionId": session.id}, position))
    if ours.follow and (subscription := call.connection.follow(session, position)):
        session.asks.offer(subscription)
    return LATER


def _with_position(result: Json, position: int) -> Json:
    return result | {"_meta": member(result, "_meta") | {"acphub": {"position": position}}}


class _LoadOptions(Params):
    position: Count | None = None
    last_bytes: Count | None = None
    follow: bool = True
    own_turns: list[ClientKey] = msgspec.field(default_factory=list)


class _LoadParams(Extended[_LoadOptions]):
    session_id: str
    mcp_servers: list[Json] | None = None
    additional_directories: list[str] | None = None


@methods.add("session/load", reads=True)
@methods.add("session/resume", reads=True)
def load(call: Call, params: _LoadParams) -> object:
    client, ours = call.connection, params.ours or _LoadOptions()
    session = call.hub.session(params.session_id)
    position = _start_of_replay(call, session, ours)
    if not (client.peer.grant.read_only or session.record.peer):
        creation.remember_setup(session, call.for_agent())
    was_following = session.id in client.subscriptions
    end = session.journal.committed if call.hub.store.problem else session.journal.end
    result = _with_position(options.state_of(session.record.hosting), end)
    subscription = client.follow(session, position)
    if subscription is None or call.id is UNSET:
        return result
    if call.hub.store.problem:
        client.report_problem()
    for turn in ours.own_turns:
        subscription.hide_prompt(turn)
    line = bounded(jsonrpc.response(call.id, result))
    call.settle()
    goes_on = ours.follow or was_following
    subscription.send(line, None if goes_on else subscription.ending(), ends_load=True)
    if goes_on:
        session.asks.offer(subscription)
    return LATER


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


class _PromptOptions(Params):
    turn: ClientKey | None = None
    from_summary: bool = False


class _PromptParams(Extended[_PromptOptions]):
    session_id: str
    prompt: list[ContentBlock]


@methods.add("session/prompt", on_owner=True)
def prompt(call: Call, params: _PromptParams) -> object:
    session, client = call.hub.session(params.session_id), call.connection
    subscription = client.follow(session)
    turn = _submit(call, session, params)
    if subscription:
        subscription.hide_prompt(turn)
        session.asks.offer(subscription)
    session.turns.respond_to(call, turn)
    return LATER


@methods.add("_acphub/submit", on_owner=True)
def submit(call: Call, params: _PromptParams) -> object:
    session = call.hub.session(params.session_id)
    session.journal.after_commit(partial(call.reply, {"turn": _submit(call, session, params)}))
    return LATER


def _submit(call: Call, session: Session, params: _PromptParams) -> str:
    ours, request = params.ours or _PromptOptions(), call.for_agent()
    for block in params.prompt:
        if missing := block.missing_field():
            raise errors.invalid(f"A {block.type} block in a prompt needs `{missing}`.")
    first = (params.prompt[0].text or "") if params.prompt else ""
    if asks_for_summary := first[:32].split(maxsplit=1)[:1] == [FROM_SUMMARY]:
        request["prompt"][0]["text"] = (
            first.lstrip().removeprefix(FROM_SUMMARY).lstrip() or "Go on."
        )
    turn = ours.turn or new_turn_id()
    session.turns.submit(turn, request, call.connection, ours.from_summary or asks_for_summary)
    return turn


@methods.add("session/cancel", on_owner=True)
def cancel(call: Call, params: SessionParams) -> object:
    session = call.hub.session(params.session_id)
    session.turns.cancel_for(call.connection)
    session.journal.after_commit(partial(call.reply, {}))
    return LATER


class _ModeParams(SessionParams):
    mode_id: str


class _ModelParams(SessionParams):
    model_id: str


class _OptionParams(SessionParams):
    config_id: str
    value: str | bool


@methods.add(options.SET_MODE, on_owner=True)
def set_mode(call: Call, params: _ModeParams) -> object:
    return _change_setting(call, params)


@methods.add(options.SET_MODEL, on_owner=True)
def set_model(call: Call, params: _ModelParams) -> object:
    return _change_setting(call, params)


@methods.add(options.SET_OPTION, on_owner=True)
def set_config_option(call: Call, params: _OptionParams) -> object:
    return _change_setting(call, params)


def _change_setting(call: Call, params: SessionParams) -> object:
    session = call.hub.session(params.session_id)

    def accepted(raw: Raw) -> None:
        change, result = msgspec.to_builtins(params), member(msgspec.json.decode(raw))
        if update := options.take_change(session.record.hosting, call.method, change, result):
            session.announce(update)
        session.journal.save()

    return passthrough.forward(call, accepted)


class _TitleParams(SessionParams):
    title: str


@methods.add("session/set_title", on_owner=True)
def set_title(call: Call, params: _TitleParams) -> Json:
    session = call.stream = call.hub.session(params.session_id)
    title = one_line(params.title, TITLE_CHARACTERS)
    session.record.title, session.record.hosting.title_is_chosen = title or None, bool(title)
    session.announce({"sessionUpdate": "session_info_update", "title": title or None})
    session.journal.save()
    return {"title": title}


@methods.add("session/close", on_owner=True)
def close(call: Call, params: SessionParams) -> object:
    session = call.stream = call.hub.session(params.session_id)
    subscription = session.subscriptions.get(call.connection)
    # Both begin here, so that a prompt right behind the close reopens the session.
    stop_following = subscription.ending() if subscription else None
    closing = session.close(call.connection.label)

    async def finish() -> object:
        await closing
        call.reply({})
        if subscription:
            subscription.send(b"", stop_following)
        return LATER

    return call.hub.finish(finish())


@methods.add("session/delete", on_owner=True)
async def delete(call: Call, params: SessionParams) -> Json:
    hub = call.hub

    async def delete_all() -> None:
        # ACP asks that deleting a session that does not exist should succeed.
        for each in (*catalogue.subagents(hub.store.db, params.session_id), params.session_id):
            if hub.store.open(each):
                await hub.delete(hub.session(each), call.connection.label)

    await hub.finish(delete_all())
    return {}


class _ListOptions(Params):
    limit: Count | None = None
    agent: str | None = None
    status: Status | None = None
    parent: str | None = None
    peer: str | None = None


class _ListParams(Extended[_ListOptions]):
    cwd: str | None = None
    cursor: str | None = None


@methods.add("session/list", reads=True)
def list_sessions(call: Call, params: _ListParams) -> dict[str, Any]:
    ours, db = params.ours or _ListOptions(), call.hub.store.db
    only = catalogue.Filter(params.cwd, ours.agent, ours.status, ours.parent, ours.peer)
    if ours.limit is None:
        page, cursor = catalogue.list_page(db, only, params.cursor)
    else:
        page, cursor = catalogue.latest(db, only, params.cursor, ours.limit)
    return {"sessions": page.array()} | ({"nextCursor": cursor} if cursor else {})
