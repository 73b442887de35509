"""An agent process, run by a keeper so that it outlives the hub."""

import asyncio
import errno
import importlib.util
import logging
import marshal
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

from msgspec import Struct

from acphub.agents.keeper import wire
from acphub.agents.keeper.tree import Tree
from acphub.agents.link import ANSWER_SECONDS, KeeperLink, connect, spawn_keeper
from acphub.agents.registry import AgentUnavailable, Launch
from acphub.agents.secret_values import suspects_in_env
from acphub.protocol.text import printable
from acphub.system import platforms, timeouts

log = logging.getLogger(__name__)

#: How long a keeper waits for a hub, unless $ACPHUB_KEEPER_TIMEOUT has other seconds.
UNCLAIMED_SECONDS = 600
# Acknowledging wakes the keeper, so it waits until this much of the window is used.
_ACK_BYTES = wire.WINDOW // 16
_STDERR_LINES = 20
_RETRY_SECONDS = 0.1
# A file beside the keeper's socket, with the time of the agent's first prompt.
_PROMPTED_SUFFIX = ".prompted"
# Stands in for that time where the file is lacking, as after an upgrade.
_USUAL_START_SECONDS = 10


class Exit(Struct, frozen=True):
    """How an agent ended. With neither `code` nor `signal`, its keeper was lost."""

    code: int | None
    signal: int | None
    #: The end of its stderr, with secrets masked.
    stderr: str
    #: Why it was stopped, if the hub did not ask for that.
    reason: str = ""

    def describe(self) -> str:
        """The rest of a sentence that starts with the agent's name."""
        if self.reason:
            what = f"was stopped because {self.reason}"
        elif self.signal is not None:
            names = {known.value: known.name for known in signal.Signals}
            what = f"was killed by {names.get(self.signal, f'signal {self.signal}')}"
        else:
            what = f"exited with code {self.code}"
        if lines := printable(self.stderr).strip().splitlines()[-_STDERR_LINES:]:
            return "\n  ".join([f"{what}. The end of its stderr:", *lines])
        return f"{what}."


class Listener(Protocol):
    """Takes what one agent process does."""

    def output(self, data: bytes) -> None:
        """The agent's stdout, in order, cut anywhere."""

    def exited(self, exit: Exit) -> None:
        """Called once, after the last output, when the whole process tree has ended."""


class AgentProcess:
    """The hub's handle on one agent. It ends with `release` after the exit, or with `detach`."""

    def __init__(self, directory: Path, id: str, offset: int, listener: Listener) -> None:
        self.id = id
        self.pid = 0
        #: The highest mark of a line that the keeper got whole, and so passes to the agent.
        self.delivered = 0
        #: The agent takes no more input. An earlier hub may have begun to stop it.
        self.stopping = False
        self._stem = str(directory.resolve() / id)
        self._socket = Path(self._stem + wire.SOCKET_SUFFIX)
        self._remains = Path(self._stem + wire.REMAINS_SUFFIX)
        self._prompted = Path(self._stem + _PROMPTED_SUFFIX)
        self._listener = listener
        self._link: KeeperLink | None = None
        self._received = self._committed = self._acknowledged = offset
        self._done = asyncio.Event()
        self._ending: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, directory: Path, launch: Launch, cwd: str, listener: Listener) -> Self:
        """Start an agent in `cwd`. Raises AgentUnavailable."""
        self = cls(directory, os.urandom(8).hex(), 0, listener)
        try:
            start = _start_payload(self._stem, launch, cwd)
            self._link = await KeeperLink.over(await asyncio.to_thread(spawn_keeper, self._socket))
            self._link.send(wire.START, 0, start)
            if (hello := await self._link.hello()) is None:
                await self._clear_away()
                raise AgentUnavailable("its keeper did not answer")
        except (AgentUnavailable, OSError, ValueError) as error:
            self.release()
            self._socket.unlink(missing_ok=True)
            raise AgentUnavailable(f"Cannot start {launch.name}: {error}.") from error
        except asyncio.CancelledError:
            self.release()
            raise
        self._follow(hello, b"")
        return self

    @classmethod
    async def adopt(cls, directory: Path, id: str, offset: int, listener: Listener) -> Self | None:
        """Take over an earlier hub's agent, with its output from byte `offset`.

        The listener is first called after this returns. None means that the keeper is gone or
        cannot go on from there; whatever it left running has then been ended.
        """
        self = cls(directory, id, offset, listener)
        hello, remains = await self._find()
        if hello and hello.first <= offset <= hello.end:
            self._follow(hello, remains)
            return self
        if hello:
            log.warning("Keeper %s holds other output than the journal needs; ending it.", id)
        await self._clear_away()
        return None

    def send(self, line: bytes, mark: int = 0) -> None:
        """Send one whole line. The agent gets all of it or, if the hub dies first, none."""
        if mark and not self.delivered:
            with suppress(OSError):
                self._prompted.write_text(str(platforms.process_clock()))
        self._tell(wire.INPUT, mark, line)
        self.delivered = max(self.delivered, mark)

    @property
    def has_sent_all(self) -> bool:
        """The keeper gets every line sent so far, even if the hub dies now."""
        return bool(self._link and self._link.has_sent_all)

    def conceal(self, label: str, secret: str) -> None:
        """Show `[label]` in place of `secret` in the exit's stderr, also to later hubs."""
        if secret:
            self._tell(wire.CONCEAL, 0, f"{label}\0{secret}".encode())

    def acknowledge(self, offset: int) -> None:
        """The output before `offset` is committed, so the keeper need not hold it."""
        self._committed = max(self._committed, offset)
        self._acknowledge_if_due()

    async def own_work(self) -> list[str]:
        """The names of the programs that the agent has started and left running, such as a server
        or a build. Its helpers and MCP servers are left out."""
        return await asyncio.to_thread(self._find_work) if self.delivered else []

    def _find_work(self) -> list[str]:
        import psutil

        from acphub.agents.work import running_work

        try:
            prompted_at = float(self._prompted.read_text())
        except (OSError, ValueError):
            try:
                prompted_at = platforms.started_at(psutil.Process(self.pid)) + _USUAL_START_SECONDS
            except psutil.Error:
                return []
        return running_work(self._stem, self.pid, prompted_at)

    async def stop(self) -> None:
        """Close stdin, then end the process tree. Returns after the listener has the exit."""
        self.stopping = True
        self._tell(wire.STOP)
        try:
            async with timeouts.timeout(ANSWER_SECONDS):
                await self._done.wait()
        except TimeoutError:
            log.warning("Keeper %s does not answer; ending it.", self.id)
            await asyncio.to_thread(Tree(self._stem, session=self.pid).end)
            await self._done.wait()
        if self._ending:
            await asyncio.wait([self._ending])

    def release(self) -> None:
        """The exit is committed, so the keeper may go."""
        self._tell(wire.RELEASE)
        self._remains.unlink(missing_ok=True)
        self._prompted.unlink(missing_ok=True)
        self.detach()

    def detach(self) -> None:
        """Leave the agent running for the next hub. The listener hears no more."""
        if self._ending and not self._done.is_set():
            self._ending.cancel()
        self._done.set()
        self._hang_up()

    def _tell(self, kind: int, number: int = 0, payload: bytes = b"") -> None:
        if self._link:
            self._link.send(kind, number, payload)

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _output(self, data: bytes) -> None:
        self._received += len(data)
        self._acknowledge_if_due()
        self._listener.output(data)

    def _acknowledge_if_due(self) -> None:
        if self._committed > self._acknowledged <= self._received - _ACK_BYTES:
            self._acknowledged = self._committed
            self._tell(wire.ACK, self._committed)

    async def _find(self) -> tuple[wire.Hello | None, bytes]:
        """The hello of the living keeper, else that of its remains, with the output in them."""
        self._hang_up()
        with suppress(FileNotFoundError, ConnectionError):
            self._link = await KeeperLink.over(connect(self._socket))
            try:
                if hello := await self._link.hello():
                    return hello, b""
            except asyncio.CancelledError:
                self._hang_up()
                raise
        self._hang_up()
        return await asyncio.to_thread(_read_remains, self._remains)

    def _follow(self, hello: wire.Hello, remains: bytes) -> None:
        self.pid, self.delivered = hello.pid, hello.delivered
        self.stopping |= hello.stopping
        if self._link and (hello.returncode is None or self._received < hello.end):
            self._acknowledged = self._committed
            self._link.attach(self._received, self._output, self._link_lost)
            self._tell(wire.ACK, self._committed)
            if self.stopping:
                self._tell(wire.STOP)
        else:
            self._ending = asyncio.create_task(self._finish(hello, remains))

    def _link_lost(self) -> None:
        self._ending = asyncio.create_task(self._ask_why())

    async def _ask_why(self) -> None:
        while True:
            try:
                hello, remains = await self._find()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):  # That says nothing of the keeper.
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                log.warning("Cannot reach keeper %s: %s", self.id, error)
                hello = None
            break
        if hello:
            self._follow(hello, remains)
        else:
            await self._clear_away()
            self._report(Exit(None, None, "", "its keeper process died"))

    async def _finish(self, hello: wire.Hello, remains: bytes) -> None:
        if unseen := remains[self._received - hello.first :]:
            self._output(unseen)
        code = hello.returncode or 0
        stderr, reason = hello.stderr.decode(errors="replace"), hello.reason.decode()
        self._report(Exit(code if code >= 0 else None, -code if code < 0 else None, stderr, reason))

    def _report(self, exit: Exit) -> None:
        if not self._done.is_set():
            self._done.set()
            self._listener.exited(exit)

    async def _clear_away(self) -> None:
        """Do what a lost keeper would have done. The files go last: they say that work is left."""
        self._hang_up()
        await asyncio.to_thread(Tree(self._stem, session=self.pid or None).end)
        for path in self._socket.parent.glob(f"{self.id}.*"):
            path.unlink(missing_ok=True)


class _Deaf:
    def output(self, data: bytes) -> None:
        pass

    def exited(self, exit: Exit) -> None:
        pass


def keeper_ids(directory: Path) -> list[str]:
    """The keepers that are running, or have left something behind."""
    return sorted({path.name.partition(".")[0] for path in directory.glob("[0-9a-f]*.*")})


async def stop_unclaimed(directory: Path, id: str) -> None:
    """End a keeper, and its agent, that no session needs."""
    process = AgentProcess(directory, id, 0, _Deaf())
    hello, remains = await process._find()
    if hello is None:
        await process._clear_away()
        return
    process._received = hello.end
    process._follow(hello, remains)
    await process.stop()
    process.release()


def _start_payload(stem: str, launch: Launch, cwd: str) -> bytes:
    """The launch, which may hold secrets and so goes on no command line and no disk."""
    psutil = importlib.util.find_spec("psutil")
    assert psutil and psutil.origin
    env = {**launch.env, wire.MARKER: stem}
    if "PWD" in env:  # A program that trusts it would leave its worktree for the client's folder.
        env["PWD"] = cwd
    return marshal.dumps(
        (
            [os.fsencode(argument) for argument in launch.argv],
            {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            os.fsencode(cwd),
            suspects_in_env(launch.env),
            float(os.environ.get("ACPHUB_KEEPER_TIMEOUT", UNCLAIMED_SECONDS)),
            str(Path(psutil.origin).parent.parent),
        )
    )


def _read_remains(path: Path) -> tuple[wire.Hello | None, bytes]:
    try:
        content = bytearray(path.read_bytes())
    except FileNotFoundError:
        return None, b""
    match wire.take_frame(content):
        case (wire.HELLO, wire.VERSION, payload):
            return wire.Hello.decode(payload), bytes(content)
    return None, b""
