"""What a client must remember so that a lost link loses nothing. No I/O.

On a new link, `greeting` goes first, then `reloads`, and when those are answered, `resends`.
Prompts and new sessions are keyed on their way out, so the hub runs a repeated one once. Any other
request is repeated only if that is known to be harmless.
"""

import os
from dataclasses import dataclass, field
from itertools import count

from msgspec import UNSET, Raw

from acphub.client.params import Params, greets_as_hub, params_of
from acphub.protocol import jsonrpc
from acphub.protocol.addressing import session_of
from acphub.protocol.jsonrpc import (
    CANCEL_REQUEST,
    Envelope,
    Json,
    RequestId,
    cancelled_id,
)
from acphub.protocol.methods import traits_of
from acphub.protocol.permissions import ASK_METHODS, ask_of

_PROMPT = "session/prompt"
_LOAD = "session/load"
_KEPT_ANSWERS = 1000


def unique_id() -> str:
    return os.urandom(12).hex()


@dataclass(slots=True)
class _Request:
    method: str
    line: bytes
    params: Params | None
    cancelled: bool = False
    #: For a load: how far its replay has come.
    position: int | None = None

    @property
    def session_id(self) -> str | None:
        return self.params.session_id if self.params else None

    @property
    def is_replay(self) -> bool:
        """Version 2 asks for one in `session/resume`."""
        is_resume = self.method == "session/resume"
        return self.method == _LOAD or bool(
            is_resume and self.params and self.params.only("replayFrom")
        )


@dataclass(slots=True)
class _Session:
    setup: Json
    position: int
    #: False from a close until the next prompt.
    is_followed: bool = True


@dataclass(slots=True)
class Ledger:
    #: Added to `_meta.acphub` of `initialize`.
    options: Json
    is_hub: bool
    #: The client's `initialize` is unanswered, so it is not yet known what the server is.
    is_initializing: bool = False
    requests: dict[RequestId, _Request] = field(default_factory=dict)
    #: A hub's asks that the client has seen and not answered, with their sessions.
    open_asks: dict[RequestId, str | None] = field(default_factory=dict)
    #: The server's other open requests, which end with their link.
    open_requests: set[RequestId] = field(default_factory=set)
    #: What a hub has said that it repeats for this client's agents, and a new link must be told.
    logins: object = None
    _initialize: Params | None = None
    _sessions: dict[str, _Session] = field(default_factory=dict)
    _loads: dict[str, _Request] = field(default_factory=dict)
    _answers: dict[str, bytes] = field(default_factory=dict)
    #: Sessions with a cancel for another client's turn that the hub may not have read, and how
    #: far the client had followed each: a turn that starts later is not the one that it meant.
    unconfirmed_cancels: dict[str, int | None] = field(default_factory=dict)
    _numbers: "count[int]" = field(default_factory=count)
    _prefix: str = field(default_factory=unique_id)

    def own_id(self) -> str:
        """A request id that cannot be one of the client's."""
        return f"{self._prefix}-{next(self._numbers)}"

    def sending(self, message: Envelope, line: bytes) -> bytes | None:
        """Record a message of the client's. Returns what to send for it, if anything."""
        if message.id is UNSET:
            self._notifying(message)
            return line
        if message.method is None:
            return self._answering(message.id, line)
        params = params_of(message.params)
        if params and message.method == "initialize":
            self.is_initializing = True
            params.ours.pop("env", None)
            params.ours |= self.options
            line = jsonrpc.request(message.id, message.method, params.having())
        elif params and self.is_hub and (key := traits_of(message.method).key):
            params.ours.setdefault(key, unique_id())
            line = jsonrpc.request(message.id, message.method, params.having())
        request = self.requests[message.id] = _Request(message.method, line, params)
        if request.session_id and request.is_replay:
            self._loads[request.session_id] = request
        elif message.method in (_PROMPT, "session/close") and request.session_id in self._sessions:
            self._sessions[request.session_id].is_followed = message.method == _PROMPT
        return line

    def _notifying(self, message: Envelope) -> None:
        if message.method == CANCEL_REQUEST:
            if request := self.requests.get(cancelled_id(message)):
                request.cancelled = True
        elif message.method == "session/cancel" and (session_id := session_of(message.params)):
            # Naming the prompts later cannot hit a turn that has started in the meantime.
            prompts = self._prompts(session_id)
            for prompt in prompts:
                prompt.cancelled = True
            if self.is_hub and not prompts:
                session = self._sessions.get(session_id)
                self.unconfirmed_cancels[session_id] = session.position if session else None

    def _answering(self, request_id: RequestId, line: bytes) -> bytes | None:
        if request_id in self.open_asks:
            self._answers[ask_of(request_id)] = line
            if len(self._answers) > _KEPT_ANSWERS:
                del self._answers[next(iter(self._answers))]
        return line if self.withdrawn(request_id) or not self.is_hub else None

    def advanced(self, session_id: str, position: int) -> None:
        """The client has all of a session before `position`."""
        if load := self._loads.get(session_id):
            load.position = position
        if session := self._sessions.get(session_id):
            session.position = position
        elif not load:  # A prompt follows its session, loaded or not.
            self._sessions[session_id] = _Session({}, position)

    def answered(self, request_id: RequestId, result: Raw | None) -> None:
        """The client has the response to a request. An error has no `result`."""
        request = self.requests.pop(request_id, None)
        if request is None or request.params is None:
            return
        if request.session_id and self._loads.get(request.session_id) is request:
            del self._loads[request.session_id]
        if request.method == "initialize":
            self.is_initializing = False
        if result is None:
            return
        if request.method == "session/delete":
            self.forget(request.session_id)
        elif request.method == "initialize":
            self._initialize = request.params
            self.is_hub = greets_as_hub(result)
        elif traits_of(request.method).stream in ("makes", "opens") and (
            reply := params_of(result)
        ):
            self._opened(request.params, reply)

    def _opened(self, params: Params, reply: Params) -> None:
        session_id = reply.session_id or params.session_id
        position = reply.ours.get("position")
        is_followed = params.ours.get("follow") is not False
        if self.is_hub and is_followed and session_id and isinstance(position, int):
            setup = params.only("cwd", "mcpServers", "systemPrompt")
            setup["_meta"] = params.having()["_meta"]
            self._sessions[session_id] = _Session({"mcpServers": [], **setup}, position)

    def forget(self, session_id: str | None) -> None:
        self._sessions.pop(session_id or "", None)

    def asked(self, request_id: RequestId, request: Envelope) -> tuple[bool, bytes | None]:
        """For a request of the server's: whether it is new, and any answer that it missed."""
        if not (self.is_hub and request.method in ASK_METHODS):
            self.open_requests.add(request_id)
        elif request_id in self.open_asks or ask_of(request_id) in self._answers:
            return False, self._answers.get(ask_of(request_id))
        else:
            # A subagent's question is among its parent's.
            params = params_of(request.params)
            parent = params.ours.get("parent") if params else None
            self.open_asks[request_id] = parent or session_of(request.params)
        return True, None

    def withdrawn(self, request_id: RequestId) -> bool:
        """A request of the server's is over. Returns whether it was still open."""
        was_open = request_id in self.open_asks or request_id in self.open_requests
        self.open_asks.pop(request_id, None)
        self.open_requests.discard(request_id)
        return was_open

    def greeting(self) -> Json | None:
        """The parameters for `initialize` on a new link, once the client has made its own."""
        logins = {"logins": self.logins} if self.logins else {}
        return self._initialize.having(probe=False, **logins) if self._initialize else None

    def reloads(self) -> dict[str, Json]:
        """For each followed session, the parameters of the load that continues it."""
        return {
            session_id: {
                **session.setup,
                "sessionId": session_id,
                "_meta": session.setup.get("_meta", {})
                | {"acphub": self._continuation(session_id, session.position)},
            }
            for session_id, session in self._sessions.items()
            if (session.is_followed or self._prompts(session_id)) and session_id not in self._loads
        }

    def in_doubt(self) -> dict[RequestId, str]:
        """The methods of the unanswered requests that must not run twice."""
        return {
            request_id: request.method
            for request_id, request in self.requests.items()
            if not traits_of(request.method).is_repeatable
        }

    def resends(self) -> list[bytes]:
        """The unanswered requests and their cancels, in order."""
        lines = [
            jsonrpc.notification(
                "session/cancel",
                {"sessionId": session_id, "_meta": {"acphub": {"before": position}}},
            )
            for session_id, position in self.unconfirmed_cancels.items()
        ]
        for request_id, request in self.requests.items():
            if request.params and request.session_id and request.position is not None:
                request.params.ours.pop("lastBytes", None)
                rest = self._continuation(request.session_id, request.position)
                params = request.params.having(**rest, interrupted=True)
                lines.append(jsonrpc.request(request_id, request.method, params))
            else:
                lines.append(request.line)
            if request.cancelled:
                lines.append(jsonrpc.notification(CANCEL_REQUEST, {"requestId": request_id}))
        return lines

    def abandon(self) -> list[RequestId]:
        """Give up on the unanswered requests, and return their ids. Sessions stay followed."""
        abandoned = list(self.requests)
        self.is_initializing = False
        self.requests.clear()
        self._loads.clear()
        self.unconfirmed_cancels.clear()
        return abandoned

    def _continuation(self, session_id: str, position: int) -> Json:
        turns = [p.params.ours.get("turn") for p in self._prompts(session_id) if p.params]
        return {"position": position, "ownTurns": turns}

    def _prompts(self, session_id: str) -> list[_Request]:
        return [
            request
            for request in self.requests.values()
            if request.method == _PROMPT and request.session_id == session_id
        ]
