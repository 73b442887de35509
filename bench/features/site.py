"""A hub with an input of one size, and the open ways to it."""

import asyncio
import subprocess
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from playwright.sync_api import Page

from acphub.client import blocking
from acphub.protocol.history import MAX_WAIT_SECONDS, SEARCH
from acphub.stress.scratch import ACPHUB, ScratchHub
from bench.features import agent
from bench.features.repository import Repository

#: Stores an input of that size before the hub starts.
Filler = Callable[[ScratchHub, int], Coroutine[Any, Any, None]]


@dataclass
class Site:
    """`facts` fills the `{NAME}`s of a table. `word` is new for each timed call."""

    folder: Path
    size: int
    hub: ScratchHub
    client: blocking.Client
    #: `acphub mcp --control`.
    server: "subprocess.Popen[bytes]"
    page: Page
    facts: dict[str, Any] = field(default_factory=dict)
    _session: blocking.Session | None = None

    @property
    def session(self) -> blocking.Session:
        """The session that the cases are about."""
        assert self._session
        return self._session

    def take_up(self, session: blocking.Session) -> None:
        self._session, self.facts["session"] = session, session.id

    @property
    def repository(self) -> Repository:
        return self.facts["repository"]

    def make_repository(self, files: int) -> Path:
        self.facts["repository"] = Repository(self.folder / "code", self.hub.environment, files)
        return self.repository.root

    def fill_in(self, template: str) -> str:
        return template.format_map(self.facts)

    def say(self, template: str) -> str:
        return self.session.prompt(self.fill_in(template)).text()

    def await_index(self) -> None:
        self.client.request(
            SEARCH, {"query": "", "wait": MAX_WAIT_SECONDS, "waitFor": "everything"}
        )


@contextmanager
def open_site(folder: Path, size: int, page: Page, store: Filler | None) -> Iterator[Site]:
    folder.mkdir()
    hub = ScratchHub(folder, agent.CONFIG)
    with ExitStack() as stack:
        stack.callback(hub.stop)
        if store:
            with ThreadPoolExecutor() as thread:  # Playwright has this one's event loop.
                thread.submit(asyncio.run, store(hub, size)).result()
        hub.start()
        # The command line gives it too, so agents start without a login shell.
        hub.call("_acphub/environment", {"env": hub.environment})
        server = subprocess.Popen(
            [*ACPHUB, "mcp", "--control"],
            env=hub.environment,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(server)
        # Over the network a client passes on nothing of this process's environment.
        client = stack.enter_context(blocking.connect(hub.target().url, token=hub.token))
        yield Site(folder, size, hub, client, server, page, {"size": size, "folder": str(folder)})
