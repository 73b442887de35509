"""A session's options, as one list.

ACP version 1 has three kinds: `configOptions`, `modes`, and the older `models`. People and version
2 know only options, so here the mode and the model are options too.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from acphub.protocol.jsonrpc import Json
from acphub.protocol.shapes import objects

T = TypeVar("T")

SET_MODE = "session/set_mode"
SET_MODEL = "session/set_model"
SET_OPTION = "session/set_config_option"

_FLAGS = {"true": "on", "false": "off"}


class Option(NamedTuple):
    """`fields` is a version 1 `SessionConfigOption`, and `method` sets it."""

    fields: Json
    method: str = SET_OPTION

    @property
    def id(self) -> str:
        return str(self.fields.get("id"))

    @property
    def is_flag(self) -> bool:
        return self.fields.get("type") == "boolean"

    @property
    def value(self) -> str:
        return as_text(self.fields.get("currentValue"))

    @property
    def choices(self) -> dict[str, str]:
        """Each value's label, by value."""
        if self.is_flag:
            return _FLAGS
        groups = objects(self.fields.get("options"))
        entries = [it for group in groups for it in objects(group.get("options", [group]))]
        return {str(it.get("value")): str(it.get("name")) for it in entries}

    def change(self, value: str) -> tuple[str, Json]:
        """The request that sets it to one of its `choices`, without the session's id."""
        if self.method != SET_OPTION:
            return self.method, {f"{self.id}Id": value}
        if self.is_flag:
            return SET_OPTION, {"configId": self.id, "type": "boolean", "value": value == "true"}
        return SET_OPTION, {"configId": self.id, "value": value}


def options_of(state: Json) -> list[Option]:
    """The options in a new, load or resume result."""
    options = list(map(Option, objects(state.get("configOptions"))))
    covered = [name for it in options for name in (it.id, it.fields.get("category"))]
    if "mode" not in covered and isinstance(modes := state.get("modes"), dict):
        mode = _select("mode", modes.get("currentModeId"), modes.get("availableModes"), "id")
        options[:0] = [Option(mode, SET_MODE)] if mode else []
    if "model" not in covered and isinstance(models := state.get("models"), dict):
        model = _select(
            "model", models.get("currentModelId"), models.get("availableModels"), "modelId"
        )
        options += [Option(model, SET_MODEL)] if model else []
    return options


def find_option(options: list[Option], name: str) -> Option:
    """The option with this id, else the first of this category. Raises ValueError."""
    for key in ("id", "category"):
        for option in options:
            if option.fields.get(key) == name:
                return option
    known = ", ".join(option.id for option in options) or "none"
    raise ValueError(f"The session has no setting {name!r}. It has: {known}.")


def find_choice(option: Option, wanted: str | bool) -> str:
    """The value that a person means, who may give its label, in any case. Raises ValueError."""
    choices, wanted = option.choices, as_text(wanted)
    if wanted in choices or not choices:
        return wanted
    for value, label in choices.items():
        if wanted.lower() in (value.lower(), label.lower()):
            return value
    raise ValueError(f"{option.id} cannot be {wanted!r}. Choose from: {', '.join(choices)}.")


def model_first(changes: Mapping[str, T]) -> list[tuple[str, T]]:
    """The order in which to set options: the model decides which others there are."""
    return sorted(changes.items(), key=lambda change: change[0] != "model")


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _select(name: str, current: Any, available: Any, key: str) -> Json | None:
    if not isinstance(current, str):
        return None
    choices = [
        {"value": it[key], "name": it.get("name") or it[key]}
        | ({"description": it["description"]} if it.get("description") else {})
        for it in objects(available)
        if key in it
    ]
    return {
        "id": name,
        "name": name.title(),
        "category": name,
        "type": "select",
        "currentValue": current,
        "options": choices,
    }
