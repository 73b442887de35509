"""The ACP client on top of a link: requests, and the loop that records what comes back."""

import selectors
import time
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, TypeVar

from msgspec import UNSET

from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Code, Envelope, Json, RpcError
from acphub.protocol.limits import KIB, MIB
from acphub.stress.probes.wire import Fault, Message, ProbeLink, Wire

T = TypeVar("T")

_READ_BYTES = MIB
_SLOW_READ_BYTES = 128 * KIB
#: A response is last in its read, or nearly so. Updates have no id, so one there ends the wait.
_TAIL_BYTES = 4 * KIB
#: The id may straddle two frames, and a ping needs its pong: so decode also after a silence this
#: long, and at least this often. Times come from the reads, so neither changes a measurement.
_QUIET_SECONDS = 0.5
_DECODE_SECONDS = 15
#: Far more than any scenario sends.
_FLOOD_BYTES = 2048 * MIB


class Response(NamedTuple):
    envelope: Envelope
    message: Message
    #: Its index in the link's inbox.
    place: int

    def check(self) -> None:
        """Raise `Fault` if this is an error."""
        self.decode(Json)

    def decode(self, kind: type[T]) -> T:
        try:
            if self.envelope.error:
                raise RpcError.of(self.envelope.error)
            return jsonrpc.decode_params(self.envelope.result, kind)
        except RpcError as error:
            raise Fault("protocol", f"error {error.code}: {error.message[:300]}") from error


class Probe:
    def __init__(self, link: ProbeLink, deadline: float) -> None:
        """`deadline` is the `time.monotonic()` after which every wait fails."""
        self.link = link
        self.deadline = deadline
        self.responses: dict[str, Response] = {}
        self.awaited = ""
        #: `time.perf_counter()` just before the last request was sent.
        self.sent_at = 0.0
        self._ids = count(1)
        self._tape = memoryview(b"")
        self._reads: list[tuple[Wire, float, memoryview]] = []
        self._recorded = 0
        self._looked_at = 0

    def reserve(self, size: int) -> None:
        """Get memory for `size` bytes now, so that no read has to wait for a page."""
        self._tape = memoryview(bytearray(b"\1") * (size + _READ_BYTES))

    def begin(self, method: str, params: Json) -> None:
        """Send a request. A probe waits for one at a time."""
        self.awaited = f"probe-{next(self._ids)}"
        line = jsonrpc.request(self.awaited, method, params)
        self.sent_at = time.perf_counter()
        self.link.send(line, params.get("sessionId"))

    def finish(self, bytes_per_second: float | None = None) -> Response:
        listen([self], bytes_per_second)
        return self.responses[self.awaited]

    def call(self, method: str, params: Json) -> Json:
        self.begin(method, params)
        return self.finish().decode(Json)

    def is_answered(self) -> bool:
        return self.awaited in self.responses

    def settle(self, quiet: float) -> None:
        """Go on reading until nothing has come for `quiet` seconds, or the link has ended."""
        while not any(wire.ending for wire in self.link.wires) and time.monotonic() < self.deadline:
            before = len(self.link.inbox)
            _record([self], quiet, None)
            self.decode()
            if len(self.link.inbox) == before:
                return

    def forget(self) -> None:
        """Drop what has arrived so far."""
        self.decode()
        self.link.inbox.clear()
        self.responses.clear()
        self._looked_at = self._recorded = 0

    def read(self, wire: Wire, limit: int) -> tuple[int, bool]:
        """Record one read. Return its size, and whether it seems to end the wait."""
        if len(self._tape) < 64 * KIB:
            self._tape = memoryview(bytearray(256 * KIB))
        size = wire.read_into(self._tape[:limit])
        if size is None:
            return 0, False
        data, self._tape = self._tape[:size], self._tape[size:]
        self._reads.append((wire, time.perf_counter(), data))
        self._recorded += size
        if self._recorded > _FLOOD_BYTES:
            raise Fault("duplicates", f"sent more than {_FLOOD_BYTES // MIB:,} MiB")
        return size, not size or b'"id":' in bytes(data[-_TAIL_BYTES:])

    def decode(self) -> None:
        reads, self._reads = self._reads, []
        for wire, at, data in reads:
            if not wire.ending:
                wire.decode(bytes(data), at)
        inbox = self.link.inbox
        answers = []
        for index in range(self._looked_at, len(inbox)):
            envelope = jsonrpc.decode_envelope(inbox[index].data)
            if isinstance(envelope, Envelope) and envelope.is_response:
                self.responses.setdefault(str(envelope.id), Response(envelope, inbox[index], index))
            elif isinstance(envelope, Envelope) and envelope.method and envelope.id is not UNSET:
                refusal = RpcError(Code.METHOD_NOT_FOUND, "Method not found")
                answers.append((jsonrpc.error_response(envelope.id, refusal), inbox[index].stream))
        self._looked_at = len(inbox)
        for line, session_id in answers:
            self.link.send(line, session_id)
        if answers:
            self.decode()  # Sending may have read more.


def listen(probes: Sequence[Probe], bytes_per_second: float | None = None) -> None:
    """Record until each has its response. Raises `Fault` if a link ends or time runs out first."""
    while True:
        for probe in probes:
            probe.decode()
        waiting = [probe for probe in probes if not probe.is_answered()]
        if not waiting:
            return
        for probe in waiting:
            for wire in probe.link.wires:
                if wire.ending:
                    raise Fault("close", wire.ending)
            if not probe.link.wires:
                raise Fault("protocol", "the response to initialize has no Acp-Connection-Id")
            if time.monotonic() > probe.deadline:
                raise Fault("timeout", "no response within the time limit")
        _record(waiting, _QUIET_SECONDS, bytes_per_second)


def _record(probes: Sequence[Probe], quiet: float, bytes_per_second: float | None) -> None:
    """Read until every probe seems to have its response, or it is time to decode anyway."""
    start = time.monotonic()
    end = min(start + _DECODE_SECONDS, *(probe.deadline for probe in probes))
    limit = _SLOW_READ_BYTES if bytes_per_second else _READ_BYTES
    total = 0
    with selectors.DefaultSelector() as selector:
        for probe in probes:
            for wire in probe.link.wires:
                selector.register(wire, selectors.EVENT_READ, (probe, wire))
        left = len(probes)
        while left > 0 and time.monotonic() < end and (ready := selector.select(quiet)):
            for key, _ in ready:
                probe, wire = key.data
                size, finished = probe.read(wire, limit)
                total += size
                if finished:
                    selector.unregister(wire)
                    left -= 1
            if bytes_per_second:
                time.sleep(max(0, start + total / bytes_per_second - time.monotonic()))
