"""A plain ACP client on the Unix socket. It shares no code with ours, and checks every message."""

import asyncio
import itertools
import json
import socket
from contextlib import suppress

from acphub.home import short_socket_path
from tests.support import schema

MAX_MESSAGE_BYTES = 15 * 1024 * 1024
_SECONDS = 60


class Failed(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]
        self.reason = (error.get("data") or {}).get("acphub", {}).get("reason")


class RawClient:
    """It reads only when asked to, so a test decides when it stalls. `seen` has all it read."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.seen = []
        self.validates = True
        self.version = 1
        self._ids = itertools.count()
        self._methods = {}
        self._unclaimed = []

    @classmethod
    async def connect(cls, path):
        with short_socket_path(path) as name:
            return cls(*await asyncio.open_unix_connection(name, limit=MAX_MESSAGE_BYTES))

    def close(self):
        """At once, also if the caller then blocks the event loop."""
        if (own := self.writer.get_extra_info("socket")) and not self.writer.is_closing():
            with suppress(OSError), own.dup() as same:
                same.shutdown(socket.SHUT_RDWR)
        self.writer.transport.abort()

    def write(self, message):
        self.writer.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")

    def notify(self, method, **params):
        self.write({"method": method, "params": params})

    def send(self, method, ours=None, **params):
        """Send a request, with `ours` as `_meta.acphub`. Returns its id."""
        request_id = next(self._ids)
        self._methods[request_id] = method
        if ours:
            params["_meta"] = params.get("_meta", {}) | {"acphub": ours}
        self.write({"id": request_id, "method": method, "params": params})
        return request_id

    async def read(self):
        line = await asyncio.wait_for(self.reader.readline(), _SECONDS)
        if not line:
            raise ConnectionError("the hub closed the connection")
        message = json.loads(line.decode())
        if self._methods.get(message.get("id")) == "initialize" and "result" in message:
            self.version = message["result"]["protocolVersion"]
        if self.validates:
            schema.check(message, self._methods.get(message.get("id")), self.version)
        self.seen.append(message)
        return message

    async def take(self, wanted):
        """The first message, not yet taken, for which `wanted` is true."""
        for message in self._unclaimed:
            if wanted(message):
                self._unclaimed.remove(message)
                return message
        while not wanted(message := await self.read()):
            self._unclaimed.append(message)
        return message

    async def incoming(self, method):
        return await self.take(lambda message: message.get("method") == method)

    async def result(self, request_id):
        reply = await self.take(lambda m: "method" not in m and m["id"] == request_id)
        if "error" in reply:
            raise Failed(reply["error"])
        return reply["result"]

    async def call(self, method, ours=None, **params):
        return await self.result(self.send(method, ours, **params))

    async def new(self, ours=None, cwd="/", **params):
        params = {"mcpServers": []} | params
        return (await self.call("session/new", ours, cwd=cwd, **params))["sessionId"]

    async def load(self, session, ours=None):
        return await self.call("session/load", ours, sessionId=session, cwd="/", mcpServers=[])

    def start(self, session, text, ours=None):
        blocks = [{"type": "text", "text": text}]
        return self.send("session/prompt", ours, sessionId=session, prompt=blocks)

    async def prompt(self, session, text, ours=None):
        """Run a turn, and return what the agent said in it."""
        before = len(self.said())
        await self.result(self.start(session, text, ours))
        return self.said()[before:]

    async def hear(self, text):
        while text not in self.said():
            self._unclaimed.append(await self.read())

    async def asked(self):
        return await self.incoming("session/request_permission")

    def choose(self, request, option):
        outcome = {"outcome": "selected", "optionId": option}
        self.write({"id": request["id"], "result": {"outcome": outcome}})

    async def status(self, session):
        info = await self.call("_acphub/info", session=session)
        return info["session"]["_meta"]["acphub"]["status"]

    def updates(self, kind=None):
        updates = [m["params"]["update"] for m in self.seen if m.get("method") == "session/update"]
        return [update for update in updates if kind in (None, update["sessionUpdate"])]

    def said(self, kind="agent_message_chunk"):
        return [update["content"].get("text") for update in self.updates(kind)]

    def events(self, kind=None):
        events = [m["params"]["event"] for m in self.seen if m.get("method") == "_acphub/event"]
        return [event for event in events if kind in (None, event["type"])]
