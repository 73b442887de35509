"""The agent as its keeper sees it: a process and three pipes."""

import os

from acphub.system import platforms

from .light import signal
from .tree import Tree

#: The size that Linux gives a new pipe.
PIPE_BYTES = 64 << 10
_STDERR_HELD = 64 << 10
_STDERR_REPORTED = 4 << 10


class Child:
    """A running agent. A pipe's descriptor is -1 once it is closed."""

    def __init__(self, marker: str, argv: list[bytes], env: dict[bytes, bytes]) -> None:
        self._inherits_orphans = platforms.inherit_orphans()
        its_stdin, self.stdin = os.pipe()
        self.stdout, its_stdout = os.pipe()
        self.stderr, its_stderr = os.pipe()
        its_ends = (its_stdin, its_stdout, its_stderr)
        self.pid = _spawn(argv, env, its_ends)
        for fd in its_ends:
            os.close(fd)
        for fd in (self.stdin, self.stdout, self.stderr):
            os.set_blocking(fd, False)
        self.returncode: int | None = None
        self.unwritten = bytearray()
        self._tree = Tree(marker, self.pid, self._inherits_orphans)
        self._stderr_end = b""
        self._secrets: dict[bytes, bytes] = {}

    def write(self) -> None:
        """Pass on as much unwritten input as the pipe takes."""
        try:
            del self.unwritten[: os.write(self.stdin, self.unwritten)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.close_stdin()

    def close_stdin(self) -> None:
        self.unwritten.clear()
        if self.stdin >= 0:
            os.close(self.stdin)
            self.stdin = -1

    def resize_stdout(self, size: int) -> None:
        if self.stdout >= 0:
            platforms.resize_pipe(self.stdout, size)

    def read_stderr(self) -> None:
        try:
            data = os.read(self.stderr, PIPE_BYTES)
        except BlockingIOError:
            return
        self._stderr_end = (self._stderr_end + data)[-_STDERR_HELD:]
        if not data:
            os.close(self.stderr)
            self.stderr = -1

    def conceal(self, label: bytes, secret: bytes) -> None:
        self._secrets[secret] = b"[%s]" % label

    def last_words(self) -> bytes:
        """The end of stderr, without secrets. Masking comes first, so no cut leaves half of one."""
        text = self._stderr_end
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, self._secrets[secret])
        return text[-_STDERR_REPORTED:]

    def reap(self) -> bool:
        """Collect the agent and orphans that have exited. Returns whether any child remains."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.pid and self.returncode is None:
                self.returncode = os.waitstatus_to_exitcode(status)

    def note_descendants(self) -> None:
        """Call this before the agent exits, which elsewhere than on Linux hides whose they are."""
        if not self._inherits_orphans:
            self._tree.search()

    def end_tree(self) -> None:
        self.close_stdin()
        if self.reap() or not self._inherits_orphans:
            self._tree.end()
            self.reap()
        if self.returncode is None:  # Stuck in the kernel, with SIGKILL pending.
            self.returncode = -signal.SIGKILL
        if self.stderr >= 0:
            self.read_stderr()


def _spawn(argv: list[bytes], env: dict[bytes, bytes], streams: tuple[int, ...]) -> int:
    """Start a program in a session of its own. Raises OSError or ValueError.

    `posix_spawn` cannot make a session in Pythons built for old systems, such as conda's.
    """
    faults, report = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            for number, descriptor in enumerate(streams):
                os.dup2(descriptor, number)
            for ignored in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGHUP):
                signal.signal(ignored, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.execve(argv[0], argv, env)
        except (OSError, ValueError) as error:
            os.write(report, f"{getattr(error, 'errno', 0)} {error}".encode(errors="replace"))
        finally:
            os._exit(127)
    os.close(report)
    with open(faults, "rb") as pipe:
        code, _, text = pipe.read().decode().partition(" ")
    if code:
        os.waitpid(pid, 0)
        raise OSError(int(code), os.strerror(int(code))) if int(code) else ValueError(text)
    return pid
