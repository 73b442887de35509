"""A link over Streamable HTTP: POST to send, and a stream of events for each session."""

import asyncio
import math
import time
from contextlib import suppress
from io import BytesIO
from typing import Self

import aiohttp
import msgspec
from msgspec import UNSET

from acphub.client.errors import Unreachable
from acphub.client.links.endpoint import Endpoint
from acphub.client.links.frames import EventFrames, Frame, message_frame
from acphub.client.params import greets_as_hub
from acphub.protocol import jsonrpc
from acphub.protocol.framer import LineDecoder
from acphub.protocol.jsonrpc import Code, Envelope, RequestId, RpcError
from acphub.protocol.methods import traits_of
from acphub.system import timeouts

#: A hub writes on each stream every 15 s. Pings test only the connection's own stream.
HUB_SILENCE_SECONDS = 40.0

_REPLAY_PAUSE_SECONDS = 0.2
_CONNECTION_ID = "Acp-Connection-Id"
_SESSION_ID = "Acp-Session-Id"


class _Scope(msgspec.Struct, rename="camel", gc=False):
    session_id: str | None = None


class _Route(msgspec.Struct, gc=False):
    id: RequestId | msgspec.UnsetType = UNSET
    method: str | None = None
    params: _Scope | None = None
    result: _Scope | None = None


_routes: LineDecoder[_Route] = LineDecoder(_Route)


def _route(frame: Frame) -> _Route:
    route = _routes.decode(frame) if isinstance(frame, bytes) else None
    return route if isinstance(route, _Route) else _Route()


class HttpLink:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._http = endpoint.open()
        self._headers: dict[str, str] = {}
        self._arrived: asyncio.Queue[list[Frame] | Unreachable] = asyncio.Queue(1)
        self._streams: dict[str | None, asyncio.Task[None]] = {}
        self._is_hub = False
        self._loads: set[object] = set()
        self._quiet_since: dict[str | None, float] = {}
        self._opening = asyncio.Lock()
        self._ending: set[str | None] = set()
        # The session of each open request, theirs and ours: a response does not name it.
        self._their_requests: dict[RequestId, str] = {}
        self._our_requests: dict[RequestId, str] = {}

    @classmethod
    async def dial(cls, endpoint: Endpoint) -> Self:
        return cls(endpoint)

    async def send(self, line: bytes) -> None:
        route = _route(line)
        session_id = route.params.session_id if route.params else None
        if route.id is not UNSET and route.method is None:
            session_id = self._their_requests.pop(route.id, None)
        elif route.id is not UNSET and session_id:
            self._our_requests[route.id] = session_id
        headers = {**self._headers, "Content-Type": "application/json"}
        with self._endpoint.errors():
            if session_id and session_id.isprintable() and self._headers:
                headers[_SESSION_ID] = session_id
                if route.method != "session/load":
                    await self._listen(session_id)
                elif not self._is_hub:
                    # A hub keeps a replay and its response in order by itself.
                    self._loads.add(route.id)
                    await self._listen(session_id)
            if traits_of(route.method).stream == "ends":
                self._ending.add(session_id)
            post = self._http.post(self._endpoint.url, data=BytesIO(line), headers=headers)
            async with post as response:
                await self._posted(route, response)

    async def _posted(self, route: _Route, response: aiohttp.ClientResponse) -> None:
        body = await response.read()
        if response.ok:
            if not self._headers and _CONNECTION_ID in response.headers:
                self._headers[_CONNECTION_ID] = response.headers[_CONNECTION_ID]
                greeting = jsonrpc.decode_envelope(body)
                self._is_hub = isinstance(greeting, Envelope) and greets_as_hub(greeting.result)
                await self._listen(None)
            if response.status == 200 and body:
                await self._arrived.put([message_frame(body)])
            return
        error = self._rejection(response.status, body)
        if response.status not in (400, 413, 501):
            raise error
        # Only this message is at fault, and the link is good.
        if route.method is not None and route.id is not UNSET:
            refusal = RpcError(Code.INVALID_REQUEST, str(error))
            await self._arrived.put([jsonrpc.error_response(route.id, refusal)])

    def _rejection(self, status: int, body: bytes) -> Unreachable:
        if status == 404 and self._headers:
            return Unreachable(f"{self._endpoint.name} no longer knows this connection.")
        return self._endpoint.rejection(status, body.decode(errors="replace"))

    async def receive(self) -> list[Frame]:
        frames = await self._arrived.get()
        if isinstance(frames, Unreachable):
            raise frames
        for frame in frames:
            if isinstance(frame, bytes):
                await self._note(_route(frame))
        return frames

    async def _note(self, route: _Route) -> None:
        if route.id is UNSET:
            return
        if route.method is not None:
            if route.params and route.params.session_id:
                self._their_requests[route.id] = route.params.session_id
            return
        asked_about = self._our_requests.pop(route.id, None)
        session_id = (route.result.session_id or asked_about) if route.result else None
        if session_id and session_id not in self._ending:
            with self._endpoint.errors():
                await self._listen(session_id)

    async def _listen(self, session_id: str | None) -> None:
        """Open a stream unless it is open. Some servers have none until the session is loaded."""
        async with self._opening:
            self._ending.discard(session_id)
            if session_id in self._streams:
                return
            headers = {**self._headers, "Accept": "text/event-stream"}
            if session_id is not None:
                headers[_SESSION_ID] = session_id
            response = await self._http.get(self._endpoint.url, headers=headers)
            if response.ok:
                self._streams[session_id] = asyncio.create_task(self._read(session_id, response))
                return
            body = await response.read()
            if response.status != 404 or session_id is None:
                raise self._rejection(response.status, body)

    async def _read(self, session_id: str | None, response: aiohttp.ClientResponse) -> None:
        events = EventFrames()
        with suppress(aiohttp.ClientError, OSError):
            async with response:
                while data := await self._next_bytes(response):
                    self._quiet_since[session_id] = math.inf
                    frames = events.feed(data)
                    if self._loads and session_id is None:
                        await self._let_replays_pass(frames)
                    await self._arrived.put(frames)
                    self._quiet_since[session_id] = time.monotonic()
        self._quiet_since.pop(session_id, None)
        if session_id not in self._ending:
            await self._arrived.put(
                Unreachable(f"{self._endpoint.name} has ended an event stream, or gone silent.")
            )
        del self._streams[session_id]

    async def _next_bytes(self, response: aiohttp.ClientResponse) -> bytes:
        async with timeouts.timeout(HUB_SILENCE_SECONDS if self._is_hub else None):
            return await response.content.readany()

    async def _let_replays_pass(self, frames: list[Frame]) -> None:
        """Hold a load's response until the session's stream falls quiet.

        The protocol sends the two on different streams, and marks no end of the replay.
        """
        for route in map(_route, frames):
            if route.method is None and route.id is not UNSET and route.id in self._loads:
                self._loads.remove(route.id)
                session_id = self._our_requests.get(route.id, "")
                await asyncio.sleep(_REPLAY_PAUSE_SECONDS)
                while (
                    self._quiet_since.get(session_id, 0) > time.monotonic() - _REPLAY_PAUSE_SECONDS
                ):
                    await asyncio.sleep(_REPLAY_PAUSE_SECONDS)

    async def close(self) -> None:
        readers = list(self._streams.values())
        for reader in readers:
            reader.cancel()
        try:
            await asyncio.gather(*readers, return_exceptions=True)
            if self._headers:
                with suppress(aiohttp.ClientError, OSError):
                    async with asyncio.timeout(1):
                        (await self._http.delete(self._endpoint.url, headers=self._headers)).close()
        finally:
            await self._http.close()
