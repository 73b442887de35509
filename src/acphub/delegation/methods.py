"""The methods behind `acphub mcp --control`.

A caller names its process, and the hub finds the session whose agent that runs under. So a server
that the user set up in the agent's own settings has the same limits as one that the hub gave it.
"""

import contextlib
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from msgspec import Meta, json

from acphub.hub.api import (
    Call,
    Connection,
    Hub,
    Order,
    Params,
    Session,
    errors,
    inside_client,
    new_session,
)
from acphub.protocol import delegation
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Policy
from acphub.store.records import OUTSIDE

_HOUR = 3600
_STARTS_MEMO = "child starts"
_ROLE = (
    "Another agent started this session and wrote the prompt below. It will read only your last "
    "message, so put your whole report there."
)


class _Caller(Params):
    pid: Annotated[int, Meta(ge=1, lt=2**31)]


class _Start(_Caller, kw_only=True):
    prompt: str
    agent: str | None = None
    name: str | None = None
    worktree: bool = False
    #: These two count only for an agent outside the hub. A session's child takes the session's.
    cwd: str
    policy: Policy | None = None


class _Child(_Caller):
    session: str


class _Prompt(_Child):
    prompt: str


class _Delegation:
    """The limits count by family: all that descends from one session that a person started.

    All that agents outside the hub start is one family.
    """

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._starting: Counter[str] = Counter()
        #: The time and the family of each start in the last hour.
        self._starts = json.decode(
            hub.store.memo(_STARTS_MEMO) or b"[]", type=list[tuple[float, str]]
        )

    async def caller(self, call: Call, params: _Caller) -> Json:
        session = self._session_above(call, params.pid)
        return {"sessionId": session and session.id}

    async def start(self, call: Call, params: _Start) -> Json:
        parent = self._session_above(call, params.pid)
        return {"sessionId": await self._hub.finish(self._start(call, parent, params))}

    async def prompt(self, call: Call, params: _Prompt) -> Json:
        parent = self._session_above(call, params.pid)
        child = self._child(parent, params.session)
        if not child.is_busy:
            self._check_room(child.record.lineage[-1])
        with _client_for(call, parent) as client:
            await _submit(child, params.prompt, client)
        return {"sessionId": child.id}

    async def cancel(self, call: Call, params: _Child) -> Json:
        parent = self._session_above(call, params.pid)
        child = self._child(parent, params.session)
        for turn in reversed(child.turns):
            child.cancel(turn.id, _label(parent))
        await child.journal.commit()
        return {"sessionId": child.id}

    async def _start(self, call: Call, parent: Session | None, params: _Start) -> str:
        lineage = [parent.id, *parent.record.lineage] if parent else [OUTSIDE]
        cwd = parent.record.cwd if parent else params.cwd
        policy = parent.record.run.policy if parent else params.policy or "ask"
        with self._place_in(lineage), _client_for(call, parent) as client:
            if parent:
                # The server's own environment is what the parent's agent made of this one.
                client.environment = parent.setup.own_environment
                # The work must not go to another endpoint than the one that its editor chose.
                client.logins = {parent.record.agent or "": parent.setup.logins}
            order = Order(client, cwd, {"cwd": cwd}, params.agent, params.name, policy)
            order = order._replace(lineage=lineage, worktree=params.worktree)
            child, _ = await new_session(self._hub, order)
            child.tell_agent(_ROLE)
            await _submit(child, params.prompt, client)
        if parent:
            parent.note(f"Started session {child.record.name or child.id} ({child.record.agent}).")
        return child.id

    @contextlib.contextmanager
    def _place_in(self, lineage: list[str]) -> Iterator[None]:
        """Holds one of the family's places while a session starts."""
        limits, family = self._hub.settings().limits, lineage[-1]
        if len(lineage) > limits.max_child_depth:
            raise errors.over_limit(
                f"Sessions that agents start go only {limits.max_child_depth} deep "
                "(limits.max_child_depth). Do this work yourself."
            )
        self._check_room(family)
        self._starts = [start for start in self._starts if start[0] > time.time() - _HOUR]
        if sum(each == family for _, each in self._starts) >= limits.max_children_an_hour:
            raise errors.over_limit(
                f"{limits.max_children_an_hour} sessions were started in the last hour, which is "
                "the limit (limits.max_children_an_hour). Prompt one of those."
            )
        self._starts.append((time.time(), family))
        self._hub.store.set_memo(_STARTS_MEMO, json.encode(self._starts))
        self._starting[family] += 1
        try:
            yield
        finally:
            self._starting -= Counter([family])

    def _check_room(self, family: str) -> None:
        limit = self._hub.settings().limits.max_children
        sessions = self._hub.sessions_in_use()
        at_work = sum(each.is_busy and each.record.lineage[-1:] == [family] for each in sessions)
        if at_work + self._starting[family] >= limit:
            raise errors.over_limit(
                f"{limit} sessions that agents started are at work, which is the limit "
                "(limits.max_children). Wait for one, or cancel it."
            )

    def _child(self, parent: Session | None, reference: str) -> Session:
        child = self._hub.resolve(reference)
        # Another session may have a looser policy, and a prompt would borrow it.
        if (parent.id if parent else OUTSIDE) not in child.record.lineage:
            raise errors.invalid(
                f"You did not start {errors.quoted(reference)}, so you can only read it."
            )
        return child

    def _session_above(self, call: Call, pid: int) -> Session | None:
        import psutil

        if not call.connection.visitor.local:
            return None
        agents = {each.agent_pid: each for each in self._hub.sessions_in_use()}
        try:
            above = [pid, *(each.pid for each in psutil.Process(pid).parents())]
        except psutil.Error:
            raise errors.invalid(f"The hub cannot see the calling process, {pid}.") from None
        return next((agents[each] for each in above if each in agents), None)


def _label(parent: Session | None) -> str:
    return f"session {parent.record.name or parent.id}" if parent else "an agent"


@contextlib.contextmanager
def _client_for(call: Call, parent: Session | None) -> Iterator[Connection]:
    with contextlib.closing(inside_client(_label(parent))) as client:
        client.environment = None if parent else call.connection.environment
        yield client


async def _submit(child: Session, text: str, client: Connection) -> None:
    params = {"sessionId": child.id, "prompt": [{"type": "text", "text": text}]}
    child.submit(secrets.token_hex(16), params, client)
    await child.journal.commit()


@contextlib.asynccontextmanager
async def open_delegation(hub: Hub) -> AsyncIterator[None]:
    methods = _Delegation(hub)
    hub.methods.add(delegation.CALLER)(methods.caller)
    hub.methods.add(delegation.START)(methods.start)
    hub.methods.add(delegation.PROMPT)(methods.prompt)
    hub.methods.add(delegation.CANCEL)(methods.cancel)
    yield
