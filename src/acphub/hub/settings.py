"""What config.toml decides for the hub."""

from typing import Annotated

from msgspec import Meta, Struct, field

from acphub.agents.registry import Registry

_Seconds = Annotated[float, Meta(gt=0, le=10**7)]
_Count = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[limits]` table."""

    max_agents: _Count = 256
    max_queued_prompts: _Count = 100
    #: How long an agent may be silent while it starts.
    start_seconds: _Seconds = 30.0
    #: How long an agent may take to end a cancelled turn.
    cancel_seconds: _Seconds = 30.0
    idle_seconds: _Seconds = 900.0


class Settings(Struct, frozen=True):
    registry: Registry
    limits: Limits = field(default_factory=Limits)
    notify: list[str] | None = None
    #: Origins that Web Push messages may go to, beside the browsers' own services.
    push_services: list[str] = []
    #: The file now has this mistake. Running sessions keep the last good settings; no agent starts.
    mistake: str | None = None
