"""The hub's way to a peer's session."""

from collections.abc import Callable

import msgspec

from acphub.fleet.bus import wire
from acphub.fleet.bus.wire import Call, Reply
from acphub.fleet.caller import Caller
from acphub.fleet.membership import allows
from acphub.fleet.mirroring.mirrors import Mirror, Mirrors
from acphub.fleet.mirroring.owed_stops import OwedStops, Stop
from acphub.fleet.owning.owner import making_params, not_shared
from acphub.fleet.peers import Peers
from acphub.hub.api import Hub, errors
from acphub.protocol.jsonrpc import CANCEL_REQUEST, Code, Json, RpcError
from acphub.protocol.methods import traits_of
from acphub.protocol.shapes import member
from acphub.system.stopwatch import Stopwatch

# Rows are quick. Only a stream made anew, with lower sequence numbers, uses this up.
_ROW_SECONDS = 10
_QUEUE = "_acphub/queue"


class Forwarder:
    def __init__(
        self,
        hub: Hub,
        caller: Caller,
        peers: Peers,
        mirrors: Mirrors,
        stops: OwedStops,
        rows_read: Callable[[], int],
    ) -> None:
        self._hub = hub
        self._caller = caller
        self._peers = peers
        self._mirrors = mirrors
        self._stops = stops
        self._rows_read = rows_read
        self._awaited: set[str] = set()

    async def forward(
        self, peer: str, session_id: str | None, method: str, params: Json, by: str
    ) -> Json:
        shared_id = session_id and session_id.removesuffix(f"@{peer}")
        self._check(peer, session_id, method)
        call = Call(wire.new_id(), method, shared_id, params, by)
        is_making = traits_of(method).stream == "makes"
        if is_making:
            call.params = making_params(params)
        # Before the wait, because a Stop is for the turn that its sender could see.
        mirror = self._mirrors.find(peer, shared_id) if shared_id else None
        if mirror and method == _QUEUE and not self._peers.is_online(peer):
            return _last_known_queue(mirror)
        try:
            reply = await self._call(peer, call)
        except RpcError as error:
            return self._without_owner(call, mirror, error)
        result = member(reply.result)
        if is_making and not reply.error:
            shared_id = str(result.get("sessionId"))
            result["sessionId"] = f"{shared_id}@{peer}"
        await self._catch_up(peer, shared_id, reply)
        if reply.error:
            raise RpcError.of(reply.error)
        return result

    async def _call(self, peer: str, call: Call) -> Reply:
        if call.method != "session/prompt":
            return (await self._caller.call(peer, call))[0]
        turn = str(member(call.params, "_meta", "acphub").get("turn"))
        self._awaited.add(turn)
        try:
            return (await self._caller.call(peer, call, lambda: turn in self._awaited))[0]
        finally:
            self._awaited.discard(turn)

    def _without_owner(self, call: Call, mirror: Mirror | None, error: RpcError) -> Json:
        """What can be done for a call that got no reply. Else this raises `error`."""
        if mirror and call.method == _QUEUE:
            return _last_known_queue(mirror)
        if not (mirror and call.method in ("session/cancel", CANCEL_REQUEST)):
            raise error
        named = call.params.get("turn") or member(call.params, "_meta", "acphub").get("turn")
        if not (turn := named or mirror.state.turn):
            raise error
        self._awaited.discard(str(turn))  # Its client is not to wait for the peer's return.
        self._stops.add(Stop(mirror.peer, mirror.shared_id, str(turn), call.by))
        return {"pending": True}

    def _check(self, peer: str, session_id: str | None, method: str) -> None:
        """Spares a round trip, and works while the owner is away. The owner checks again."""
        if peer not in self._peers.known:
            raise errors.not_found(
                f"No other hub is named {errors.quoted(peer)}. `acphub fleet ls` lists them."
            )
        if (needed := traits_of(method).share) is None:
            message = f"This session belongs to {peer}. Rename, configure or remove it there."
            raise RpcError(Code.INVALID_REQUEST, message, reason="not_shared")
        share = session_id and self._hub.session(session_id).record.share
        if share and not allows(share, needed):  # type: ignore[arg-type]
            raise not_shared(peer, "that session", needed)

    async def _catch_up(self, peer: str, shared_id: str | None, reply: Reply) -> None:
        """Wait until the mirror shows what the call did."""
        waited = Stopwatch(2)
        while self._rows_read() < reply.sequence and waited.read() < _ROW_SECONDS:
            await self._mirrors.changed()
        while shared_id and (mirror := self._mirrors.find(peer, shared_id)):
            if mirror.position >= reply.length or mirror.journal.record.share == "list":
                await mirror.journal.commit()
                return
            await self._mirrors.changed()


def _last_known_queue(mirror: Mirror) -> Json:
    turns = msgspec.to_builtins(mirror.state.queue)
    return {"turns": turns, "running": mirror.state.turn, "offline": True}
