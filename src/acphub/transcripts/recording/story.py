"""What is known of a transcript so far.

It is saved with each step, so that a later import goes on from it. A state that an earlier release
saved must decode too, until its session has been read anew: give a changed field a new name.
"""

from datetime import datetime
from enum import IntEnum
from hashlib import blake2b

import msgspec

from acphub.protocol.rows import RecentToolCall
from acphub.transcripts.recording.known import KnownPrompt

_YEAR_9999 = 253_370_764_800_000


class Naming(IntEnum):
    """Where a title comes from. A higher source replaces a lower one."""

    NONE = -3
    #: The first answer, or a subagent's name.
    STAND_IN = -2
    #: A prompt that a fork took over from its parent.
    COPIED = -1
    #: A command that the model did not answer, such as `/model` or `!ls`.
    COMMAND = 0
    PROMPT = 1
    SUMMARY = 2
    AGENT = 3
    USER = 4


class Story(msgspec.Struct, omit_defaults=True):
    cwd: str = ""
    #: Set where it is not the format's own agent: for an export, or a look-alike.
    agent: str | None = None
    name: str | None = None
    model: str | None = None
    provider: str | None = None
    service: str | None = None
    title: str | None = None
    naming: Naming = Naming.NONE
    created_at: int = 0
    #: The time of the latest record, and of the latest one that reached the journal.
    at: int = 0
    updated_at: int = 0
    turns: int = 0
    #: In this version of the file.
    prompts: int = 0
    messages: int = 0
    in_turn: bool = False
    #: The turn has no more than its prompt, which may be this slash command.
    unanswered: bool = False
    command: str | None = None
    #: The turn is over, unless more of it follows.
    may_end: bool = False
    recent_calls: list[RecentToolCall] = []
    #: The calls that have no result yet, and whether their content is diffs.
    open_calls: dict[str, bool] = {}
    #: The current record's tokens count in another session, from which it may be a copy.
    is_copy: bool = False
    #: The journal has these prompts' turns already, and all turns up to this time or, in a
    #: transcript without times, this many.
    known_prompts: list[KnownPrompt] = []
    known_until: int = 0
    known_count: int = 0
    #: The current turn is one of them.
    muted: bool = False
    #: The journal has turns that did not come from this transcript.
    is_shared: bool = False
    #: It is of a subagent that ran through the hub. The journal has all but its usage.
    is_announced: bool = False


def milliseconds(stamp: object) -> int:
    """ISO text or Unix milliseconds as the latter, or 0 if it is neither."""
    if isinstance(stamp, str):
        try:
            at = round(datetime.fromisoformat(stamp).timestamp() * 1000)
        except (ValueError, OverflowError):
            return 0
        return at if 0 < at < _YEAR_9999 else 0
    return int(stamp) if isinstance(stamp, int | float) and 0 < stamp < _YEAR_9999 else 0


def digest(text: str) -> int:
    """A stable 64-bit stand-in for an id."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)
