"""Running the git command: in the user's repository, or in a private one that sees their files."""

import contextlib
import os
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from acphub.workspace import jobs
from acphub.workspace.errors import WorkspaceError

Argument = str | bytes | Path

# Both would run programs that the repository names.
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_ALWAYS = {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
# The only variables of git's that do not aim it at a repository, an index or a program.
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
_NO_CONVERSION = "* -text -eol -crlf -filter -ident -working-tree-encoding\n"


class GitError(WorkspaceError):
    """The git command failed."""


def without_git_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in environment.items() if not k.startswith("GIT_") or k in _INHERITED}


def joined(records: Iterable[bytes]) -> bytes:
    """Input for an option `-z`."""
    return b"".join(record + b"\0" for record in records)


def split(output: bytes) -> list[bytes]:
    """The records in the output of an option `-z`."""
    return output.split(b"\0")[:-1]


@dataclass(frozen=True)
class Git:
    """Runs git in `folder`. No hook runs, and no variable of the hub's redirects it."""

    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    def using(self, **variables: str | Path) -> Self:
        return replace(
            self, variables={**self.variables, **{k: str(v) for k, v in variables.items()}}
        )

    def __call__(self, *arguments: Argument, feed: bytes = b"", ok: tuple[int, ...] = ()) -> bytes:
        """The output. Raises `GitError` unless the exit code is 0 or in `ok`."""
        with self.start(*arguments, feed=feed, ok=ok) as output:
            return output()

    def text(self, *arguments: Argument, feed: bytes = b"", ok: tuple[int, ...] = ()) -> str:
        return os.fsdecode(self(*arguments, feed=feed, ok=ok)).removesuffix("\n")

    @contextlib.contextmanager
    def start(
        self, *arguments: Argument, feed: bytes = b"", ok: tuple[int, ...] = ()
    ) -> Iterator[Callable[[], bytes]]:
        """Start a command, and give a function that waits for its output."""
        command = ["git", *_NO_HOOKS, *map(os.fsdecode, arguments)]
        with jobs.spawn(
            command,
            cwd=self.folder,
            env={**without_git_variables(os.environ), **_ALWAYS, **self.variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:

            def output() -> bytes:
                result, complaint = process.communicate(feed)
                jobs.check()
                if process.returncode not in (0, *ok):
                    raise GitError(_cause(complaint, process.returncode))
                return result

            yield output


def _cause(complaint: bytes, code: int) -> str:
    lines = complaint.decode(errors="replace").splitlines()
    errors = [line.partition(": ")[2] for line in lines if line.startswith(("fatal:", "error:"))]
    return "git: " + ("; ".join((errors or lines)[:2]) or f"exit code {code}").rstrip(".") + "."


def create_private(folder: Path, object_format: str) -> None:
    """Make a git directory that takes files byte for byte, whatever their attributes say."""
    for name in ("objects/pack", "refs", "info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "HEAD").write_text("ref: refs/heads/none\n")
    (folder / "info/attributes").write_text(_NO_CONVERSION)
    (folder / "config").write_text(
        "[core]\nrepositoryFormatVersion = 1\ncompression = 1\nquotePath = false\n"
        "protectNTFS = false\n[index]\nversion = 4\nskipHash = true\n"
        f"[extensions]\nobjectFormat = {object_format}\n"
    )


def private(folder: Path, work_tree: Path, borrowed: Iterable[Path] = ()) -> Git:
    """Git in the private directory `folder`, which also reads the objects in `borrowed`."""
    return Git(work_tree).using(
        GIT_DIR=folder,
        GIT_WORK_TREE=work_tree,
        GIT_CONFIG_GLOBAL=os.devnull,
        GIT_CONFIG_NOSYSTEM="1",
        GIT_ATTR_NOSYSTEM="1",
        GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(map(_quoted, borrowed)),
    )


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


@contextlib.contextmanager
def scratch(object_format: str, borrowed: Iterable[Path]) -> Iterator[Git]:
    """Git in an empty private directory, which lasts for the block."""
    with tempfile.TemporaryDirectory(prefix="acphub-") as name:
        create_private(Path(name), object_format)
        yield private(Path(name), Path(name), borrowed)


def find_root(folder: Path) -> Path | None:
    """The top of the work tree that has `folder`, if any. This starts no process."""
    folder = Path(os.path.realpath(folder))
    return next((top for top in (folder, *folder.parents) if is_root(top)), None)


def is_root(folder: Path) -> bool:
    return os.path.isfile(folder / ".git/HEAD") or os.path.isfile(folder / ".git")


@dataclass(frozen=True)
class Repository:
    """One of the user's work trees, as it was when `at` was called."""

    root: Path
    git_dir: Path
    common_dir: Path
    object_format: str
    #: None before the first commit.
    head: str | None

    @classmethod
    def at(cls, root: Path) -> Self:
        asked = ("--git-dir", "--git-common-dir", "--show-object-format", "-q", "--verify", "HEAD")
        git = Git(root).using(GIT_CEILING_DIRECTORIES=root.parent)
        git_dir, common, object_format, *head = git.text("rev-parse", *asked, ok=(1,)).split("\n")
        common_dir = (root / common).resolve()
        return cls(
            root, (root / git_dir).resolve(), common_dir, object_format, next(iter(head), None)
        )

    @property
    def git(self) -> Git:
        return Git(self.root)

    @property
    def objects(self) -> Path:
        return self.common_dir / "objects"

    @property
    def is_linked(self) -> bool:
        """Whether `git worktree add` made it."""
        return self.git_dir != self.common_dir

    def usual_permissions(self) -> int:
        """Those of a plain file that git makes here, which follow the user's umask."""
        return stat.S_IMODE((self.git_dir / "HEAD").stat().st_mode) & 0o666
