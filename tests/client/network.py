"""A network that fails on request, between a client and a hub on loopback."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit


class Network:
    def __init__(self, hub_url):
        self._hub_port = urlsplit(hub_url).port
        self._tasks = set()
        self._writers = []
        #: Directions, `up` and `down`, in which the open connections lose all bytes in silence.
        self.losing = set()
        self.lost = b""
        self.sent_up = b""
        self.is_down = False
        #: Called for each read from the hub; says how many of its bytes pass before a cut, if any.
        self.cut_within = lambda data: None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    def url(self, scheme):
        return f"{scheme}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()
        self._writers, self.losing, self.lost = [], set(), b""

    def go_silent(self):
        """The open connections stay open and carry nothing. New ones work."""
        for writer in self._writers:
            writer.transport.pause_reading()

    async def _join(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError):
            if not self.is_down:
                hub_reader, hub_writer = await asyncio.open_connection("127.0.0.1", self._hub_port)
                self._writers += [writer, hub_writer]
                await asyncio.gather(
                    self._carry("up", reader, hub_writer), self._carry("down", hub_reader, writer)
                )
        writer.close()

    async def _carry(self, direction, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                if direction in self.losing:
                    self.lost += data
                elif direction == "down" and (kept := self.cut_within(data)) is not None:
                    writer.write(data[:kept])
                    self.cut()
                else:
                    self.sent_up += data if direction == "up" else b""
                    writer.write(data)
                    await writer.drain()
        writer.close()
