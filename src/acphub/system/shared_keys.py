"""Random keys in POSIX shared memory, which last until a reboot and only their user can read.

A name starts with a slash, and has at most 31 characters on macOS.
"""

# What `multiprocessing.shared_memory` stands on. Before Python 3.13, that deletes at exit.
import _posixshmem  # type: ignore[import-not-found]
import contextlib
import mmap
import os

_BYTES = 32


def get(name: str) -> tuple[bytes, bool]:
    """The key, and whether it had to be made. Raises `OSError`."""
    descriptor = _posixshmem.shm_open(name, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        found = os.fstat(descriptor)
        if found.st_uid != os.getuid():
            raise PermissionError(f"the shared memory {name} is another user's")
        if not found.st_size:  # macOS sizes it only once, and maps it but does not read or write.
            os.ftruncate(descriptor, _BYTES)
        with mmap.mmap(descriptor, _BYTES) as memory:
            if is_new := not any(memory[:]):
                memory[:] = os.urandom(_BYTES)
            return memory[:], is_new
    finally:
        os.close(descriptor)


def forget(name: str) -> None:
    with contextlib.suppress(OSError):
        _posixshmem.shm_unlink(name)
