"""What every format provides."""

import os
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.transcripts.jsonl import stream
from acphub.transcripts.recording.recorder import Recorder
from acphub.transcripts.recording.story import Story, digest

Environment: TypeAlias = Mapping[str, str]

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"

_REMEMBERED = 4000


class Origin(Enum):
    #: The agent's own record of a session, from which it resumes.
    TRANSCRIPT = auto()
    #: What one run printed. It says less than the transcript of the same session.
    OUTPUT = auto()
    #: A hub's journal.
    EXPORT = auto()


class Identity(msgspec.Struct, frozen=True):
    session_id: str
    #: The session that started this one as a subagent.
    parent: str | None = None
    #: Tells apart the files of a session that has several.
    segment: str = ""


class Format(msgspec.Struct, omit_defaults=True):
    """Reads the records of one transcript. Its fields are the state that a later import needs.

    A record of an unexpected shape may raise any error that indexing it does; it is counted.
    Raise `READERS` with any change to what a format records, and give a changed field a new name.
    """

    name: ClassVar[str]
    agent: ClassVar[str]
    origin: ClassVar[Origin] = Origin.TRANSCRIPT
    #: The agent rewrites this format in place, and the state tells what is new in it.
    is_rewritten: ClassVar[bool] = False

    @classmethod
    def identify(cls, record: Json, path: Path) -> Identity | None:
        """The session, if this record shows that the file is in this format."""
        raise NotImplementedError

    @classmethod
    def is_bookkeeping(cls, record: Json, path: Path) -> bool:
        """Whether the agent writes such records to files that have no conversation."""
        return False

    def begin(self, identity: Identity) -> None:
        """Called before the first record that each import reads."""

    def read(self, record: Json, out: Recorder, path: Path) -> None:
        raise NotImplementedError

    def pause(self, out: Recorder, path: Path) -> None:
        """The file has no more for now."""

    def shortfall(self) -> str | None:
        """What is missing from a file that says how much it holds."""
        return None

    @classmethod
    def folders(cls, environment: Environment) -> list[Path]:
        """Where the agent keeps transcripts. It writes new ones to the first."""
        return []

    @classmethod
    def copies(cls, identity: Identity, story: Story, environment: Environment) -> Iterator[Path]:
        """The files from which the agent would resume this session."""
        return iter(())

    @classmethod
    def place(cls, identity: Identity, story: Story, environment: Environment) -> Path | None:
        """Where the agent would find a restored copy of this file."""
        return None

    @classmethod
    def open_in(cls, identity: Identity, environment: Environment) -> Iterator[tuple[int, float]]:
        """The processes that say they have this session open: their ids, and since when."""
        return iter(())


def home(environment: Environment, variable: str, *default: str) -> Path:
    """The folder that `variable` names, or else `default` under the home folder."""
    if given := environment.get(variable):
        return Path(given)
    return Path(environment.get("HOME") or os.path.expanduser("~"), *default)


def remember(latest: dict[int, None], line_id: str) -> bool:
    """Whether `line_id` is new among the latest."""
    key = digest(line_id)
    if key in latest:
        return False
    latest[key] = None
    if len(latest) > _REMEMBERED:
        for old in list(latest)[: _REMEMBERED // 4]:
            del latest[old]
    return True


def beside(path: Path) -> Json:
    """The JSON object in an optional file that describes a transcript, or an empty one."""
    try:
        value: Any = msgspec.json.decode(path.read_bytes())
    except (OSError, msgspec.DecodeError):
        return {}
    return value if isinstance(value, dict) else {}


def listed(path: Path, key: str, value: str) -> dict[str, str]:
    """One field of an optional JSONL index, by another. The last line for a key wins."""
    try:
        return _listed(path, path.stat().st_mtime_ns, key, value)
    except OSError:
        return {}


@lru_cache(maxsize=4)
def _listed(path: Path, version: int, key: str, value: str) -> dict[str, str]:
    entries = (line.entry for line in stream(path, Json) if line.entry)
    return {str(entry.get(key)): entry[value] for entry in entries if value in entry}
