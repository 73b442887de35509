"""Plain HTTP clients for both versions behind one interface. Neither reads ahead of its caller."""

import asyncio
import json
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes


class Reply:
    """Subclasses give `status`, `headers`, `read_some()` and `drop()`."""

    async def body(self):
        return b"".join([part async for part in self._parts()])

    async def text(self):
        return (await self.body()).decode()

    async def events(self):
        """Each event's id, or None, and its data."""
        pending = []
        async for part in self._parts():
            pending.append(part)
            if b"\n" not in part:
                continue
            *whole, rest = b"".join(pending).split(b"\n\n")
            pending = [rest]
            for event in whole:
                fields = [line.partition(b": ") for line in event.split(b"\n")]
                ids = [int(value) for name, _, value in fields if name == b"id"]
                if data := [value for name, _, value in fields if name == b"data"]:
                    yield (ids[0] if ids else None), b"\n".join(data)

    async def messages(self):
        async for _, data in self.events():
            yield json.loads(data)

    async def _parts(self):
        while part := await self.read_some():
            yield part


class _Http1Reply(Reply):
    def __init__(self, response):
        self.status = response.status
        self.headers = {name.lower(): value for name, value in response.headers.items()}
        self.read_some = response.content.readany
        self.drop = response.close


class Http1:
    def __init__(self, url, tls=None):
        self._url = url
        self._tls = tls
        self._responses = []

    async def __aenter__(self):
        connector = aiohttp.TCPConnector(ssl=self._tls or True, limit=0)
        self._session = aiohttp.ClientSession(
            connector=connector, skip_auto_headers=["Accept", "Content-Type"]
        )
        return self

    async def __aexit__(self, *_):
        await self._session.close()

    async def request(self, method, path, headers, body=b""):
        data = _in_parts(body) if len(body) > 1 << 20 else body or None
        response = await self._session.request(method, self._url + path, headers=headers, data=data)
        self._responses.append(response)
        return _Http1Reply(response)


async def _in_parts(body):
    for start in range(0, len(body), 1 << 20):
        yield body[start : start + (1 << 20)]


class StreamReset(ConnectionError):
    pass


class _Http2Reply(Reply):
    def __init__(self, client, stream_id):
        self.stream_id = stream_id
        self.inbox = asyncio.Queue()
        self._client = client

    async def begun(self):
        self.headers = dict((await self._next()).headers)
        self.status = int(self.headers[":status"])
        return self

    async def read_some(self):
        while not isinstance(event := await self._next(), events.StreamEnded):
            if event.data:
                with suppress(ProtocolError, KeyError):
                    self._client.h2.increment_flow_control_window(len(event.data), self.stream_id)
                self._client.flush()
                return event.data
        return b""

    def drop(self):
        self._client.h2.reset_stream(self.stream_id, ErrorCodes.CANCEL)
        self._client.flush()

    async def _next(self):
        event = await self.inbox.get()
        if event is None or isinstance(event, events.StreamReset):
            raise StreamReset(event and event.error_code)
        return event


class Http2:
    def __init__(self, url, tls=None):
        self._url = urlsplit(url)
        self._tls = tls
        self._replies = {}
        self._changed = asyncio.Event()
        self.goaway = None

    async def __aenter__(self):
        if self._tls:
            self._tls.set_alpn_protocols(["h2"])
        reader, self.writer = await asyncio.open_connection(
            self._url.hostname, self._url.port, ssl=self._tls
        )
        self.h2 = H2Connection(H2Configuration(header_encoding="utf-8"))
        self.h2.initiate_connection()
        self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1 << 20})
        self.h2.increment_flow_control_window(1 << 30)
        self.flush()
        self.reading = asyncio.create_task(self._read(reader))
        return self

    async def __aexit__(self, *_):
        self.writer.transport.abort()
        await self.reading

    def flush(self):
        if not self.writer.is_closing():
            self.writer.write(self.h2.data_to_send())

    def start(self, method, path, headers, *, end=False):
        headers = dict(headers)
        authority = headers.pop("host", self._url.netloc)
        pseudo = {":method": method, ":scheme": self._url.scheme, ":path": path}
        stream_id = self.h2.get_next_available_stream_id()
        fields = {**pseudo, ":authority": authority, **headers}
        self.h2.send_headers(stream_id, list(fields.items()), end_stream=end)
        self.flush()
        reply = self._replies[stream_id] = _Http2Reply(self, stream_id)
        return reply

    async def upload(self, reply, body):
        rest = memoryview(body)
        while rest and reply.inbox.empty():
            if size := min(self.h2.local_flow_control_window(reply.stream_id), 16384):
                self.h2.send_data(reply.stream_id, rest[:size])
                rest = rest[size:]
            else:
                self.flush()
                self._changed.clear()
                await self._changed.wait()
        self.flush()

    async def request(self, method, path, headers, body=b""):
        reply = self.start(method, path, headers, end=not body)
        if body:
            await self.upload(reply, body)
            self.h2.end_stream(reply.stream_id)
            self.flush()
        return await reply.begun()

    async def _read(self, reader):
        with suppress(ConnectionError, ProtocolError):
            while data := await reader.read(1 << 20):
                for event in self.h2.receive_data(data):
                    self._take(event)
                self._changed.set()
                self.flush()
        for reply in self._replies.values():
            reply.inbox.put_nowait(None)
        self._changed.set()

    def _take(self, event):
        match event:
            case events.ConnectionTerminated():
                self.goaway = event
            case (
                events.ResponseReceived()
                | events.DataReceived()
                | events.StreamEnded()
                | events.StreamReset()
            ):
                self._replies[event.stream_id].inbox.put_nowait(event)


VERSIONS = {"http1": Http1, "http2": Http2}


def encode(method, params=None, request_id=None):
    message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params or {}}
    return json.dumps({key: value for key, value in message.items() if value is not None}).encode()


class Streamable:
    """A client of Streamable HTTP that does what it is told, and no more."""

    def __init__(self, http, token, **headers):
        self.http = http
        self.headers = {"authorization": f"Bearer {token}", **headers}

    async def initialize(self, **params):
        reply = await self.post(encode("initialize", {"protocolVersion": 1, **params}, 0))
        assert reply.status == 200, await reply.text()
        self.headers["acp-connection-id"] = reply.headers["acp-connection-id"]
        self.result = json.loads(await reply.body())["result"]
        return self

    async def post(self, body, session=None, **headers):
        return await self._request(
            "POST", session, {"content-type": "application/json", **headers}, body
        )

    async def send(self, method, params=None, request_id=None):
        reply = await self.post(encode(method, params, request_id), (params or {}).get("sessionId"))
        assert (reply.status, await reply.body()) == (202, b"")

    async def get(self, session=None, after=None, **headers):
        resume = {} if after is None else {"last-event-id": str(after)}
        return await self._request(
            "GET", session, {"accept": "text/event-stream", **resume, **headers}
        )

    async def stream(self, session=None, after=None):
        reply = await self.get(session, after)
        assert (reply.status, reply.headers["content-type"]) == (200, "text/event-stream")
        return reply

    async def delete(self):
        return await self._request("DELETE", None, {})

    async def _request(self, method, session, headers, body=b""):
        scope = {"acp-session-id": session} if session else {}
        return await self.http.request(method, "/acp", {**self.headers, **scope, **headers}, body)


async def take(iterator, count):
    return [await anext(iterator) for _ in range(count)]
