"""What config.toml decides for the hub."""

from typing import Annotated

from msgspec import Meta, Struct, field

from acphub.agents.registry import Registry
from acphub.hub import errors
from acphub.protocol.jsonrpc import Code, RpcError
from acphub.protocol.rows import BUILT_IN_POLICIES
from acphub.rules.named import Rules
from acphub.store.costs.rates import Prices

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
    #: How long an agent is kept ready for an editor's next session. With 0, none is.
    ready_seconds: Annotated[float, Meta(ge=0, le=10**7)] = 900.0
    #: How soon a session that an editor opened, never prompted and left is put away.
    blank_seconds: _Seconds = 15.0
    #: For the sessions that agents start: generations, how many work at once, and how many start.
    max_child_depth: _Count = 2
    max_children: _Count = 4
    max_children_an_hour: _Count = 20


class Settings(Struct, frozen=True):
    registry: Registry
    limits: Limits = field(default_factory=Limits)
    notify: list[str] | None = None
    policies: dict[str, Rules] = {}
    #: Origins that Web Push messages may go to, beside the browsers' own services.
    push_services: list[str] = []
    prices: Prices = {}
    #: The file now has this mistake. Running sessions keep the last good settings; no agent starts.
    mistake: str | None = None

    @property
    def policy_names(self) -> list[str]:
        return [*BUILT_IN_POLICIES, *self.policies]

    def check_policy(self, name: str) -> None:
        if name not in self.policy_names:
            raise RpcError(
                Code.INVALID_PARAMS,
                self.mistake
                or f"There is no policy named {errors.quoted(name)}. Choose from "
                f"{', '.join(self.policy_names)}, or add a [policies.NAME] table to config.toml.",
                reason="unknown_policy",
            )
