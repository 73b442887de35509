"""Setting a session's options, for a client or from config.toml."""

import contextlib
from collections.abc import Mapping

import msgspec
from msgspec import Raw

from acphub.hub.agent.errand import Errand
from acphub.hub.clients.connection import Connection
from acphub.hub.session import options
from acphub.hub.session.session import Session
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.options import (
    SET_OPTION,
    Option,
    as_text,
    find_choice,
    find_option,
    model_first,
    options_of,
)
from acphub.protocol.shapes import member


def send_change(session: Session, client: Connection, method: str, params: Json) -> Errand:
    """Ask the agent for a change. Once it agrees, the session and its followers know."""

    def accepted(raw: Raw) -> None:
        result = member(msgspec.json.decode(raw))
        if update := options.take_change(session.record.run, method, params, result):
            session.announce(update)
        session.journal.save()

    addressed = Raw(msgspec.json.encode(params | {"sessionId": session.id}))
    errand = Errand(client, method, addressed, is_request=True, on_result=accepted)
    session.forward(errand, is_setting=True)
    return errand


def as_the_agent_has_it(session: Session, params: Json) -> tuple[str, Json]:
    """A `session/set_config_option`, which may mean a mode, a model, or a flag as a select."""
    option = _option(session, params["configId"])
    if option is None or (option.method == SET_OPTION and not option.is_flag):
        return SET_OPTION, params
    try:
        method, change = option.change(find_choice(option, params["value"]))
    except ValueError:
        if option.is_flag:
            return SET_OPTION, params
        method, change = option.change(params["value"])
    return method, {key: params[key] for key in ("_meta",) if key in params} | change


async def apply_initial(session: Session, client: Connection, wanted: list[Json]) -> None:
    """The `configOptions` of a load or resume. ACP has those ignored that do not fit."""
    for entry in wanted:
        option, value = _option(session, entry.get("configId")), as_text(entry.get("value"))
        with contextlib.suppress(ValueError, RpcError):
            if option:
                await _choose(session, client, option, value)


async def apply_defaults(
    session: Session, client: Connection, wanted: Mapping[str, str | bool], chosen: list[Json]
) -> None:
    """An agent's `options`, but for those that the client has `chosen`. Raises ValueError."""
    for name, value in model_first(wanted):
        option = find_option(options_of(options.state_of(session.record.run)), name)
        if all(entry.get("configId") != option.id for entry in chosen):
            await _choose(session, client, option, as_text(value))


async def _choose(session: Session, client: Connection, option: Option, wanted: str) -> None:
    if (value := find_choice(option, wanted)) != option.value:
        await send_change(session, client, *option.change(value)).result()


def _option(session: Session, option_id: object) -> Option | None:
    known = options_of(options.state_of(session.record.run))
    return next((option for option in known if option.id == option_id), None)
