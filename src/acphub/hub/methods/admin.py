"""The `_acphub/*` methods about the hub itself: its state, its agents and its tokens."""

import logging
import os
import re
import sys
from collections.abc import Mapping
from functools import partial

from acphub import __version__
from acphub.home import INSTALLATION
from acphub.hub import errors
from acphub.hub.clients.connection import Connection
from acphub.hub.methods.call import Call, Params
from acphub.hub.table import Methods
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.rows import iso_time
from acphub.store import catalogue, tokens
from acphub.transport.outbox import CloseCode

logger = logging.getLogger(__name__)

methods = Methods()

#: The name of the token in the hub's own folder, and of every local client.
OWNER = "owner"


@methods.add("_acphub/ping")
async def ping(call: Call, params: Params) -> Json:
    return {}


@methods.add("_acphub/status")
async def status(call: Call, params: Params) -> Json:
    hub = call.hub
    return {
        "pid": os.getpid(),
        "url": hub.url,
        "publicUrl": hub.public_url,
        "version": __version__,
        "startedAt": iso_time(hub.started_at),
        "sessions": catalogue.count(hub.store.db),
        "agents": len(hub.pool.running),
        "connections": len(hub.connections),
        "problem": hub.store.problem or hub.settings().mistake or _lost_installation(),
        "installation": INSTALLATION if call.connection.visitor.local else None,
        "failures": [*hub.services.failures.values()],
    }


def _lost_installation() -> str | None:
    if os.path.exists(sys.executable) and os.path.exists(os.path.join(INSTALLATION, "__init__.py")):
        return None
    return (
        "The installation that the hub runs from was moved or removed, so it cannot start agents. "
        "Run `acphub restart`; agents go on."
    )


class _StopParams(Params):
    keep_agents: bool = False


@methods.add("_acphub/stop")
async def stop(call: Call, params: _StopParams) -> Json:
    call.hub.request_stop(keep_agents=params.keep_agents)
    return {}


class _AgentParams(Params):
    agent: str | None = None
    env: dict[str, str] | None = None

    async def environment(self, call: Call) -> Mapping[str, str]:
        if call.connection.visitor.local and self.env is not None:
            return self.env
        return await call.hub.setups.environment_of(call.connection)


class _EnvironmentParams(Params):
    env: dict[str, str]


@methods.add("_acphub/environment")
async def give_environment(call: Call, params: _EnvironmentParams) -> Json:
    call.hub.setups.give(params.env)
    return {}


@methods.add("_acphub/agents")
async def agents(call: Call, params: _AgentParams) -> Json:
    settings = call.hub.settings()
    if settings.mistake:
        raise errors.failed(settings.mistake)
    found = settings.registry.describe(await params.environment(call))
    return {"agents": found, "policies": settings.policy_names}


@methods.add("_acphub/login_command")
async def login_command(call: Call, params: _AgentParams) -> Json:
    name = params.agent or call.connection.agent
    launch = call.hub.pool.launch(name, await params.environment(call))
    return {"command": launch.argv, "env": launch.env}


class _TokenParams(Params):
    name: str
    read_only: bool = False


@methods.add("_acphub/tokens/create")
async def create_token(call: Call, params: _TokenParams) -> Json:
    _check_owner(call)
    if params.name == OWNER or not re.fullmatch(r"[\w.@-]{1,64}", params.name):
        raise errors.invalid(
            f"A token's name has up to 64 letters, digits and . _ - @, and is not {OWNER!r}."
        )
    call.hub.check_writable()
    secret = await tokens.create(call.hub.store, params.name, read_only=params.read_only)
    if secret is None:
        raise errors.invalid(f"A token named {params.name!r} exists. Revoke it, or choose another.")
    return {"token": secret}


@methods.add("_acphub/tokens/list")
async def list_tokens(call: Call, params: Params) -> Json:
    _check_owner(call)
    return {"tokens": tokens.every(call.hub.store)}


@methods.add("_acphub/tokens/resume")
async def resume_token(call: Call, params: _TokenParams) -> Json:
    _check_owner(call)
    call.hub.check_writable()
    if not await tokens.resume(call.hub.store, params.name):
        raise _no_token(params.name)
    return {}


@methods.add("_acphub/tokens/revoke")
async def revoke_token(call: Call, params: _TokenParams) -> Json:
    if params.name != call.connection.visitor.grant.name:
        _check_owner(call)
    if params.name == OWNER:
        raise errors.invalid(
            "To replace the owner's token, delete the file `token` in the hub's folder and run "
            "`acphub restart`."
        )
    call.on_cancel = lambda: None  # Or a token could cancel its own end, and stay connected.
    if not await call.hub.finish(_revoke(call, params.name)):
        raise _no_token(params.name)
    if params.name == call.connection.visitor.grant.name:
        call.after_answer = partial(_cut_off, call.connection)
    return {}


async def _revoke(call: Call, name: str) -> bool:
    was_known = await tokens.revoke(call.hub.store, name)
    for connection in [*call.hub.connections]:
        if connection.visitor.grant.name == name and connection is not call.connection:
            _cut_off(connection)
    return was_known


def _no_token(name: str) -> RpcError:
    return errors.not_found(
        f"There is no token {errors.quoted(name)}. `acphub token list` shows them."
    )


def _cut_off(connection: Connection) -> None:
    logger.warning("Closed a connection from %s: token revoked.", connection.visitor.address)
    connection.outbox.close(CloseCode.POLICY, "the token was revoked")


def _check_owner(call: Call) -> None:
    # Otherwise a token could make itself a successor before it is revoked.
    if call.connection.visitor.grant.name != OWNER:
        raise RpcError(Code.INVALID_REQUEST, "Only the owner's token may manage tokens.")
