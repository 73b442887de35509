"""One turn, and all that a command can do in it. It runs on a thread of its own."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from queue import SimpleQueue
from threading import Event

import msgspec

from acphub.protocol.jsonrpc import Envelope, Json, RequestId
from acphub.protocol.limits import KIB
from acphub.stress.demo.link import AgentEnd
from acphub.stress.demo.session import Session
from acphub.stress.pacing import Clock, paced
from acphub.stress.workloads import Chunks, Workload, chunk, wrapping

_WRITE_BYTES = 256 * KIB
_WORD_SECONDS = 0.008

#: Lines ready for one write, and how many they are.
Batch = tuple[bytes, int]


class Cancelled(Exception):
    """Unwinds a turn that the client cancelled."""


def batches(workload: Workload, session_id: str) -> Iterator[Batch]:
    one_by_one = isinstance(workload, Chunks) and workload.write == "line"
    held: list[bytes] = []
    size = 0
    for line in workload.lines(session_id):
        held.append(line)
        size += len(line)
        if one_by_one or size >= _WRITE_BYTES:
            yield b"".join(held), len(held)
            held, size = [], 0
    if held:
        yield b"".join(held), len(held)


class Turn:
    def __init__(
        self, request_id: RequestId, session: Session, link: AgentEnd, clock: Clock
    ) -> None:
        self.request_id = request_id
        self.session = session
        self.clock = clock
        self.updates_sent = 0
        self.cancelled = Event()
        self._link = link
        self._inbox: SimpleQueue[Envelope | None] = SimpleQueue()

    def cancel(self) -> None:
        self.cancelled.set()
        self._inbox.put(None)

    def remember(self, update: Json) -> bytes:
        encoded = msgspec.json.encode(update)
        self.session.history.append(lambda session_id: [wrapping(session_id) % encoded])
        return encoded

    def send(self, update: Json) -> None:
        self._write(wrapping(self.session.id) % self.remember(update), 1)

    def pause(self, seconds: float) -> None:
        """A pause for effect, which the instant model leaves out."""
        self.sleep(0 if self.session.settings["model"].endswith("instant") else seconds)

    def sleep(self, seconds: float) -> None:
        if seconds:
            self.clock.sleep(seconds, self.cancelled)
        self.check_cancelled()

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def say(self, text: str, kind: str = "message") -> None:
        """Stream text as one message, a few words at a time."""
        message_id = f"msg-{os.urandom(6).hex()}"
        for words in re.findall(r"(?:\s*\S+){1,2}|\s+", text):
            self.send({**chunk(kind, words), "messageId": message_id})
            self.pause(_WORD_SECONDS)

    def think(self, text: str) -> None:
        if self.session.settings["effort"] != "off":
            self.say(text, "thought")

    def ask(self, method: str, params: Json) -> Json:
        result = self._link.ask(method, {"sessionId": self.session.id, **params}, self._inbox)
        self.check_cancelled()
        return result

    def play(self, workload: Workload, prepared: Iterable[Batch] | None = None) -> None:
        before = self.updates_sent
        try:
            if pace := workload.pace:
                lines = workload.lines(self.session.id)
                for due in paced(lines, pace, self.clock, self.cancelled):
                    self._write(b"".join(due), len(due))
            else:
                for data, count in prepared or batches(workload, self.session.id):
                    self.check_cancelled()
                    self._write(data, count)
            self.check_cancelled()
        finally:
            sent = self.updates_sent - before
            self.session.history.append(lambda session_id: islice(workload.lines(session_id), sent))

    def _write(self, lines: bytes, count: int) -> None:
        self._link.send(lines)
        self.updates_sent += count
