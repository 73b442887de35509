"""What agents are started with that may hold secrets: environments, logins, MCP servers.

None of it enters the store. It is kept in a private folder in memory, outside the hub's own, so
that it outlasts a restart or a crash of the hub, and neither `acphub stop` nor a reboot.
"""

import asyncio
import contextlib
import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from acphub.hub.agent.login_shell import login_environment
from acphub.hub.agent.masks import Masks
from acphub.hub.clients.connection import Connection
from acphub.protocol.jsonrpc import Json
from acphub.protocol.logins import Logins
from acphub.store.pages import digest
from acphub.store.store import Store

logger = logging.getLogger(__name__)

_FOLDER_MEMO = "setups folder"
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
        self._store = store
        self._known: dict[str, Setup] = {}
        # A copy of the store names the original's folder, and must leave it alone.
        self._prefix = f"acphub-{digest(str(store.path.resolve())).hex()}-"
        self._folder = self._if_ours(store.memo(_FOLDER_MEMO))
        self._login: asyncio.Task[dict[str, str]] | None = None

    def get(self, session_id: str) -> Setup:
        if session_id not in self._known and (file := self._file(session_id)):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                self._known[session_id] = msgspec.json.decode(file.read_bytes(), type=Setup)
        return self._known.get(session_id, Setup())

    def put(self, session_id: str, setup: Setup) -> None:
        if setup == self.get(session_id):
            return
        self._known[session_id] = setup
        try:
            self._folder = self._if_ours(self._folder) or self._make_folder()
            file = self._file(session_id)
            assert file
            file.with_suffix(".new").write_bytes(msgspec.json.encode(setup))
            file.with_suffix(".new").replace(file)
        except (OSError, UnicodeError) as error:
            logger.warning("A session's environment will not outlast this hub: %s", error)

    def forget(self, session_id: str) -> None:
        self._known.pop(session_id, None)
        if file := self._file(session_id):
            file.unlink(missing_ok=True)

    def forget_all(self) -> None:
        self._known.clear()
        if self._if_ours(self._folder):
            shutil.rmtree(self._folder or "", ignore_errors=True)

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

    def _file(self, session_id: str) -> Path | None:
        return Path(self._folder, digest(session_id).hex()) if self._folder else None

    def _make_folder(self) -> str:
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        folder = tempfile.mkdtemp(prefix=self._prefix, dir=memory)
        self._store.set_memo(_FOLDER_MEMO, folder)
        return folder

    def _if_ours(self, folder: str | None) -> str | None:
        """After a reboot, anybody can make a folder of that name."""
        if folder and os.path.basename(folder).startswith(self._prefix):
            with contextlib.suppress(OSError):
                found = os.lstat(folder)
                if (found.st_uid, found.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700):
                    return folder
        return None
