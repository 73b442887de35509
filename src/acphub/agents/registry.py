"""Which agents there are, and how to start each."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from acphub.protocol.rows import Policy

_HUB_SCHEMES = ("ws", "wss", "http", "https", "ssh")
# -P keeps the session's folder off the import path.
_ACPHUB = [sys.executable, "-P", "-m", "acphub"]
# In the session's folder, npx would obey a cloned project's .npmrc and run its node_modules.
_FROM_ROOT = ["/bin/sh", "-c", 'export ACPHUB_CWD="$PWD" && cd / && exec "$@"', "sh"]


class AgentUnavailable(Exception):
    """An agent cannot be started. The message has the cause and what to do."""


class AgentSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """An `[agents.NAME]` table of config.toml."""

    command: Annotated[list[str], Meta(min_length=1)] | None = None
    env: dict[str, str] = {}
    url: str | None = None
    token: str | None = None
    policy: Policy = "ask"

    def __post_init__(self) -> None:
        if self.command and self.url:
            raise ValueError("give `command` or `url`, not both")
        if self.token and not self.url:
            raise ValueError("`token` needs `url`")
        if self.url and urlsplit(self.url).scheme not in _HUB_SCHEMES:
            raise ValueError("`url` must start with ws://, wss://, http://, https:// or ssh://")
        for name in self.env:
            if not re.fullmatch("[^=\0]+", name):
                raise ValueError(f"`env` has {name!r}, which cannot name a variable")


class Launch(Struct, frozen=True):
    """How to start one agent process."""

    name: str
    argv: list[str]
    env: dict[str, str]
    login_hint: str = ""
    #: The start may include a download through npx, and so take minutes.
    downloads: bool = False

    def __repr__(self) -> str:
        return f"Launch({self.name!r})"  # The rest may hold secrets.


class BuiltIn(Struct, frozen=True):
    """A known agent: the command that speaks ACP, and the npm package of each program it needs."""

    command: list[str]
    packages: dict[str, str]
    login_hint: str


BUILT_INS = {
    "claude": BuiltIn(
        ["claude-agent-acp"],
        {"claude-agent-acp": "@agentclientprotocol/claude-agent-acp@0.117.1"},
        "Run `claude` and log in, or set ANTHROPIC_API_KEY.",
    ),
    "codex": BuiltIn(
        ["codex-acp"],
        {"codex-acp": "@agentclientprotocol/codex-acp@2.14.1"},
        "Run `codex login`, or set CODEX_API_KEY or OPENAI_API_KEY.",
    ),
    "gemini": BuiltIn(
        ["gemini", "--acp"],
        {"gemini": "@google/gemini-cli@0.72.0"},
        "Run `gemini` and log in, or set GEMINI_API_KEY.",
    ),
    "opencode": BuiltIn(
        ["opencode", "acp"],
        {"opencode": "opencode-ai@1.19.5"},
        "Run `opencode auth login`.",
    ),
    "pi": BuiltIn(
        ["pi-acp"],
        {"pi-acp": "pi-acp@0.0.34", "pi": "@earendil-works/pi-coding-agent@1.11.0"},
        "Run `pi` and use /login, or set your provider's API key.",
    ),
}
_DEMO = "demo"


class Registry:
    """The built-in agents and the configured ones.

    A table with `command` or `url` replaces the built-in of its name; one without adds to it.
    Raises ValueError, naming the key, for settings that describe no agent.
    """

    def __init__(self, configured: Mapping[str, AgentSettings], default: str | None) -> None:
        known = dict.fromkeys([*BUILT_INS, _DEMO], AgentSettings())
        for name, settings in configured.items():
            if name not in known and not (settings.command or settings.url):
                raise ValueError(f"`agents.{name}` needs `command` or `url`")
        self._settings = {**known, **configured}
        self.names = list(self._settings)
        self.configured = list(configured)
        self._default = default
        if default is not None and default not in self._settings:
            raise ValueError(f"`default_agent`: {self._unknown(default)}")

    def __contains__(self, name: str) -> bool:
        return name in self._settings

    def default_name(self, environment: Mapping[str, str]) -> str:
        """`default_agent`, else the first configured agent, else one in use here, else the demo."""
        if self._default or self.configured:
            return self._default or self.configured[0]
        for name, built_in in BUILT_INS.items():
            # Someone who has `codex` wants Codex, even though its adapter has to come through npx.
            if _which(built_in.command[0], environment) or (
                _which(name, environment) and _which("npx", environment)
            ):
                return name
        return _DEMO

    def policy(self, name: str) -> Policy:
        return self._settings.get(name, AgentSettings()).policy

    def launch(self, name: str | None, environment: Mapping[str, str]) -> Launch:
        """How to start `name` for a client with this environment. Raises AgentUnavailable."""
        name = name or self.default_name(environment)
        if (settings := self._settings.get(name)) is None:
            raise AgentUnavailable(self._unknown(name))
        env = {**environment, **settings.env}
        if settings.url:
            env.pop("ACPHUB_TOKEN", None)  # The client's token is for this hub, not that one.
            if token := settings.token or settings.env.get("ACPHUB_TOKEN"):
                env["ACPHUB_TOKEN"] = token
            hint = f"Check `agents.{name}.token` in config.toml."
            return Launch(name, [*_ACPHUB, "acp", "--hub", settings.url], env, hint)
        if settings.command:
            hint = BUILT_INS[name].login_hint if name in BUILT_INS else ""
            return Launch(name, _locate(name, settings.command, env), env, hint)
        if name == _DEMO:
            return Launch(name, [*_ACPHUB, "demo-agent"], env)
        return _launch_built_in(name, env)

    def describe(self, environment: Mapping[str, str]) -> list[dict[str, Any]]:
        """A row for each agent. Arguments and URL credentials may be secret, and are left out."""
        default = self.default_name(environment)
        rows = []
        for name in self._settings:
            try:
                available, detail = True, self._source(self.launch(name, environment))
            except AgentUnavailable as error:
                available, detail = False, str(error)
            rows.append(
                {"name": name, "default": name == default, "available": available, "detail": detail}
            )
        return rows

    def _source(self, launch: Launch) -> str:
        if url := self._settings[launch.name].url:
            parts = urlsplit(url)
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        if launch.downloads:
            return f"{next(iter(BUILT_INS[launch.name].packages.values()))}, through npx"
        if launch.argv[: len(_ACPHUB)] == _ACPHUB:
            return "built in; needs no key and no network"
        return launch.argv[0]

    def _unknown(self, name: str) -> str:
        return (
            f"There is no agent named {name!r}. Choose from {', '.join(self._settings)}, "
            "or add an [agents.NAME] table to config.toml."
        )


def _which(program: str, env: Mapping[str, str]) -> str | None:
    # A relative entry would mean the hub's folder here, and the session's when the agent starts.
    folders = filter(os.path.isabs, os.get_exec_path(env))
    return shutil.which(program, path=os.pathsep.join(folders))


def _locate(name: str, command: list[str], env: Mapping[str, str]) -> list[str]:
    program, *arguments = command
    program = os.path.expanduser(program)
    if os.sep in program and not os.path.isabs(program):
        return [program, *arguments]  # In the session's folder, so only the start can tell.
    if found := _which(program, env):
        return [found, *arguments]
    problem = "is not an executable file" if os.sep in program else "is not on PATH"
    raise AgentUnavailable(
        f"Cannot start {name}: {program!r} {problem}. "
        f"Install it, or correct `agents.{name}.command` in config.toml."
    )


def _launch_built_in(name: str, env: dict[str, str]) -> Launch:
    built_in = BUILT_INS[name]
    missing = [pack for program, pack in built_in.packages.items() if not _which(program, env)]
    if not missing:
        return Launch(name, _locate(name, built_in.command, env), env, built_in.login_hint)
    if npx := _which("npx", env):
        packages = [f"--package={package}" for package in missing]
        call = f'--call=cd "$ACPHUB_CWD" && exec {shlex.join(built_in.command)}'
        argv = [*_FROM_ROOT, npx, "--yes", "--prefer-offline", *packages, call]
        return Launch(name, argv, env, built_in.login_hint, downloads=True)
    raise AgentUnavailable(
        f"{name} is not installed, and there is no npx to fetch it. Install Node.js 22 or newer; "
        f"then it starts by itself, or run `npm install -g {' '.join(missing)}`."
    )
