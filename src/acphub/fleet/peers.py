"""The other hubs, and whether each is online."""

import time

import msgspec

from acphub.fleet.bus.wire import Beat
from acphub.fleet.membership import Level
from acphub.protocol.events import now
from acphub.store import fleet as tables
from acphub.store.store import Store

_MISSED_BEATS = 3
_SLACK_SECONDS = 4
# After a start, peers keep their last state this long, so that a restart rewrites no row.
_GRACE_SECONDS = 5


class Peer(msgspec.Struct):
    share: Level
    version: str
    seen_at: int
    online: bool
    #: How many milliseconds its clock is ahead of this hub's, if it has said.
    ahead: int | None = None


class Peers:
    """A peer is online from `hear` until it says goodbye or `lapse` finds it silent."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.known: dict[str, Peer] = {
            name: msgspec.json.decode(data, type=Peer)
            for name, data in tables.peers(store.db).items()
        }
        self._deadlines = dict.fromkeys(self.known, time.monotonic() + _GRACE_SECONDS)

    def is_online(self, name: str) -> bool:
        return name in self.known and self.known[name].online

    def time_at(self, name: str, seconds: float) -> int | None:
        """What a peer's clock will show so many seconds from now."""
        peer = self.known.get(name)
        if peer is None or peer.ahead is None:
            return None
        return max(0, now() + peer.ahead + int(seconds * 1000))

    def hear(self, name: str, beat: Beat, age: float) -> bool:
        """Note a beat that is `age` seconds old. Returns whether the peer is new, came or went."""
        left = beat.interval * _MISSED_BEATS + _SLACK_SECONDS - age
        before = self.known.get(name)
        # An old beat may have a newer one behind it, so only `lapse` judges silence.
        is_online = beat.interval > 0 and (left > 0 or self.is_online(name))
        seen_at = now() - int(age * 1000)
        ahead = None if beat.at is None else beat.at - seen_at
        self.known[name] = Peer(beat.share, beat.version, seen_at, is_online, ahead)
        self._deadlines[name] = time.monotonic() + left
        return before is None or before.online != is_online

    def lapse(self, moment: float) -> list[str]:
        """Mark and return the peers that had fallen silent by `moment` of the monotonic clock."""
        silent = [
            n for n, peer in self.known.items() if peer.online and self._deadlines[n] < moment
        ]
        for name in silent:
            self.known[name].online = False
        return silent

    def unheard_for(self, seconds: float) -> list[str]:
        limit = now() - seconds * 1000
        return [name for name, peer in self.known.items() if peer.seen_at < limit]

    def forget(self, name: str) -> None:
        self.known.pop(name, None)
        self._deadlines.pop(name, None)

    async def save(self) -> None:
        rows = [(name, msgspec.json.encode(peer)) for name, peer in self.known.items()]
        await self._store.write(lambda db: tables.save_peers(db, rows))
