"""Version 2's requests and results."""

import hashlib
from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec import Raw

from acphub.dialects import base
from acphub.dialects.v2 import settings, tools
from acphub.dialects.v2.narrator import Narrator
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.options import SET_MODE, SET_MODEL, SET_OPTION
from acphub.protocol.permissions import REQUEST_PERMISSION
from acphub.protocol.shapes import member, objects, pairs

_RENAMED = {"auth/login": "authenticate", "auth/logout": "logout"}
_GONE = ("authenticate", "logout", "session/load", SET_MODE, SET_MODEL)
_SETUPS = ("session/new", "session/fork", "session/resume", "session/load")
_WITH_OPTIONS = (*_SETUPS, "session/options", SET_OPTION)
# The others are required in version 2, and have no marker.
_SESSION_MARKERS = (
    *("delete", "additionalDirectories", "systemPrompt", "fork"),
    *("archive", "status", "options", "title"),
)


class _Prompt(msgspec.Struct, rename="camel"):
    idempotency_key: Annotated[str, msgspec.Meta(min_length=1, max_length=255)] | None = None


class Version2(base.Dialect):
    version = 2

    def request(self, method: str, params: Raw) -> tuple[str, Raw]:
        if method in _GONE and not _catches_up(method, params):
            raise RpcError(Code.METHOD_NOT_FOUND, f"ACP version 2 has no {method}.")
        if (translate := _REQUESTS.get(method)) is None:
            return _RENAMED.get(method, method), params
        fields = jsonrpc.decode_params(params, Json)
        if method == "session/resume" and _wants_replay(fields.pop("replayFrom", None)):
            method = "session/load"
        return method, Raw(msgspec.json.encode(translate(fields)))

    def result(self, method: str, result: object) -> object:
        if method == "session/prompt":
            return {"messageId": member(result)["turn"]}
        if method != "initialize" and method not in _WITH_OPTIONS:
            return result
        fields = member(msgspec.json.decode(result) if isinstance(result, Raw) else result)
        if method == "initialize":
            return _greeting(fields)
        rest = {k: v for k, v in fields.items() if k not in ("modes", "models") and v is not None}
        return rest | {"configOptions": settings.options(fields)}

    def ask(self, method: str, params: Json) -> Json:
        params = base.from_subagent(params)
        if method != REQUEST_PERMISSION:
            return params
        call = tools.tool_call(member(params, "toolCall"))
        rest = {key: value for key, value in params.items() if key != "toolCall"}
        title = call.get("title") or call.get("name") or "Allow this tool call?"
        return rest | {"title": title, "subject": {"type": "tool_call", "toolCall": call}}

    def narrator(self, session_id: str, sources: base.Sources) -> Narrator:
        return Narrator(session_id, sources)


def _catches_up(method: str, params: Raw) -> bool:
    """`acphub acp` goes on after a lost link in the same way for every version."""
    ours = member(jsonrpc.decode_params(params, Json), "_meta", "acphub")
    return method == "session/load" and "position" in ours


def _initialize(params: Json) -> Json:
    able = member(params, "capabilities")
    auth = member(able, "auth")
    ours = {key: able[key] for key in ("elicitation",) if able.get(key)}
    ours["auth"] = auth | {"terminal": auth.get("terminal") is not None}
    # This is how an agent of version 1 is asked for what becomes a terminal.
    ours["_meta"] = member(able, "_meta") | {"terminal_output": True}
    rest = {key: params[key] for key in ("protocolVersion", "_meta") if key in params}
    return rest | {"clientCapabilities": ours, "clientInfo": params["info"]}


def _greeting(result: Json) -> Json:
    able = member(result, "agentCapabilities")
    sessions = member(able, "sessionCapabilities")
    session = {name: sessions[name] for name in _SESSION_MARKERS if sessions.get(name) is not None}
    session["prompt"] = _markers(member(able, "promptCapabilities"))
    session["mcp"] = _markers({"stdio": True, "http": member(able, "mcpCapabilities").get("http")})
    capabilities = {k: able[k] for k in ("providers", "quota", "_meta") if able.get(k) is not None}
    if member(able, "auth").get("status") is not None:
        capabilities["auth"] = {"status": {}}
    return {
        "protocolVersion": Version2.version,
        "info": result["agentInfo"],
        "capabilities": capabilities | {"session": session},
        "authMethods": list(map(_auth_method, objects(result.get("authMethods")))),
        "_meta": member(result, "_meta"),
    }


def _markers(flags: Json) -> Json:
    return {name: {} for name, is_set in flags.items() if is_set is True}


def _auth_method(method: Json) -> Json:
    fields = {"type": "agent"} | settings.renamed(method, "id", "methodId")
    return fields | ({"env": pairs(member(method, "env"))} if "env" in method else {})


def _wants_replay(cursor: object) -> bool:
    if cursor is not None and member(cursor).get("type") != "start":
        raise RpcError(Code.INVALID_PARAMS, 'The only `replayFrom` is {"type": "start"}.')
    return cursor is not None


def _setup(params: Json) -> Json:
    servers = list(map(_mcp_server, objects(params.get("mcpServers"))))
    names = [str(server.get("name")) for server in servers]
    if len(set(names)) < len(names):
        raise RpcError(Code.INVALID_PARAMS, "Two MCP servers have the same name.")
    if "configOptions" in params:
        params["configOptions"] = list(map(_option_value, objects(params["configOptions"])))
    return params | {"mcpServers": servers}


def _mcp_server(server: Json) -> Json:
    if server.get("type") == "stdio":
        return {"args": [], "env": []} | {k: v for k, v in server.items() if k != "type"}
    return {"headers": []} | server if server.get("type") == "http" else server


def _option_value(params: Json) -> Json:
    return {k: v for k, v in params.items() if (k, v) != ("type", "id")}


def _prompt(params: Json) -> Json:
    try:
        key = msgspec.convert(params, _Prompt).idempotency_key
    except msgspec.ValidationError as error:
        raise RpcError(Code.INVALID_PARAMS, f"Invalid params: {error}") from None
    params.pop("idempotencyKey", None)
    if key is None:
        return params
    meta, turn = member(params, "_meta"), hashlib.sha256(key.encode()).hexdigest()[:32]
    return params | {"_meta": meta | {"acphub": member(meta, "acphub") | {"turn": turn}}}


_REQUESTS: dict[str, Callable[[Json], Json]] = {
    "initialize": _initialize,
    "session/new": _setup,
    "session/fork": _setup,
    "session/resume": _setup,
    "session/load": _setup,
    "session/prompt": _prompt,
    SET_OPTION: _option_value,
}
