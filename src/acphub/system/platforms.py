"""Each difference between Linux and macOS. Windows runs acphub in WSL, which is Linux.

Keepers import this, so it loads nothing heavy. Functions read `IS_LINUX` when they are called, so
that a test can take the other branch.
"""

import fcntl
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket

    import psutil

IS_LINUX = sys.platform == "linux"

# From the systems' headers. Portable builds of Python, such as conda's, do not name them all.
TCP_NOTSENT_LOWAT = 25 if IS_LINUX else 0x201
_SO_NWRITE = 0x1024
_F_SETPIPE_SZ = 1031
_F_FULLFSYNC = 51
_CLOCK_BOOTTIME = 7
_SCHED_BATCH = 3
_PR_SET_CHILD_SUBREAPER = 36


def inherit_orphans() -> bool:
    """Become the parent of orphaned descendants, where the system can arrange that."""
    if not IS_LINUX:
        return False
    try:
        import ctypes
    except ImportError:  # Python can be built without it.
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def resize_pipe(descriptor: int, size: int) -> None:
    """macOS sizes its pipes by itself."""
    if IS_LINUX:
        try:
            fcntl.fcntl(descriptor, _F_SETPIPE_SZ, size)
        except OSError:
            return  # Over the user's allowance, or too full to shrink. Any size works.


def memory_folder() -> str | None:
    """A folder whose files are on no disk. macOS has none."""
    return "/dev/shm" if IS_LINUX and os.access("/dev/shm", os.W_OK) else None


def sync_file(descriptor: int) -> None:
    """Make what was written survive a power cut. macOS's `fsync` leaves it in the drive's cache."""
    if not IS_LINUX:
        try:
            fcntl.fcntl(descriptor, _F_FULLFSYNC)
        except OSError:
            pass  # Not every file system can do it.
        else:
            return
    os.fsync(descriptor)


def unsent_bytes(connection: "socket.socket") -> int:
    """What the kernel holds that the other end has not taken. 0 where a sandbox will not tell."""
    import socket
    import termios

    try:
        if not IS_LINUX:
            return connection.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
        count = fcntl.ioctl(connection.fileno(), termios.TIOCOUTQ, bytes(4))
    except OSError:
        return 0
    return int.from_bytes(count, sys.byteorder)


def has_no_reader(descriptor: int) -> bool:
    """Whether the other end of a pipe or socket is closed."""
    import select

    watch = select.poll()
    watch.register(descriptor, select.POLLOUT)  # With no event asked for, macOS reports none.
    return any(events & (select.POLLHUP | select.POLLERR) for _, events in watch.poll(0))


def yield_to_others() -> None:
    """On Linux, never take the processor from another process on waking."""
    if IS_LINUX:
        try:
            os.sched_setscheduler(0, _SCHED_BATCH, os.sched_param(0))
        except OSError:
            return  # A sandbox may refuse.


def process_clock() -> float:
    """Now, on the clock of `started_at`."""
    return time.clock_gettime(_CLOCK_BOOTTIME) if IS_LINUX else time.time()


def started_at(process: "psutil.Process") -> float:
    """Linux counts from its boot, whose date it gives in whole seconds only."""
    import psutil

    return float(process.create_time() - (psutil.boot_time() if IS_LINUX else 0))


def standard_streams(pid: int) -> tuple[str, str] | None:
    """What a process has as stdin and stdout, such as `pipe:[81]`. macOS does not say."""
    if not IS_LINUX:
        return None
    try:
        return os.readlink(f"/proc/{pid}/fd/0"), os.readlink(f"/proc/{pid}/fd/1")
    except OSError:
        return "", ""
