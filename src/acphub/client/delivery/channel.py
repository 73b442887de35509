"""Requests and responses on a connection, and the sorting of what arrives by session."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import TypeAlias, TypeVar

from msgspec import UNSET, Raw, Struct

from acphub.client.asks import Ask, decode_ask
from acphub.client.delivery.backlog import Backlog, Demand
from acphub.client.delivery.connection import Connection
from acphub.client.errors import Unreachable
from acphub.client.links.frames import Packet
from acphub.client.links.target import Target
from acphub.protocol import jsonrpc
from acphub.protocol.addressing import session_of
from acphub.protocol.jsonrpc import (
    CANCEL_REQUEST,
    Code,
    Envelope,
    Json,
    RequestId,
    RpcError,
    cancelled_id,
)
from acphub.protocol.notices import REMOVED
from acphub.protocol.permissions import ASK_METHODS

T = TypeVar("T")

#: The `result` of a response, or the error to raise in its place.
Outcome: TypeAlias = Raw | Exception

_FLUSH_SECONDS = 5


class Began(Struct):
    """What follows in the backlog belongs to this turn or replay."""

    key: str


class Finished(Struct):
    key: str
    outcome: Outcome


#: An exception says that the session cannot be followed any further.
Marker: TypeAlias = Ask | Began | Finished | Exception


class Channel:
    """Between `open` and `close`, each request gets one outcome, even if the link is lost."""

    def __init__(self, target: Target, options: Json, patience: float) -> None:
        self.connection = Connection(target, self, options, patience)
        self._demand = Demand()
        self.backlogs: dict[str, Backlog[Marker]] = defaultdict(lambda: Backlog(self._demand))
        #: The asks that this client may still answer. Each event is set when that ends.
        self.asks: dict[RequestId, tuple[Ask, asyncio.Event]] = {}
        self._expecting: dict[RequestId, Callable[[Outcome], None]] = {}
        self._numbers = count()
        self._runner: asyncio.Task[None] | None = None

    @property
    def is_hub(self) -> bool:
        return self.connection.ledger.is_hub

    def open(self) -> None:
        self._runner = asyncio.create_task(self._run())

    async def _run(self) -> None:
        ending: Exception = Unreachable("The client is closed.")
        try:
            await self.connection.run()
        except Exception as fault:
            ending = fault
            raise
        finally:
            await self.failed(ending, list(self._expecting))

    async def close(self) -> None:
        assert self._runner is not None
        try:
            if not self.connection.is_flushed and not self._runner.done():
                with self._demand.waiting():
                    async with asyncio.timeout(_FLUSH_SECONDS):
                        await self.connection.flushed()
        except TimeoutError:
            pass
        finally:
            for backlog in self.backlogs.values():
                backlog.clear()
            self._runner.cancel()
            await asyncio.wait([self._runner])
        if not self._runner.cancelled():
            self._runner.result()

    def start(self, method: str, params: object, done: Callable[[Outcome], None]) -> int:
        """Send a request. `done` is called at the response's place among the updates."""
        if self._runner is None or self._runner.done():
            raise Unreachable("The client is not open. Use it inside `async with`.")
        request_id = next(self._numbers)
        self._send(jsonrpc.request(request_id, method, params))
        self._expecting[request_id] = done
        return request_id

    async def request(self, method: str, params: object, kind: type[T]) -> T:
        reply: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        request_id = self.start(method, params, lambda it: _settle(reply, it))
        try:
            with self._demand.waiting():
                outcome = await reply
        except asyncio.CancelledError:
            self.cancel(request_id)
            raise
        if isinstance(outcome, Exception):
            raise outcome
        return jsonrpc.decode_params(outcome, kind)

    def notify(self, method: str, params: object) -> None:
        self._send(jsonrpc.notification(method, params))

    def cancel(self, request_id: RequestId) -> None:
        if request_id in self._expecting:
            self.notify(CANCEL_REQUEST, {"requestId": request_id})

    def respond(self, request_id: RequestId, result: Json) -> None:
        self._send(jsonrpc.response(request_id, result))
        self.settle(request_id)

    def settle(self, request_id: RequestId) -> None:
        if entry := self.asks.pop(request_id, None):
            entry[1].set()

    async def settled(self, request_id: RequestId) -> None:
        if entry := self.asks.get(request_id):
            with self._demand.waiting():
                await entry[1].wait()

    def _send(self, line: bytes) -> None:
        message = jsonrpc.decode_envelope(line)
        if not isinstance(message, Envelope):
            raise RpcError(Code.INVALID_REQUEST, f"Cannot send this: {message and message.reason}")
        self.connection.send(message, line)

    async def packet(self, packet: Packet) -> None:
        if lines := b"".join(packet.pieces):
            await self.backlogs[packet.session_id].put(lines)

    async def message(self, message: Envelope, line: bytes) -> None:
        if message.id is UNSET:
            await self._notified(message, line)
        elif message.method is not None:
            try:
                self._asked(message.id, message.method, message.params)
            except RpcError as error:
                self._send(jsonrpc.error_response(message.id, error))
        elif done := self._expecting.pop(message.id, None):
            done(RpcError.of(message.error) if message.error else message.result)

    async def _notified(self, message: Envelope, line: bytes) -> None:
        if message.method == CANCEL_REQUEST:
            request_id = cancelled_id(message)
            self.settle(request_id)
            if not self.is_hub and self.connection.is_linked:
                withdrawn = RpcError(Code.CANCELLED, "Request cancelled")
                self._send(jsonrpc.error_response(request_id, withdrawn))
        elif session_id := session_of(message.params):
            backlog = self.backlogs[session_id]
            if message.method == REMOVED:
                backlog.mark(RpcError(Code.NOT_FOUND, "The session was deleted."))
            else:
                await backlog.put(line)

    def _asked(self, request_id: RequestId, method: str, params: Raw) -> None:
        if method not in ASK_METHODS:
            raise RpcError(Code.METHOD_NOT_FOUND, f"This client has no {method}.")
        ask = decode_ask(request_id, method, params)
        if ask.session_id is None:
            raise RpcError(Code.INVALID_PARAMS, "This client takes questions only in a session.")
        self.asks[request_id] = ask, asyncio.Event()
        self.backlogs[ask.session_id].mark(ask)

    async def failed(self, error: Exception, requests: list[RequestId]) -> None:
        for request_id in requests:
            if done := self._expecting.pop(request_id, None):
                done(error)
        for backlog in self.backlogs.values():
            backlog.mark(error)


def _settle(reply: asyncio.Future[Outcome], outcome: Outcome) -> None:
    if not reply.done():
        reply.set_result(outcome)
