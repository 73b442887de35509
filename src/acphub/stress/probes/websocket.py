"""A relay on WebSocket."""

from collections.abc import Mapping, Sequence
from urllib.parse import SplitResult

from websockets.client import ClientProtocol
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import State
from websockets.uri import parse_uri

from acphub.stress.probes.wire import Fault, Message, ProbeLink, SocketWire, Wire, refused

_DATA = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)


class WebSocketProbeLink(SocketWire, ProbeLink):
    def __init__(self, url: SplitResult, headers: Mapping[str, str]) -> None:
        super().__init__([], url)
        self._protocol = ClientProtocol(parse_uri(url.geturl()), max_size=None)
        self._fragments: list[bytes] = []
        self._handshake: Response | None = None
        try:
            self._shake_hands(headers)
        except Fault:
            self.socket.close()
            raise

    def _shake_hands(self, headers: Mapping[str, str]) -> None:
        request = self._protocol.connect()
        request.headers.update(headers)
        self._protocol.send_request(request)
        self._flush()
        self.read_until(lambda: self._handshake or self._protocol.handshake_exc)
        if self._handshake and self._handshake.status_code != 101:
            raise refused(self._handshake.status_code, bytes(self._handshake.body))
        if self._protocol.handshake_exc:
            raise Fault("protocol", f"no WebSocket handshake: {self._protocol.handshake_exc}")

    @property
    def wires(self) -> Sequence[Wire]:
        return [self]

    def decode(self, data: bytes, at: float) -> None:
        if data:
            self._protocol.receive_data(data)
        else:
            self._protocol.receive_eof()
        for event in self._protocol.events_received():
            if isinstance(event, Response):
                self._handshake = event
            elif isinstance(event, Frame) and event.opcode in _DATA:
                self._fragments.append(bytes(event.data))
                if event.fin:
                    self.inbox.append(Message(at, b"".join(self._fragments)))
                    self._fragments.clear()
        self._flush()
        if close := self._protocol.close_rcvd:
            reason = repr(close.reason) if close.reason else "no reason"
            self.ending = f"closed with code {close.code} and {reason}"
        elif not data:
            self.ending = "cut off with no close frame (1006)"
        elif self._protocol.parser_exc:
            self.ending = f"sent a bad frame: {self._protocol.parser_exc}"

    def send(self, line: bytes, session_id: str | None) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_text(line.removesuffix(b"\n"))
            self._flush()

    def close(self) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
            self._flush()
        self.socket.close()

    def _flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            self.write(data)
