"""The methods by which a page manages its own device's messages."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

from msgspec import Meta

from acphub.hub.api import OWNER, Call, Hub, Params
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.web.push import devices
from acphub.web.push.devices import Device
from acphub.web.push.news import Notice
from acphub.web.push.pusher import Pusher

_Short = Annotated[str, Meta(max_length=200)]


class _Keys(Params):
    p256dh: _Short
    auth: _Short


class _Subscription(Params):
    """A browser's `PushSubscription`, as JSON."""

    endpoint: Annotated[str, Meta(max_length=4096)]
    keys: _Keys


class _Test(Params):
    seconds: Annotated[float, Meta(ge=0, le=30)] = 0


class _Attention(Params):
    tab: _Short
    watching: bool


@contextlib.asynccontextmanager
async def serve_pushes(hub: Hub) -> AsyncIterator[None]:
    pusher = Pusher(hub.store, lambda: hub.settings().push_services, lambda: hub.public_url)

    @hub.methods.add("_acphub/push/key")
    async def key(call: Call, params: Params) -> Json:
        return {"key": await pusher.public_key()}

    @hub.methods.add("_acphub/push/subscribe")
    async def subscribe(call: Call, params: _Subscription) -> Json:
        if (token := _token_of(call)) == OWNER:
            message = "Messages go to a browser that has its own token. Sign in with `acphub open`."
            raise RpcError(Code.INVALID_REQUEST, message)
        hub.check_writable()
        await pusher.subscribe(Device(token, params.endpoint, params.keys.p256dh, params.keys.auth))
        return {}

    @hub.methods.add("_acphub/push/unsubscribe")
    async def unsubscribe(call: Call, params: Params) -> Json:
        if device := devices.by_token(hub.store).get(_token_of(call)):
            await devices.remove(hub.store, device)
        return {}

    @hub.methods.add("_acphub/push/test")
    async def test(call: Call, params: _Test) -> Json:
        token = _token_of(call)

        async def send() -> None:
            await asyncio.sleep(params.seconds)
            if (device := devices.by_token(hub.store).get(token)) is None:
                message = "The hub does not know this device. Turn notifications off and on."
                raise RpcError(Code.INVALID_REQUEST, message)
            await pusher.send(device, Notice("acphub", "Notifications work."), retry=False)

        # A phone that is locked meanwhile drops its link.
        await hub.finish(send())
        return {}

    @hub.methods.add("_acphub/push/attention")
    async def attention(call: Call, params: _Attention) -> Json:
        grant = call.connection.visitor.grant
        pusher.attention.report(
            params.tab, grant.name, read_only=grant.read_only, is_watching=params.watching
        )
        return {}

    async with hub.services.running("notifying", pusher.run):
        yield


def _token_of(call: Call) -> str:
    return call.connection.visitor.grant.name
