"""The content of a session's prompts and their responses, and the clients that wait for them."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterator
from functools import partial

import apsw
import msgspec

from acphub.hub.clients.connection import Connection
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.store import turns as stored
from acphub.store.journal import Journal
from acphub.store.records import Response

#: What `wait` gives a client of version 2 in place of the turn's response.
INSERTED = Response()


def new_turn_id() -> str:
    return "turn-" + secrets.token_hex(8)


class Prompts:
    """A prompt can be read from `keeping` to `respond`, and its response ever after."""

    def __init__(self, journal: Journal, db: apsw.Connection) -> None:
        self._journal = journal
        self._db = db
        #: The latest client to send each prompt.
        self.senders: dict[str, Connection] = {}
        self._waiting: dict[str, dict[asyncio.Future[Response], Connection]] = {}
        # Both only until they are committed: a prompt may be large, and may wait for hours.
        self._prompts: dict[str, Json] = {}
        self._responses: dict[str, Response] = {}

    @contextlib.contextmanager
    def keeping(self, turn_id: str, params: Json, sender: Connection) -> Iterator[None]:
        """The prompt can be read inside the block, and is stored unless that refuses it."""
        self._prompts[turn_id], self.senders[turn_id] = params, sender
        try:
            yield
        except RpcError:
            del self._prompts[turn_id], self.senders[turn_id]
            raise
        stored.keep_prompt(self._journal, turn_id, msgspec.json.encode(params))
        self._journal.after_commit(partial(self._prompts.pop, turn_id))

    def read(self, turn_id: str) -> Json:
        return self._prompts.get(turn_id) or msgspec.json.decode(
            stored.read_prompt(self._db, self._journal, turn_id), type=Json
        )

    def response(self, turn_id: str) -> Response | None:
        found = self._responses.get(turn_id)
        return found or stored.read_response(self._db, self._journal, turn_id)

    def respond(self, turn_id: str, response: Response) -> None:
        stored.keep_response(self._journal, turn_id, response)
        self._responses[turn_id] = response
        self._journal.after_commit(partial(self._responses.pop, turn_id))
        self.senders.pop(turn_id, None)
        self.dismiss(turn_id, response)

    def tell_inserted(self, turn_id: str) -> None:
        """The prompt has entered the conversation, which is all that version 2 waits for."""
        for waiter, client in self._waiting.get(turn_id, {}).items():
            if client.dialect.version > 1 and not waiter.done():
                waiter.set_result(INSERTED)

    def dismiss(self, turn_id: str, response: Response) -> None:
        for waiter in self._waiting.pop(turn_id, ()):
            if not waiter.done():
                waiter.set_result(response)

    async def wait(self, turn_id: str, client: Connection) -> Response:
        waiting = self._waiting.setdefault(turn_id, {})
        waiter: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        waiting[waiter] = client
        try:
            return await waiter
        finally:
            del waiting[waiter]

    def awaited_by(self, client: Connection) -> list[str]:
        return [turn for turn, waiting in self._waiting.items() if client in waiting.values()]
