"""What the hub says of itself in `initialize`, to agents and to clients."""

from typing import Any

from acphub import __version__
from acphub.protocol.jsonrpc import PROTOCOL_VERSION, Json
from acphub.protocol.shapes import member

_INFO = {"name": "acphub", "title": "acphub", "version": __version__}
# With these an agent would need an editor to be attached.
_CLIENT_ONLY = ("fs", "terminal")
# All that the hub can show. `acphub.dialects` gives each client the form that it declared.
_ALWAYS_OFFERED: Json = {
    "subagents": {},
    "plan": {},
    "session": {"compaction": {}, "notices": {}, "cursors": {}, "configOptions": {"boolean": {}}},
}
_HUB_SESSION_CAPABILITIES = ("list", "resume", "delete", "title")


def supports(greeting: Json, capability: str) -> bool:
    """Whether an agent has a session capability, such as `resume`, or `load`."""
    if capability == "load":
        return member(greeting, "agentCapabilities").get("loadSession") is True
    offered = member(greeting, "agentCapabilities", "sessionCapabilities")
    return offered.get(capability) is not None


def offered_to_agents(client_capabilities: Json) -> Json:
    """The hub's own, and the part of a client's that holds for a shared session."""
    kept = {key: v for key, v in client_capabilities.items() if key not in _CLIENT_ONLY}
    return kept | _ALWAYS_OFFERED


def greeting_for_agent(client_params: Json, client_capabilities: Json) -> Json:
    """The hub's `initialize` request."""
    offered = offered_to_agents(client_capabilities)
    # The answer is remembered for all clients, so it must have the terminal logins.
    offered["auth"] = member(offered, "auth") | {"terminal": True}
    offered |= {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
    info = member(client_params, "clientInfo")  # Agents have workarounds for certain editors.
    info = info if all(isinstance(info.get(key), str) for key in ("name", "version")) else _INFO
    ours = {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": offered, "clientInfo": info}
    return ours | ({"_meta": meta} if (meta := member(client_params, "_meta")) else {})


def greeting_for_client(agent: Json, *, read_only: bool, terminal_login: bool) -> Json:
    """The hub's response to `initialize`: the agent's own, with what the hub adds."""
    capabilities = member(agent, "agentCapabilities") | {"loadSession": True}
    sessions: Json = member(capabilities, "sessionCapabilities") | {
        name: {} for name in _HUB_SESSION_CAPABILITIES
    }
    sessions.pop("archive", None)  # The hub's list knows no archive.
    # Zed closes a thread whenever it leaves one, and ACP's close ends the work.
    sessions.pop("close", None)
    capabilities["sessionCapabilities"] = sessions
    if "mcpCapabilities" in capabilities:
        # An MCP server inside the editor would be gone with the editor.
        mcp = member(capabilities, "mcpCapabilities")
        capabilities["mcpCapabilities"] = {key: v for key, v in mcp.items() if key != "acp"}
    info = member(agent, "agentInfo")
    title = info.get("title") or info.get("name")
    ours = {"version": __version__, "readOnly": read_only} | ({"agentInfo": info} if info else {})
    return {
        "protocolVersion": PROTOCOL_VERSION,
        "agentCapabilities": capabilities,
        "authMethods": _auth_methods(agent.get("authMethods"), terminal_login),
        "agentInfo": _INFO | ({"title": f"{title} through acphub"} if title else {}),
        "_meta": member(agent, "_meta") | {"acphub": ours},
    }


def _auth_methods(methods: Any, terminal_login: bool) -> list[Json]:
    offered = []
    for method in map(member, methods if isinstance(methods, list) else []):
        if method.get("type") != "terminal":
            offered.append(method)
        elif terminal_login:
            # The editor runs its agent command with these added, and that command is the relay.
            offered.append(method | {"args": ["--login", "--", *(method.get("args") or [])]})
    return offered
