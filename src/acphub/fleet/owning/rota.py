"""Whose turn it is, among items that several workers share."""

import asyncio


class Rota:
    """Urgent items go first. An item waits once however often it is added, and has one worker."""

    def __init__(self) -> None:
        self._queue: asyncio.PriorityQueue[tuple[bool, int, str]] = asyncio.PriorityQueue()
        self._count = 0
        #: Whether each waiting item is urgent.
        self._waiting: dict[str, bool] = {}
        self._taken: set[str] = set()
        self._timed: set[str] = set()

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._taken or self._timed)

    def add(self, item: str, *, urgent: bool = True) -> None:
        if item not in self._waiting or urgent > self._waiting[item]:
            self._waiting[item] = urgent
            self._enqueue(item)

    def add_later(self, item: str, seconds: float) -> None:
        def add() -> None:
            self._timed.discard(item)
            self.add(item)

        if item not in self._timed:
            self._timed.add(item)
            asyncio.get_running_loop().call_later(seconds, add)

    async def take(self) -> str:
        while True:
            await asyncio.sleep(0)  # Work that never waits must not hold up the event loop.
            _, _, item = await self._queue.get()
            if item in self._waiting and item not in self._taken:
                del self._waiting[item]
                self._taken.add(item)
                return item

    def release(self, item: str, after_seconds: float = 0) -> None:
        if after_seconds:
            asyncio.get_running_loop().call_later(after_seconds, self.release, item)
        else:
            self._taken.discard(item)
            self._enqueue(item)

    def _enqueue(self, item: str) -> None:
        if item in self._waiting and item not in self._taken:
            self._count += 1
            self._queue.put_nowait((not self._waiting[item], self._count, item))
