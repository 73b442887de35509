"""The agent's output between the pipe and the hub's acknowledgement."""

import mmap
import os

from .wire import STRETCHED_WINDOW, WINDOW

_BLOCK = 256 << 10


class HeldOutput:
    """The stream's bytes from offset `first` to `end`, in reused blocks that are never moved."""

    def __init__(self) -> None:
        self.first = 0
        self.end = 0
        self._line_end = 0
        self._blocks: dict[int, mmap.mmap] = {}
        self._spare: list[mmap.mmap] = []

    @property
    def has_room(self) -> bool:
        # The hub acknowledges whole lines, so a window without one would never open.
        holds_a_line = self._line_end > self.first
        return self.end - self.first < (WINDOW if holds_a_line else STRETCHED_WINDOW)

    def read(self, fd: int) -> int:
        """Read once from `fd`, and return how many bytes came."""
        count = os.readv(fd, [self.space()])
        self.extend(count)
        return count

    def space(self) -> memoryview:
        """Where the next bytes go. Fill its start, then call `extend`."""
        index, start = divmod(self.end, _BLOCK)
        if index not in self._blocks:
            self._blocks[index] = (
                self._spare.pop() if self._spare else mmap.mmap(-1, _BLOCK, mmap.MAP_PRIVATE)
            )
        return memoryview(self._blocks[index])[start:]

    def extend(self, count: int) -> None:
        index, start = divmod(self.end, _BLOCK)
        if (newline := self._blocks[index].rfind(b"\n", start, start + count)) >= 0:
            self._line_end = index * _BLOCK + newline + 1
        self.end += count

    def view(self, offset: int) -> memoryview:
        """The next contiguous bytes from `offset`, which is before `end`."""
        index, start = divmod(offset, _BLOCK)
        return memoryview(self._blocks[index])[start : self.end - index * _BLOCK]

    def drop_before(self, offset: int) -> None:
        offset = max(self.first, min(offset, self.end))
        for index in range(self.first // _BLOCK, offset // _BLOCK):
            block = self._blocks.pop(index)
            if len(self._spare) < WINDOW // _BLOCK:
                self._spare.append(block)
        self.first = offset

    def free_spare(self) -> None:
        self._spare.clear()
