"""The secrets that this hub has handed to agents, which may print any of them.

They are noted also outside a fleet, and outlast the hub, because joining publishes earlier history.
"""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from acphub.agents.secret_values import mcp_settings, secrets_in_login, sure_secrets
from acphub.fleet.masking.fingerprints import Fingerprint
from acphub.fleet.membership import FleetError
from acphub.home import write_private
from acphub.hub.api import Hub, Session
from acphub.protocol.jsonrpc import RpcError

logger = logging.getLogger(__name__)

# A value like "postgres" or "20260101" would be masked wherever that word or number stands.
_DISTINCTIVE = re.compile(r"(?![\d.eE+-]*\Z)(?:(?=.*\d).{8,512}|.{16,512})")
_MAX_KNOWN = 4096


class KnownSecrets:
    """Their fingerprints, kept in the file at `path`."""

    def __init__(self, hub: Hub, path: Path) -> None:
        self._hub = hub
        self._path = path
        self._known: dict[Fingerprint, None] = {}
        self._is_saved = True
        self._damage: str | None = None
        self.on_change: Callable[[Iterable[Fingerprint]], object] | None = None
        try:
            saved = msgspec.json.decode(path.read_text("utf-8-sig"), type=list[Fingerprint])
            self._known = dict.fromkeys(saved)
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            self._damage = str(error)

    def __iter__(self) -> Iterator[Fingerprint]:
        return iter(self._known)

    def check(self) -> None:
        """Raises `FleetError` if some may have been forgotten."""
        if self._damage:
            raise FleetError(
                f"Cannot read {self._path}, which says what to mask: {self._damage}. "
                "To share without it, delete it and run `acphub restart`."
            )

    def add(self, values: Iterable[str]) -> None:
        """Past the limit, those that were used longest ago are forgotten."""
        fit = (value for value in values if value.isprintable() and _DISTINCTIVE.fullmatch(value))
        used = dict.fromkeys(map(Fingerprint.of, fit))
        has_news = not used.keys() <= self._known.keys()
        others = (each for each in self._known if each not in used)
        self._known = dict.fromkeys([*others, *used][-_MAX_KNOWN:])
        if has_news and self.on_change:
            self.on_change(self)
        if (has_news or not self._is_saved) and not self._damage:
            self._save()

    def note_environment(self, environment: Mapping[str, str]) -> None:
        self.add(sure_secrets(environment.items()))

    def note_settings(self) -> None:
        """The hub's own environment, and what config.toml adds for each agent."""
        self.note_environment(os.environ)
        for agent in self._hub.settings().registry.configured:
            with contextlib.suppress(RpcError):
                self.note_environment(self._hub.pool.launch(agent, os.environ).env)

    async def note_session(self, session: Session) -> None:
        """Its logins, and its MCP servers, also those that config.toml adds."""
        self.add(sure_secrets(mcp_settings(session.setup.params)))
        for login in session.setup.logins:
            self.add(secrets_in_login(login.params))
        with contextlib.suppress(RpcError):
            servers = self._hub.pool.launch(session.record.agent, os.environ).mcp_servers
            self.add(sure_secrets(mcp_settings({"mcpServers": servers})))

    def _save(self) -> None:
        try:
            write_private(self._path, msgspec.json.encode([*self._known]))
        except OSError as error:
            logger.warning("Cannot save what the fleet is to mask: %s", error)
            self._is_saved = False
        else:
            self._is_saved = True
