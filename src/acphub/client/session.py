"""One session, as the Python client holds it."""

import os
from typing import Any

import msgspec

from acphub.client.asks import Ask
from acphub.client.changes import all_changes, whole_patch
from acphub.client.content import Content, to_blocks
from acphub.client.delivery.channel import Began
from acphub.client.delivery.ledger import unique_id
from acphub.client.errors import Unreachable
from acphub.client.streams import Detail, Sorters, Stream, Turn
from acphub.protocol import permissions
from acphub.protocol.changes import APPLY, UNDO, Changes, Undone, Written
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.rows import BUILT_IN_POLICIES, Policy


class Opened(msgspec.Struct, rename="camel"):
    """The result of making, loading or forking a session."""

    session_id: str | None = None
    modes: Json | None = None
    config_options: list[Json] | None = None


class Session:
    """Made by `Client.new_session` and `Client.load_session`.

    Read one of its streams at a time. To send prompts while reading `updates`, use `submit`.
    """

    def __init__(self, sorters: Sorters, session_id: str, cwd: str, opened: Opened) -> None:
        self.id = session_id
        self.cwd = cwd
        #: ACP's `modes` and `configOptions`, as of the last response that had them.
        self.modes = opened.modes
        self.config_options = opened.config_options or []
        self._sorters = sorters
        self._channel = sorters.channel
        self._sorter = sorters.of(session_id)
        self._updates = Stream(self._sorter, Detail())

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    def prompt(
        self,
        *content: Content,
        now: bool = False,
        from_summary: bool = False,
        events: bool = False,
        untyped: bool = False,
        denies: Ask | None = None,
    ) -> Turn:
        """Send a prompt now, and return its turn to iterate over.

        On a hub it waits in the queue while another turn runs. With `now` it joins that turn where
        the agent can, and otherwise cancels it and goes first. `from_summary` lets an agent that
        has lost its context go on from a summary. With `denies`, a hub denies that question and
        gives the agent this prompt as the reason.
        """
        turn = Turn(self._sorter, Detail(events, untyped), unique_id())
        params = self._prompt_params(content, turn.id, now, from_summary, denies)
        request_id = self._channel.start("session/prompt", params, self._sorter.finisher(turn.id))
        self._sorter.streams[turn.id] = turn
        if self._channel.is_hub:
            turn._cancel = lambda: self._channel.cancel(request_id)
        else:
            turn._cancel = self._cancel
            self._sorter.backlog.mark(Began(turn.id))
        return turn

    async def submit(self, *content: Content, now: bool = False, from_summary: bool = False) -> str:
        """Put a prompt in a hub's queue, and return the turn's id without waiting for it."""
        turn_id = unique_id()
        params = self._prompt_params(content, turn_id, now, from_summary)
        await self._request("_acphub/submit", **params)
        return turn_id

    async def resume(self) -> list[str]:
        """Let the prompts run that were held after a failure or a stop. Returns their ids."""
        turns: list[str] = (await self._request("_acphub/resume"))["turns"]
        return turns

    async def move(self, cwd: str | os.PathLike[str]) -> None:
        """Have a hub's session work in another folder, an absolute path on the hub's machine."""
        await self._request("_acphub/configure", cwd=os.fspath(cwd))
        self.cwd = os.fspath(cwd)

    def updates(self, *, events: bool = False, untyped: bool = False) -> Stream:
        """All that happens in the session, whoever prompts it, apart from turns that you hold."""
        self._updates._detail = Detail(events, untyped)
        if self._channel.is_hub:  # Try again after an earlier loss.
            self._sorter.backlog.remove(Unreachable)
            self._channel.connection.wake()
        return self._updates

    async def cancel(self) -> None:
        """Cancel the running turn."""
        self._cancel()

    async def set_mode(self, mode_id: str) -> None:
        await self._request("session/set_mode", modeId=mode_id)
        if self.modes:
            self.modes["currentModeId"] = mode_id

    async def set_option(self, option_id: str, value: str | bool) -> None:
        """Set one of `config_options`, such as the model."""
        kind = {"type": "boolean"} if isinstance(value, bool) else {}
        method = "session/set_config_option"
        result = await self._request(method, configId=option_id, value=value, **kind)
        self.config_options = result.get("configOptions") or self.config_options

    async def set_policy(self, policy: Policy) -> None:
        """Have permission requests answered by rule."""
        if self._channel.is_hub:
            await self._request("_acphub/configure", policy=policy)
        elif policy not in BUILT_IN_POLICIES:
            choices = ", ".join(BUILT_IN_POLICIES)
            raise RpcError(Code.INVALID_PARAMS, f"Without a hub, choose a policy from {choices}.")
        else:
            self._sorter.decide = lambda ask: self._apply(policy, ask)

    async def set_title(self, title: str) -> None:
        await self._request("session/set_title", title=title)

    async def rename(self, name: str) -> None:
        """Give a hub's session a name to use in place of its id. An empty one removes it."""
        await self._request("_acphub/configure", name=name)

    async def fork(
        self,
        *,
        name: str | None = None,
        agent: str | None = None,
        turn: int | None = None,
        brief: str | None = None,
        policy: Policy | None = None,
        worktree: bool = False,
    ) -> "Session":
        """A new session that goes on from this one, or on a hub from the end of its `turn`.

        The agent copies its context where it can. Another `agent` gets `brief`, by default the
        one that `brief()` returns.
        """
        ours = meta(
            name=name, agent=agent, turn=turn, brief=brief, policy=policy, worktree=worktree or None
        )
        params = {"sessionId": self.id, "cwd": self.cwd, "mcpServers": [], **ours}
        opened = await self._channel.request("session/fork", params, Opened)
        session = Session(self._sorters, opened.session_id or "", self.cwd, opened)
        if worktree:
            info = await self._channel.request(
                "_acphub/info", {"session": session.id}, dict[str, Any]
            )
            session.cwd = info["session"]["cwd"]
        return session

    async def brief(self, *, turn: int | None = None) -> str:
        """What an agent that takes over this session of a hub's is told of it."""
        return str((await self._request("_acphub/brief", turn=turn))["brief"])

    async def close(self) -> None:
        """End all work in the session, and stop its agent. A hub keeps the history."""
        await self._request("session/close", **(meta(all=True) if self._channel.is_hub else {}))

    async def delete(self, *, force: bool = False) -> None:
        """Without `force`, a hub refuses while the session's worktree has work of its own."""
        await self._request("session/delete", **meta(force=force or None))

    async def changes(self, *paths: str, turn: int | None = None) -> Changes:
        """The files that the session, or its turn number `turn`, changed in a git repository."""
        return await all_changes(self._channel, self._scope(paths, turn))

    async def diff(self, *paths: str, turn: int | None = None) -> bytes:
        """Those changes, as a patch that `git apply` takes."""
        return await whole_patch(self._channel, self._scope(paths, turn))

    async def undo(self, *paths: str, turn: int | None = None, force: bool = False) -> Undone:
        """Put back what the last turn changed, or all from `turn` on. A second takes that back."""
        return await self._channel.request(
            UNDO, self._scope(paths, turn) | {"force": force}, Undone
        )

    async def apply(self) -> Written:
        """Bring the changes in the session's worktree into the main checkout."""
        return await self._channel.request(APPLY, {"sessionId": self.id}, Written)

    def _scope(self, paths: tuple[str, ...], turn: int | None) -> Json:
        return {"sessionId": self.id, "paths": paths, "turn": turn}

    async def _request(self, method: str, /, **params: object) -> Json:
        return await self._channel.request(method, {"sessionId": self.id, **params}, dict[str, Any])

    def _prompt_params(
        self,
        content: tuple[Content, ...],
        turn: str,
        now: bool,
        from_summary: bool,
        denies: Ask | None = None,
    ) -> Json:
        params = {
            "sessionId": self.id,
            "prompt": [block for part in content for block in to_blocks(part)],
        }
        if not self._channel.is_hub:
            return params
        flags = {"now": now or None, "fromSummary": from_summary or None}
        return params | meta(turn=turn, denies=denies and denies.id, **flags)

    def _cancel(self) -> None:
        self._channel.notify("session/cancel", {"sessionId": self.id})
        # ACP has the client answer its open requests. A hub does that itself.
        for ask, _ in [] if self._channel.is_hub else list(self._channel.asks.values()):
            if ask.session_id == self.id:
                self._channel.respond(ask.id, permissions.cancelled(ask.method))

    def _apply(self, policy: Policy, ask: Ask) -> bool:
        from acphub.rules import named, policies, requests  # With a hub, nothing needs them.

        question = requests.Question(ask.method, ask.params)
        if found := policies.decide([policy], question, {}, named.Place(self.cwd, "", str)):
            self._channel.respond(ask.id, found.result)
        return found is not None


def meta(**fields: object) -> Json:
    """`_meta.acphub` with those of `fields` that are set."""
    given = {name: value for name, value in fields.items() if value is not None}
    return {"_meta": {"acphub": given}} if given else {}
