"""A relay that is a command, on pipes."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

from acphub.protocol.framer import Framer
from acphub.protocol.limits import MIB
from acphub.stress.probes.wire import Fault, Message, ProbeLink, Wire

_GRACE_SECONDS = 2


class StdioProbeLink(Wire, ProbeLink):
    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None) -> None:
        super().__init__([])
        self._framer = Framer(limit=1024 * MIB)
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                env=environment,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            self._stderr.close()
            raise Fault("connect", f"cannot run {command[0]}: {error.strerror}") from error
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        self.pid = self._process.pid

    @property
    def wires(self) -> Sequence[Wire]:
        return [self]

    def fileno(self) -> int:
        return self._stdout.fileno()

    def read_into(self, buffer: memoryview) -> int:
        return os.readv(self.fileno(), [buffer])

    def decode(self, data: bytes, at: float) -> None:
        self.inbox += [Message(at, line) for line in self._framer.feed(data) if type(line) is bytes]
        if not data:
            self.ending = self._describe_end()

    def send(self, line: bytes, session_id: str | None) -> None:
        with suppress(BrokenPipeError):
            self._stdin.write(line)

    def close(self) -> None:
        self._stdin.close()
        self._stdout.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._stderr.close()

    def _describe_end(self) -> str:
        try:
            code = self._process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            return "closed its stdout"
        size = os.fstat(self._stderr.fileno()).st_size
        tail = os.pread(self._stderr.fileno(), 300, max(0, size - 300)).decode(errors="replace")
        said = tail.strip().rpartition("\n")[2]
        how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        return f"{how}: {said}" if said else f"{how} and no message"
