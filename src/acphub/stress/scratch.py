"""A throwaway hub, which shares nothing with the user's own."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import acphub
from acphub.client import local
from acphub.client.errors import Unreachable
from acphub.home import Home
from acphub.protocol.events import now
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import RecentToolCall
from acphub.store.records import Record
from acphub.store.store import open_store
from acphub.stress.demo.commands import BigList
from acphub.stress.listing import listed_id
from acphub.stress.target import Target
from acphub.stress.text import lines

Transport: TypeAlias = Literal["ws", "http1", "http2", "stdio"]
TRANSPORTS: tuple[Transport, ...] = get_args(Transport)

ACPHUB = (sys.executable, "-P", "-m", "acphub")
DEMO_AGENT = (*ACPHUB, "demo-agent")

_START_SECONDS = 60
_STOP_SECONDS = 30
_ROW_BYTES_BESIDE_CALLS = 330
_CALL_BYTES = 210


def clean_environment(folder: Path) -> dict[str, str]:
    """An environment with no keys and no settings, and `folder` as the home folder."""
    environment = {"HOME": str(folder), "PATH": os.environ.get("PATH", ""), "LANG": "C.UTF-8"}
    if "PYTHONPATH" in os.environ:
        environment["PYTHONPATH"] = str(Path(acphub.__file__).parents[1])
    return environment


def unwind_on_termination() -> None:
    """Let SIGTERM and SIGHUP unwind the stack as Ctrl-C does, so that no child is left behind."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


class ScratchHub:
    """Its files are under `folder`. It may be stopped and started again."""

    def __init__(self, folder: Path, config: str = "") -> None:
        self.home = Home(folder / "hub")
        self.home.create()
        self.home.config.write_text(f'default_agent = "demo"\n{config}')
        self.environment = {**clean_environment(folder), "ACPHUB_HOME": str(self.home.root)}
        self.url = ""
        self.token = ""
        self.pid = 0
        self._output = folder / "serve.log"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._output.open("wb") as output:
            self._process = process = subprocess.Popen(
                [*ACPHUB, "serve", "--port", "0"],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while (connection := local.connect_if_running(self.home)) is None:
            if process.poll() is not None or time.monotonic() > deadline:
                raise Unreachable(f"The scratch hub did not start.\n{self._output.read_text()}")
            time.sleep(0.01)
        status = local.exchange(connection, "_acphub/status", {}, Json)
        self.url, self.pid = status["url"], status["pid"]
        self.token = self.home.token.read_text().strip()

    def stop(self) -> None:
        """End the hub and its agents."""
        if self._process is None:
            return
        with suppress(Unreachable):
            self.call("_acphub/stop")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        self._process = None

    def call(self, method: str, params: Json | None = None) -> Json:
        if (connection := local.connect_if_running(self.home)) is None:
            raise Unreachable("The scratch hub does not run.")
        return local.exchange(connection, method, params or {}, Json)

    def target(self, transport: Transport = "ws") -> Target:
        name = f"acphub, {transport}"
        if transport == "stdio":
            command = [*ACPHUB, "acp"]
            return Target(name, command=command, environment=self.environment, pid=self.pid)
        url = self.url.replace("http", "ws", 1) if transport == "ws" else self.url
        return Target(
            name, f"{url}/acp", token=self.token, http2=transport == "http2", pid=self.pid
        )

    def fill(self, rows: BigList) -> None:
        """Store the rows of `big-list`. The hub must not be running."""
        asyncio.run(self._fill(rows))

    async def _fill(self, rows: BigList) -> None:
        text, start = lines(), now() - rows.count
        calls = max(0, rows.size - _ROW_BYTES_BESIDE_CALLS) // _CALL_BYTES
        async with open_store(self.home.database) as store:
            for number in range(rows.count):
                recent = [
                    RecentToolCall(f"call-{n}", next(text) + next(text) + next(text), "execute")
                    for n in range(calls)
                ]
                record = Record(
                    id=listed_id(number),
                    cwd=f"/srv/project-{number % 25}",
                    agent="demo",
                    title=f"Session {number}",
                    created_at=start + number,
                    recent_tool_calls=recent,
                )
                journal = store.create(record)
                if number % 1000 == 0:
                    await journal.flush()


@contextmanager
def scratch_hub(config: str = "", rows: BigList | None = None) -> Iterator[ScratchHub]:
    """A running hub in a temporary folder. `config` is added to its config.toml."""
    with tempfile.TemporaryDirectory(prefix="acphub-scratch-") as folder:
        hub = ScratchHub(Path(folder), config)
        try:
            if rows:
                hub.fill(rows)
            hub.start()
            yield hub
        finally:
            hub.stop()
