"""One connection to NATS. It is never repaired: after any fault, its owner opens another."""

import asyncio
import contextlib
import ipaddress
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import nats.errors
from nats.aio.client import Client, RawCredentials
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from acphub.fleet.bus import subjects, wire
from acphub.fleet.membership import FleetError, Server, without_credentials
from acphub.protocol.limits import KIB

T = TypeVar("T")

#: Parts this small show progress even on a slow line.
_PART_BYTES = 256 * KIB
_HEADER_BYTES = 512
_SILENCE_SECONDS = 5
_LONGEST_WAIT_SECONDS = 60
_USER_SEED = re.compile(rb"\bSU[A-Z2-7]{56}\b")


class LinkDown(FleetError):
    """NATS cannot be used just now."""


class NatsLink:
    """Get one from `connect`. Each method raises `LinkDown`, or the error that JetStream gave."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.js = client.jetstream(timeout=_LONGEST_WAIT_SECONDS)
        #: Gets the reason when the connection ends, or is denied something.
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._acknowledged_bytes = 0
        self._last_error: Exception | None = None

    @property
    def max_payload(self) -> int:
        return self._client.max_payload - _HEADER_BYTES

    @property
    def is_to_a_cluster(self) -> bool:
        return "cluster" in self._client._server_info

    @property
    def servers(self) -> list[str]:
        """The cluster's servers, as far as it has named them."""
        return [without_credentials(url.geturl()) for url in self._client.servers]

    async def wait(self, operation: Awaitable[T]) -> T:
        """Wait for an answer from NATS, and longer while it may be stuck behind other data."""
        # A task of its own, because nats-py sometimes swallows a cancellation.
        task = asyncio.ensure_future(operation)
        watched: set[asyncio.Future[Any]] = {task, self.ended}
        try:
            for _ in range(_LONGEST_WAIT_SECONDS // _SILENCE_SECONDS):
                moved = self._moved_bytes()
                await asyncio.wait(watched, timeout=_SILENCE_SECONDS, return_when="FIRST_COMPLETED")
                if task.done():
                    return task.result()
                if self.ended.done():
                    raise LinkDown(self.ended.result())
                if self._moved_bytes() - moved < _PART_BYTES // 2:
                    break
        except (nats.errors.ConnectionClosedError, nats.errors.OutboundBufferLimitError) as error:
            raise LinkDown("The connection to NATS was lost.") from error
        finally:
            abandon(task)
        raise LinkDown("NATS does not answer.")

    async def store(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> int:
        """Add one message to a stream, and return its sequence number."""
        ack = await self.wait(self.js.publish(subject, data, headers=headers))
        self._acknowledged_bytes += len(data)
        return ack.seq

    async def store_in_parts(self, subject: str, data: bytes) -> None:
        """Add a message of any size to a stream."""
        parts = self._split(data)
        for start in range(0, len(parts), 8):
            window = (self.store(subject, *part) for part in parts[start : start + 8])
            await self.wait(asyncio.gather(*window))

    async def send(self, subject: str, data: bytes, reply: str = "") -> None:
        """Publish a message of any size, with no acknowledgement."""
        parts = self._split(data)
        for payload, headers in parts:
            await self.wait(self._client.publish(subject, payload, reply, headers))
            if len(parts) > 1:
                await self.wait(self._client.flush(_LONGEST_WAIT_SECONDS))

    async def subscribe(self, subject: str, receive: Callable[[Msg], None]) -> Subscription:
        async def deliver(message: Msg) -> None:
            receive(message)

        return await self.wait(self._client.subscribe(subject, cb=deliver))

    def new_inbox(self) -> str:
        return self._client.new_inbox()

    def _split(self, data: bytes) -> list[tuple[bytes, dict[str, str] | None]]:
        return wire.split(data, min(_PART_BYTES, self.max_payload))

    def _moved_bytes(self) -> int:
        return self._client.stats["in_bytes"] + self._acknowledged_bytes

    async def _open(self, url: str, options: dict[str, Any]) -> None:
        try:
            await self._client.connect(
                url,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=_SILENCE_SECONDS,
                pending_size=0,
                error_cb=self._note_error,
                closed_cb=self._note_close,
                **options,
            )
        except nats.errors.NoServersError as error:
            raise (self._last_error or error) from None

    async def _close(self) -> None:
        with contextlib.suppress(TimeoutError, OSError, nats.errors.Error):
            async with asyncio.timeout(1):
                await self._client.close()

    async def _note_error(self, error: Exception) -> None:
        self._last_error = error
        if "permissions violation" in str(error) and not self.ended.done():
            self.ended.set_result(
                f"NATS refused: {describe(error)}. Check that the name fits the NATS user, that "
                "the user has what `acphub fleet permissions NAME` prints, and that an "
                "administrator has run `acphub fleet setup`."
            )

    async def _note_close(self) -> None:
        if not self.ended.done():
            self.ended.set_result("The connection to NATS was lost.")


def abandon(task: asyncio.Future[Any]) -> None:
    """Cancel a request whose outcome no longer matters."""
    task.cancel()
    task.add_done_callback(lambda done: done.cancelled() or done.exception())


def describe(error: BaseException) -> str:
    text = getattr(error, "description", None) or str(error) or type(error).__name__
    return str(text).removeprefix("nats: ").strip("'")


@contextlib.asynccontextmanager
async def connect(server: Server, name: str, others: Iterable[str] = ()) -> AsyncIterator[NatsLink]:
    """Connect to the first server that answers. `others` are more servers of the same cluster."""
    urls = {without_credentials(url): url for url in server.urls}
    faults = []
    for url in dict.fromkeys([*urls, *others]):
        link = NatsLink(Client())
        try:
            try:
                await link._open(url, _options(server, name, url, urls.get(url, server.urls[0])))
            except Exception as error:  # The library passes on what ssl, nkeys and files raise.
                faults.append(f"{url}: {describe(error)}")
                continue
            yield link
            return
        finally:
            await link._close()
    raise LinkDown(f"Cannot connect to NATS ({'; '.join(faults)}). Check the URL and credentials.")


def _options(server: Server, name: str, url: str, given: str) -> dict[str, Any]:
    options: dict[str, Any] = {
        "name": f"acphub {name}",
        "inbox_prefix": subjects.inbox(name),
    }
    if server.creds:
        options["user_credentials"] = _read_credentials(server.creds)
    if server.nkey:
        options["nkeys_seed_str"] = _read_seed(server.nkey)
    parts = urlsplit(given)
    if parts.password is not None:
        options |= {"user": unquote(parts.username or ""), "password": unquote(parts.password)}
    elif parts.username:
        options["token"] = unquote(parts.username)
    if server.tls_ca or server.tls_cert:
        options["tls"] = ssl.create_default_context(cafile=server.tls_ca)
        if server.tls_cert:
            options["tls"].load_cert_chain(server.tls_cert, server.tls_key)
    # A cluster names its servers by address, while their certificate has the given host's name.
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(urlsplit(url).hostname or "")
        options["tls_hostname"] = parts.hostname
    return options


def _read_credentials(path: str) -> RawCredentials:
    """nats-py keeps the CR of a CRLF, and reads for ever in a file that has no JWT."""
    text = Path(path).read_text("utf-8-sig", "replace") + "\n"
    if not ("BEGIN NATS USER JWT" in text and "BEGIN USER NKEY SEED" in text):
        raise ValueError(f"{path} is no credentials file, which has a user's JWT and seed")
    return RawCredentials(text)


def _read_seed(path: str) -> str:
    if seed := _USER_SEED.search(Path(path).read_bytes()):
        return seed[0].decode()
    raise ValueError(f"{path} has no NKey seed of a user, which starts with SU")
