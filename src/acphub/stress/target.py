"""The relay under test, and a demo session on it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from acphub import __version__
from acphub.protocol.jsonrpc import PROTOCOL_VERSION, Json
from acphub.stress.probes.http import HttpProbeLink
from acphub.stress.probes.probe import Probe
from acphub.stress.probes.stdio import StdioProbeLink
from acphub.stress.probes.websocket import WebSocketProbeLink
from acphub.stress.probes.wire import Fault, ProbeLink, Unsuitable

_TIDY_SECONDS = 10
#: Its name, its model and the end of its session ids. A relay may hide some of them.
_SIGNS_OF_DEMO = ("'acphub-demo'", "'demo-1'", "-demo'")
_HELLO = {
    "protocolVersion": PROTOCOL_VERSION,
    "clientCapabilities": {},
    "clientInfo": {"name": "acphub-stress", "version": __version__},
    # A hub then uses the demo agent, whatever its default. Other relays ignore this.
    "_meta": {"acphub": {"agent": "demo"}},
}
#: The folder of each session. It exists wherever the agent runs.
PLACE: Json = {"cwd": "/", "mcpServers": []}


@dataclass(frozen=True)
class Target:
    """A relay at `url`, or one that `command` starts. `pid` is the process to watch."""

    name: str
    url: str | None = None
    command: Sequence[str] = ()
    token: str | None = None
    http2: bool = False
    environment: Mapping[str, str] | None = None
    pid: int | None = None

    def link(self) -> ProbeLink:
        if self.url is None:
            return StdioProbeLink(self.command, self.environment)
        url = urlsplit(self.url)
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        if url.scheme in ("ws", "wss"):
            return WebSocketProbeLink(url, headers)
        return HttpProbeLink(url, headers, http2=self.http2)

    @contextmanager
    def connect(self, timeout: float) -> Iterator["Client"]:
        """An initialized connection. Its sessions are deleted at the end, if the relay can."""
        with closing(self.link()) as link:
            client = Client(Probe(link, time.monotonic() + timeout))
            yield client
            client.delete_sessions()


class Client:
    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self.created: list[str] = []
        self._agent = probe.call("initialize", _HELLO)

    @property
    def can_load(self) -> bool:
        return bool(self._capabilities.get("loadSession"))

    def can(self, capability: str) -> bool:
        of_sessions = self._capabilities.get("sessionCapabilities")
        return isinstance(of_sessions, dict) and of_sessions.get(capability) is not None

    @property
    def _capabilities(self) -> Json:
        capabilities = self._agent.get("agentCapabilities")
        return capabilities if isinstance(capabilities, dict) else {}

    def new_session(self) -> str:
        session = self.probe.call("session/new", PLACE)
        session_id = session.get("sessionId")
        if not isinstance(session_id, str):
            raise Fault("protocol", "session/new gave no sessionId")
        # A real agent would send each workload's prompt to its model.
        if not any(sign in str([self._agent, session]) for sign in _SIGNS_OF_DEMO):
            raise Unsuitable("Its agent is not the demo agent. Let it run `acphub demo-agent`.")
        self.created.append(session_id)
        self.probe.link.follow(session_id)
        return session_id

    def load_session(self, session_id: str) -> str:
        self.probe.link.follow(session_id)
        self.probe.call("session/load", {"sessionId": session_id, **PLACE})
        return session_id

    def begin_prompt(self, session_id: str, text: str) -> None:
        prompt = [{"type": "text", "text": text}]
        self.probe.begin("session/prompt", {"sessionId": session_id, "prompt": prompt})

    def prompt(self, session_id: str, text: str) -> Json:
        self.begin_prompt(session_id, text)
        return self.probe.finish().decode(Json)

    def delete_sessions(self) -> None:
        self.probe.deadline = time.monotonic() + _TIDY_SECONDS
        with suppress(Fault):
            while self.created and self.can("delete"):
                self.probe.call("session/delete", {"sessionId": self.created.pop()})
