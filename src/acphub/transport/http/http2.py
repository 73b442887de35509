"""HTTP/2, by h2. Each stream is an exchange with a task of its own."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import cast

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes, Settings

from acphub.protocol.limits import KIB, MIB
from acphub.system import timeouts
from acphub.transport.http.exchange import DISCARD_SECONDS, IDLE_SECONDS, Exchange, Route
from acphub.transport.link import ClientLink, report_stall
from acphub.transport.outbox import Closed
from acphub.transport.pages import Response
from acphub.transport.tasks import Tasks

log = logging.getLogger(__name__)
# At the debug level hpack logs every header, tokens included.
logging.getLogger("hpack").setLevel(logging.INFO)

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
MAX_STREAMS = 2048

_MAX_STREAMS_WITHOUT_TOKEN = 128
_MAX_HEADER_BYTES = 32 * KIB
_STREAM_WINDOW_BYTES = 4 * MIB
_CONNECTION_WINDOW_BYTES = 16 * MIB
# Streams take turns on the socket, this much at a time.
_TURN_BYTES = 256 * KIB
# Data waits for room, so only answers to a flood of pings or requests can pile up this far.
_MAX_UNREAD_BYTES = 2 * MIB


class Http2Protocol(asyncio.Protocol):
    def __init__(self, route: Route, tasks: Tasks) -> None:
        self._route = route
        self._tasks = tasks
        self._streams: dict[int, tuple[_Stream, asyncio.Task[None]]] = {}
        self.h2 = H2Connection(H2Configuration(client_side=False))
        self.h2.decoder.max_header_list_size = _MAX_HEADER_BYTES
        self.h2.local_settings = Settings(
            client=False,
            initial_values={
                SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
                SettingCodes.MAX_HEADER_LIST_SIZE: _MAX_HEADER_BYTES,
                SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW_BYTES,
            },
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.link = cast("ClientLink", transport)
        self.link.on_stall = self._stalled
        self._idle = self._watch_idleness()
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(_CONNECTION_WINDOW_BYTES)
        self.flush()

    def data_received(self, data: bytes) -> None:
        try:
            happened = self.h2.receive_data(data)
        except ProtocolError as error:
            # h2 has queued its GOAWAY. Its message may quote a header, and so a token.
            log.warning("Closing HTTP/2 from %s: %s", self.link.address, type(error).__name__)
            self.flush()
            self.link.close()
            return
        if any(isinstance(event, events.ConnectionTerminated) for event in happened):
            self.link.close()  # After a GOAWAY, h2 sends nothing more.
            return
        for event in happened:
            self._handle(event)
        self.flush()
        if self.link.get_write_buffer_size() > _MAX_UNREAD_BYTES:
            log.warning("Closing HTTP/2 from %s: it sends, but does not read", self.link.address)
            self.go_away(ErrorCodes.ENHANCE_YOUR_CALM, "too many unread answers")

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.cancel()
        for _, task in self._streams.values():
            task.cancel()

    def flush(self) -> None:
        if data := self.h2.data_to_send():
            self.link.write(data)

    def go_away(self, code: ErrorCodes, reason: str) -> None:
        if not self.link.is_closing():
            self.h2.close_connection(code, reason.encode())
            self.flush()
            self.link.close()

    def _stalled(self, why: Closed) -> None:
        self.go_away(ErrorCodes.ENHANCE_YOUR_CALM, why.reason)

    def _watch_idleness(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(
            IDLE_SECONDS, self.go_away, ErrorCodes.NO_ERROR, "idle"
        )

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.RequestReceived():
                self._open(event)
            case events.DataReceived():
                # A body is either being read, within limits, or discarded: none waits here.
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                if entry := self._streams.get(event.stream_id):
                    entry[0].received(event.data)
            case events.StreamEnded() if entry := self._streams.get(event.stream_id):
                entry[0].request_ended()
            case events.StreamReset() if entry := self._streams.get(event.stream_id):
                entry[1].cancel()
            case events.WindowUpdated() if entry := self._streams.get(event.stream_id):
                entry[0].window_opened.set()
            case events.WindowUpdated(stream_id=0) | events.RemoteSettingsChanged():
                for stream, _ in self._streams.values():
                    stream.window_opened.set()

    def _open(self, request: events.RequestReceived) -> None:
        stream_id = request.stream_id
        if not self.link.trusted and len(self._streams) >= _MAX_STREAMS_WITHOUT_TOKEN:
            self._reset(stream_id, ErrorCodes.REFUSED_STREAM)
            return
        stream = _Stream(self, request)
        task = self._tasks.start(self._serve(stream))
        task.add_done_callback(lambda _: self._forget(stream_id))
        self._streams[stream_id] = stream, task
        self._idle.cancel()

    async def _serve(self, stream: "_Stream") -> None:
        code = ErrorCodes.CANCEL
        try:
            with suppress(ConnectionError):
                await self._route(stream)
                if stream.answered:
                    await stream.discard_request()
                    code = ErrorCodes.NO_ERROR
        finally:
            self._reset(stream.id, code)

    def _reset(self, stream_id: int, code: ErrorCodes) -> None:
        stream = self.h2.streams.get(stream_id)
        if stream is not None and stream.open and not self.link.is_closing():
            self.h2.reset_stream(stream_id, code)
            self.flush()

    def _forget(self, stream_id: int) -> None:
        del self._streams[stream_id]
        if not self._streams and not self.link.is_closing():
            self._idle = self._watch_idleness()


def _request_parts(
    fields: Sequence[tuple[bytes, bytes]],
) -> tuple[str, bytes, list[tuple[bytes, bytes]]]:
    """The method, target and headers. h2 has checked that any Host agrees with :authority."""
    named = dict(fields)
    headers = [field for field in fields if not field[0].startswith(b":")]
    if b"host" not in named:
        headers.append((b"host", named[b":authority"]))
    return named[b":method"].decode("latin-1"), named.get(b":path", b""), headers


class _Stream(Exchange):
    def __init__(self, protocol: Http2Protocol, request: events.RequestReceived) -> None:
        super().__init__(protocol.link, *_request_parts(request.headers))
        self.id = request.stream_id
        self.answered = False
        self.window_opened = asyncio.Event()
        self._protocol = protocol
        self._h2 = protocol.h2
        self._body: list[bytes] | None = []  # None once it is no longer wanted.
        self._body_arrived = asyncio.Event()
        self._request_ended = asyncio.Event()
        self._unsent: deque[memoryview] = deque()
        self._on_stall: Callable[[Closed], None] | None = None

    def received(self, data: bytes) -> None:
        if data and self._body is not None:
            self._body.append(data)
            self._body_arrived.set()

    def request_ended(self) -> None:
        self._request_ended.set()
        self._body_arrived.set()

    async def discard_request(self) -> None:
        if not self._request_ended.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(DISCARD_SECONDS):
                    await self._request_ended.wait()

    async def read_some(self) -> bytes:
        if self._awaits_consent:
            self._awaits_consent = False
            self._send_headers(100, {})
            self._protocol.flush()
        while not self._body and not self._request_ended.is_set():
            self._body_arrived.clear()
            await self._body_arrived.wait()
        parts, self._body = self._body, []
        return b"".join(parts or ())

    async def respond(self, response: Response) -> None:
        self._body = None
        has_length = response.status not in (204, 304)
        length = {"content-length": str(len(response.body))} if has_length else {}
        self._send_headers(response.status, {**self.response_headers, **response.headers, **length})
        await self.end(b"" if self.method == "HEAD" else response.body)

    async def begin(self, headers: Mapping[str, str], on_stall: Callable[[Closed], None]) -> None:
        self._body = None
        self._on_stall = on_stall
        self._send_headers(200, {**self.response_headers, **headers})
        self._protocol.flush()

    async def write(self, data: bytes) -> None:
        if data:
            self._unsent.append(memoryview(data))
        while self._unsent:
            await self.link.room()
            self._check_open()
            window = self._h2.local_flow_control_window(self.id)
            if window <= 0:
                await self._wait_for_window()
                continue
            self._send_frames(min(window, _TURN_BYTES))
            if self._unsent:
                await asyncio.sleep(0)

    async def end(self, data: bytes) -> None:
        self._on_stall = None
        await self.write(data)
        self._check_open()
        self._h2.end_stream(self.id)
        self._protocol.flush()
        self.answered = True

    def _send_headers(self, status: int, headers: Mapping[str, str]) -> None:
        self._check_open()
        self._h2.send_headers(self.id, [(":status", f"{status:d}"), *headers.items()])

    def _send_frames(self, window: int) -> None:
        whole = self._unsent.popleft()
        if len(whole) > window:
            self._unsent.appendleft(whole[window:])
        part, size = whole[:window], self._h2.max_outbound_frame_size
        for start in range(0, len(part), size):
            self._h2.send_data(self.id, part[start : start + size])
        self._protocol.flush()

    async def _wait_for_window(self) -> None:
        self._protocol.flush()
        try:
            async with timeouts.timeout(self.link.stall_seconds):
                # Updates that only concern other streams are not this one's progress.
                while self._h2.local_flow_control_window(self.id) <= 0:
                    self.window_opened.clear()
                    await self.window_opened.wait()
                    self._check_open()
        except TimeoutError:
            why = report_stall(self.link.address, self.link.stall_seconds)
            if self._on_stall is None:
                raise ConnectionAbortedError(why.reason) from None
            self._on_stall(why)

    def _check_open(self) -> None:
        stream = self._h2.streams.get(self.id)
        if stream is None or not stream.open or self.link.is_closing():
            raise ConnectionResetError
