"""The `[agents.NAME]` tables of config.toml."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from acphub.protocol.rows import Policy

_HUB_SCHEMES = ("ws", "wss", "http", "https", "ssh")

Command = Annotated[list[str], Meta(min_length=1)]


class McpServerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """An `[agents.NAME.mcp_servers.SERVER]` table."""

    command: Command | None = None
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs either `command` or `url`")
        if (self.env and self.url) or (self.headers and self.command):
            raise ValueError("an MCP server's `env` goes with `command`, and `headers` with `url`")
        if self.url and urlsplit(self.url).scheme not in ("http", "https"):
            raise ValueError("an MCP server's `url` must start with http:// or https://")
        _check_variables(self.env)


class AgentSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """An `[agents.NAME]` table."""

    extends: str | None = None
    command: Command | None = None
    url: str | None = None
    token: str | None = None
    env: dict[str, str] = {}
    policy: Policy | None = None
    options: dict[str, str | bool] = {}
    mcp_servers: dict[str, McpServerSettings] = {}
    #: Gives its sessions `acphub mcp`, without or with `--control`.
    mcp: Literal["off", "read", "control"] | None = None
    #: `ID@VERSION`, if `agents add` wrote the command.
    from_registry: str | None = None

    def __post_init__(self) -> None:
        if self.command and self.url:
            raise ValueError("give `command` or `url`, not both")
        if self.token and not self.url:
            raise ValueError("`token` needs `url`")
        if self.url and urlsplit(self.url).scheme not in _HUB_SCHEMES:
            raise ValueError("`url` must start with ws://, wss://, http://, https:// or ssh://")
        _check_variables(self.env)

    @property
    def names_program(self) -> bool:
        return bool(self.command or self.url)

    def over(self, base: Self) -> Self:
        """These settings, with `base`'s where they are silent. A token stays with its URL."""
        program = self if self.names_program else base
        shared = {k: v for k, v in base.env.items() if not (self.url and k == "ACPHUB_TOKEN")}
        return type(self)(
            extends=self.extends,
            command=program.command,
            url=program.url,
            token=program.token,
            env=shared | self.env,
            policy=self.policy or base.policy,
            options=base.options | self.options,
            mcp_servers=base.mcp_servers | self.mcp_servers,
            mcp=self.mcp or base.mcp,
            from_registry=program.from_registry,
        )


def _check_variables(names: Iterable[str]) -> None:
    for name in names:
        if not re.fullmatch("[^=\0]+", name):
            raise ValueError(f"`env` has {name!r}, which cannot name a variable")
