"""The fleet's key-value bucket and history stream: making them, and reading them in order."""

import asyncio
import contextlib
import re
import time
from collections import deque
from collections.abc import AsyncGenerator
from typing import NamedTuple

import msgspec
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from acphub.fleet.bus import subjects
from acphub.fleet.bus.link import LinkDown, NatsLink, abandon, describe
from acphub.fleet.bus.retention import Retention
from acphub.fleet.membership import FleetError
from acphub.protocol.limits import MIB

#: The headers that delete a key.
DELETION = {"KV-Operation": "DEL"}

_NOT_CLUSTERED = 10074
_MAX_BYTES_REQUIRED = 10113
_PULL_MESSAGES = 256
_PULL_BYTES = 2 * MIB
_NANOSECONDS = 10**9
_ASK_AGAIN_SECONDS = 0.5
_BATCH_LIMIT = re.compile(r"Exceeded MaxRequestBatch of (\d+)")
_PULL_IS_USED_UP = ("Request Timeout", "Message Size Exceeds MaxBytes", "Batch Completed")


class Stream(NamedTuple):
    name: str
    #: Differs if the stream is made anew, when its sequence numbers start again.
    created: str
    last_sequence: int
    #: How long it keeps a message.
    seconds: float


async def find(link: NatsLink, name: str) -> Stream:
    """One of the fleet's streams. Both are made if it is missing."""
    try:
        try:
            info = await link.wait(link.js.stream_info(name))
        except NotFoundError:
            await create(link, Retention())
            info = await link.wait(link.js.stream_info(name))
    except ServiceUnavailableError as error:
        raise LinkDown(
            "JetStream is not available. Start the server with `nats-server -js`; "
            "in a cluster, most servers must be up."
        ) from error
    seconds = info.config.max_age or Retention().seconds
    return Stream(name, str(info.created), info.state.last_seq, seconds)


async def create(link: NatsLink, retention: Retention, *, update: bool = False) -> int:
    """Make what is missing, and with `update` change what exists. Returns the replicas."""
    replicas = retention.replicas or (3 if link.is_to_a_cluster else 1)
    try:
        try:
            return await _create(link, retention, replicas, update)
        except APIError as error:  # A lone server may have a cluster's name.
            if error.err_code != _NOT_CLUSTERED or retention.replicas:
                raise
            return await _create(link, retention, 1, update)
    except ServiceUnavailableError as error:
        raise LinkDown("JetStream is not available. Start NATS with `nats-server -js`.") from error
    except APIError as error:
        raise FleetError(
            f"NATS cannot make the fleet's streams: {describe(error)}. "
            "`acphub fleet setup` can ask for less space or fewer replicas."
        ) from error


async def _create(link: NatsLink, retention: Retention, replicas: int, update: bool) -> int:
    # Direct gets stay off: with one, a client can have any stored message sent to any subject.
    common = api.StreamConfig(
        max_age=retention.seconds,
        duplicate_window=min(retention.seconds, 120),
        num_replicas=replicas,
        storage=api.StorageType.FILE,
        allow_direct=False,
        deny_delete=True,
    )
    bucket = common.evolve(
        name=subjects.ROWS_STREAM,
        subjects=[f"{subjects.KEY_PREFIX}>"],
        max_msgs_per_subject=1,
        discard=api.DiscardPolicy.NEW,
    )
    history = common.evolve(
        name=subjects.HISTORY_STREAM,
        subjects=[subjects.history("*", "*")],
        max_bytes=retention.bytes,
        # For withdrawals. A rollup can also empty the stream, so the bucket takes none.
        allow_rollup_hdrs=True,
    )
    await _apply(link, history, update)
    try:
        await _apply(link, bucket, update)
    except APIError as error:
        # A limit reserves its space, and a full bucket takes no beat. So only where it must be.
        if error.err_code != _MAX_BYTES_REQUIRED:
            raise
        await _apply(link, bucket.evolve(max_bytes=retention.row_bytes), update)
    return replicas


async def _apply(link: NatsLink, config: api.StreamConfig, update: bool) -> None:
    try:
        existing = await link.wait(link.js.stream_info(str(config.name)))
    except NotFoundError:
        await link.wait(link.js.add_stream(config))
    else:
        if update:
            limit = config.max_bytes or existing.config.max_bytes
            await link.wait(link.js.update_stream(config.evolve(max_bytes=limit)))


class Entry(NamedTuple):
    """A stored message."""

    subject: str
    sequence: int
    data: bytes
    headers: dict[str, str] | None
    #: Seconds since it was stored, by the server's clock.
    age: float

    @property
    def is_deletion(self) -> bool:
        """Emptiness is not enough: any member can have NATS reply with an empty status anywhere."""
        return DELETION.items() <= (self.headers or {}).items()


class Group(NamedTuple):
    entries: list[Entry]
    #: Nothing follows these for now.
    is_last: bool


async def follow(
    link: NatsLink, stream: str, after: int = 0, only: str | None = None
) -> AsyncGenerator[Group, None]:
    """Each message after a sequence number, once and in order, for as long as the link lasts.

    The reader keeps its own position, so the consumer is a throwaway with no acknowledgements. It
    is pulled by bytes, which nats-py's own readers cannot do. An idle stream yields empty groups.
    """
    config = api.ConsumerConfig(
        deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=after + 1,
        ack_policy=api.AckPolicy.NONE,
        filter_subject=only,
        inactive_threshold=30,
        mem_storage=True,
        num_replicas=1,
    )
    consumer = await link.wait(_add_consumer(link, stream, config))
    skew = consumer.created.timestamp() - time.time() if consumer.created else 0
    pull = _Pull(link, f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer.name}")
    subscription = await link.subscribe(pull.inbox, pull.receive)
    try:
        await pull.ask()
        if not consumer.num_pending:
            yield Group([], True)
        delivered = 0
        while True:
            entries, is_last = [], False
            for message in await pull.take():
                if not message.reply:
                    is_last = _status(message) == "100"  # an idle heartbeat
                    continue
                meta = message.metadata
                delivered += 1
                if meta.consumer != consumer.name or meta.sequence.consumer != delivered:
                    raise LinkDown("A message from NATS was lost.")
                is_last = not meta.num_pending
                if meta.sequence.stream > after:
                    after = meta.sequence.stream
                    age = time.time() + skew - meta.timestamp.timestamp()
                    entries.append(
                        Entry(message.subject, after, message.data, message.headers, age)
                    )
            yield Group(entries, is_last)
    finally:
        with contextlib.suppress(LinkDown):
            await link.wait(subscription.unsubscribe())


async def read_all(link: NatsLink, stream: str, only: str) -> AsyncGenerator[list[Entry], None]:
    """What a stream holds now on the subjects `only`."""
    # NATS 2.9 may go on counting overwritten messages as pending, and busy subjects are never idle.
    end = (await link.wait(link.js.stream_info(stream))).state.last_seq
    async with contextlib.aclosing(follow(link, stream, only=only)) as groups:
        async for group in groups:
            yield group.entries
            if group.is_last or (group.entries and group.entries[-1].sequence >= end):
                return


async def _add_consumer(
    link: NatsLink, stream: str, config: api.ConsumerConfig
) -> api.ConsumerInfo:
    """A cluster may place a consumer on a server that is down, and then never answers.

    So this asks again until one request is answered. A consumer too many expires by itself.
    """
    requests: list[asyncio.Task[api.ConsumerInfo]] = []
    try:
        while True:
            requests.append(asyncio.create_task(link.js.add_consumer(stream, config)))
            done, _ = await asyncio.wait(
                requests, timeout=_ASK_AGAIN_SECONDS, return_when="FIRST_COMPLETED"
            )
            if done:
                return done.pop().result()
    finally:
        for request in requests:
            abandon(request)


class _Pull:
    """Keeps one request for messages open, and asks for more only as the reader takes them."""

    def __init__(self, link: NatsLink, subject: str) -> None:
        self._link = link
        self._subject = subject
        self.inbox = link.new_inbox()
        self._received: deque[Msg] = deque()
        self._arrived = asyncio.Event()
        self._batch = _PULL_MESSAGES
        self._messages_left = 0

    def receive(self, message: Msg) -> None:
        self._received.append(message)
        self._arrived.set()

    async def ask(self) -> None:
        self._messages_left = self._batch
        request = {
            "batch": self._batch,
            "max_bytes": max(_PULL_BYTES, 2 * self._link.max_payload),
            # Heartbeats need an expiry. NATS 2.9 may let a request expire without saying so.
            "expires": 365 * 86_400 * _NANOSECONDS,
            "idle_heartbeat": 2 * _NANOSECONDS,
        }
        await self._link.send(self._subject, msgspec.json.encode(request), self.inbox)

    async def take(self) -> list[Msg]:
        if not self._received:
            self._arrived.clear()
            await self._link.wait(self._arrived.wait())
        messages = list(self._received)
        self._received.clear()
        for message in messages:
            if message.reply:
                self._messages_left -= 1
            elif _status(message) != "100":
                self._note_end((message.headers or {}).get("Description", ""))
        if self._messages_left <= 0:
            await self.ask()
        return messages

    def _note_end(self, why: str) -> None:
        """The request is over. To repeat one that was refused would be a busy loop."""
        self._messages_left = 0
        if (limit := _BATCH_LIMIT.fullmatch(why)) and 0 < int(limit[1]) < self._batch:
            self._batch = int(limit[1])
        elif why not in _PULL_IS_USED_UP:
            raise LinkDown(f"NATS dropped a consumer: {why or 'it gave no reason'}.")


def _status(message: Msg) -> str | None:
    return message.headers.get("Status") if message.headers else None
