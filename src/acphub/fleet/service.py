"""The fleet as a part of the hub, and its methods. NATS is imported only once a hub has joined."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Coroutine
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from acphub import __version__
from acphub.fleet.masking.known_secrets import KnownSecrets
from acphub.fleet.membership import (
    NEEDS_EXTRA,
    NOT_JOINED,
    FleetError,
    Level,
    Membership,
    Name,
    Server,
    Sharing,
)
from acphub.home import Home
from acphub.hub.api import Call, Hub, Methods, Params, errors
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import iso_time
from acphub.store import fleet as tables
from acphub.store import pages
from acphub.store.pages import Key, digest

if TYPE_CHECKING:
    from acphub.fleet.member import Member

logger = logging.getLogger(__name__)

_SETTLE_SECONDS = 20
_REMOVALS_A_COMMIT = 256


class _JoinParams(Params):
    server: Server
    name: Name
    share: Level | None = None
    folders: dict[str, Level] | None = None
    take_over: bool = False


class _ShareParams(Params):
    #: With `folders`, null drops their rules.
    share: Level | None
    folders: list[str] = msgspec.field(default_factory=list)


class _LeaveParams(Params):
    force: bool = False


class _PeersParams(Params):
    cursor: str | None = None


class _Fleet:
    """Joining, sharing and leaving. It has a `Member` while the hub is in a fleet."""

    def __init__(self, hub: Hub, home: Home) -> None:
        self._hub = hub
        self._home = home
        self._member: Member | None = None
        self.known_secrets = KnownSecrets(hub, home.root / "fingerprints.json")
        #: Why a saved membership cannot be used.
        self._problem: str | None = None
        self._changing = asyncio.Lock()

    def methods(self) -> Methods:
        methods = Methods()
        methods.add("_acphub/fleet/join")(self._join)
        methods.add("_acphub/fleet/share")(self._share)
        methods.add("_acphub/fleet/leave")(self._leave)
        methods.add("_acphub/fleet/status")(self._status)
        methods.add("_acphub/fleet/peers")(self._peers)
        return methods

    async def start(self) -> None:
        try:
            if membership := Membership.load(self._home):
                self._member = _new_member(self._hub, self._home, membership, self.known_secrets)
                self._member.start()
                return
        except FleetError as error:
            self._problem = str(error)
            logger.warning("Not in the fleet: %s", error)
        self._hub.tasks.start(self._change(self._drop_mirrors()))

    async def stop(self) -> None:
        member, self._member = self._member, None
        if member:
            await member.stop()

    async def _join(self, call: Call, params: _JoinParams) -> Json:
        await self._change(self._enter(params))
        return await self._settled()

    async def _share(self, call: Call, params: _ShareParams) -> Json:
        async def change() -> None:
            sharing = self._joined().membership.sharing
            folders = sharing.folders | dict.fromkeys(map(_real, params.folders), params.share)
            level = sharing.level if params.folders else params.share or sharing.level
            self._set_sharing(Sharing(level, {k: v for k, v in folders.items() if v}))

        await self._change(change())
        return await self._settled()

    async def _leave(self, call: Call, params: _LeaveParams) -> Json:
        return {"withdrawn": await self._change(self._depart(params.force))}

    async def _status(self, call: Call, params: Params) -> Json:
        return self._describe()

    async def _peers(self, call: Call, params: _PeersParams) -> Json:
        rows = []
        if member := self._member:
            own, counts = member.membership, member.mirrors.counts()
            rows = [
                {"name": name, "self": False, "online": peer.online, "share": peer.share}
                | {"sessions": counts.get(name, 0), "version": peer.version}
                | {"seenAt": iso_time(max(peer.seen_at, 0))}
                for name, peer in member.peers.known.items()
            ] + [
                {"name": own.name, "self": True, "online": member.problem is None}
                | {"share": own.sharing.highest, "sessions": member.shared_sessions}
                | {"version": __version__, "seenAt": None}
            ]
        keyed = ((Key(0, digest(str(row["name"]))), msgspec.json.encode(row)) for row in rows)
        return pages.reply("peers", keyed, params.cursor)

    async def _change(self, work: Coroutine[Any, Any, Any]) -> Any:
        """One change at a time, and each to its end, whatever becomes of the client."""

        async def run() -> Any:
            async with self._changing:
                try:
                    return await work
                except FleetError as error:
                    raise errors.failed(str(error)) from error
                except OSError as error:
                    raise errors.failed(f"Cannot save the fleet's settings: {error}") from error

        return await self._hub.finish(run())

    async def _enter(self, params: _JoinParams) -> None:
        old = self._member and self._member.membership
        if old and old.name != params.name:
            raise FleetError(
                f"This hub is in a fleet as {old.name}. Run `acphub fleet leave` first."
            )
        # Joining again, say with new credentials, changes only what is given.
        sharing = old.sharing if old else Sharing()
        folders = {_real(folder): level for folder, level in (params.folders or {}).items()}
        sharing = Sharing(params.share or sharing.level, sharing.folders | folders)
        membership = Membership(params.server, params.name, sharing)
        if old:
            membership = structs.replace(membership, identity=old.identity)
        await self.stop()
        member = self._member = _new_member(self._hub, self._home, membership, self.known_secrets)
        member.start(take_over=params.take_over, on_claim=lambda: membership.save(self._home))
        try:
            await member.joined()
        except FleetError:
            await self.stop()
            await self.start()
            raise
        self._problem = None

    async def _depart(self, force: bool) -> bool:
        withdrawn = False
        if self._problem is None and (member := self._joined()).problem is None:
            self._set_sharing(Sharing("none"))
            withdrawn = await member.in_step(_SETTLE_SECONDS * 15) and await member.release_name()
        if not (withdrawn or force):
            cause = self._problem or self._joined().problem or "NATS is too slow."
            raise FleetError(
                f"Cannot withdraw what this hub has shared. {cause}\nTry again later, or add "
                "--force to leave it on NATS until it expires."
            )
        await self.stop()
        Membership.forget(self._home)
        self._problem = None
        await self._drop_mirrors()
        return withdrawn

    async def _drop_mirrors(self) -> None:
        hub, store = self._hub, self._hub.store
        if self._member:
            return
        while found := tables.some_mirrors(store.db, _REMOVALS_A_COMMIT):
            await asyncio.gather(*(hub.delete(hub.session(each)) for each in found))
        if tables.has_memos(store.db):
            await store.write(tables.forget)

    def _set_sharing(self, sharing: Sharing) -> None:
        member = self._joined()
        membership = structs.replace(member.membership, sharing=sharing)
        membership.save(self._home)
        member.share(membership)

    def _joined(self) -> "Member":
        if self._member is None:
            raise FleetError(self._problem or NOT_JOINED)
        return self._member

    async def _settled(self) -> Json:
        in_step = self._member is not None and await self._member.in_step(_SETTLE_SECONDS)
        return self._describe() | {"inStep": in_step}

    def _describe(self) -> Json:
        if (member := self._member) is None:
            return {"joined": False, "problem": self._problem}
        membership = member.membership
        return {
            "joined": True,
            "name": membership.name,
            "url": membership.server.shown,
            "problem": member.problem,
            "share": membership.sharing.level,
            "folders": membership.sharing.folders,
            "peers": len(member.peers.known),
            "retentionDays": member.retention_seconds / 86_400,
        }


def _new_member(hub: Hub, home: Home, membership: Membership, known: KnownSecrets) -> "Member":
    try:
        from acphub.fleet.member import Member
    except ImportError as error:
        raise FleetError(f"{NEEDS_EXTRA} ({error})") from error
    return Member(hub, home, membership, known)


def _real(folder: str) -> str:
    if not os.path.isabs(folder) or "\0" in folder:
        raise FleetError(f"A shared folder needs an absolute path, not {errors.quoted(folder)}.")
    return os.path.realpath(folder)


@contextlib.asynccontextmanager
async def serve_fleet(hub: Hub, home: Home) -> AsyncIterator[None]:
    fleet = _Fleet(hub, home)
    hub.methods.update(fleet.methods())
    hub.pool.before_launch.append(fleet.known_secrets.note_environment)
    hub.hooks.before_agent.append(fleet.known_secrets.note_session)
    await fleet.start()
    try:
        yield
    finally:
        await fleet.stop()
