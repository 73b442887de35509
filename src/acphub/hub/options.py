"""A session's mode, model and configuration options: tracking them, and setting them again."""

from collections.abc import Awaitable, Callable
from typing import Any

from acphub.hub.capabilities import member
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.store.records import Hosting

SET_MODE = "session/set_mode"
SET_MODEL = "session/set_model"
SET_OPTION = "session/set_config_option"


def state_of(hosting: Hosting) -> Json:
    """The members of a new, load or resume result that tell a client the settings."""
    state = {
        "modes": hosting.modes,
        "models": hosting.models,
        "configOptions": hosting.config_options,
    }
    return {key: value for key, value in state.items() if value is not None}


def take_state(hosting: Hosting, result: Json) -> None:
    hosting.modes = member(result, "modes") or hosting.modes
    hosting.models = member(result, "models") or hosting.models
    take_options(hosting, result.get("configOptions"))


def take_options(hosting: Hosting, options: Any) -> None:
    if not isinstance(options, list):
        return
    hosting.config_options = [option for option in options if isinstance(option, dict)]
    # Agents show the mode both ways, and may report a change in only one.
    modes = hosting.modes or {}
    known = [member(mode).get("id") for mode in modes.get("availableModes") or []]
    for option in _of_category(hosting, "mode"):
        if option.get("currentValue") in known:
            hosting.modes = modes | {"currentModeId": option["currentValue"]}


def take_mode(hosting: Hosting, mode: str) -> None:
    hosting.modes = (hosting.modes or {"availableModes": []}) | {"currentModeId": mode}
    for option in _of_category(hosting, "mode"):
        if mode in _choices(option):
            option["currentValue"] = mode


def take_change(hosting: Hosting, method: str, params: Json, result: Json) -> Json | None:
    """Note a change that the agent accepted. Returns an update for other clients, if new."""
    if method == SET_MODEL:
        hosting.chosen_model = params["modelId"]
        hosting.models = hosting.models and hosting.models | {"currentModelId": params["modelId"]}
        return None
    if method == SET_MODE:
        is_new = member(hosting.modes).get("currentModeId") != params["modeId"]
        take_mode(hosting, params["modeId"])
        update = {"sessionUpdate": "current_mode_update", "currentModeId": params["modeId"]}
        return update if is_new else None
    before = hosting.config_options
    take_options(hosting, result.get("configOptions"))
    if any(option.get("id") == params["configId"] for option in _of_category(hosting, "model")):
        hosting.chosen_model = None
    return options_update(hosting) if hosting.config_options != before else None


def options_update(hosting: Hosting) -> Json:
    return {"sessionUpdate": "config_option_update", "configOptions": hosting.config_options}


async def set_again(
    wanted: Hosting, actual: Hosting, request: Callable[[str, Json], Awaitable[Json]]
) -> list[str]:
    """Bring a restarted agent from `actual`, which follows along, to `wanted`.

    Returns what it refused.
    """
    refused = []

    async def change(what: str, method: str, params: Json) -> None:
        try:
            take_change(actual, method, params, await request(method, params))
        except RpcError as error:
            if error.reason:
                raise
            refused.append(f"{what} ({error.message})")

    # The model goes first: it decides which other options there are.
    for option in sorted(wanted.config_options or [], key=lambda o: o.get("category") != "model"):
        name, value = option.get("id"), option.get("currentValue")
        current = [
            o.get("currentValue") for o in actual.config_options or [] if o.get("id") == name
        ]
        if current != [value]:
            kind = {"type": "boolean"} if isinstance(value, bool) else {}
            await change(f"{name} = {value}", SET_OPTION, {"configId": name, "value": value} | kind)
    if model := wanted.chosen_model:
        await change(f"the model {model}", SET_MODEL, {"modelId": model})
    mode = member(wanted.modes).get("currentModeId")
    if mode is not None and mode != member(actual.modes).get("currentModeId"):
        await change(f"the mode {mode}", SET_MODE, {"modeId": mode})
    return refused


def model_of(hosting: Hosting) -> str | None:
    values = [option.get("currentValue") for option in _of_category(hosting, "model")]
    found = [hosting.chosen_model, *values, member(hosting.models).get("currentModelId")]
    return next((model for model in found if isinstance(model, str)), None)


def _of_category(hosting: Hosting, category: str) -> list[Json]:
    return [option for option in hosting.config_options or [] if option.get("category") == category]


def _choices(option: Json) -> list[Any]:
    """A select's values, which may be in groups."""
    entries = [member(entry) for entry in option.get("options") or []]
    return [value for e in entries for value in (_choices(e) or [e.get("value")])]
