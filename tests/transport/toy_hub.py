"""The least hub that a transport needs, for tests that look inside or shorten the time limits."""

import json
from contextlib import asynccontextmanager

from acphub.protocol import jsonrpc
from acphub.protocol.framer import Malformed
from acphub.transport.outbox import CloseCode, Delivery
from acphub.transport.pages import Response
from acphub.transport.server import serve_network
from acphub.transport.settings import NetworkSettings
from acphub.transport.visitor import Grant

TOKEN = "the-owners-secret"
OTHER_TOKEN = "the-guests-secret"
#: A session's id is "COUNTxSIZE": its replay has that many updates of about that size.
BIG_SESSION = "20000x5000"
LINES_A_DELIVERY = 50


def update(session_id, number):
    size = int(session_id.split("x")[1])
    content = {"type": "text", "text": f"{number} ".ljust(size, ".")}
    chunk = {"sessionUpdate": "agent_message_chunk", "content": content}
    return jsonrpc.notification("session/update", {"sessionId": session_id, "update": chunk})


def number_of(message):
    return int(message["params"]["update"]["content"]["text"].split()[0])


class Replay:
    def __init__(self, session_id, response):
        self.session_id = session_id
        self.position = 0
        self.loading = self.ready = True
        self._count = int(session_id.split("x")[0])
        self._response = response

    async def take(self):
        if self.position == self._count:
            self.loading = self.ready = False
            return Delivery(self._response, ends_load=True)
        numbers = range(self.position, min(self.position + LINES_A_DELIVERY, self._count))
        self.position = numbers.stop

        async def read():
            return Delivery(b"".join(update(self.session_id, n) for n in numbers), again=read)

        return await read()


class ToyConnection:
    def __init__(self, visitor, outbox):
        self.visitor, self.outbox = visitor, outbox
        self.replays = []
        self.received = 0
        self.times_closed = 0

    def knows(self, session_id):
        return "x" in session_id

    def closed(self):
        self.times_closed += 1

    def receive(self, line):
        self.received += 1
        message = jsonrpc.decode_envelope(line)
        if isinstance(message, Malformed):
            self.outbox.send(jsonrpc.refusal(message))
        elif message and message.is_request:
            self._answer(message, json.loads(bytes(message.params) or b"{}"))

    def _answer(self, request, params):
        match request.method:
            case "session/load":
                self.replays.append(Replay(params["sessionId"], jsonrpc.response(request.id, {})))
                self.outbox.add(self.replays[-1])
            case "break":
                raise RuntimeError("a fault in the hub")
            case _:
                if notice := params.get("notice"):
                    self.outbox.send(jsonrpc.notification(notice, {}))
                result = {"protocolVersion": 1, "padding": "." * params.get("pad", 0)}
                self.outbox.send(jsonrpc.response(request.id, result))


class ToyHub:
    def __init__(self):
        self.connections = []
        self.grants = {TOKEN: Grant("owner"), OTHER_TOKEN: Grant("guest", read_only=True)}
        self.token = TOKEN
        self.url = self.port = None

    def accept(self, visitor, outbox):
        self.connections.append(ToyConnection(visitor, outbox))
        return self.connections[-1]

    def revoke(self, token):
        grant = self.grants.pop(token)
        for connection in self.connections:
            if connection.visitor.grant == grant:
                connection.outbox.close(CloseCode.POLICY, "the token was revoked")

    async def page(self, request):
        if request.path == "/broken":
            raise RuntimeError("a fault in a page")
        seen = [request.method, request.path, dict(request.query), request.body.decode()]
        return Response(200, {"Content-Type": "application/json"}, json.dumps(seen).encode())


@asynccontextmanager
async def toy_server(**settings):
    hub = ToyHub()
    async with serve_network(
        NetworkSettings(**settings), 0, None, hub.accept, hub.grants.get, hub.page
    ) as listening:
        hub.url, hub.port = listening.url, listening.port
        yield hub
