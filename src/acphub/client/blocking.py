"""The client for code without `async`: the same calls, made on a thread that runs the loop.

That thread also answers pings and reconnects between calls, and leaves a notebook's loop alone.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from acphub.client import client, session, streams
from acphub.client.streams import Item
from acphub.protocol.jsonrpc import Json

P = ParamSpec("P")
T = TypeVar("T")
W = TypeVar("W")


class _Wrapper(Generic[T]):
    def __init__(self, inner: T, loop: asyncio.AbstractEventLoop) -> None:
        self._inner = inner
        self._loop = loop

    def _wait(self, work: Callable[[], Awaitable[W]]) -> W:
        async def run() -> W:
            return await work()

        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def _iterate(self, items: AsyncIterator[W], at_once: int = 1) -> Iterator[W]:
        """`at_once` items share one hop between the threads."""

        async def take() -> list[W]:
            taken: list[W] = []
            while len(taken) < at_once and (item := await anext(items, None)) is not None:
                taken.append(item)
            return taken

        while taken := self._wait(take):
            yield from taken


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: _Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._wait(lambda: method(self._inner, *args, **kwargs))

    return call


def _on_loop(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return method(*args, **kwargs)

    return call


def _wrapping(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
    wrap: Callable[[T, asyncio.AbstractEventLoop], W],
) -> Callable[Concatenate[Any, P], W]:
    @wraps(method)
    def call(self: _Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> W:
        return wrap(_blocking(method)(self, *args, **kwargs), self._loop)

    return call


def _iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]], at_once: int = 1
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @wraps(method)
    def call(self: _Wrapper[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return self._iterate(method(self._inner, *args, **kwargs), at_once)

    return call


S = TypeVar("S", bound=streams.Stream)


class Stream(_Wrapper[S]):
    def __iter__(self) -> Iterator[Item]:
        # One hop between the threads fetches a whole batch.
        items = self._inner._items
        while self._wait(self._inner._fill):
            while items:
                yield items.popleft()

    batches = _iterating(streams.Stream.batches)


class Turn(Stream[streams.Turn]):
    text = _blocking(streams.Turn.text)
    cancel = _blocking(streams.Turn.cancel)

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def stop_reason(self) -> str | None:
        return self._inner.stop_reason

    @property
    def answer(self) -> str:
        return self._inner.answer

    @property
    def response(self) -> Json | None:
        return self._inner.response


class Session(_Wrapper[session.Session]):
    prompt = _wrapping(_on_loop(session.Session.prompt), Turn)
    updates = _wrapping(_on_loop(session.Session.updates), Stream[streams.Stream])
    submit = _blocking(session.Session.submit)
    brief = _blocking(session.Session.brief)
    resume = _blocking(session.Session.resume)
    move = _blocking(session.Session.move)
    cancel = _blocking(session.Session.cancel)
    set_mode = _blocking(session.Session.set_mode)
    set_option = _blocking(session.Session.set_option)
    set_policy = _blocking(session.Session.set_policy)
    set_title = _blocking(session.Session.set_title)
    rename = _blocking(session.Session.rename)
    close = _blocking(session.Session.close)
    delete = _blocking(session.Session.delete)
    changes = _blocking(session.Session.changes)
    diff = _blocking(session.Session.diff)
    undo = _blocking(session.Session.undo)
    apply = _blocking(session.Session.apply)

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def cwd(self) -> str:
        return self._inner.cwd

    @property
    def modes(self) -> Json | None:
        return self._inner.modes

    @property
    def config_options(self) -> list[Json]:
        return self._inner.config_options

    def fork(self, **options: Any) -> "Session":
        """Takes the options of `acphub.client.Session.fork`."""
        return Session(self._wait(lambda: self._inner.fork(**options)), self._loop)


class Client(_Wrapper[client.Client]):
    new_session = _wrapping(client.Client.new_session, Session)
    load_session = _wrapping(client.Client.load_session, Session)
    history = _wrapping(client.Client.history, Stream[streams.Replay])
    sessions = _iterating(client.Client.sessions, at_once=200)
    old_sessions = _blocking(client.Client.old_sessions)
    delete = _blocking(client.Client.delete)
    erase = _blocking(client.Client.erase)
    info = _blocking(client.Client.info)
    last_answer = _blocking(client.Client.last_answer)
    wait = _blocking(client.Client.wait)
    watch = _iterating(client.Client.watch)
    mark_seen = _blocking(client.Client.mark_seen)
    archive = _blocking(client.Client.archive)
    pending = _blocking(client.Client.pending)
    allow = _blocking(client.Client.allow)
    deny = _blocking(client.Client.deny)
    answer = _blocking(client.Client.answer)
    settled = _blocking(client.Client.settled)
    notify = _blocking(client.Client.notify)

    def __init__(self, inner: client.Client) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._thread = threading.Thread(target=self._serve, name="acphub client", daemon=True)
        super().__init__(inner, self._runner.get_loop())

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._wait(self._inner.__aenter__)
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._wait(self._inner.__aexit__)
        finally:
            self._stop()

    @property
    def server(self) -> Json:
        return self._inner.server

    @property
    def is_hub(self) -> bool:
        return self._inner.is_hub

    def request(self, method: str, params: object = None, kind: type[T] | Any = Json) -> T | Any:
        return self._wait(lambda: self._inner.request(method, params, kind))

    def pages(self, method: str, params: Json, key: str, kind: type[T]) -> Iterator[list[T]]:
        return self._iterate(self._inner.pages(method, params, key, kind))

    def _serve(self) -> None:
        with self._runner:
            self._loop.run_forever()

    def _stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()


def _connecting(make: Callable[P, client.Client]) -> Callable[P, Client]:
    @wraps(make)
    def call(*args: P.args, **kwargs: P.kwargs) -> Client:
        return Client(make(*args, **kwargs))

    return call


#: As `acphub.client.connect`, to use with `with`.
connect = _connecting(client.connect)
