"""Async reads and writes on a file descriptor of any kind: socket, pipe, terminal or file.

asyncio's streams copy each byte twice and refuse regular files. This hands over what the kernel
returns, and reads nothing until asked, which is all the backpressure there needs to be.
"""

import asyncio
import os
from collections.abc import Callable

from acphub.protocol.limits import KIB

_READ_BYTES = 256 * KIB


class Descriptor:
    """Makes `number` non-blocking. Its owner closes it, after every read and write has ended."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._loop = asyncio.get_running_loop()
        self._drained = True
        os.set_blocking(number, False)

    async def read(self, size: int = _READ_BYTES) -> bytes:
        """The next bytes, or none at the end."""
        if not self._drained:
            await asyncio.sleep(0)  # A source that is always ready must not starve other tasks.
        self._drained = False
        while True:
            try:
                return os.read(self.number, size)
            except BlockingIOError:
                self._drained = True
                await self._ready(self._loop.add_reader, self._loop.remove_reader)

    async def write(self, data: bytes) -> None:
        """Write all of `data`."""
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.number, rest) :]
            except BlockingIOError:
                await self._ready(self._loop.add_writer, self._loop.remove_writer)

    async def _ready(self, add: Callable[..., None], remove: Callable[[int], object]) -> None:
        ready = asyncio.Event()
        add(self.number, ready.set)
        try:
            await ready.wait()
        finally:
            remove(self.number)
