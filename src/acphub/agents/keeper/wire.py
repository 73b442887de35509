"""What the hub and a keeper say on their socket.

The hub sends frames. The keeper sends one HELLO frame and then, once attached, the agent's stdout
as it is. When the agent has exited and all is sent, the keeper hangs up; the next HELLO has the
exit. A new hub adopts old keepers, so any change here needs a new VERSION beside the old one.
"""

import struct

VERSION = 1

#: Output that the keeper holds unacknowledged before the agent has to wait.
WINDOW = 4 << 20
#: The window stretches this far for one unfinished line: past the longest that the hub accepts.
STRETCHED_WINDOW = (64 << 20) + WINDOW

#: Names the keeper in its own environment, its agent's, and so in all that the agent starts. The
#: value is a path, so that a hub on a copy of the home never takes the original's processes.
MARKER = "ACPHUB_KEEPER"
#: An argument on every keeper's command line.
TITLE = "acphub-keeper"
SOCKET_SUFFIX = ".sock"
#: A keeper that has to go without a hub leaves a file: its HELLO, then the output it held.
REMAINS_SUFFIX = ".remains"

# Frame kinds, with what their number and payload mean.
START = 1  # payload: the marshalled launch
ATTACH = 2  # number: the offset to send output from
INPUT = 3  # number: a mark; payload: a line for the agent
ACK = 4  # number: the offset before which output is committed
CONCEAL = 5  # payload: a label, NUL, and a secret that must not appear in the exit's stderr
STOP = 6
RELEASE = 7  # stop if need be, and go
HELLO = 8  # number: VERSION; payload: a Hello
REFUSED = 9  # in place of HELLO; payload: why the agent did not start

_HEADER = struct.Struct("<BQI")
_HELLO = struct.Struct("<IQQQ??iI")


def frame(kind: int, number: int = 0, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, number, len(payload)) + payload


def take_frame(buffer: bytearray) -> tuple[int, int, bytearray] | None:
    """Remove the first frame from `buffer`, if it is whole: its kind, number and payload."""
    if len(buffer) < _HEADER.size:
        return None
    kind, number, length = _HEADER.unpack_from(buffer)
    end = _HEADER.size + length
    if len(buffer) < end:
        return None
    payload = buffer[_HEADER.size : end]
    del buffer[:end]
    return kind, number, payload


class Hello:
    """A keeper's state. It holds the output from offset `first` to `end`."""

    def __init__(
        self,
        pid: int,
        delivered: int,
        first: int,
        end: int,
        stopping: bool,
        returncode: int | None,
        reason: bytes,
        stderr: bytes,
    ) -> None:
        self.pid, self.delivered, self.first, self.end = pid, delivered, first, end
        self.stopping, self.returncode = stopping, returncode
        self.reason, self.stderr = reason, stderr

    def encode(self) -> bytes:
        exit = (self.returncode is not None, self.returncode or 0, len(self.reason))
        fixed = _HELLO.pack(self.pid, self.delivered, self.first, self.end, self.stopping, *exit)
        return frame(HELLO, VERSION, fixed + self.reason + self.stderr)

    @classmethod
    def decode(cls, payload: bytearray) -> "Hello":
        pid, delivered, first, end, stopping, exited, code, cut = _HELLO.unpack_from(payload)
        text = bytes(payload[_HELLO.size :])
        returncode = code if exited else None
        return cls(pid, delivered, first, end, stopping, returncode, text[:cut], text[cut:])
