"""Which agents there are, and how to start each."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from acphub.agents.resume_command import resume_command
from acphub.agents.settings import AgentSettings, McpServerSettings
from acphub.protocol.jsonrpc import Json
from acphub.protocol.logins import Logins
from acphub.protocol.rows import Policy
from acphub.protocol.shapes import objects, pairs

# -P keeps the session's folder off the import path.
_ACPHUB = [sys.executable, "-P", "-m", "acphub"]
_FINDING_THE_HUB = ("ACPHUB_HOME", "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
# In the session's folder, npx would obey a cloned project's .npmrc and run its node_modules.
_FROM_ROOT = ["/bin/sh", "-c", 'export ACPHUB_CWD="$PWD" && cd / && exec "$@"', "sh"]


class AgentUnavailable(Exception):
    """An agent cannot be started. The message has the cause and what to do."""


class Launch(Struct, frozen=True):
    """How to start one agent process."""

    name: str
    argv: list[str]
    env: dict[str, str]
    login_hint: str = ""
    #: The start may include a download through npx, and so take minutes.
    downloads: bool = False
    #: From config.toml: what its new sessions are set to, and the MCP servers of all its sessions.
    options: dict[str, str | bool] = {}
    mcp_servers: list[Json] = []
    #: What a client has set up, which the process gets before anything else.
    logins: Logins = ()

    def with_servers(self, request: Json) -> Json:
        """A request that opens a session, with the MCP servers of config.toml that it lacks."""
        given = request.get("mcpServers") or []
        names = [server.get("name") for server in objects(given)]
        ours = [server for server in self.mcp_servers if server["name"] not in names]
        return request | {"mcpServers": [*ours, *given]}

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

    A table with `command` or `url` replaces the built-in of its name; one without adds to it, or
    to the agent that it `extends`. Raises ValueError, naming the key, for settings that describe
    no agent.
    """

    def __init__(self, configured: Mapping[str, AgentSettings], default: str | None) -> None:
        self._tables = {**dict.fromkeys([*BUILT_INS, _DEMO], AgentSettings()), **configured}
        self.names = list(self._tables)
        self.configured = list(configured)
        self._settings: dict[str, AgentSettings] = {}
        self._bases: dict[str, str] = {}
        for name in self.names:
            self._resolve(name, ())
        self._default = default
        if default is not None and default not in self:
            raise ValueError(f"`default_agent`: {self._unknown(default)}")

    def _resolve(self, name: str, heirs: tuple[str, ...]) -> AgentSettings:
        if name in self._settings:
            return self._settings[name]
        settings, base = self._tables[name], name
        if (parent := settings.extends) is not None:
            if parent not in self:
                raise ValueError(f"`agents.{name}.extends`: {self._unknown(parent)}")
            if parent in (*heirs, name):
                circle = " extends ".join((*heirs, name, parent))
                raise ValueError(f"`agents.{name}.extends` goes in a circle: {circle}")
            settings = settings.over(self._resolve(parent, (*heirs, name)))
            base = self._bases[parent]
        elif not (settings.names_program or name in BUILT_INS or name == _DEMO):
            raise ValueError(f"`agents.{name}` needs `command`, `url` or `extends`")
        self._settings[name], self._bases[name] = settings, base
        return settings

    def __contains__(self, name: str) -> bool:
        return name in self._tables

    def base(self, name: str) -> str:
        """The agent at the root of `name`'s `extends`, whose transcripts it writes."""
        return self._bases.get(name, name)

    def resume_command(self, name: str, session_id: str, cwd: str) -> str | None:
        """How to open one of `name`'s sessions in the agent's own terminal program."""
        settings = self._settings.get(name, AgentSettings())
        if settings.url:
            return None
        return resume_command(self.base(name), session_id, cwd, _expanded(settings.env))

    def default_name(self, environment: Mapping[str, str]) -> str:
        """`default_agent`, else the user's own, one in use here, an added one, or the demo."""
        if self._default:
            return self._default
        startable = [
            name
            for name in self.configured
            if self._tables[name].names_program and self._can_start(name, environment)
        ]
        if own := [name for name in startable if not self._tables[name].from_registry]:
            return own[0]
        for name, built_in in BUILT_INS.items():
            # Someone who has `codex` wants Codex, even though its adapter has to come through npx.
            is_in_use = _which(built_in.command[0], environment) or (
                _which(name, environment) and _which("npx", environment)
            )
            if is_in_use and (name in startable or not self._settings[name].names_program):
                return name
        return startable[0] if startable else _DEMO

    def _can_start(self, name: str, environment: Mapping[str, str]) -> bool:
        try:
            self.launch(name, environment)
        except AgentUnavailable:
            return False
        return True

    def policy(self, name: str) -> Policy:
        return self._settings.get(name, AgentSettings()).policy or "ask"

    def launch(self, name: str | None, environment: Mapping[str, str]) -> Launch:
        """How to start `name` for a client with this environment. Raises AgentUnavailable."""
        name = name or self.default_name(environment)
        if (settings := self._settings.get(name)) is None:
            raise AgentUnavailable(self._unknown(name))
        launch = self._program(name, {**environment, **_expanded(settings.env)})
        tables = _own_server(settings.mcp) | settings.mcp_servers
        servers = [_mcp_server(name, *each, launch.env) for each in tables.items()]
        return replace(launch, options=settings.options, mcp_servers=servers)

    def _program(self, name: str, env: dict[str, str]) -> Launch:
        settings, base = self._settings[name], self._bases[name]
        if settings.url:
            env.pop("ACPHUB_TOKEN", None)  # The client's token is for this hub, not that one.
            if token := settings.token or settings.env.get("ACPHUB_TOKEN"):
                env["ACPHUB_TOKEN"] = token
            hint = f"Check `agents.{name}.token` in config.toml."
            return Launch(name, [*_ACPHUB, "acp", "--hub", settings.url], env, hint)
        if settings.command:
            hint = BUILT_INS[base].login_hint if base in BUILT_INS else ""
            return Launch(name, _locate(name, "command", settings.command, env), env, hint)
        if base == _DEMO:
            return Launch(name, [*_ACPHUB, "demo-agent"], env)
        return _launch_built_in(name, BUILT_INS[base], env)

    def describe(self, environment: Mapping[str, str]) -> list[dict[str, Any]]:
        """A row for each agent. Arguments and URL credentials may be secret, and are left out."""
        default = self.default_name(environment)
        rows = []
        for name in self.names:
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
            packages = BUILT_INS[self._bases[launch.name]].packages
            return f"{next(iter(packages.values()))}, through npx"
        if entry := self._settings[launch.name].from_registry:
            return f"{entry}, from the ACP registry"
        if launch.argv[: len(_ACPHUB)] == _ACPHUB:
            return "built in; needs no key and no network"
        return launch.argv[0]

    def _unknown(self, name: str) -> str:
        return (
            f"There is no agent named {name!r}. Choose from {', '.join(self.names)}, "
            "find others with `acphub agents search`, or add an [agents.NAME] table to config.toml."
        )


def _which(program: str, env: Mapping[str, str]) -> str | None:
    # A relative entry would mean the hub's folder here, and the session's when the agent starts.
    folders = filter(os.path.isabs, os.get_exec_path(env))
    return shutil.which(program, path=os.pathsep.join(folders))


def _expanded(env: Mapping[str, str]) -> dict[str, str]:
    return {k: os.path.expanduser(v) if v.startswith("~/") else v for k, v in env.items()}


def _own_server(access: str | None) -> dict[str, McpServerSettings]:
    if access in (None, "off"):
        return {}
    # The agent's environment may lead to another hub, and Codex passes little of it on.
    env = {name: os.environ.get(name, "") for name in _FINDING_THE_HUB} | {"ACPHUB_URL": ""}
    command = [*_ACPHUB, "mcp", *["--control"] * (access == "control")]
    return {"acphub": McpServerSettings(command, env)}


def _mcp_server(agent: str, name: str, server: McpServerSettings, env: Mapping[str, str]) -> Json:
    """As ACP describes it, which wants the program's whole path."""
    if not server.command:
        return {"type": "http", "name": name, "url": server.url, "headers": pairs(server.headers)}
    program, *arguments = _locate(agent, f"mcp_servers.{name}.command", server.command, env)
    return {
        "name": name,
        "command": program,
        "args": arguments,
        "env": pairs(_expanded(server.env)),
    }


def _locate(name: str, key: str, command: list[str], env: Mapping[str, str]) -> list[str]:
    program, *arguments = command
    program = os.path.expanduser(program)
    if os.sep in program and not os.path.isabs(program):
        return [program, *arguments]  # In the session's folder, so only the start can tell.
    if found := _which(program, env):
        return [found, *arguments]
    problem = "is not an executable file" if os.sep in program else "is not on PATH"
    raise AgentUnavailable(
        f"Cannot start {name}: {program!r} {problem}. "
        f"Install it, or correct `agents.{name}.{key}` in config.toml."
    )


def _launch_built_in(name: str, built_in: BuiltIn, env: dict[str, str]) -> Launch:
    missing = [pack for program, pack in built_in.packages.items() if not _which(program, env)]
    if not missing:
        argv = _locate(name, "command", built_in.command, env)
        return Launch(name, argv, env, built_in.login_hint)
    if npx := _which("npx", env):
        packages = [f"--package={package}" for package in missing]
        call = f'--call=cd "$ACPHUB_CWD" && exec {shlex.join(built_in.command)}'
        argv = [*_FROM_ROOT, npx, "--yes", "--prefer-offline", *packages, call]
        return Launch(name, argv, env, built_in.login_hint, downloads=True)
    raise AgentUnavailable(
        f"{name} is not installed, and there is no npx to fetch it. Install Node.js 22 or newer; "
        f"then it starts by itself, or run `npm install -g {' '.join(missing)}`."
    )
