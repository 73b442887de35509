"""What a shell is offered for a session or an agent."""

import shlex
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from acphub.client import local
from acphub.client.errors import Unreachable
from acphub.home import Home
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.text import one_line, printable

_LATEST_SESSIONS = 200


def sessions(ctx: click.Context, start: str) -> list[CompletionItem]:
    params = {"_meta": {"acphub": {"limit": _LATEST_SESSIONS}}}
    found: dict[str, str] = {}
    for row in _ask(ctx, "session/list", params).get("sessions", []):
        name = row["_meta"]["acphub"].get("name")
        found[name if name and name.startswith(start) else row["sessionId"]] = row.get("title")
    return _matching(found, start)


def agents(ctx: click.Context, start: str) -> list[CompletionItem]:
    if listed := _ask(ctx, "_acphub/agents", {}).get("agents"):
        return _matching({agent["name"]: agent["detail"] for agent in listed}, start)
    from acphub.agents.registry import BUILT_INS

    return _matching(dict.fromkeys(BUILT_INS, ""), start)


def _ask(ctx: click.Context, method: str, params: Json) -> Json:
    """A Tab must not start a hub, wait for the network or print an error."""
    with suppress(Unreachable, RpcError):
        if not ctx.params.get("hub") and (connection := local.connect_if_running(Home.find())):
            connection.settimeout(1)
            with suppress(TimeoutError):
                return local.exchange(connection, method, params, Json)
    return {}


def _matching(candidates: dict[str, str], start: str) -> list[CompletionItem]:
    return [
        CompletionItem(value, help=printable(one_line(about or "", 60)) or None)
        for value, about in candidates.items()
        # bash inserts a candidate as it is, and an id is the agent's own text.
        if value.startswith(start) and shlex.quote(value) == value
    ]
