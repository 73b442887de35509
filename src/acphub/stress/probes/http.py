"""A relay on Streamable HTTP: a POST for each message, and server-sent events back."""

import select
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from urllib.parse import SplitResult

import h11
from h2 import events
from h2.connection import H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes

from acphub.protocol.framer import Framer
from acphub.protocol.limits import MIB
from acphub.stress.probes.wire import Fault, Message, ProbeLink, SocketWire, Wire, host_of, refused

Headers = list[tuple[str, str]]

_LARGEST_WINDOW = 2**31 - 1


class Reply:
    """One HTTP response as it arrives. The events of an event stream go to the inbox."""

    def __init__(self, inbox: list[Message], stream: str | None) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.body = b""
        self.complete = False
        self._inbox = inbox
        self._stream = stream
        self._framer = Framer(limit=1024 * MIB)
        self._data: list[bytes] = []

    @property
    def streaming(self) -> bool:
        return self._stream is not None and self.status == 200

    def begin(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.status, self.headers = status, dict(headers)

    def add(self, data: bytes, at: float) -> None:
        if not self.streaming:
            self.body += data
            return
        for framed in self._framer.feed(data):
            # In an event stream a bare CR ends a line too.
            for line in framed.splitlines() if isinstance(framed, bytes) else ():
                if line.startswith(b"data:"):
                    self._data.append(line[5:])
                elif not line and self._data:
                    self._inbox.append(Message(at, b"\n".join(self._data), self._stream or ""))
                    self._data.clear()


class Http1Wire(SocketWire):
    def __init__(self, inbox: list[Message], url: SplitResult) -> None:
        super().__init__(inbox, url)
        self._url = url
        self._http = h11.Connection(h11.CLIENT)
        self._reply = Reply(inbox, None)

    @property
    def reusable(self) -> bool:
        # An idle connection is readable only if the server has closed it.
        return self._http.our_state is h11.IDLE and not select.select([self], [], [], 0)[0]

    def request(self, method: str, headers: Headers, body: bytes, reply: Reply) -> None:
        self._reply = reply
        headers = [("host", host_of(self._url)), ("content-length", str(len(body))), *headers]
        request = h11.Request(method=method, target=_path(self._url), headers=headers)
        parts = (request, h11.Data(body), h11.EndOfMessage())
        self.write(b"".join(self._http.send(part) or b"" for part in parts))

    def decode(self, data: bytes, at: float) -> None:
        self._http.receive_data(data)
        try:
            while not self.ending and (event := self._http.next_event()) is not h11.NEED_DATA:
                self._handle(event, at)
        except h11.RemoteProtocolError as error:
            self.ending = f"sent bad HTTP: {error}" if data else "cut off inside an HTTP response"

    def _handle(self, event: object, at: float) -> None:
        if isinstance(event, h11.Response):
            self._reply.begin(event.status_code, event.headers)
        elif isinstance(event, h11.Data):
            self._reply.add(bytes(event.data), at)
        elif isinstance(event, h11.EndOfMessage):
            self._reply.complete = True
            if self._reply.streaming or self._http.their_state is not h11.DONE:
                self.ending = "ended the event stream"
            else:
                self._http.start_next_cycle()
        elif not isinstance(event, h11.InformationalResponse):
            self.ending = "closed the connection"


class Http2Wire(SocketWire):
    def __init__(self, inbox: list[Message], url: SplitResult) -> None:
        super().__init__(inbox, url, "h2")
        self._url = url
        self._replies: dict[int, Reply] = {}
        self._http = H2Connection()
        self._http.initiate_connection()
        # With windows this large, nothing has to be decoded for the stream to go on.
        self._http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _LARGEST_WINDOW})
        unused = _LARGEST_WINDOW - self._http.inbound_flow_control_window
        self._http.increment_flow_control_window(unused)

    def request(self, method: str, headers: Headers, body: bytes, reply: Reply) -> None:
        if self.ending:
            raise Fault("close", self.ending)
        stream = self._http.get_next_available_stream_id()
        self._replies[stream] = reply
        target = [(":scheme", self._url.scheme), (":authority", host_of(self._url))]
        pseudo = [(":method", method), *target, (":path", _path(self._url))]
        self._http.send_headers(stream, pseudo + headers, end_stream=not body)
        if body:
            self.read_until(lambda: self._http.local_flow_control_window(stream) >= len(body))
            self._http.send_data(stream, body, end_stream=True)
        self.write(self._http.data_to_send())

    def decode(self, data: bytes, at: float) -> None:
        if not data:
            self.ending = self.ending or "cut off with no GOAWAY"
        try:
            for event in self._http.receive_data(data):
                self._handle(event, at)
        except H2Error as error:
            self.ending = f"does not speak HTTP/2: {error!r}"
        if answer := self._http.data_to_send():
            self.write(answer)

    def _handle(self, event: events.Event, at: float) -> None:
        if isinstance(event, events.ResponseReceived):
            status = int(dict(event.headers)[b":status"])
            self._replies[event.stream_id].begin(status, event.headers)
        elif isinstance(event, events.DataReceived):
            self._replies[event.stream_id].add(event.data, at)
            self._http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, events.StreamEnded):
            reply = self._replies.pop(event.stream_id)
            reply.complete = True
            if reply.streaming:
                self.ending = "ended the event stream"
        elif isinstance(event, events.StreamReset) and event.stream_id in self._replies:
            self.ending = f"reset a stream with {event.error_code!r}"
        elif isinstance(event, events.ConnectionTerminated):
            self.ending = f"sent GOAWAY with {event.error_code!r} and {event.additional_data!r}"


class HttpProbeLink(ProbeLink):
    def __init__(self, url: SplitResult, headers: Mapping[str, str], *, http2: bool) -> None:
        self.inbox = []
        self._url = url
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._posts = Http2Wire(self.inbox, url) if http2 else Http1Wire(self.inbox, url)
        self._streams: list[SocketWire] = [self._posts] if http2 else []

    @property
    def wires(self) -> Sequence[Wire]:
        return self._streams

    def send(self, line: bytes, session_id: str | None) -> None:
        headers = [("content-type", "application/json"), *_session(session_id)]
        reply = self._request("POST", headers, line)
        if reply.status == 200 and b"acp-connection-id" in reply.headers:
            self.inbox.append(Message(0, reply.body))
            self._headers["acp-connection-id"] = reply.headers[b"acp-connection-id"].decode()
            self.follow("")

    def follow(self, session_id: str) -> None:
        headers = [("accept", "text/event-stream"), *_session(session_id)]
        self._request("GET", headers, stream=session_id)

    def close(self) -> None:
        for wire in self._streams:
            if wire is not self._posts:
                wire.socket.close()
        if "acp-connection-id" in self._headers:
            with suppress(Fault):
                self._request("DELETE", [])
        self._posts.socket.close()

    def _request(
        self, method: str, headers: Headers, body: bytes = b"", stream: str | None = None
    ) -> Reply:
        wire = self._wire(stream)
        reply = Reply(self.inbox, stream)
        wire.request(method, [*self._headers.items(), *headers], body, reply)
        wire.read_until(lambda: reply.complete or reply.streaming)
        if reply.status >= 300:
            raise refused(reply.status, reply.body)
        return reply

    def _wire(self, stream: str | None) -> Http1Wire | Http2Wire:
        if isinstance(self._posts, Http2Wire):
            return self._posts
        if stream is not None:
            self._streams.append(wire := Http1Wire(self.inbox, self._url))
            return wire
        if not self._posts.reusable:
            self._posts.socket.close()
            self._posts = Http1Wire(self.inbox, self._url)
        return self._posts


def _session(session_id: str | None) -> Headers:
    return [("acp-session-id", session_id)] if session_id else []


def _path(url: SplitResult) -> str:
    return (url.path or "/") + (f"?{url.query}" if url.query else "")
