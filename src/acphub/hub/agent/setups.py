"""What agents are started with that may hold secrets: environments, logins, MCP servers.

None of it enters the store. It is kept in a `Vault`, so that it outlasts a restart or a crash of
the hub, and neither `acphub stop` nor a reboot.
"""

import asyncio
import contextlib
import logging
from collections.abc import Mapping

import msgspec

from acphub.hub.agent.login_shell import login_environment
from acphub.hub.agent.masks import Masks
from acphub.hub.agent.vault import Vault
from acphub.hub.clients.connection import Connection
from acphub.protocol.jsonrpc import Json
from acphub.protocol.logins import Logins
from acphub.store.store import Store

logger = logging.getLogger(__name__)

# No session has this id.
_GIVEN = ""


class Setup(msgspec.Struct, frozen=True):
    environment: dict[str, str] | None = None
    #: With no environment: the session has been told that it runs with the stand-in.
    has_stand_in: bool = False
    #: `mcpServers`, `systemPrompt` and `_meta`.
    params: Json = {}
    logins: Logins = ()
    #: The secrets that its latest agent was given, also from config.toml, for a hub that adopts it.
    masks: Masks = {}
    #: Why its running agent must get no further prompt.
    restart_reason: str | None = msgspec.field(default=None, name="news")


class Setups:
    """Each session's setup, and the environment that stands in for one that is unknown."""

    def __init__(self, store: Store) -> None:
        self._vault = Vault(store)
        self._known: dict[str, Setup] = {}
        self._login: asyncio.Task[dict[str, str]] | None = None

    def get(self, session_id: str) -> Setup:
        if session_id not in self._known and (content := self._vault.get(session_id)):
            with contextlib.suppress(msgspec.DecodeError):
                self._known[session_id] = msgspec.json.decode(content, type=Setup)
        return self._known.get(session_id, Setup())

    def put(self, session_id: str, setup: Setup) -> None:
        if setup == self.get(session_id):
            return
        self._known[session_id] = setup
        try:
            self._vault.put(session_id, msgspec.json.encode(setup))
        except (OSError, UnicodeError) as error:
            logger.warning("A session's environment will not outlast this hub: %s", error)

    def forget(self, session_id: str) -> None:
        self._known.pop(session_id, None)
        self._vault.remove(session_id)

    def forget_all(self) -> None:
        self._known.clear()
        self._vault.clear()

    def give(self, environment: Mapping[str, str]) -> None:
        """The user means this one for all sessions that have none of their own."""
        self.put(_GIVEN, Setup(dict(environment)))

    @property
    def stand_in_name(self) -> str:
        is_given = self.get(_GIVEN).environment is not None
        return "the one that the hub was given" if is_given else "your login shell's"

    async def stand_in(self) -> Mapping[str, str]:
        """Never the hub's own by chance: any command in any project may have started it."""
        if (given := self.get(_GIVEN).environment) is not None:
            return given
        self._login = self._login or asyncio.create_task(login_environment())
        return await asyncio.shield(self._login)

    async def environment_of(self, client: Connection) -> Mapping[str, str]:
        return await self.stand_in() if client.environment is None else client.environment
