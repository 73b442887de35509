"""Where the hub keeps its files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

#: The folder of this package, as it was when the process started.
INSTALLATION = os.path.dirname(__file__)

# sockaddr_un holds 104 bytes on macOS and 108 on Linux.
_MAX_SOCKET_PATH = 100


class Home:
    """The paths of one hub. Only `create` touches the disk."""

    def __init__(self, root: Path, config_folder: Path | None = None) -> None:
        self.root = root
        self.config = (config_folder or root) / "config.toml"
        self.database = root / "acphub.db"
        self.log = root / "hub.log"
        self.lock = root / "hub.lock"
        self.socket = root / "hub.sock"
        self.token = root / "token"
        self.last_port = root / "port"
        self.keepers = root / "keepers"
        self.checkpoints = root / "checkpoints"
        #: What makes the next snapshot of a work tree quick. A cache.
        self.trackers = root / "trackers"
        self.worktrees = root / "worktrees"
        #: A folder for each store that a backup has taken the place of.
        self.replaced = root / "replaced"
        #: Exists from a deliberate `stop` until the next start.
        self.stopped = root / "stopped"

    @classmethod
    def find(cls) -> Self:
        """`$ACPHUB_HOME` if set, else the platform's data and configuration folders."""
        if chosen := os.environ.get("ACPHUB_HOME"):
            return cls(Path(chosen).expanduser().absolute())
        return cls.usual()

    @classmethod
    def usual(cls) -> Self:
        import platformdirs

        return cls(platformdirs.user_data_path("acphub"), platformdirs.user_config_path("acphub"))

    def create(self) -> None:
        """Make the folders, closed to other users."""
        for folder in (self.root, self.keepers):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)


def write_private(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all, with one that only its user can read."""
    draft = path.with_suffix(".new")
    draft.touch(mode=0o600)
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def short_socket_path(path: Path) -> Iterator[str]:
    """A name for `path` that is short enough to bind or connect to, valid inside the block."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        yield str(path)
        return
    import tempfile

    # Not $TMPDIR, which may itself be long.
    with tempfile.TemporaryDirectory(prefix="acphub-", dir="/tmp") as folder:
        link = Path(folder, "d")
        link.symlink_to(path.parent)
        yield str(link / path.name)
