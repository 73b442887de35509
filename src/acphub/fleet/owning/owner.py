"""Answering other hubs' calls. This is where the share level is enforced."""

import asyncio
import base64
import contextlib
from collections.abc import Callable
from pathlib import Path

import msgspec
from nats.aio.msg import Msg

from acphub.fleet.bus import subjects, wire
from acphub.fleet.bus.link import LinkDown, NatsLink
from acphub.fleet.bus.wire import READ_HISTORY, Call, History, Reply
from acphub.fleet.masking.secrets import Secrets
from acphub.fleet.membership import Level, Sharing, allows
from acphub.fleet.owning.levels import level_of_folder, level_of_session
from acphub.fleet.owning.outgoing import Outgoing
from acphub.fleet.owning.publisher import Publisher
from acphub.fleet.owning.shared_rows import shared_id
from acphub.hub.api import Hub, Session, call_inside, errors
from acphub.protocol.changes import DIFF
from acphub.protocol.events import now
from acphub.protocol.jsonrpc import CANCEL_REQUEST, Code, Json, RpcError
from acphub.protocol.methods import traits_of
from acphub.protocol.shapes import member
from acphub.protocol.text import one_line, printable

_POLL_SECONDS = 2
_KEEP_SECONDS = 60
_MAX_OPEN_CALLS = 1024


def not_shared(peer: str, what: str, needed: Level) -> RpcError:
    message = (
        f"{peer} does not share {what} at the level {needed}. `acphub fleet share` there does."
    )
    return RpcError(Code.INVALID_REQUEST, message, reason="not_shared")


def making_params(params: Json) -> Json:
    """No more than this crosses: MCP servers and an agent's own options can name any program."""
    ours = member(params, "_meta", "acphub")
    crossing = ("agent", "name", "policy", "key", "worktree", "turn", "brief")
    kept = {key: ours[key] for key in crossing if key in ours}
    return {"cwd": params.get("cwd"), "mcpServers": [], "_meta": {"acphub": kept}}


class Owner:
    def __init__(
        self,
        link: NatsLink,
        name: str,
        hub: Hub,
        publisher: Publisher,
        secrets: Secrets,
        sharing: Callable[[], Sharing],
        worktrees: Path,
    ) -> None:
        self._link = link
        self._name = name
        self._hub = hub
        self._publisher = publisher
        self._secrets = secrets
        self._sharing = sharing
        self._worktrees = worktrees
        self._assembler = wire.Assembler()
        self._tasks = asyncio.TaskGroup()
        self._calls: dict[tuple[str, str], asyncio.Task[bytes]] = {}
        self._open = 0

    async def run(self) -> None:
        messages: asyncio.Queue[Msg] = asyncio.Queue()
        await self._link.subscribe(subjects.call(self._name, "*"), messages.put_nowait)
        async with self._tasks:
            while True:
                self._receive(await messages.get())

    def _receive(self, message: Msg) -> None:
        caller = subjects.caller_of(message.subject)
        # NATS does not check a reply subject, so a caller could have this hub speak anywhere.
        if caller is None or not message.reply.startswith(subjects.reply(caller, self._name, "")):
            return
        if not message.reply.removeprefix(subjects.reply(caller, self._name, "")).isalnum():
            return
        if data := self._assembler.add(message.subject, message.data, message.headers):
            with contextlib.suppress(wire.Unreadable):
                call, _ = wire.unpack(data, Call)
                self._tasks.create_task(self._respond(caller, call, message.reply))

    async def _respond(self, caller: str, call: Call, subject: str) -> None:
        key = (caller, call.id)
        is_expired = call.expires is not None and call.expires < now()
        if key not in self._calls and call.method and not is_expired:
            self._calls[key] = self._tasks.create_task(self._outcome(caller, call))
        # The caller of a prompt learns at once that it was taken, and then outwaits any outage.
        seconds = 0 if call.method == "session/prompt" else _POLL_SECONDS
        if (task := self._calls.get(key)) is None:
            data = self._pack(Reply("unknown"))
        elif (await asyncio.wait([task], timeout=seconds))[0]:
            data = task.result()
        else:
            data = self._pack(Reply("working"))
        with contextlib.suppress(LinkDown):
            await self._link.send(subject, data)

    async def _outcome(self, caller: str, call: Call) -> bytes:
        self._open += 1
        try:
            if self._open > _MAX_OPEN_CALLS:
                raise errors.over_limit(f"{self._name} has too many open calls. Try again later.")
            if call.method == READ_HISTORY:
                return await self._history(call)
            return self._pack(await self._perform(caller, call))
        except RpcError as error:
            return self._pack(Reply("done", error=error.object))
        finally:
            self._open -= 1
            # Kept for a caller whose reply was lost. History is large, and can be read again.
            seconds = 0 if call.method == READ_HISTORY else _KEEP_SECONDS
            asyncio.get_running_loop().call_later(seconds, self._calls.pop, (caller, call.id))

    async def _perform(self, caller: str, call: Call) -> Reply:
        method, params = call.method or "", call.params
        traits = traits_of(method)
        if traits.share is None:
            raise errors.no_method(method)
        label = f"{printable(one_line(call.by, 80))}@{caller}"
        if traits.stream == "makes":
            params = making_params(params)
            self._check_folder(params["cwd"])
            ours = params["_meta"]["acphub"]
            ours["key"] = subjects.slot_of(f"{caller} {ours.get('key', call.id)}")
        session = None if method == "session/new" else await self._session(call)
        local_id = session.id if session else ""
        if session:
            params["sessionId"] = local_id
        if method == "_acphub/answer" and session and str(params.get("ask")) not in session.asks:
            raise errors.not_found("That question is not open: it may be answered already.")
        if method == DIFF:
            params["binary"] = False  # A compressed hunk cannot be masked.
        if method == CANCEL_REQUEST and session:
            session.cancel(str(params.get("turn")), label)
            outcome: Json | RpcError = {}
        else:
            outcome = await self._call_hub(method, params, label)
        if traits.stream == "makes" and isinstance(outcome, dict):
            local_id = outcome["sessionId"]
            outcome["sessionId"] = shared_id(local_id, self._secrets)
        if method == DIFF and isinstance(outcome, dict):
            outcome["data"] = await asyncio.to_thread(self._masked_patch, outcome["data"])
        reply = Reply("done")
        if local_id:
            reply.sequence, reply.length = await self._publisher.publish(local_id)
        if isinstance(outcome, RpcError):
            reply.error = outcome.object
        else:
            reply.result = outcome
        return reply

    async def _call_hub(self, method: str, params: Json, label: str) -> Json | RpcError:
        """The call belongs to the hub, so that a turn goes on when the link ends."""
        try:
            return await self._hub.finish(call_inside(self._hub, method, params, label))
        except RpcError as error:
            return error

    async def _history(self, call: Call) -> bytes:
        journal = (await self._session(call)).journal
        try:
            position = msgspec.convert(call.params.get("position"), wire.Count)
        except msgspec.ValidationError as error:
            raise errors.invalid(f"Invalid position: {error}") from error
        session_id = f"{call.session}@{self._name}"
        outgoing = Outgoing(self._hub.store, journal, self._secrets, session_id, position)
        portion = None
        if position < journal.committed:
            may_go_on = journal.record.status == "running"
            portion = await outgoing.take(journal.committed, hold=may_go_on)
        if portion is None:
            return self._pack(Reply("done"))
        history = History(call.session or "", self._publisher.epoch(journal), position, portion.at)
        return wire.pack(Reply("done", history=history), self._secrets, portion.frames)

    async def _session(self, call: Call) -> Session:
        """The session of a call, if it is shared at the level that the call needs."""
        needed = traits_of(call.method).share or "control"
        local_id = await self._publisher.local_id(call.session or "")
        # One answer for what is not shared and what does not exist.
        if local_id is None or self._hub.store.open(local_id) is None:
            raise not_shared(self._name, "that session", needed)
        session = self._hub.session(local_id)
        level = level_of_session(self._sharing(), self._worktrees, session.record)
        if session.record.peer or not allows(level, needed):
            raise not_shared(self._name, "that session", needed)
        return session

    def _check_folder(self, cwd: object) -> None:
        level = isinstance(cwd, str) and level_of_folder(self._sharing(), self._worktrees, cwd)
        if level != "control":
            raise not_shared(self._name, "that folder", "control")

    def _masked_patch(self, encoded: str) -> str:
        """In base64, masking would pass over it."""
        text = base64.b64decode(encoded).decode("latin-1")
        return base64.b64encode(self._secrets.mask_value(text).encode("latin-1")).decode()

    def _pack(self, reply: Reply) -> bytes:
        return wire.pack(reply, self._secrets)
