"""`_acphub/import`: its progress and its result."""

import msgspec

IMPORT = "_acphub/import"
IMPORT_PROGRESS = "_acphub/import_progress"

#: A report names this many files of each kind, and counts the rest.
MAX_NAMED_FILES = 1000


class Progress(msgspec.Struct, rename="camel"):
    files: int = 0
    total_files: int = 0
    #: Bytes as they are on disk.
    bytes: int = 0
    total_bytes: int = 0


class Failed(msgspec.Struct):
    path: str
    cause: str


class Report(msgspec.Struct, rename="camel"):
    #: Sessions made or changed, and how many of them are new.
    sessions: int = 0
    new_sessions: int = 0
    #: Transcripts with nothing new; ones whose session is here from another source; ones left out
    #: because their session was removed; and ones that wait for the end of a turn in the hub.
    unchanged: int = 0
    duplicates: int = 0
    removed: int = 0
    busy: int = 0
    #: Files that hold no conversation; files in a format that acphub does not know, and the first.
    skipped: int = 0
    unknown_format: int = 0
    unknown_files: list[str] = []
    #: Sessions that were read anew from their archives.
    reread: int = 0
    lines: int = 0
    malformed_lines: int = 0
    unfinished_lines: int = 0
    unknown_kinds: dict[str, int] = {}
    #: What is of a known kind and only in the archive, such as injected text.
    left_out: dict[str, int] = {}
    failed: int = 0
    failures: list[Failed] = []
    #: The first of the sessions made or changed.
    session_ids: list[str] = []
    #: The agents' folders that exist, which the hub now keeps current.
    watching: list[str] = []
