"""What the hub and its import worker tell each other."""

from typing import Literal, TypeAlias

import msgspec

from acphub.protocol.rows import Outcome, RecentToolCall, Tokens
from acphub.store.archive import Chunk, Original
from acphub.store.batches import Packed
from acphub.store.imports import Seen, Transcript
from acphub.transcripts.sources import File

#: What became of a document.
Verdict: TypeAlias = Literal[
    "imported", "unchanged", "duplicate", "removed", "busy", "skipped", "unknown", "failed"
]

#: Besides importing: reading anew from the archive, and ending a turn that was left unfinished.
Task: TypeAlias = Literal["import", "reread", "end_turn"]


class Job(msgspec.Struct):
    files: list[File]
    #: Import sessions that were removed.
    again: bool = False
    #: The files will not grow, so an unfinished last line is a malformed one.
    final: bool = False
    #: Read only this transcript, whose session waits for it before its next turn.
    only: str | None = None
    task: Task = "import"

    @classmethod
    def about(cls, transcripts: list[str], task: Task, only: str | None = None) -> "Job":
        """A job for what the store has. Its files stand for transcripts, and are named by id."""
        return cls([File(name.encode(), 0, 0, "") for name in transcripts], only=only, task=task)


class Summary(msgspec.Struct, array_like=True):
    """A session's row as of a step. `tokens` and `tool_calls` are what the step adds."""

    session_id: str
    agent: str | None
    #: The agent, if the transcript only looks like that of its format's.
    look_alike: str | None
    parent: str | None
    name: str | None
    cwd: str
    title: str | None
    title_is_chosen: bool
    #: The title that the transcript had given before. The row's follows, if it is still that.
    earlier_title: str | None
    created_at: int
    updated_at: int
    tokens: Tokens | None
    tool_calls: int
    recent_calls: list[RecentToolCall]
    prompts: int
    #: How the last of them begins.
    last_prompt: str
    #: How the last turn stands, if one begins or ends in the step.
    last_turn: Outcome | Literal["unended"] | None = None


class Step(msgspec.Struct, array_like=True, tag=True):
    """One transaction. It holds if the journal is `position` long and no step came between.

    An earlier release may have staged some, so a new field goes last and has a default.
    """

    transcript: Transcript
    position: int
    #: The key of a session to remove first, because its transcript was rewritten.
    replaces: int
    summary: Summary
    original: Original
    requests: list[int]
    batches: list[Packed] = []
    chunks: list[Chunk] = []
    #: How long the journal of the session that it replaces was. Any more would be lost with it.
    replaced_end: int = 0


class Done(msgspec.Struct, array_like=True, tag=True):
    """The end of a document."""

    verdict: Verdict
    seen: Seen
    #: The failure, or the id of the session.
    detail: str = ""
    lines: int = 0
    malformed: int = 0
    unfinished: int = 0
    unknown_kinds: dict[str, int] = {}
    left_out: dict[str, int] = {}
    #: What the file lacks, though the rest was imported.
    shortfall: str | None = None


class Reread(msgspec.Struct, array_like=True, tag=True):
    """The end of a rereading's steps, which hold while the session and transcript are as here."""

    transcript: str
    session_id: str
    session: int
    version: int
    end: int


class FileDone(msgspec.Struct, array_like=True, tag=True):
    """The end of the job's next file or transcript. `seen` is for a database read to its end."""

    seen: Seen | None = None


class Barrier(msgspec.Struct, array_like=True, tag=True):
    """The worker waits for an empty message, which says that all it has sent is committed."""


Message: TypeAlias = Step | Done | Reread | FileDone | Barrier
