"""JSON-RPC with one agent process."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

import msgspec

from acphub.agents.process import AgentProcess, Exit
from acphub.hub import errors
from acphub.hub.agent.masks import Masks, masked
from acphub.hub.agent.output import Other, Updates, sort, unreadable_response
from acphub.protocol import jsonrpc
from acphub.protocol.framer import Framer, Malformed, Oversized
from acphub.protocol.jsonrpc import Envelope, Json, RequestId, RpcError
from acphub.protocol.shapes import member
from acphub.protocol.text import printable
from acphub.system.timeouts import timeout

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_LOGGED_NOISE = 20
_STDERR_CHARACTERS = 1000
# Larger than any prompt's id, and than any id that an earlier hub gave the same agent.
_request_ids = itertools.count(time.time_ns() // 1000)


class Hung(RpcError):
    """The agent gave no answer in time, and was stopped."""


class Receiver(Protocol):
    """What takes an agent's output: its session, or before that the client that sets one up."""

    @property
    def awaits_person(self) -> bool: ...

    def reading(self, offset: int) -> None:
        """What follows, up to `read`, is the agent's output before `offset`."""

    def read(self) -> None: ...

    def updates(self, updates: Updates) -> None: ...

    def message(self, other: Other) -> None:
        """A request, a notification, or a response that no `Channel.call` waits for."""

    def unreadable(self, line: Malformed) -> None: ...

    def exited(self, exit: Exit) -> None: ...


class Forwarded(Protocol):
    """A client's request, which the agent knows by the hub's id for it."""

    client_id: RequestId | msgspec.UnsetType
    has_asked: bool


class Channel:
    """Requests to one agent, and its output in order. Each request is answered, also by an exit."""

    #: Set by whoever starts or adopts the agent.
    process: AgentProcess

    def __init__(self, name: str, receiver: Receiver, offset: int = 0) -> None:
        self.name = name
        self.receiver = receiver
        #: The agent's response to `initialize`.
        self.greeting: Json = {}
        self.login_hint = ""
        #: An editor had it started.
        self.is_for_editor = False
        #: By the hub's id for the request, for as long as each is open.
        self.forwarded: WeakValueDictionary[RequestId, Forwarded] = WeakValueDictionary()
        self.exit: Exit | None = None
        #: Bytes of output received, and how many of them are in whole lines.
        self.received = self.offset = offset
        self._framer = Framer()
        self._has_sent_cr = False
        self._messages = 0
        self._noise = 0
        self._masks: Masks = {}
        self._awaited: dict[RequestId, Callable[[Envelope], object]] = {}

    @property
    def program(self) -> str | None:
        """The agent's name for itself."""
        name = member(self.greeting, "agentInfo").get("name")
        return name if isinstance(name, str) else None

    @property
    def is_called(self) -> bool:
        return bool(self._awaited)

    def conceal(self, masks: Masks) -> None:
        """Mask these in the agent's error responses, and in its stderr."""
        self._masks |= masks
        for secret, label in masks.items():
            self.process.conceal(label, secret)

    def call(
        self,
        method: str,
        params: object,
        on_reply: Callable[[Envelope], object],
        origin: Forwarded | None = None,
    ) -> int:
        """Send a request. `on_reply` runs at the response's place in the agent's output."""
        request_id = next(_request_ids)
        if self.exit:
            on_reply(Envelope(error=self.exit_error().object))
        else:
            self._awaited[request_id] = on_reply
            if origin:
                self.forwarded[request_id] = origin
            self.process.send(jsonrpc.request(request_id, method, params))
        return request_id

    async def request(
        self, method: str, params: object, patience: float, then: Callable[[Json], T]
    ) -> T:
        """`then(result)`, run at the response's place in the output. Raises `RpcError`.

        An agent that is silent for `patience` seconds, and waits for nobody, is stopped.
        """
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def on_reply(reply: Envelope) -> None:
            if answer.done():
                return
            try:
                if reply.error:
                    raise RpcError.of(reply.error)
                answer.set_result(then(self._result(method, reply)))
            except Exception as error:
                answer.set_exception(error)

        self.call(method, params, on_reply)
        try:
            heard = -1
            while heard != self._messages or self.receiver.awaits_person:
                heard = self._messages
                with contextlib.suppress(TimeoutError):
                    async with timeout(patience):
                        await asyncio.wait([answer])
                if answer.done():
                    return answer.result()
        finally:
            answer.cancel()
        await self.process.stop()
        reason = f"it did not answer {method} within {patience:g} s"
        raise Hung(
            jsonrpc.Code.INTERNAL_ERROR,
            f"{self.describe_exit(reason)}\nCheck that its command speaks ACP on stdio "
            "(`acphub doctor`), or raise limits.start_seconds in config.toml.",
            reason="agent_unavailable",
        )

    def describe_exit(self, reason: str = "") -> str:
        assert self.exit is not None
        exit = msgspec.structs.replace(self.exit, reason=reason) if reason else self.exit
        return f"The agent {self.name} {exit.describe()}"

    def exit_error(self) -> RpcError:
        return errors.failed(self.describe_exit(), "agent_exited")

    def explained(self, error: RpcError) -> RpcError:
        """The agent's own error, with what to do if it asks for a login."""
        if error.code != jsonrpc.Code.AUTH_REQUIRED:
            return error
        hint = self.login_hint or "Log in as its own documentation says, then try again."
        message = f"The agent {self.name} needs a login: {error.message.rstrip('.')}. {hint}"
        if stderr := printable(self.exit.stderr).strip() if self.exit else "":
            message += f"\nThe end of its stderr:\n{stderr[-_STDERR_CHARACTERS:]}"
        return RpcError(error.code, message, error.data)

    def output(self, data: bytes) -> None:
        self._has_sent_cr = self._has_sent_cr or b"\r" in data
        lines = self._framer.feed(data)
        self.received += len(data)
        self._take(lines)

    def exited(self, exit: Exit) -> None:
        self._take(self._framer.finish())
        self.exit = exit
        awaited, self._awaited = self._awaited, {}
        for on_reply in awaited.values():
            on_reply(Envelope(error=self.exit_error().object))
        self.receiver.exited(exit)

    def _take(self, lines: list[bytes | Oversized]) -> None:
        self.offset = self.received - self._framer.buffered
        self.receiver.reading(self.offset)
        for found in sort(lines, strip_cr=self._has_sent_cr):
            try:
                self._route(found)
            except Exception:
                logger.exception("Failed on a message from the agent %s", self.name)
        self.receiver.read()

    def _route(self, found: Updates | Other | Malformed) -> None:
        if isinstance(found, Malformed):
            self._unreadable(found)
            return
        self._messages += 1
        if isinstance(found, Updates):
            self.receiver.updates(found)
            return
        if found.message.error:
            found.message.error = masked(found.message.error, self._masks)
        if found.message.method is None and found.message.id in self._awaited:
            self._awaited.pop(found.message.id)(found.message)
        else:
            self.receiver.message(found)

    def _unreadable(self, line: Malformed) -> None:
        self._noise += 1
        if self._noise <= _MAX_LOGGED_NOISE or self._noise.bit_count() == 1:
            # Not the line itself: it could hold a secret.
            logger.warning(
                "Skipped line %d that is not a message, of %d bytes, from the agent %s: %s",
                *(self._noise, line.size, self.name, line.reason[:200]),
            )
        self.receiver.unreadable(line)
        request_id = jsonrpc.leading_id(line)
        if request_id is None:
            return
        # Somebody waits for this message, and must not wait for ever.
        if b'"method"' in line.head:
            self.process.send(jsonrpc.refusal(line))
        elif b'"result"' in line.head or b'"error"' in line.head:
            self._route(unreadable_response(request_id, line))

    def _result(self, method: str, reply: Envelope) -> Json:
        try:
            result: Json = jsonrpc.decode_params(reply.result, Json)
        except RpcError:
            raise errors.failed(
                f"The agent {self.name} answered {method} with no object."
            ) from None
        return result
