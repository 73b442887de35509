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
        self._sent = {}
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

    @property
    def sent_up(self):
        return b"".join(self._sent.values())

    def url(self, scheme):
        return f"{scheme}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()
        self._writers, self.losing, self.lost = [], set(), b""

    def go_silent(self, after=b""):
        """Connections on which the client has sent `after` stay open and carry nothing."""
        for writer in self._writers:
            if after in self._sent.get(writer, b""):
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
                    if direction == "up":
                        self._sent[writer] = self._sent.get(writer, b"") + data
                    writer.write(data)
                    await writer.drain()
        writer.close()
