"""The async client: a hub, any ACP server, or an agent's command."""

import os
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from msgspec import Raw, Struct

from acphub import __version__
from acphub.client import asks, tidying
from acphub.client.asks import Ask, PendingAsk
from acphub.client.delivery.channel import Began, Channel
from acphub.client.delivery.ledger import unique_id
from acphub.client.errors import Refused
from acphub.client.info import Info, InfoReply
from acphub.client.links.target import Target, command_target, local_target, url_target
from acphub.client.paging import split_page
from acphub.client.session import Opened, Session, meta
from acphub.client.streams import Detail, Replay, Sorters
from acphub.conversation.answer import LastMessage
from acphub.home import Home
from acphub.protocol import permissions
from acphub.protocol.history import ERASE, MAX_WAIT_SECONDS
from acphub.protocol.jsonrpc import PROTOCOL_VERSION, Code, Json, RpcError
from acphub.protocol.rows import Archived, Policy, Row, SessionInfo, Status

if TYPE_CHECKING:
    from ssl import SSLContext

T = TypeVar("T")

PathLike = str | os.PathLike[str]

_FIRST_TAIL_BYTES = 64 * 1024
_TAIL_GROWTH = 6


class _Watched(Struct):
    sessions: list[SessionInfo]
    removed: list[str]
    revision: int


def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    command: Sequence[str] | None = None,
    env: dict[str, str] | None = None,
    home: PathLike | None = None,
    ssl: "SSLContext | None" = None,
    label: str = "python",
    asks: bool = True,
    reconnect: float = 60,
    restart: bool = True,
) -> "Client":
    """A client to use with `async with`.

    It reaches `url` with `token`, or runs the agent `command` with `env` added, or reaches the hub
    whose folder is `home`. With none of these it is `$ACPHUB_URL` with `$ACPHUB_TOKEN`, else this
    user's hub. A local hub is started if need be.

    `label` names the client in a hub's journal. With `asks=False` a hub puts no questions to it.
    After a lost link to a hub it tries for `reconnect` seconds before calls raise `Unreachable`.
    With `restart=False`, no call undoes an `acphub stop` that came after it connected.
    """
    if sum(choice is not None for choice in (url, command, home)) > 1:
        raise ValueError("Give only one of url, command and home.")
    if isinstance(command, str) or (command is not None and not command):
        raise ValueError('command is a list of arguments, such as ["gemini", "--acp"].')
    if command is not None:
        target = command_target(command, env)
    elif home is not None:
        target = local_target(Home(Path(home).expanduser().absolute()))
    elif url:
        target = url_target(url, token, ssl)
    elif chosen := os.environ.get("ACPHUB_URL"):
        target = url_target(chosen, token or os.environ.get("ACPHUB_TOKEN"), ssl)
    else:
        target = local_target(Home.find())
    return Client(target, label=label, asks=asks, reconnect=reconnect, restart=restart)


class Client:
    """Made by `connect`. Methods raise `RpcError` for an error response, and `Unreachable`."""

    def __init__(
        self, target: Target, *, label: str, asks: bool, reconnect: float, restart: bool
    ) -> None:
        #: The result of `initialize`: the server's capabilities, name and ways to log in.
        self.server: Json = {}
        self._twin = partial(
            Client, target, label=label, asks=False, reconnect=reconnect, restart=restart
        )
        self._label = label
        self._channel = Channel(target, {"events": True, "probe": False, "asks": asks}, reconnect)
        self._channel.connection.restarts = restart
        self._sorters = Sorters(self._channel)
        self._replayer: Client | None = None

    async def __aenter__(self) -> Self:
        self._channel.open()
        params = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientInfo": {"name": self._label, "version": __version__},
            "clientCapabilities": {
                "elicitation": {"form": {}, "url": {}},
                "session": {"configOptions": {"boolean": {}}},
            },
        }
        try:
            self.server = await self.request("initialize", params)
            if (version := self.server.get("protocolVersion")) != PROTOCOL_VERSION:
                raise Refused(f"The server speaks ACP version {version}, and this client only 1.")
        except BaseException:
            await self._channel.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        """Disconnect. On a hub, turns go on."""
        try:
            if self._replayer is not None:
                await self._replayer.__aexit__()
        finally:
            await self._channel.close()

    @property
    def is_hub(self) -> bool:
        return self._channel.is_hub

    async def new_session(
        self,
        cwd: PathLike = ".",
        *,
        agent: str | None = None,
        name: str | None = None,
        policy: Policy | None = None,
        peer: str | None = None,
        worktree: bool = False,
        mcp_servers: Sequence[Json] = (),
    ) -> Session:
        """Start a session. `agent`, `name`, `worktree` and `peer`, where it runs, need a hub."""
        if not self.is_hub and (agent or name or peer or worktree):
            message = "Only a hub takes an agent, a name, a peer or a worktree."
            raise RpcError(Code.INVALID_PARAMS, message)
        folder = os.path.abspath(cwd)
        params = {"cwd": folder, "mcpServers": mcp_servers}
        if self.is_hub:
            params |= meta(
                agent=agent, name=name, policy=policy, peer=peer, worktree=worktree or None
            )
        opened = await self.request("session/new", params, Opened)
        if worktree:
            folder = (await self.info(opened.session_id or "")).row.cwd
        session = Session(self._sorters, opened.session_id or "", folder, opened)
        if policy and not self.is_hub:
            await session.set_policy(policy)
        return session

    async def load_session(
        self,
        session: str,
        *,
        position: int | None = None,
        cwd: PathLike = ".",
        mcp_servers: Sequence[Json] = (),
    ) -> Session:
        """Take up a session by id, or on a hub also by name or prefix. Only others need `cwd`.

        `Session.updates` starts now, or at `position`: 0 for all the past.
        """
        params: Json = {"sessionId": session, "cwd": os.path.abspath(cwd)}
        if self.is_hub:
            row = (await self.info(session)).row
            params = {"sessionId": row.session_id, "cwd": row.cwd, **meta(position=position)}
            backlog = self._channel.backlogs.get(row.session_id)
            if backlog and not backlog.is_wanted:
                # Updates from before it was let go may be on their way. This answer follows them.
                await self.request("session/resume", {"sessionId": row.session_id}, Opened)
        sorter = self._sorters.of(params["sessionId"])
        can_resume = self.is_hub or self._capabilities().get("resume") is not None
        is_replayed = position is not None or not can_resume
        if is_replayed and sorter.streams:
            raise ValueError("A session cannot be replayed while one of its turns is unread.")
        if is_replayed:
            sorter.backlog.clear()
        sorter.backlog.remove(Exception)
        method = "session/load" if is_replayed else "session/resume"
        opened = await self.request(method, {**params, "mcpServers": mcp_servers}, Opened)
        if is_replayed and position is None:
            sorter.backlog.clear()
        return Session(self._sorters, params["sessionId"], params["cwd"], opened)

    async def history(
        self,
        session: str,
        *,
        position: int | None = None,
        last_bytes: int | None = None,
        events: bool = False,
        untyped: bool = False,
        cwd: PathLike = ".",
    ) -> Replay:
        """A session's past, as a stream that ends.

        A hub can start at `position`, or about `last_bytes` before the end.
        """
        channel = self._channel
        params: Json = {"sessionId": session, "cwd": os.path.abspath(cwd), "mcpServers": []}
        if self.is_hub:
            row = (await self.info(session)).row
            params |= {"sessionId": row.session_id, "cwd": row.cwd}
            params |= meta(follow=False, position=position, lastBytes=last_bytes)
            if row.session_id in channel.backlogs:
                # A connection has one cursor in a session, and that one is taken.
                self._replayer = self._replayer or await self._twin().__aenter__()
                return await self._replayer.history(
                    session,
                    position=position,
                    last_bytes=last_bytes,
                    events=events,
                    untyped=untyped,
                )
        sorter, key = self._sorters.of(params["sessionId"]), unique_id()
        replay = sorter.streams[key] = Replay(sorter, Detail(events, untyped))

        mark_end = sorter.finisher(key)

        def finish(outcome: Raw | Exception) -> None:
            mark_end(outcome)
            if self.is_hub:
                channel.backlogs.pop(params["sessionId"], None)

        sorter.backlog.mark(Began(key))
        channel.start("session/load", params, finish)
        return replay

    async def sessions(
        self,
        *,
        limit: int | None = None,
        cwd: PathLike | None = None,
        agent: str | None = None,
        status: Status | None = None,
        unread: bool = False,
        subfolders: bool = False,
        touched: PathLike | None = None,
        archived: Archived | None = None,
    ) -> AsyncIterator[Row]:
        """The server's sessions, latest first. Pages are fetched as they are needed.

        `touched` keeps those that changed that file or folder, and waits for the index.
        """
        params = meta(
            limit=limit,
            agent=agent,
            status=status,
            unread=unread or None,
            archived=archived,
            subfolders=subfolders or None,
            touched=None if touched is None else os.path.abspath(touched),
            wait=None if touched is None else MAX_WAIT_SECONDS,
            priced=self.is_hub or None,
        )
        if cwd is not None:
            params["cwd"] = os.path.abspath(cwd)
        count = 0
        async for page in self.pages("session/list", params, "sessions", SessionInfo):
            for info in page:
                yield Row.of(info)
                count += 1
                if count == limit:
                    return

    async def old_sessions(self, before: datetime) -> list[Row]:
        """What `acphub rm --before` would delete."""
        return tidying.old_sessions(
            [row async for row in self.sessions(archived="include")], before
        )

    async def delete(self, session_id: str, *, force: bool = False) -> None:
        """As `Session.delete`, by a whole id and without loading the session."""
        await self.request("session/delete", {"sessionId": session_id} | meta(force=force or None))

    async def erase(self) -> None:
        """Wait until no file of the hub has a trace of the sessions deleted so far."""
        await self.request(ERASE, {})

    async def info(self, session: str) -> Info:
        """What a hub knows of a session."""
        return (await self.request("_acphub/info", {"session": session}, InfoReply)).info()

    async def tails(self, info: Info, *, untyped: bool = False) -> AsyncIterator[Replay]:
        """Ever longer replays of a hub's session's end, with events. The last one is all of it."""
        size, session_id = _FIRST_TAIL_BYTES, info.row.session_id
        while True:
            yield await self.history(session_id, last_bytes=size, events=True, untyped=untyped)
            if size >= info.size:
                return
            size *= _TAIL_GROWTH

    async def last_answer(self, session: str) -> str:
        """The agent's last message in the latest turn of a hub's session."""
        async for replay in self.tails(await self.info(session)):
            message = LastMessage()
            async for batch in replay.batches():
                message.feed(batch)
            if message.is_certain:
                break
        return message.text

    async def wait(self, *sessions: str, first: bool = False) -> list[Row]:
        """Wait until a hub's sessions, or the `first` of them, no longer run. Default: the busy."""
        params: Json = {"any": first}
        if sessions:
            params["sessionIds"] = [(await self.info(it)).row.session_id for it in sessions]
        pages = self.pages("_acphub/wait", params, "sessions", SessionInfo)
        return [Row.of(info) async for page in pages for info in page]

    async def watch(self) -> AsyncIterator[tuple[list[Row], list[str]]]:
        """The rows that changed on a hub and the ids that were removed, as that happens.

        The first pair is empty, and comes at once: a list taken after it misses nothing.
        """
        params: Json = {}
        while True:
            reply = await self.request("_acphub/watch", params, _Watched)
            params = {"revision": reply.revision}
            yield [*map(Row.of, reply.sessions)], reply.removed

    async def mark_seen(self, session: str, turn: str | None = None) -> None:
        """A person has seen the end of this turn of a hub's session, or of all its turns so far."""
        session_id = (await self.info(session)).row.session_id
        await self.request("_acphub/seen", {"sessionId": session_id, "turn": turn})

    async def archive(self, session: str, *, undo: bool = False) -> None:
        """Hide a hub's session from the default lists, until its next prompt."""
        session_id = (await self.info(session)).row.session_id
        await self.request("_acphub/archive", {"sessionId": session_id, "archived": not undo})

    async def pending(self, session: str | None = None) -> list[Ask]:
        """The questions that wait on a hub, in one session or in all."""
        params = {} if session is None else {"sessionId": (await self.info(session)).row.session_id}
        pages = self.pages("_acphub/pending", params, "asks", PendingAsk)
        return [ask.typed() async for page in pages for ask in page]

    async def allow(self, ask: Ask, *, always: bool = False, content: Json | None = None) -> bool:
        """Allow a tool call, or accept an elicitation with its form's `content`."""
        return await self.answer(ask, asks.approval(ask, always=always, content=content))

    async def deny(self, ask: Ask, *, always: bool = False, reason: str = "") -> bool:
        """Reject a tool call, or decline an elicitation. A hub gives the agent the `reason`."""
        if not reason:
            return await self.answer(ask, asks.denial(ask, always=always))
        if always or not (self.is_hub and ask.session_id):
            raise ValueError("A reason needs a hub's session, and does not go with `always`.")
        params = {"sessionId": ask.session_id, "prompt": [{"type": "text", "text": reason}]}
        try:
            await self.request("_acphub/submit", params | meta(turn=unique_id(), denies=ask.id))
        except RpcError as error:
            if error.reason == "answered":
                return False
            raise
        return True

    async def answer(self, ask: Ask, result: Json) -> bool:
        """Answer with an ACP response. Returns False if the question is known to be settled."""
        if fault := permissions.fault_in(result, ask.method, ask.params):
            raise ValueError(f"Cannot answer so: {fault}.")
        if ask.id in self._channel.asks:
            self._channel.respond(ask.id, result)
            return True
        if not self.is_hub:
            return False
        try:
            await self.request("_acphub/answer", {"ask": ask.id, "result": result})
        except RpcError as error:
            if error.code == Code.NOT_FOUND:
                return False
            raise
        return True

    async def settled(self, ask: Ask) -> None:
        """Wait until a question from a stream is answered, by anyone, or withdrawn."""
        await self._channel.settled(ask.id)

    @overload
    async def request(self, method: str, params: object = ...) -> Json: ...
    @overload
    async def request(self, method: str, params: object, kind: type[T]) -> T: ...
    async def request(self, method: str, params: object = None, kind: Any = Json) -> Any:
        """Call any method, and decode its result as `kind`: a msgspec type."""
        return await self._channel.request(method, {} if params is None else params, kind)

    async def notify(self, method: str, params: object) -> None:
        """Send any notification."""
        self._channel.notify(method, params)

    async def pages(
        self, method: str, params: Json, key: str, kind: type[T]
    ) -> AsyncIterator[list[T]]:
        """The list under `key` in each page of a reply, following `nextCursor`."""
        following: Json | None = params
        while following is not None:
            reply = await self.request(method, following, dict[str, Raw])
            items, following = split_page(reply, params, key, kind)
            yield items

    def _capabilities(self) -> Json:
        return (self.server.get("agentCapabilities") or {}).get("sessionCapabilities") or {}
