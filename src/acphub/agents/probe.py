"""Trying an agent out, without a hub."""

import asyncio
import tempfile
from pathlib import Path

from msgspec import Struct, field

from acphub.agents.process import AgentProcess, Exit
from acphub.agents.registry import AgentUnavailable, Launch
from acphub.protocol import jsonrpc
from acphub.protocol.framer import Framer
from acphub.protocol.jsonrpc import PROTOCOL_VERSION, Code, Envelope, Json, RpcError
from acphub.system import timeouts


class _Info(Struct):
    name: str = ""
    version: str = ""


class _Capabilities(Struct, rename="camel"):
    load_session: bool = False
    session_capabilities: Json = {}


class Greeting(Struct, rename="camel"):
    """What matters of an agent's response to `initialize`."""

    protocol_version: int
    agent_info: _Info | None = None
    agent_capabilities: _Capabilities = field(default_factory=_Capabilities)

    @property
    def restores_sessions(self) -> bool:
        able = self.agent_capabilities
        return able.load_session or able.session_capabilities.get("resume") is not None


class _Trial:
    process: AgentProcess

    def __init__(self) -> None:
        self.exit: Exit | None = None
        self.method = "initialize"
        self._framer = Framer()
        self._received = 0
        self._reply: asyncio.Future[Envelope | None] = asyncio.Future()

    async def request(self, method: str, params: Json) -> Envelope:
        """Raises RpcError, or EOFError if the agent exits."""
        self.method, self._reply = method, asyncio.Future()
        self.process.send(jsonrpc.request(method, method, params))
        if self.exit or (reply := await self._reply) is None:
            raise EOFError
        if reply.error:
            raise RpcError.of(reply.error)
        return reply

    def output(self, data: bytes) -> None:
        self._received += len(data)
        self.process.acknowledge(self._received)
        for message in map(jsonrpc.decode_envelope, self._framer.feed(data)):
            if isinstance(message, Envelope) and message.is_response and message.id == self.method:
                self._settle(message)

    def exited(self, exit: Exit) -> None:
        self.exit = exit
        self._settle(None)

    def _settle(self, reply: Envelope | None) -> None:
        if not self._reply.done():
            self._reply.set_result(reply)


async def probe(launch: Launch, cwd: str, seconds: float, *, open_session: bool) -> Greeting:
    """Start the agent, greet it and stop it. Raises AgentUnavailable.

    Most agents check their login only when a session opens. No prompt is ever sent.
    """
    trial = _Trial()
    with tempfile.TemporaryDirectory(prefix="acphub-probe-") as keepers:
        trial.process = await AgentProcess.start(Path(keepers), launch, cwd, trial)
        try:
            async with timeouts.timeout(seconds):
                return await _greet(trial, cwd, open_session)
        except EOFError:
            fault = "It {}"
        except TimeoutError:
            fault = f"It did not answer {trial.method} within {seconds:g} s, and then {{}}"
        except RpcError as error:
            if error.code == Code.AUTH_REQUIRED:
                raise AgentUnavailable(f"It needs a login. {launch.login_hint}".strip()) from None
            raise AgentUnavailable(f"Its {trial.method} failed: {error.message}") from None
        finally:
            await trial.process.stop()
            trial.process.release()
    assert trial.exit
    raise AgentUnavailable(fault.format(trial.exit.describe()))


async def _greet(trial: _Trial, cwd: str, open_session: bool) -> Greeting:
    reply = await trial.request("initialize", {"protocolVersion": PROTOCOL_VERSION})
    greeting = jsonrpc.decode_params(reply.result, Greeting)
    if greeting.protocol_version != PROTOCOL_VERSION:
        raise AgentUnavailable(
            f"It speaks ACP version {greeting.protocol_version}; acphub speaks {PROTOCOL_VERSION}."
        )
    if open_session:
        await trial.request("session/new", {"cwd": cwd, "mcpServers": []})
    return greeting
