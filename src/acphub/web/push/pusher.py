"""Decides who is told what, and when."""

import asyncio
import importlib
import logging
from collections.abc import Callable, Iterable

import apsw

from acphub.protocol.jsonrpc import RpcError
from acphub.store.store import Store
from acphub.web.push import devices
from acphub.web.push.attention import Attention
from acphub.web.push.devices import Device
from acphub.web.push.news import News, Notice

logger = logging.getLogger(__name__)

_KEY = "push_key"


class Pusher:
    """A device hears that a turn ended unless its owner saw that on a page. It hears of a question
    as soon as its owner is at no page, for as long as the question is open.
    """

    def __init__(
        self,
        store: Store,
        services: Callable[[], Iterable[str]],
        public_url: Callable[[], str | None],
    ) -> None:
        self.attention = Attention()
        self._store = store
        self._services = services
        self._public_url = public_url
        self._subscribed = asyncio.Event()
        self._undelivered: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        if not devices.by_token(self._store):
            await self._subscribed.wait()
        news = News(self._store.db)
        async with asyncio.TaskGroup() as tasks:
            while True:
                revision = self._store.revision
                for session_id, notice in news.look():
                    if outdated := self._undelivered.pop(session_id, None):
                        outdated.cancel()
                    if notice:
                        telling = self._tell_all(session_id, notice)
                        self._undelivered[session_id] = tasks.create_task(telling)
                await self._store.revised_after(revision)

    async def public_key(self) -> str:
        key = await self._key()
        from acphub.web.push import sending

        return sending.public_key(key)

    async def subscribe(self, device: Device) -> None:
        """Raises `RpcError` for a device that no message could go to."""
        await self._key()
        from acphub.web.push import sending, services

        services.allowed_url(device.endpoint, self._services())
        sending.encrypted(device, b"check")
        await devices.add(self._store, device)
        self._subscribed.set()

    async def send(self, device: Device, notice: Notice, *, retry: bool) -> None:
        """Raises `RpcError` if the service did not take it."""
        key = await self._key()
        from acphub.web.push import sending, services

        url = services.allowed_url(device.endpoint, self._services())
        subject = services.subject(self._public_url())
        try:
            await sending.send(url, device, notice, key, subject, retry=retry)
        except sending.Unsubscribed:
            await devices.remove(self._store, device)
            raise

    async def _tell_all(self, session_id: str, notice: Notice) -> None:
        await asyncio.gather(
            *(self._tell(token, notice) for token in devices.by_token(self._store))
        )
        del self._undelivered[session_id]

    async def _tell(self, token: str, notice: Notice) -> None:
        while await self.attention.is_watching(token):
            if not notice.is_question:
                return
        try:
            if device := devices.by_token(self._store).get(token):
                await self.send(device, notice, retry=True)
        except RpcError as error:
            logger.warning("Cannot notify %s: %s", token, error.message)

    async def _key(self) -> str:
        """The hub's signing key. This also loads the libraries, off the event loop."""
        sending = await asyncio.to_thread(importlib.import_module, "acphub.web.push.sending")

        def create(db: apsw.Connection) -> None:
            db.execute("INSERT OR IGNORE INTO memos VALUES (?, ?)", (_KEY, sending.new_key()))

        if self._store.memo(_KEY) is None:
            await self._store.write(create)
        return str(self._store.memo(_KEY))
