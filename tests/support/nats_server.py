"""Real nats-server processes on loopback, for tests and benchmarks."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress


def free_port():
    """It is left in TIME_WAIT: for a minute, a server can ask for it but nobody is given it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return listener.getsockname()[1]


class NatsServer:
    """`settings` go into its configuration file. It may be stopped and started again."""

    def __init__(self, folder, **settings):
        folder.mkdir(parents=True)
        self.folder = folder
        self.port, self._monitor_port = free_port(), free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.store = folder / "store"
        self.settings = {
            "server_name": folder.name,
            "listen": f"127.0.0.1:{self.port}",
            "http": f"127.0.0.1:{self._monitor_port}",
            "jetstream": {"store_dir": str(self.store), "max_file_store": 2**36},
        } | settings
        self.process = None

    def start(self):
        config = self.folder / "nats.conf"
        config.write_text(json.dumps(self.settings, indent=1))
        with (self.folder / "nats.log").open("ab") as log:
            self.process = subprocess.Popen(["nats-server", "-c", config], stdout=log, stderr=log)
        self._wait(lambda: socket.create_connection(("127.0.0.1", self.port)).close() or True)
        return self

    def stop(self, *, kill=False):
        if self.process:
            self.process.kill() if kill else self.process.terminate()
            self.process.wait()

    def report(self, path):
        """A page of the server's monitoring."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self._monitor_port}/{path}") as response:
            return json.load(response)

    def stream(self, name):
        [account] = self.report("jsz?accounts=true&streams=true")["account_details"]
        return next(each for each in account["stream_detail"] if each["name"] == name)

    @contextmanager
    def count(self, subject):
        """Yields a list that gets, at the end, how many messages went to `subject` meanwhile."""
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            lines, counted = connection.makefile("rb"), []

            def messages_until_pong():
                connection.sendall(b"PING\r\n")
                before = iter(lines.readline, b"PONG\r\n")
                return sum(line.startswith(b"MSG ") for line in before)

            connection.sendall(b'CONNECT {"verbose":false}\r\nSUB %s 1\r\n' % subject.encode())
            messages_until_pong()
            yield counted
            counted.append(messages_until_pong())

    def _wait(self, condition):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(OSError):
                if condition():
                    return
            time.sleep(0.02)
        raise RuntimeError((self.folder / "nats.log").read_text())

    def wait_for_leader(self):
        def has_all():
            meta = self.report("jsz").get("meta_cluster", {})
            return meta.get("leader") and self.report("healthz")["status"] == "ok"

        self._wait(has_all)


def cluster(folder, size=3):
    """Servers that form one cluster once they are started."""
    routes = [f"127.0.0.1:{free_port()}" for _ in range(size)]
    urls = [f"nats://{route}" for route in routes]
    return [
        NatsServer(folder / f"nats-{n}", cluster={"name": "c", "listen": route, "routes": urls})
        for n, route in enumerate(routes)
    ]
