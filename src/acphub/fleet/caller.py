"""Calls to other hubs, by NATS request and reply.

An owner answers within seconds, if only to say that it is still working, and the caller then asks
again. So a call of any length survives a restart of NATS or of the owner, which runs it once.

Each try expires, and no failure is reported before that. So a call that lay unread while its owner
was stalled never runs behind the user's back.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

import msgspec
from nats.aio.msg import Msg

from acphub.fleet.bus import subjects, wire
from acphub.fleet.bus.link import LinkDown, NatsLink
from acphub.fleet.bus.wire import Call, Reply
from acphub.fleet.masking.secrets import Secrets
from acphub.fleet.peers import Peers
from acphub.hub.api import errors
from acphub.protocol.jsonrpc import RpcError
from acphub.protocol.limits import KIB
from acphub.system.stopwatch import Stopwatch

_PATIENCE_SECONDS = 30
# Enough for a hub that is restarting.
_OFFLINE_PATIENCE_SECONDS = 2
_RETRY_SECONDS = 0.25
_EXPIRY_SECONDS = 5
_SLOWEST_BYTES_A_SECOND = 64 * KIB


class _NobodyListens(Exception):
    """The message has certainly reached no hub."""


class Caller:
    """It outlasts links: a call goes on over the next one."""

    def __init__(self, name: str, peers: Peers, secrets: Secrets) -> None:
        self._name = name
        self._peers = peers
        self._secrets = secrets
        self._link: NatsLink | None = None
        self._is_closed = False
        self._assembler = wire.Assembler()
        self._awaited: dict[str, asyncio.Future[bytes]] = {}
        # Keeps a cancel behind the large prompt before it.
        self._sending = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def using(self, link: NatsLink) -> AsyncIterator[None]:
        await link.subscribe(subjects.reply(self._name, "*", "*"), self._receive)
        self._link = link
        try:
            yield
        finally:
            self._link = None

    def close(self) -> None:
        self._is_closed = True

    async def call(
        self, peer: str, call: Call, outlasts: Callable[[], bool] | None = None
    ) -> tuple[Reply, list[bytes]]:
        """The final reply, which may hold an error. Raises `RpcError` if none comes.

        While `outlasts` holds, a call that the peer has taken waits for the peer's return.
        """
        seconds = _EXPIRY_SECONDS + len(msgspec.json.encode(call.params)) / _SLOWEST_BYTES_A_SECOND
        silence, is_taken, is_known = Stopwatch(_PATIENCE_SECONDS / 4), False, False
        expiry = 0.0
        while True:
            call.expires, sent_at = self._peers.time_at(peer, seconds), time.monotonic()
            message = wire.pack(Call(call.id) if is_known else call, self._secrets)
            try:
                answer = await self._exchange(peer, message)
                expiry = sent_at + seconds
            except _NobodyListens:
                answer = None
            if answer and answer[0].state == "done":
                return answer
            if answer and (is_known or answer[0].state == "working"):
                silence, is_taken = Stopwatch(_PATIENCE_SECONDS / 4), True
                is_known = answer[0].state == "working"
                continue
            if self._is_closed:
                raise errors.failed("This hub has left the fleet.", "peer_offline")
            is_online = self._peers.is_online(peer)
            patience = _PATIENCE_SECONDS if is_online else _OFFLINE_PATIENCE_SECONDS
            may_return = is_taken and outlasts and outlasts() and peer in self._peers.known
            if silence.read() > patience and not may_return:
                await asyncio.sleep(expiry - time.monotonic())
                raise self._unreachable(peer, is_taken)
            await asyncio.sleep(_RETRY_SECONDS)

    async def is_answered(self, hub: str) -> bool:
        """Whether any hub answers to this name."""
        with contextlib.suppress(_NobodyListens):
            return bool(await self._exchange(hub, wire.pack(Call(wire.new_id()), self._secrets)))
        return False

    async def _exchange(self, peer: str, message: bytes) -> tuple[Reply, list[bytes]] | None:
        """One request and its reply, or None if none comes."""
        if (link := self._link) is None:
            raise _NobodyListens
        subject = subjects.reply(self._name, peer, wire.new_id())
        reply = self._awaited[subject] = asyncio.get_running_loop().create_future()
        try:
            async with self._sending:
                await link.send(subjects.call(peer, self._name), message, subject)
            if not (data := await link.wait(reply)):  # NATS says "no responders".
                raise _NobodyListens
            return wire.unpack(data, Reply)
        except (LinkDown, wire.Unreadable):
            return None
        finally:
            del self._awaited[subject]

    def _receive(self, message: Msg) -> None:
        reply = self._awaited.get(message.subject)
        if reply and not reply.done():
            data = self._assembler.add(message.subject, message.data, message.headers)
            if data is not None:
                reply.set_result(data)

    def _unreachable(self, peer: str, is_taken: bool) -> RpcError:
        cause = f"{peer} is offline" if self._link else "This hub cannot reach NATS"
        if is_taken:
            cause += f", and what was begun may go on at {peer}"
        return errors.failed(f"{cause}. `acphub fleet ls` shows the fleet's state.", "peer_offline")
