"""A hub's hold on its name: one key, which it alone rewrites, by compare-and-set."""

import contextlib

from nats.js.errors import APIError, NotFoundError

from acphub import __version__
from acphub.fleet.bus import subjects, wire
from acphub.fleet.bus.link import LinkDown, NatsLink
from acphub.fleet.bus.streams import DELETION
from acphub.fleet.bus.wire import Beat
from acphub.fleet.caller import Caller
from acphub.fleet.masking.secrets import Secrets
from acphub.fleet.membership import FleetError, Level, Membership
from acphub.protocol.events import now

_THIS_RUN = wire.new_id()
_WRONG_SEQUENCE = (10071, 10164)


class ClaimChanged(LinkDown):
    pass


class Claim:
    """For one link. `check` first; a write raises `ClaimChanged` if another came between."""

    def __init__(self, link: NatsLink, membership: Membership, secrets: Secrets) -> None:
        self._link = link
        self._name = membership.name
        self._identity = membership.identity
        self._secrets = secrets
        self._subject = subjects.KEY_PREFIX + subjects.claim_key(self._name)
        self._sequence = 0

    async def check(self, caller: Caller, *, take_over: bool) -> None:
        """See that the name is free or this hub's, so that the next beat takes it."""
        holder = None
        with contextlib.suppress(NotFoundError, wire.Unreadable):
            request = self._link.js.get_last_msg(subjects.ROWS_STREAM, self._subject)
            stored = await self._link.wait(request)
            self._sequence = stored.seq or 0
            holder, _ = wire.unpack(stored.data or b"", Beat)
        if holder is None or (holder.identity, holder.run) == (self._identity, _THIS_RUN):
            return
        is_own = holder.identity == self._identity
        if holder.interval and await caller.is_answered(self._name):
            who = "a copy of this hub's folder" if is_own else "another hub"
            raise FleetError(
                f"The name {self._name} is taken by {who}, which is online. Choose another name."
            )
        if not (is_own or take_over):
            raise FleetError(
                f"The name {self._name} is taken by another hub, which is offline. Choose another "
                "name, or join with --take-over if that hub is gone for good."
            )

    async def beat(self, share: Level, interval: float, checksum: int | None = None) -> None:
        beat = Beat(self._identity, _THIS_RUN, __version__, share, interval, checksum, now())
        await self._write(wire.pack(beat, self._secrets), {})

    async def release(self) -> None:
        await self._write(b"", DELETION)

    async def _write(self, data: bytes, headers: dict[str, str]) -> None:
        headers = headers | {"Nats-Expected-Last-Subject-Sequence": str(self._sequence)}
        try:
            self._sequence = await self._link.store(self._subject, data, headers)
        except APIError as error:
            if error.err_code in _WRONG_SEQUENCE:
                raise ClaimChanged(
                    f"The claim on the name {self._name} changed. Try again."
                ) from error
            raise
