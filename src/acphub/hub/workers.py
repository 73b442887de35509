"""Starting the processes that import and index."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from pathlib import Path

from acphub.protocol.limits import MIB

# Left to itself, glibc keeps all that the longest line needed, and once more for each thread.
_MALLOC = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(MIB),
    "MALLOC_TRIM_THRESHOLD_": str(4 * MIB),
}


async def start_worker(module: str, store: Path, *, stderr: int | None = None) -> Process:
    """Run `module` on the store, with pipes to its stdin and stdout. Raises `OSError`.

    It must leave the hub's process group itself, which uvloop cannot do for it. A new session would
    do that too, but Linux gives each session an equal share of the processor, however nice it is.
    """
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, store),
        stdin=PIPE,
        stdout=PIPE,
        stderr=stderr,
        limit=MIB // 2,
        env=os.environ | _MALLOC,
    )
