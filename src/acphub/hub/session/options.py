"""A session's mode, model and configuration options: tracking them, and setting them again."""

from collections.abc import Awaitable, Callable
from typing import Any

from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.options import SET_MODE, SET_MODEL, SET_OPTION
from acphub.protocol.shapes import member
from acphub.store.records import RunState


def state_of(run: RunState) -> Json:
    """The members of a new, load or resume result that tell a client the settings."""
    state = {
        "modes": run.modes,
        "models": run.models,
        "configOptions": run.config_options,
    }
    return {key: value for key, value in state.items() if value is not None}


def take_state(run: RunState, result: Json) -> None:
    run.modes = member(result, "modes") or run.modes
    run.models = member(result, "models") or run.models
    take_options(run, result.get("configOptions"))


def take_options(run: RunState, options: Any) -> None:
    if not isinstance(options, list):
        return
    run.config_options = [option for option in options if isinstance(option, dict)]
    # Agents show the mode both ways, and may report a change in only one.
    modes = run.modes or {}
    known = [member(mode).get("id") for mode in modes.get("availableModes") or []]
    for option in _of_category(run, "mode"):
        if option.get("currentValue") in known:
            run.modes = modes | {"currentModeId": option["currentValue"]}


def take_mode(run: RunState, mode: str) -> None:
    run.modes = (run.modes or {"availableModes": []}) | {"currentModeId": mode}
    for option in _of_category(run, "mode"):
        if mode in _choices(option):
            option["currentValue"] = mode


def take_change(run: RunState, method: str, params: Json, result: Json) -> Json | None:
    """Note a change that the agent accepted. Returns an update for other clients, if new."""
    if method == SET_MODEL:
        run.chosen_model = params["modelId"]
        run.models = run.models and run.models | {"currentModelId": params["modelId"]}
        return None
    if method == SET_MODE:
        is_new = member(run.modes).get("currentModeId") != params["modeId"]
        take_mode(run, params["modeId"])
        update = {"sessionUpdate": "current_mode_update", "currentModeId": params["modeId"]}
        return update if is_new else None
    before = run.config_options
    take_options(run, result.get("configOptions"))
    if any(option.get("id") == params["configId"] for option in _of_category(run, "model")):
        run.chosen_model = None
    return options_update(run) if run.config_options != before else None


def options_update(run: RunState) -> Json:
    return {"sessionUpdate": "config_option_update", "configOptions": run.config_options}


async def set_again(
    wanted: RunState, actual: RunState, request: Callable[[str, Json], Awaitable[Json]]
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


def model_of(run: RunState) -> str | None:
    values = [option.get("currentValue") for option in _of_category(run, "model")]
    found = [run.chosen_model, *values, member(run.models).get("currentModelId")]
    return next((model for model in found if isinstance(model, str)), None)


def _of_category(run: RunState, category: str) -> list[Json]:
    return [option for option in run.config_options or [] if option.get("category") == category]


def _choices(option: Json) -> list[Any]:
    """A select's values, which may be in groups."""
    entries = [member(entry) for entry in option.get("options") or []]
    return [value for e in entries for value in (_choices(e) or [e.get("value")])]
