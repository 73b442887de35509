"""The transcripts that the import and search benchmarks work on, and each tool's copy of them."""

import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from acphub.stress.scratch import ACPHUB, ScratchHub
from bench import transcripts
from bench.harness import Bench, tool

PEER = "agentsview"
IMPORT = (*ACPHUB, "import", "--no-watch")


@dataclass(frozen=True)
class History:
    name: str
    #: The home folder with the transcripts, and the folders for acphub's and the peer's data.
    home: Path
    ours: Path
    theirs: Path
    sessions: int
    #: How many prompts have `transcripts.NEEDLE`.
    needles: int
    #: The file, if it is a single one, and how many entries it has.
    rollout: Path | None = None
    entries: int = 0

    def environment(self, hub: ScratchHub) -> dict[str, str]:
        return hub.environment | {"HOME": str(self.home)}


def histories(bench: Bench, scale: float = 1) -> Iterator[History]:
    """One large rollout, then many small files. Each is deleted before the next is made."""
    root = bench.folder / "history"
    folders = root / "home", root / "ours", root / "theirs"
    path = transcripts.write_big(folders[0], scale)
    name = f"{path.stat().st_size / 1e6:,.0f} MB rollout"
    yield History(name, *folders, 1, 1, path, int(transcripts.BIG_ENTRIES * scale))
    shutil.rmtree(root)
    count = len(transcripts.write_small(folders[0], int(5000 * scale)))
    yield History(f"{count:,} files", *folders, count, count // 500)


def agentsview(*arguments: str) -> list[str]:
    return [tool("agentsview/bin/agentsview"), *arguments]


@contextmanager
def peer_environment(bench: Bench, history: History) -> Iterator[dict[str, str]]:
    with socket.socket() as nowhere:
        # It fetches prices when it starts. A proxy that refuses keeps it on this machine.
        nowhere.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        yield bench.environment | {
            "HOME": str(history.home),
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "AGENTSVIEW_DATA_DIR": str(history.theirs),
            "AGENTSVIEW_NO_DAEMON": "1",
            "AGENTSVIEW_TELEMETRY_ENABLED": "0",
            "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
        }
