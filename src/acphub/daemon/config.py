"""Reading config.toml."""

import logging
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from acphub.agents.registry import Registry
from acphub.agents.settings import AgentSettings
from acphub.hub.settings import Limits, Settings
from acphub.protocol.limits import MIB
from acphub.protocol.rows import BUILT_IN_POLICIES
from acphub.rules.named import Rules
from acphub.store.costs.rates import Price
from acphub.transport.settings import NetworkSettings
from acphub.workspace.settings import CheckpointSettings, WorktreeSettings

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_BYTES = MIB
_TOML_NAMES = {"object": "table", "str": "string", "int": "integer", "bool": "boolean"}


class ConfigError(Exception):
    """config.toml has a mistake. The message names the key or the line."""


class _File(Struct, forbid_unknown_fields=True):
    default_agent: str | None = None
    notify: Annotated[list[str], Meta(min_length=1)] | None = None
    push_services: list[Annotated[str, Meta(pattern=r"^https?://[\w.-]+(:\d{1,5})?/?$")]] = []
    agents: dict[str, Any] = {}
    policies: dict[str, Any] = {}
    prices: dict[str, Any] = {}
    limits: Limits = field(default_factory=Limits)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    checkpoints: CheckpointSettings = field(default_factory=CheckpointSettings)
    worktrees: WorktreeSettings = field(default_factory=WorktreeSettings)


class Config(Struct, frozen=True):
    settings: Settings
    network: NetworkSettings
    checkpoints: CheckpointSettings
    worktrees: WorktreeSettings


def read_config(path: Path) -> Config:
    """The configuration in `path`, or the defaults if there is no such file."""
    try:
        file = _convert(tomllib.loads(_text_of(path)), _File, "")
        # One by one, since msgspec's errors leave out the keys of a dict.
        agents = {
            name: _convert(table, AgentSettings, f"agents.{name}")
            for name, table in file.agents.items()
        }
        policies = _policies(file.policies, agents)
        prices = {
            model: _convert(table, Price, f'prices."{model}"')
            for model, table in file.prices.items()
        }
        registry = Registry(agents, file.default_agent)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise ConfigError(f"{path}: {cause}.") from None
    settings = Settings(registry, file.limits, file.notify, policies, file.push_services, prices)
    return Config(settings, file.network, file.checkpoints, file.worktrees)


def _policies(tables: dict[str, Any], agents: dict[str, AgentSettings]) -> dict[str, Rules]:
    for name in tables:
        if name in BUILT_IN_POLICIES or not re.fullmatch(r"[\w.-]{1,60}", name):
            raise ValueError(
                f"`policies.{name}`: name a policy with letters, digits and dashes, and not as a "
                "built-in one"
            )
    names = [*BUILT_IN_POLICIES, *tables]
    for agent, settings in agents.items():
        if settings.policy not in (None, *names):
            raise ValueError(f"`agents.{agent}.policy`: choose from {', '.join(names)}")
    return {name: _convert(table, Rules, f"policies.{name}") for name, table in tables.items()}


def _text_of(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        return ""
    if len(text) > _MAX_BYTES:
        raise ValueError("the file is over the limit of 1 MiB")
    return text


def _convert(table: Any, kind: type[T], key: str) -> T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        keys = [key, place.rstrip("`").removesuffix("[...]").lstrip(".")]
        if unknown := re.fullmatch("Object contains unknown field `(.*)`", cause, re.DOTALL):
            keys.append(unknown[1])
            cause = "there is no such setting"
        cause = re.sub(r"`(\w+)( \| null)?`", lambda m: _TOML_NAMES.get(m[1], m[0]), cause)
        cause = cause.replace(" | null", "")
        raise ValueError(f"`{'.'.join(filter(None, keys))}`: {cause}") from None


class LiveConfig:
    """The configuration, read again whenever its file has changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp = self._current_stamp()
        self.config = read_config(path)

    def settings(self) -> Settings:
        """The latest good settings, with the mistake in the file if it has one now."""
        if (stamp := self._current_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self.config = read_config(self._path)
            except ConfigError as error:
                logger.warning("%s", error)
                settings = msgspec.structs.replace(self.config.settings, mistake=str(error))
                self.config = msgspec.structs.replace(self.config, settings=settings)
        return self.config.settings

    def current(self) -> Config:
        self.settings()
        return self.config

    def _current_stamp(self) -> tuple[int, ...] | None:
        try:
            found = os.stat(self._path)
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size
