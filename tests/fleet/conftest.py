import asyncio
import contextlib
import shutil
import socket
import threading

import psutil
import pytest

from acphub.protocol.jsonrpc import RpcError
from tests.support.hub import TestHub
from tests.support.nats_server import NatsServer, cluster
from tests.support.processes import processes_under


class Hub(TestHub):
    def join(self, url, name, share="list", **more):
        params = {"server": {"urls": [url]}, "name": name, "share": share} | more
        return self.call("_acphub/fleet/join", params)

    def share(self, level, *folders):
        return self.call("_acphub/fleet/share", {"share": level, "folders": [*map(str, folders)]})

    def publish(self):
        """Wait until NATS has each idle session. A stop waits for that only a moment."""
        assert self.share(None)["inStep"]

    def rows(self):
        """Each row by its id, with `_meta.acphub` merged in."""
        found = self.call("session/list")["sessions"]
        return {row["sessionId"]: row | row["_meta"]["acphub"] for row in found}

    def row(self, session):
        return self.rows().get(session, {})

    def length(self, session):
        """None if there is no such session."""
        with contextlib.suppress(RpcError):
            return self.call("_acphub/info", {"session": session})["position"]
        return None

    @property
    def problem(self):
        return self.call("_acphub/fleet/status")["problem"]

    async def history(self, session):
        """A client that has loaded the session."""
        client = await self.connect({"probe": False, "events": True})
        await client.load(session, {"follow": False})
        return client


class Wire:
    """A TCP relay to a server, which can be cut without a word to either end."""

    def __init__(self, port):
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"nats://127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_cut = False
        self.sent = bytearray()
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def mend(self):
        self._drop()
        self.is_cut = False

    def close(self):
        self._sockets.append(self._listener)
        self._drop()

    def _drop(self):
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(("127.0.0.1", self._port))
                except ConnectionRefusedError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for ends in ((near, far, self.sent), (far, near, bytearray())):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target, record):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not self.is_cut:
                    record += data
                    target.sendall(data)
            target.shutdown(socket.SHUT_WR)


class Fleet:
    """Makes servers and hubs, and ends them after the test."""

    def __init__(self, folder):
        self.folder = folder
        self.hubs, self.servers, self.wires = [], [], []

    def server(self, **settings):
        self.servers.append(NatsServer(self.folder / f"nats-{len(self.servers)}", **settings))
        return self.servers[-1].start()

    def cluster(self):
        self.servers += cluster(self.folder)
        for server in self.servers:
            server.start()
        for server in self.servers:
            server.wait_for_leader()
        return self.servers

    def wire(self, server, port=None):
        self.wires.append(Wire(port or server.port))
        return self.wires[-1]

    def hub(self, **environment):
        (folder := self.folder / f"hub-{len(self.hubs)}").mkdir()
        self.hubs.append(hub := Hub(folder))
        hub.environment |= environment
        hub.start()
        return hub

    def pair(self, share, server=None):
        """The hubs `ada`, which shares so much, and `bob`."""
        url = (server or self.server()).url
        ada, bob = self.hub(), self.hub()
        ada.join(url, "ada", share)
        bob.join(url, "bob")
        return ada, bob


@pytest.fixture
async def fleet(tmp_path):
    pytest.importorskip("nats")
    pytest.importorskip("hyperscan")
    if not shutil.which("nats-server"):
        pytest.skip("needs nats-server")
    fleet = Fleet(tmp_path)
    try:
        yield fleet
    finally:
        for client in [client for hub in fleet.hubs for client in hub.clients]:
            client.close()
        await asyncio.gather(*(asyncio.to_thread(hub.stop) for hub in fleet.hubs))
        for wire in fleet.wires:
            wire.close()
        for server in fleet.servers:
            server.stop(kill=True)
        for process in processes_under(tmp_path):
            with contextlib.suppress(psutil.Error):
                process.kill()
    for hub in fleet.hubs:
        hub.check()
