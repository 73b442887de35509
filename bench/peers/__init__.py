"""The other relays, each in front of the demo agent on a loopback port."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from acphub.stress.scratch import DEMO_AGENT
from acphub.stress.target import Target
from bench.harness import Wrong, tool

ACPREMOTE = "acpremote"
WEBSOCKETD = "websocketd"
TYPESCRIPT = "TypeScript SDK"
TYPESCRIPT_HTTP = "TypeScript SDK, HTTP"
PYTHON = "Python SDK"

_HERE = Path(__file__).parent
_START_SECONDS = 30


def node_script(name: str) -> list[str]:
    """The command for a script of this folder. Its first argument says where the SDK is."""
    return [tool("node24/bin/node"), str(_HERE / name), tool("sdk/node_modules")]


def python_script(name: str) -> list[str]:
    return [sys.executable, str(_HERE / name)]


def _launch(name: str, port: int) -> tuple[list[str], str]:
    host = f"127.0.0.1:{port}"
    if name == ACPREMOTE:
        options = ["expose", "--host", "127.0.0.1", "--port", str(port), "--"]
        return [tool("acpremote/bin/acpremote"), *options], f"ws://{host}/acp/ws"
    if name == WEBSOCKETD:
        return [tool("websocketd"), "--address=127.0.0.1", f"--port={port}"], f"ws://{host}/"
    if name == PYTHON:
        return [*python_script("sdk_server.py"), str(port)], f"ws://{host}/acp"
    scheme = {TYPESCRIPT: "ws", TYPESCRIPT_HTTP: "http"}[name]
    return [*node_script("sdk_server.mjs"), str(port)], f"{scheme}://{host}/acp"


@contextmanager
def peer(name: str, environment: Mapping[str, str]) -> Iterator[Target]:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    command, url = _launch(name, port)
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(
        [*command, *DEMO_AGENT],
        env=environment,
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not any(c.status == "LISTEN" for c in psutil.Process(process.pid).net_connections()):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Wrong(f"{name} did not start: {' '.join(command)}")
            time.sleep(0.02)
        yield Target(name, url, pid=process.pid)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
