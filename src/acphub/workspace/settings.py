"""The `[checkpoints]` and `[worktrees]` tables of config.toml."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

_Positive = Annotated[float, Meta(gt=0, le=1e9)]
_MB = 1_000_000


class CheckpointSettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True
    file_mb: _Positive = 10
    turn_mb: _Positive = 250
    total_mb: _Positive = 2000
    seconds: _Positive = 20
    days: _Positive = 30

    @property
    def file_bytes(self) -> int:
        return int(self.file_mb * _MB)

    @property
    def turn_bytes(self) -> int:
        return int(min(self.turn_mb, self.total_mb) * _MB)

    @property
    def total_bytes(self) -> int:
        return int(self.total_mb * _MB)


class ProjectSettings(Struct, frozen=True, forbid_unknown_fields=True):
    setup: list[str]


class WorktreeSettings(Struct, frozen=True, forbid_unknown_fields=True):
    setup: list[str] = []
    setup_seconds: _Positive = 600
    #: By the path of a repository's checkout.
    projects: dict[str, ProjectSettings] = {}

    def setup_for(self, project: Path) -> list[str]:
        for path, settings in self.projects.items():
            if Path(path).expanduser().resolve() == project:
                return settings.setup
        return self.setup
