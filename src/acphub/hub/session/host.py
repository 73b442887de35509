"""What all the sessions of a hub share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from acphub.hub import errors
from acphub.hub.agent.pool import Pool
from acphub.hub.agent.setups import Setups
from acphub.hub.settings import Settings
from acphub.store.store import Store
from acphub.transport.tasks import Tasks


@dataclass
class Host:
    store: Store
    settings: Callable[[], Settings]
    pool: Pool
    setups: Setups
    tasks: Tasks
    #: The id of the session of each open ask.
    asking: dict[str, str] = field(default_factory=dict)
    #: Keeps the sessions in memory that have an agent, a prompt or a question.
    at_work: set[object] = field(default_factory=set)

    def check_writable(self) -> None:
        if self.store.problem:
            raise errors.failed(self.store.problem, "store_unavailable")
