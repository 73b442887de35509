"""ACP on stdio for an editor, carried to a hub over a connection that mends itself."""

import asyncio
import math
import os
from codecs import BOM_UTF8
from contextlib import suppress

from acphub.client.delivery.connection import Connection, log
from acphub.client.errors import Unreachable
from acphub.client.links.descriptor import Descriptor
from acphub.client.links.frames import Packet
from acphub.client.links.target import Target
from acphub.client.params import params_of
from acphub.client.racing import first_of
from acphub.protocol import jsonrpc
from acphub.protocol.framer import Framer, Malformed, Oversized, as_utf8
from acphub.protocol.jsonrpc import Code, Envelope, Json, RequestId, RpcError
from acphub.protocol.limits import MIB
from acphub.protocol.notices import REMOVED
from acphub.protocol.packets import PacketHeader, header_line
from acphub.protocol.text import printable
from acphub.system import platforms

# Once the editor has closed stdin, nobody is left to wait long for.
_PATIENCE_AT_END = 30.0
_HANGUP_POLL_SECONDS = 0.5


class AskLeftOpen(Exception):
    """Stdin has ended, and a turn waits for an answer that could only have come from there."""


class Relay:
    """`options` go into `_meta.acphub` of the editor's `initialize`."""

    def __init__(self, target: Target, options: Json) -> None:
        self._connection = Connection(target, self, options, math.inf)
        self._stdin = Descriptor(0)
        self._stdout = Descriptor(1)
        self._writing = asyncio.Lock()
        self._wants_packets = False
        self._failure: Unreachable | None = None
        self._changed = asyncio.Event()

    async def run(self) -> None:
        """Relay until stdin has ended and all is answered, or until stdout is closed.

        Raises `Unreachable` if the server was lost for good, and `AskLeftOpen`.
        """
        platforms.resize_pipe(1, MIB)
        try:
            with suppress(BrokenPipeError, ConnectionResetError):
                await first_of(self._connection.run(), self._serve_editor())
        finally:
            # A terminal's descriptors are shared with the shell.
            os.set_blocking(0, True)
            os.set_blocking(1, True)

    async def _serve_editor(self) -> None:
        framer = Framer()
        while data := await self._stdin.read():
            for line in framer.feed(data):
                await self._forward(line)
            await self._connection.room()
        for line in framer.finish():
            await self._forward(line)
        await self._finish()

    async def _forward(self, line: bytes | Oversized) -> None:
        if isinstance(line, bytes):
            # A WebSocket must close on invalid UTF-8, and every resend would do it again.
            line = as_utf8(line.removeprefix(BOM_UTF8))
        message = jsonrpc.decode_envelope(line)
        if isinstance(message, Malformed):
            await self._write([jsonrpc.refusal(message)])
        elif message is not None:
            assert isinstance(line, bytes)
            if message.method == "initialize" and (params := params_of(message.params)):
                self._wants_packets = params.ours.get("packets") is True
                # The relay's own packets do not make its client one that knows positions.
                is_stock = not (self._wants_packets or params.ours.get("events"))
                self._connection.ledger.options["condensed"] = params.ours.get(
                    "condensed", is_stock
                )
            try:
                self._connection.send(message, line)
            except RpcError as error:
                await self._write([jsonrpc.refusal(Malformed.of(line, error.message))])

    async def _finish(self) -> None:
        self._connection.patience = _PATIENCE_AT_END
        ledger = self._connection.ledger
        while ledger.requests or not self._connection.is_flushed:
            if platforms.has_no_reader(1):
                return
            if ledger.open_asks or ledger.open_requests:
                advice = "The turn waits for a permission, and stdin is closed."
                await self._fail(list(ledger.requests), advice)
                raise AskLeftOpen(advice)
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_HANGUP_POLL_SECONDS if ledger.requests else 0.01):
                    await self._changed.wait()
        await self._write([])  # Waits for the write in progress.
        if self._failure:
            raise self._failure

    async def packet(self, packet: Packet) -> None:
        if self._wants_packets and packet.position is not None:
            size = sum(map(len, packet.pieces))
            header = header_line(PacketHeader(packet.session_id, packet.position, size))
            packet.pieces.insert(0, header)
        await self._write(packet.pieces)

    async def message(self, message: Envelope, line: bytes) -> None:
        self._failure = None
        self._changed.set()
        if message.method != REMOVED or self._wants_packets:
            await self._write([line])

    async def failed(self, error: Unreachable, requests: list[RequestId]) -> None:
        self._changed.set()
        self._failure = error if requests else self._failure
        await self._fail(requests, str(error))
        if not self._connection.ledger.is_hub and self._connection.ledger.greeting():
            raise error  # The sessions went with the link, as when an agent exits.
        log.warning("%s", printable(str(error)))

    async def _fail(self, requests: list[RequestId], reason: str) -> None:
        error = RpcError(Code.INTERNAL_ERROR, reason)
        await self._write([jsonrpc.error_response(request, error) for request in requests])

    async def _write(self, pieces: list[bytes]) -> None:
        async with self._writing:
            for piece in pieces:
                await self._stdout.write(piece)
