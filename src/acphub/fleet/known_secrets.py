"""The secrets that this hub has handed to agents, which may print any of them.

They are noted from the hub's start, in memory only, because joining also publishes earlier history.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from acphub.hub.api import Hub, Session, named_settings
from acphub.protocol.jsonrpc import RpcError

_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|BEARER|(?:API|ACCESS)[_-]?(?:KEY|TOKEN)"
    r"|(?:KEY|TOKEN|PASS|_PWD|_PAT|AUTH|AUTHORIZATION|COOKIE)(?:_\d+)?$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_SCHEME = re.compile(r"^(?:bearer|basic|token) ", re.IGNORECASE)
# A value like "postgres" or "20260101" would be masked wherever that word or number stands.
_DISTINCTIVE = re.compile(r"(?![\d.eE+-]*\Z)(?:(?=.*\d).{8,512}|.{16,512})")
_MAX_KNOWN = 1024


class KnownSecrets:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._values: dict[str, None] = {}
        self.on_change: Callable[[Iterable[str]], object] | None = None

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def add(self, values: Iterable[str]) -> None:
        """Past the limit, those that were used longest ago are forgotten."""
        fit = dict.fromkeys(v for v in values if v.isprintable() and _DISTINCTIVE.fullmatch(v))
        if not fit:
            return
        has_news = not fit.keys() <= self._values.keys()
        others = (value for value in self._values if value not in fit)
        self._values = dict.fromkeys([*others, *fit][-_MAX_KNOWN:])
        if has_news and self.on_change:
            self.on_change(self)

    def note_environment(self, environment: Mapping[str, str]) -> None:
        self.add(_secret_values(environment.items()))

    def note_settings(self) -> None:
        """The hub's own environment, and what config.toml adds for each agent."""
        self.note_environment(os.environ)
        for agent in self._hub.settings().registry.configured:
            with contextlib.suppress(RpcError):
                self.note_environment(self._hub.pool.launch(agent, os.environ).env)

    async def note_mcp_servers(self, session: Session) -> None:
        self.add(_secret_values(named_settings(session.setup.params)))


def _secret_values(settings: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Passwords in URLs, and the values whose names say that they are secret, other than paths."""
    for name, value in settings:
        yield from _URL_PASSWORD.findall(value)
        if _SECRET_NAME.search(name) and not _is_path(value):
            yield _SCHEME.sub("", value.strip())


def _is_path(value: str) -> bool:
    """One base64 key in 64 starts with a slash too."""
    return value.startswith("~/") or (value.startswith("/") and os.path.exists(value))
