"""The agent's end of the connection: whole lines out, and requests that wait for their answer."""

from collections.abc import Callable
from itertools import count
from queue import SimpleQueue
from threading import Lock

from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Envelope, Json


class AgentEnd:
    """Safe to use from any thread."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._writing = Lock()
        self._ids = count()
        self._waiting: dict[object, SimpleQueue[Envelope | None]] = {}

    def send(self, lines: bytes) -> None:
        with self._writing:
            self._write(lines)

    def ask(self, method: str, params: Json, inbox: SimpleQueue[Envelope | None]) -> Json:
        """Wait for the result, which is empty after an error. None in `inbox` withdraws it."""
        request_id = next(self._ids)
        self._waiting[request_id] = inbox
        self.send(jsonrpc.request(request_id, method, params))
        answer = inbox.get()
        self._waiting.pop(request_id, None)
        if answer is None:
            self.send(jsonrpc.notification(jsonrpc.CANCEL_REQUEST, {"requestId": request_id}))
            return {}
        return jsonrpc.decode_params(answer.result, Json)

    def deliver(self, response: Envelope) -> None:
        if inbox := self._waiting.pop(response.id, None):
            inbox.put(response)
