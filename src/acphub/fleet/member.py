"""This hub as a member of a fleet: one link after another, and all that runs on each."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import nats.errors

from acphub.fleet.bus import streams, subjects
from acphub.fleet.bus.link import LinkDown, NatsLink, connect, describe
from acphub.fleet.bus.retention import Retention
from acphub.fleet.caller import Caller
from acphub.fleet.claim import Claim, ClaimChanged
from acphub.fleet.masking.known_secrets import KnownSecrets
from acphub.fleet.masking.secrets import Secrets
from acphub.fleet.membership import FleetError, Membership, Sharing
from acphub.fleet.mirroring.forwarder import Forwarder
from acphub.fleet.mirroring.mirrors import Mirrors
from acphub.fleet.mirroring.owed_stops import OwedStops
from acphub.fleet.mirroring.reader import Cursor, FleetReader
from acphub.fleet.owning.owner import Owner
from acphub.fleet.owning.publisher import Publisher
from acphub.fleet.peers import Peers
from acphub.home import Home
from acphub.hub.api import Hub
from acphub.protocol.jsonrpc import RpcError
from acphub.system import timeouts

logger = logging.getLogger(__name__)

_RETENTION_MEMO = "fleet retention"
_SHORTEST_BEAT_SECONDS = 2
#: Beats slow down as the fleet grows, so that a hub hears no more than this many a second.
_BEATS_A_SECOND = 25
_RETRY_SECONDS = (0.1, 0.25, 0.5, 1, 1, 2, 2, 2, 5)
_FAREWELL_SECONDS = 1


class _Running(NamedTuple):
    """What works on one link."""

    claim: Claim
    publisher: Publisher
    reader: FleetReader


class Member:
    """From `start` to `stop` it keeps trying for a link, and `problem` says why it has none."""

    def __init__(self, hub: Hub, home: Home, membership: Membership, known: KnownSecrets) -> None:
        self._hub = hub
        self._worktrees = home.worktrees
        self.membership = membership
        self._known = known
        known.check()
        known.note_settings()
        known.add(_credentials(membership))
        self._secrets = Secrets(known)
        self.peers = Peers(hub.store)
        self.mirrors = Mirrors(hub, self.peers)
        self._caller = Caller(membership.name, self.peers, self._secrets)
        self._stops = OwedStops(hub.store, self._caller, self.peers)
        self._forwarder = Forwarder(
            hub, self._caller, self.peers, self.mirrors, self._stops, self._rows_read
        )
        #: Why there is no link.
        self.problem: str | None = "Connecting."
        self._running: _Running | None = None
        self._servers: list[str] = []
        self._failures = 0
        self._beating = asyncio.Lock()
        self._has_left = False
        self._task: asyncio.Task[None] | None = None
        self._first_link: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def retention_seconds(self) -> float:
        return float(self._hub.store.memo(_RETENTION_MEMO) or Retention().seconds)

    @property
    def shared_sessions(self) -> int | None:
        return self._running.publisher.row_count if self._running else None

    def start(
        self, *, take_over: bool = False, on_claim: Callable[[], object] | None = None
    ) -> None:
        self._hub.fleet = self._forwarder
        self._known.on_change = self._secrets.know
        # Only the first run takes the name over.
        runs = iter([(take_over, on_claim)])
        service = self._hub.services.supervise(
            "fleet", lambda: self._run(*next(runs, (False, None)))
        )
        self._task = self._hub.tasks.start(service)

    async def joined(self) -> None:
        """Wait for the first attempt to claim the name. Raises `FleetError` if that fails."""
        await asyncio.shield(self._first_link)
        if self._running is None and self.problem:
            raise FleetError(self.problem)

    async def in_step(self, seconds: float) -> bool:
        """Wait until NATS has this hub's rows, and this hub has the others'."""
        return await self._until(
            lambda running: (
                running.publisher.is_in_step.is_set() and running.reader.has_rows.is_set()
            ),
            seconds,
        )

    def share(self, membership: Membership) -> None:
        self.membership = membership
        if self._running:
            self._running.publisher.visit_all()
            self._hub.tasks.start(self._beat_now(self._running))

    async def release_name(self) -> bool:
        if (running := self._running) is None:
            return False
        async with self._beating:
            try:
                await running.claim.release()
            except (FleetError, nats.errors.Error):
                return False
            self._has_left = True
        return True

    async def stop(self) -> None:
        """Send the last changes and say goodbye, if NATS is there to hear it."""
        if (running := self._running) and not self._has_left:
            await self._until(lambda running: running.publisher.is_idle, _FAREWELL_SECONDS)
            with contextlib.suppress(FleetError, nats.errors.Error, TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS), self._beating:
                    self._has_left = True
                    await running.claim.beat(self._sharing().highest, 0)
        self._hub.fleet = None
        self._caller.close()
        assert self._task
        self._task.cancel()
        await asyncio.wait([self._task])
        self._known.on_change = None
        self._first_link.cancel()

    async def _run(self, take_over: bool, on_claim: Callable[[], object] | None) -> None:
        await self.mirrors.restore_questions()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch_peers())
            tasks.create_task(self._stops.deliver())
            while True:
                problem = await tasks.create_task(self._try_link(take_over, on_claim))
                if problem != self.problem:
                    logger.warning("The fleet is out of reach: %s", problem)
                self.problem, take_over, on_claim = problem, False, None
                if not self._first_link.done():
                    self._first_link.set_result(None)
                pause = _RETRY_SECONDS[min(self._failures, len(_RETRY_SECONDS) - 1)]
                self._failures += 1
                await asyncio.sleep(pause * random.uniform(0.75, 1.25))

    async def _try_link(self, take_over: bool, on_claim: Callable[[], object] | None) -> str:
        """Work on one link until it fails. Returns why it did."""
        server, name = self.membership.server, self.membership.name
        link = None
        try:
            async with connect(server, name, self._servers) as link, self._caller.using(link):
                await self._work(link, take_over, on_claim)
        except Exception as error:
            return _explain(error)
        finally:
            self._running = None
            if link:  # Over TLS, a cluster names its servers only after the handshake.
                self._servers = link.servers
        raise AssertionError("a link ends only by failing")

    async def _work(
        self, link: NatsLink, take_over: bool, on_claim: Callable[[], object] | None
    ) -> None:
        hub, store, name = self._hub, self._hub.store, self.membership.name
        if self._secrets.mask_value(name) != name:  # It is part of each session's id.
            raise FleetError(f"The name {name} would be masked as a secret. Choose another name.")
        rows = await streams.find(link, subjects.ROWS_STREAM)
        history = await streams.find(link, subjects.HISTORY_STREAM)
        claim = Claim(link, self.membership, self._secrets)
        await claim.check(self._caller, take_over=take_over)
        publisher = Publisher(link, name, store, self._secrets, self._sharing, self._worktrees)
        cursors = Cursor(store, rows), Cursor(store, history)
        reader = FleetReader(
            link, name, self.mirrors, self.peers, self._caller, *cursors, publisher.note_damage
        )
        running = _Running(claim, publisher, reader)
        try:
            await self._beat(running)
        except ClaimChanged:  # Another hub was quicker, or a beat of the last link came late.
            await claim.check(self._caller, take_over=False)
            await self._beat(running)
        if on_claim:
            on_claim()
        store.set_memo(_RETENTION_MEMO, rows.seconds)
        self._running, self.problem = running, None
        logger.info("In the fleet at %s as %s.", self.membership.server.shown, name)
        if not self._first_link.done():
            self._first_link.set_result(None)
        owner = Owner(link, name, hub, publisher, self._secrets, self._sharing, self._worktrees)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(owner.run())
            tasks.create_task(publisher.run(rows.seconds))
            tasks.create_task(reader.run())
            while not (await asyncio.wait([link.ended], timeout=self._interval()))[0]:
                await self._beat(running)
                self._failures = 0
            raise LinkDown(link.ended.result())

    async def _beat(self, running: _Running) -> None:
        async with self._beating:
            if not self._has_left:
                share, checksum = self._sharing().highest, running.publisher.checksum
                await running.claim.beat(share, self._interval(), checksum)

    async def _beat_now(self, running: _Running) -> None:
        with contextlib.suppress(FleetError, nats.errors.Error):  # The next beat meets it again.
            await self._beat(running)

    async def _watch_peers(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._hub.store.problem:
                continue
            # A hub that is behind in reading must not take that for its peers' silence: marking
            # their rows would put it further behind.
            moment = self._running.reader.read_until if self._running else time.monotonic()
            silent = self.peers.lapse(moment)
            gone = self.peers.unheard_for(self.retention_seconds + time.monotonic() - moment)
            for peer in silent:
                await self.mirrors.refresh(peer)
            with contextlib.suppress(RpcError):  # The disk is full; the next round tries again.
                for peer in gone:
                    await self.mirrors.drop(peer, self.mirrors.slots(peer))
                    self.peers.forget(peer)
            if silent or gone:
                await self.peers.save()

    async def _until(self, holds: Callable[[_Running], bool], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with timeouts.timeout(seconds):
                while self._running and not holds(self._running):
                    await asyncio.sleep(0.01)
                return self._running is not None
        return False

    def _sharing(self) -> Sharing:
        return self.membership.sharing

    def _interval(self) -> float:
        return min(max(_SHORTEST_BEAT_SECONDS, len(self.peers.known) / _BEATS_A_SECOND), 600)

    def _rows_read(self) -> int:
        return self._running.reader.rows.sequence if self._running else 0


def _credentials(membership: Membership) -> list[str]:
    urls = map(urlsplit, membership.server.urls)
    return [unquote(url.password or url.username or "") for url in urls]


def _explain(error: BaseException) -> str:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, FleetError | RpcError):
        return str(error)
    if isinstance(error, nats.errors.Error | OSError):
        return f"NATS failed: {describe(error)}."
    logger.error("The fleet's link failed", exc_info=error)
    return f"The link failed with {type(error).__name__}. See `acphub logs`."
