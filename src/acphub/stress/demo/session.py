"""A demo session's settings and history. They live in memory only."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from acphub.protocol.jsonrpc import Code, Json, RpcError

#: Makes some lines of the history again, for a session id. A workload is not kept, but made anew.
Replay: TypeAlias = Callable[[str], Iterable[bytes]]

# Option id: its name, its category, and the name of each value. The first value is the default.
_OPTIONS = {
    "mode": ("Mode", "mode", {"auto": "Edit freely", "ask": "Ask first", "plan": "Plan only"}),
    "model": ("Model", "model", {"demo-1": "Demo 1", "demo-1-instant": "Demo 1, with no pauses"}),
    "effort": ("Thinking", "thought_level", {"high": "Think aloud", "off": "Off"}),
}


def _defaults() -> dict[str, str]:
    return {option: next(iter(values)) for option, (_, _, values) in _OPTIONS.items()}


@dataclass
class Session:
    id: str
    cwd: str
    title: str | None = None
    settings: dict[str, str] = field(default_factory=_defaults)
    history: list[Replay] = field(default_factory=list)
    context_tokens: int = 2_400

    def configure(self, option: str, value: object) -> None:
        if option not in _OPTIONS:
            message = f"No option {option!r}. Choose from {', '.join(_OPTIONS)}."
            raise RpcError(Code.INVALID_PARAMS, message)
        values = _OPTIONS[option][2]
        if not isinstance(value, str) or value not in values:
            message = f"No {option} {value!r}. Choose from {', '.join(values)}."
            raise RpcError(Code.INVALID_PARAMS, message)
        self.settings[option] = value

    def config_options(self) -> list[Json]:
        return [
            {
                "id": option,
                "name": name,
                "category": category,
                "type": "select",
                "currentValue": self.settings[option],
                "options": [{"value": value, "name": label} for value, label in values.items()],
            }
            for option, (name, category, values) in _OPTIONS.items()
        ]

    def state(self) -> Json:
        """What the responses to new, load, resume and fork have in common."""
        modes = [{"id": mode, "name": name} for mode, name in _OPTIONS["mode"][2].items()]
        return {
            "modes": {"currentModeId": self.settings["mode"], "availableModes": modes},
            "configOptions": self.config_options(),
        }
