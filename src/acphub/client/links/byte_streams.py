"""Links over a byte stream: the hub's Unix socket, ssh, and an agent's stdio."""

import asyncio
import os
import shlex
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import SplitResult, unquote

from acphub.client import local
from acphub.client.errors import NotRunning, Refused, Unreachable
from acphub.client.links.descriptor import Descriptor
from acphub.client.links.frames import Frame, StreamFrames
from acphub.home import Home

#: How `acphub pipe` exits when its hub was stopped on purpose, or cannot start.
PIPE_NOT_RUNNING = 68
PIPE_REFUSED = 69

_GRACE_SECONDS = 3
_STDERR_BYTES = 2000


class SocketLink:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._descriptor = Descriptor(connection.fileno())
        self._frames = StreamFrames()

    async def send(self, line: bytes) -> None:
        # `receive` reports the loss, after whatever the hub had still to say.
        with suppress(OSError):
            await self._descriptor.write(line)

    async def receive(self) -> list[Frame]:
        with suppress(OSError):
            if data := await self._descriptor.read(self._frames.wanted):
                return self._frames.feed(data)
        raise Unreachable("The hub closed the connection. See `acphub logs`.")

    async def close(self) -> None:
        self._socket.close()


async def dial_local(home: Home, after_loss: bool) -> SocketLink:
    return SocketLink(
        local.connect_if_running(home)
        or await asyncio.to_thread(local.connect_or_start, home, after_loss=after_loss)
    )


class ProcessLink:
    """A child that speaks ACP on stdio, in a process group of its own."""

    _own_group = True

    def __init__(self, command: Sequence[str], env: dict[str, str] | None = None) -> None:
        self._name = command[0]
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **(env or {})},
                start_new_session=self._own_group,
            )
        except OSError as error:
            raise Refused(
                f"Cannot run {self._name}: {error.strerror}. Install it, or give its full path."
            ) from error
        pipes = self._process.stdin, self._process.stdout, self._process.stderr
        self._pipes = [pipe for pipe in pipes if pipe]
        self._stdin, self._stdout, stderr = (Descriptor(pipe.fileno()) for pipe in self._pipes)
        self._frames = StreamFrames()
        self._stderr_end = b""
        self._stderr_reader = asyncio.create_task(self._keep_end(stderr))

    async def send(self, line: bytes) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the exit.
            await self._stdin.write(line)

    async def receive(self) -> list[Frame]:
        if data := await self._stdout.read(self._frames.wanted):
            return self._frames.feed(data)
        await self._exited()
        await asyncio.wait([self._stderr_reader], timeout=0.1)
        raise self._loss(self._process.poll(), self._stderr_end.decode(errors="replace").strip())

    async def close(self) -> None:
        self._pipes[0].close()
        self._pipes[1].close()
        try:
            await self._end()
        finally:
            self._stderr_reader.cancel()
            await asyncio.wait([self._stderr_reader])
            self._pipes[2].close()

    async def _end(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            await self._exited()
            # macOS answers EPERM for a group of which only zombies are left.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)
        await self._exited()

    async def _exited(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, _GRACE_SECONDS)

    async def _keep_end(self, stderr: Descriptor) -> None:
        while data := await stderr.read():
            self._stderr_end = (self._stderr_end + data)[-_STDERR_BYTES:]

    def _loss(self, code: int | None, stderr: str) -> Unreachable:
        ending = "closed its output" if code is None else f"exited with code {code}"
        return Unreachable(f"{self._name} {ending}.\n{stderr}".strip())


async def dial_command(command: Sequence[str], env: dict[str, str] | None) -> ProcessLink:
    return ProcessLink(command, env)


class SshLink(ProcessLink):
    """The user's ssh, running `acphub pipe` at the other end."""

    _own_group = False  # ssh asks for passwords on the terminal.

    async def _end(self) -> None:
        self._process.terminate()
        await self._exited()

    def _loss(self, code: int | None, stderr: str) -> Unreachable:
        if code == PIPE_NOT_RUNNING:
            return NotRunning(stderr)
        if code == PIPE_REFUSED:
            return Refused(stderr)
        if code in (126, 127):
            return Refused(
                f"{stderr}\nInstall acphub on that machine. If ssh's PATH lacks it, name it in "
                "the URL: ssh://host/~/.local/bin/acphub"
            )
        if code == 255:
            return Unreachable(f"ssh failed: {stderr}\nCheck that plain `ssh` reaches that host.")
        return Unreachable(f"The remote hub closed the connection. {stderr}".strip())


async def dial_ssh(url: SplitResult, after_loss: bool) -> SshLink:
    path = unquote(url.path)
    if path.startswith("/~/"):
        program = "~/" + shlex.quote(path[3:])
    else:
        program = shlex.quote(path) if path.strip("/") else "acphub"
    arguments = ["-T"]
    if url.port:
        arguments += ["-p", str(url.port)]
    if url.username:
        arguments += ["-l", unquote(url.username)]
    # Not `hostname`, which is lower case: the names in ssh's configuration have case.
    host = url.netloc.rpartition("@")[2].removesuffix(f":{url.port}").strip("[]")
    arguments += ["--", host, f"{program} pipe" + " --after-loss" * after_loss]
    # Ctrl-C cancels a turn, and must not take the link down before that is sent.
    script = f'trap "" INT; exec {os.environ.get("ACPHUB_SSH") or "ssh"} "$@"'
    return SshLink(["/bin/sh", "-c", script, "ssh", *arguments])
