"""Running jobs side by side."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


async def first_of(*jobs: Coroutine[Any, Any, T]) -> T:
    """The result or error of the job that ends first. The others are cancelled and awaited."""
    async with _running(jobs) as tasks:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()


async def all_of(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run all to their end, or until one fails.

    A `TaskGroup` drops a cancellation that comes together with a job's error. This does not.
    """
    async with _running(jobs) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()


@asynccontextmanager
async def _running(jobs: Iterable[Coroutine[Any, Any, T]]) -> AsyncIterator[list[asyncio.Task[T]]]:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
