"""The agent's side of an imported session: its files, who else writes them, and restoring them."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import apsw
import psutil

from acphub.protocol.events import now
from acphub.store import archive, catalogue, imports
from acphub.store.archive import Original
from acphub.store.database import open_reader
from acphub.transcripts import opencode_store
from acphub.transcripts.formats.base import Environment, Identity, Origin
from acphub.transcripts.formats.opencode import OpenCode
from acphub.transcripts.matching import restored_state
from acphub.transcripts.opening import as_file
from acphub.transcripts.recording.story import Story
from acphub.transcripts.sources import look_at

# A writer that opens the file only to append shows by what it leaves there.
_QUIET_SECONDS = 1.5
_TURN_SILENCE_SECONDS = 60
_IMPORT_SECONDS = 600
_PLAIN_ID = re.compile(r"\w[\w.-]*")


class Resumption:
    """All of it blocks, so use it from a thread."""

    def __init__(self, store: Path, transcript_id: str, environment: Environment) -> None:
        self._store, self._id, self._environment = store, transcript_id, environment
        self._load()
        self._identity = Identity(transcript_id, self._parent)
        # A look-alike's files do not belong in the folders of the agent that it looks like.
        is_resumable = self._format.origin is Origin.TRANSCRIPT and not self.story.agent
        self._copies = self._find_copies() if is_resumable else []
        self.is_missing = is_resumable and not self._copies
        imported = [each.path for each in self._originals if os.path.isfile(each.path)]
        #: The files to catch up with.
        self.files = [*dict.fromkeys([*imported, *map(os.fsencode, self._copies)])]

    def other_writer(self) -> str | None:
        """Who else is at work in the session, in words."""
        self._load()
        # OpenCode's processes share one database, and each turn reads what the others wrote.
        files = [] if isinstance(self._format, OpenCode) else self.files
        claimed = self._format.open_in(self._identity, self._environment)
        for process in (*_alive(claimed), *_writers(files)):
            with contextlib.suppress(psutil.Error):
                return f"{process.name()} (pid {process.pid}) has it open"
        if self.story.muted:
            return None
        if _keeps_changing(files):
            return "it is growing just now"
        silence = (now() - self.story.at) // 1000
        if self.story.in_turn and 0 <= silence < _TURN_SILENCE_SECONDS and not self.is_missing:
            return (
                f"a turn in it was under way {silence} s ago, and counts as abandoned after "
                f"{_TURN_SILENCE_SECONDS} s"
            )
        return None

    def restore(self, agent_command: list[str]) -> str | None:
        """Put the archived files where the agent looks. Returns where. Raises `OSError`."""
        if not _PLAIN_ID.fullmatch(self._id):
            raise OSError("its id cannot be part of a file name")
        place = None
        with contextlib.closing(open_reader(self._store)) as db:
            # Of two versions of one file, the agent gets the later.
            for original in reversed(self._originals):
                content = archive.read_original(db, original, 0, original.converted)
                if isinstance(self._format, OpenCode):
                    return self._hand_to_opencode(content, agent_command)
                if place := self._place(original):
                    _create(place, content)
        return str(place) if place else None

    def _load(self) -> None:
        with contextlib.closing(open_reader(self._store)) as db, db:
            transcript = imports.transcript(db, self._id)
            if transcript is None:
                raise OSError("the session was removed")
            self.story: Story
            self.story, self._format = restored_state(transcript)
            self._originals = archive.originals(db, self._id)
            record = catalogue.read(db, transcript.session)
            self._parent = record.parent if record else None

    def _find_copies(self) -> list[Path]:
        folders = self._format.folders(self._environment)
        if isinstance(self._format, OpenCode):
            databases = filter(Path.is_file, folders)
            try:
                return [path for path in databases if opencode_store.has_session(path, self._id)]
            except apsw.Error as error:
                raise OSError(f"OpenCode's database cannot be read: {error}") from error
        known = [Path(os.fsdecode(each.path)) for each in self._originals]
        if all(path.is_file() and path.is_relative_to(folders[0]) for path in known):
            return known
        return list(self._format.copies(self._identity, self.story, self._environment))

    def _place(self, original: Original) -> Path | None:
        usual = self._format.place(self._identity, self.story, self._environment)
        if usual is None:
            return None
        was = Path(re.sub(r"\.(zst|gz)$", "", os.fsdecode(original.path)))
        if was.parent.is_dir() and was.is_relative_to(self._format.folders(self._environment)[0]):
            return was
        # A reverted Codex thread and an old Gemini document are told by their names.
        is_agents_name = was.name[:7] == usual.name[:7] != self._id[:7] and self._id[:8] in was.name
        return usual.with_name(was.name) if is_agents_name else usual

    def _hand_to_opencode(self, content: Iterator[bytes], agent_command: list[str]) -> str | None:
        """Only OpenCode writes to its database."""
        if "acp" not in agent_command:
            return None
        with tempfile.NamedTemporaryFile(suffix=".json", dir=self._store.parent) as file:
            file.writelines(opencode_store.as_export(as_file(content)))
            file.flush()
            command = [*agent_command[: agent_command.index("acp")], "import", file.name]
            try:
                done = subprocess.run(
                    command,
                    cwd=self.story.cwd,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_IMPORT_SECONDS,
                )
            except subprocess.TimeoutExpired:
                raise OSError("`opencode import` did not finish") from None
        # If that failed, the agent says that it cannot restore the session, and what else to do.
        return None if done.returncode else "its database"


def _create(path: Path, content: Iterable[bytes]) -> None:
    """The file appears whole, and never in place of another."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".acphub-") as file:
        piece = b""
        for piece in content:
            file.write(piece)
        if not piece.endswith(b"\n") and path.suffix == ".jsonl":
            file.write(b"\n")  # The agent appends to it.
        file.flush()
        os.fsync(file.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(file.name, path)


def _alive(claimed: Iterable[tuple[int, float]]) -> Iterator[psutil.Process]:
    for pid, since in claimed:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            # A later process with the same id is another one.
            if process.create_time() <= since + 2 and process.status() != psutil.STATUS_ZOMBIE:
                yield process


def _writers(files: list[bytes]) -> Iterator[psutil.Process]:
    paths = {os.fsdecode(os.path.realpath(path)) for path in files}
    for process in psutil.process_iter() if paths else ():
        with contextlib.suppress(psutil.Error, OSError):
            # macOS does not say whether a file is open for writing.
            if process.uids().real == os.getuid() and any(
                file.path in paths and getattr(file, "mode", "a") != "r"
                for file in process.open_files()
            ):
                yield process


def _keeps_changing(files: list[bytes]) -> bool:
    before = list(map(look_at, files))
    age = min((now() - file.modified for file in before), default=now()) / 1000
    if not 0 <= age < _QUIET_SECONDS:
        return False
    time.sleep(_QUIET_SECONDS - age)
    return list(map(look_at, files)) != before
