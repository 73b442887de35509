"""Stops that could not reach a peer. Each is kept until that peer is back."""

import asyncio
import contextlib

import msgspec

from acphub.fleet.bus import wire
from acphub.fleet.caller import Caller
from acphub.fleet.peers import Peers
from acphub.protocol.jsonrpc import CANCEL_REQUEST, RpcError
from acphub.store.store import Store

_MEMO = "fleet owed stops"
_MAX_OWED = 1024
_RETRY_SECONDS = 0.5


class Stop(msgspec.Struct, frozen=True):
    """It names its turn, so that it can never end a later one."""

    peer: str
    shared_id: str
    turn: str
    by: str


class OwedStops:
    def __init__(self, store: Store, caller: Caller, peers: Peers) -> None:
        self._store = store
        self._caller = caller
        self._peers = peers
        self._owed = msgspec.json.decode(store.memo(_MEMO) or "[]", type=list[Stop])
        self._added = asyncio.Event()

    def add(self, stop: Stop) -> None:
        self._keep([*dict.fromkeys([*self._owed, stop])][-_MAX_OWED:])
        self._added.set()

    async def deliver(self) -> None:
        """Runs until it is cancelled."""
        while True:
            if not self._owed:
                self._added.clear()
                await self._added.wait()
            await asyncio.sleep(_RETRY_SECONDS)
            due = [stop for stop in self._owed if self._is_due(stop.peer)]
            await asyncio.gather(*map(self._send, due))

    def _is_due(self, peer: str) -> bool:
        return self._peers.is_online(peer) or peer not in self._peers.known

    async def _send(self, stop: Stop) -> None:
        call = wire.Call(
            wire.new_id(), CANCEL_REQUEST, stop.shared_id, {"turn": stop.turn}, stop.by
        )
        with contextlib.suppress(RpcError):  # It has gone again.
            if stop.peer in self._peers.known:
                await self._caller.call(stop.peer, call)
            self._keep([each for each in self._owed if each != stop])

    def _keep(self, owed: list[Stop]) -> None:
        self._owed = owed
        self._store.set_memo(_MEMO, msgspec.json.encode(owed).decode())
