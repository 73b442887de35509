"""The demo agent's ACP methods. It uses threads, as it starts faster without asyncio."""

import os
import signal
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain, islice
from threading import Thread

import msgspec

from acphub import __version__
from acphub.protocol import jsonrpc
from acphub.protocol.framer import Malformed
from acphub.protocol.jsonrpc import Code, Envelope, Json, RequestId, RpcError
from acphub.protocol.limits import MAX_PAGE_BYTES
from acphub.stress.demo import commands
from acphub.stress.demo.link import AgentEnd
from acphub.stress.demo.performer import Performer, usage
from acphub.stress.demo.session import Session
from acphub.stress.demo.turn import Cancelled, Turn
from acphub.stress.listing import listed_rows
from acphub.stress.pacing import Clock

_ID_SUFFIX = "-demo"
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "sessionCapabilities": {
        name: {} for name in ("list", "resume", "fork", "close", "delete", "title")
    },
}


class Params(msgspec.Struct, rename="camel"):
    """The parameters that the agent reads, of all methods."""

    session_id: str = ""
    cwd: str | None = None
    prompt: list[Json] = []
    mode_id: str = ""
    config_id: str = ""
    value: str | bool = ""
    title: str = ""
    cursor: str | None = None
    request_id: RequestId = None
    client_capabilities: Json = {}


class Agent:
    """Feed it lines with `receive`. It writes its own through `write`, from several threads."""

    def __init__(self, write: Callable[[bytes], object], clock: Clock | None = None) -> None:
        self._link = AgentEnd(write)
        self._clock = clock or Clock()
        self._performer = Performer()
        self._sessions: dict[str, Session] = {}
        self._deleted: set[str] = set()
        self._turns: dict[str, Turn] = {}
        self._threads: list[Thread] = []
        self._opening: dict[str, Callable[[Params], Session]] = {
            "session/new": self._new,
            "session/load": self._load,
            "session/resume": self._resume,
            "session/fork": self._fork,
        }
        self._methods: dict[str, Callable[[Params], Json | None]] = {
            "initialize": self._initialize,
            "session/list": self._list,
            "session/cancel": self._cancel,
            "session/close": self._cancel,
            "session/delete": self._delete,
            "session/set_mode": self._set_mode,
            "session/set_config_option": self._set_option,
            "session/set_title": self._set_title,
            jsonrpc.CANCEL_REQUEST: self._cancel_request,
            "_demo/ping": lambda _: None,
        }

    def receive(self, line: bytes) -> None:
        message = jsonrpc.decode_envelope(line)
        if isinstance(message, Malformed):
            self._link.send(jsonrpc.refusal(message))
        elif message and message.is_response:
            self._link.deliver(message)
        elif message:
            try:
                self._dispatch(message)
            except RpcError as error:
                if message.id is not msgspec.UNSET:
                    self._link.send(jsonrpc.error_response(message.id, error))

    def close(self) -> None:
        """Cancel the turns, and wait for their ends."""
        for turn in list(self._turns.values()):
            turn.cancel()
        for thread in self._threads:
            thread.join()

    def _dispatch(self, message: Envelope) -> None:
        method = message.method or ""
        if method not in self._methods and method not in (*self._opening, "session/prompt"):
            raise RpcError(Code.METHOD_NOT_FOUND, f"Method not found: {method}")
        params = jsonrpc.decode_params(message.params, Params)
        if message.id is msgspec.UNSET:
            if method in self._methods:
                self._methods[method](params)
        elif method == "session/prompt":
            self._start_turn(message.id, params)
        elif method in self._opening:
            session = self._opening[method](params)
            self._sessions[session.id] = session
            named = {} if session.id == params.session_id else {"sessionId": session.id}
            self._link.send(jsonrpc.response(message.id, named | session.state()))
            self._notify(
                session, "available_commands_update", availableCommands=commands.available()
            )
        else:
            self._link.send(jsonrpc.response(message.id, self._methods[method](params) or {}))

    def _notify(self, session: Session, kind: str, **fields: object) -> None:
        params = {"sessionId": session.id, "update": {"sessionUpdate": kind, **fields}}
        self._link.send(jsonrpc.notification("session/update", params))

    def _session(self, params: Params) -> Session:
        if params.session_id not in self._sessions:
            raise RpcError(Code.NOT_FOUND, f"No session {params.session_id!r}")
        return self._sessions[params.session_id]

    def _initialize(self, params: Params) -> Json:
        elicitation = params.client_capabilities.get("elicitation")
        self._performer.client_fills_forms = isinstance(elicitation, dict) and (
            elicitation.get("form") is not None
        )
        return {
            "protocolVersion": jsonrpc.PROTOCOL_VERSION,
            "agentCapabilities": _CAPABILITIES,
            "authMethods": [],
            "agentInfo": {"name": "acphub-demo", "title": "Demo agent", "version": __version__},
        }

    def _new(self, params: Params) -> Session:
        return Session(_new_id(), _folder(params))

    def _resume(self, params: Params) -> Session:
        # There is no model, and so no context to lose: a session of an earlier process goes on.
        known = self._sessions.get(params.session_id)
        if not known and _is_ours(params.session_id) and params.session_id not in self._deleted:
            return Session(params.session_id, _folder(params))
        return self._session(params)

    def _load(self, params: Params) -> Session:
        session = self._resume(params)
        lines = chain.from_iterable(replay(session.id) for replay in session.history)
        while batch := b"".join(islice(lines, 64)):
            self._link.send(batch)
        return session

    def _fork(self, params: Params) -> Session:
        source = self._resume(params)
        history, settings = list(source.history), dict(source.settings)
        return replace(
            source, id=_new_id(), cwd=_folder(params), history=history, settings=settings
        )

    def _list(self, params: Params) -> Json:
        cursor = params.cursor or "0"
        if not (cursor.isdecimal() and len(cursor) < 10):
            raise RpcError(Code.INVALID_PARAMS, "That cursor did not come from session/list.")
        rows: Iterable[bytes] = [
            msgspec.json.encode(
                {"sessionId": session.id, "cwd": session.cwd, "title": session.title}
            )
            for session in self._sessions.values()
            if params.cwd in (None, session.cwd)
        ]
        if (big := self._performer.big_list) and params.cwd is None:
            rows = chain(listed_rows(big.count, big.size), rows)
        page: list[msgspec.Raw] = []
        size = 0
        for row in islice(rows, int(cursor), None):
            size += len(row) + 1
            if page and size > MAX_PAGE_BYTES:
                return {"sessions": page, "nextCursor": str(int(cursor) + len(page))}
            page.append(msgspec.Raw(row))
        return {"sessions": page}

    def _cancel(self, params: Params) -> None:
        if turn := self._turns.get(self._session(params).id):
            turn.cancel()

    def _cancel_request(self, params: Params) -> None:
        for turn in list(self._turns.values()):
            if turn.request_id == params.request_id:
                turn.cancel()

    def _delete(self, params: Params) -> None:
        if params.session_id in self._sessions:
            self._cancel(params)
            del self._sessions[params.session_id]
        self._deleted.add(params.session_id)

    def _set_mode(self, params: Params) -> None:
        session = self._session(params)
        session.configure("mode", params.mode_id)
        self._notify(session, "config_option_update", configOptions=session.config_options())

    def _set_option(self, params: Params) -> Json:
        session = self._session(params)
        session.configure(params.config_id, params.value)
        if params.config_id == "mode":
            self._notify(session, "current_mode_update", currentModeId=params.value)
        return {"configOptions": session.config_options()}

    def _set_title(self, params: Params) -> Json:
        self._session(params).title = params.title
        return {"title": params.title}

    def _start_turn(self, request_id: RequestId, params: Params) -> None:
        session = self._session(params)
        if session.id in self._turns:
            message = "A turn is already running in this session. Wait for it, or cancel it."
            raise RpcError(Code.INVALID_REQUEST, message)
        turn = self._turns[session.id] = Turn(request_id, session, self._link, self._clock)
        thread = Thread(target=self._run_turn, args=(turn, params.prompt))
        self._threads = [*filter(Thread.is_alive, self._threads), thread]
        thread.start()

    def _run_turn(self, turn: Turn, blocks: list[Json]) -> None:
        for block in blocks:
            turn.remember({"sessionUpdate": "user_message_chunk", "content": block})
        prompt = "\n".join(str(block["text"]) for block in blocks if "text" in block)
        try:
            self._performer.perform(turn, prompt)
        except Cancelled:
            answer = _ending(turn, prompt, "cancelled")
        except RpcError as error:
            answer = jsonrpc.error_response(turn.request_id, error)
        else:
            answer = _ending(turn, prompt, "end_turn")
        del self._turns[turn.session.id]
        self._link.send(answer)


def _ending(turn: Turn, prompt: str, reason: str) -> bytes:
    used = usage(turn, prompt)
    turn.session.context_tokens = min(used["totalTokens"], 150_000)
    meta = {"demo": {"updates": turn.updates_sent}}
    return jsonrpc.response(turn.request_id, {"stopReason": reason, "usage": used, "_meta": meta})


def _new_id() -> str:
    # The random part comes first, so that a short prefix names a session.
    return f"{os.urandom(8).hex()}{_ID_SUFFIX}"


def _is_ours(session_id: str) -> bool:
    return session_id.endswith(_ID_SUFFIX)


def _folder(params: Params) -> str:
    if not params.cwd or not os.path.isabs(params.cwd):
        raise RpcError(Code.INVALID_PARAMS, "cwd must be an absolute path.")
    return params.cwd


def serve_stdio() -> None:
    """Serve one client, until it closes stdin or stops reading."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    output = sys.stdout.fileno()

    def write(lines: bytes) -> None:
        while lines:
            lines = lines[os.write(output, lines) :]

    agent = Agent(write)
    for line in sys.stdin.buffer:
        agent.receive(line)
    agent.close()
