"""A link over WebSocket."""

import asyncio
from contextlib import suppress
from typing import Literal, Self

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from acphub.client.errors import Refused, Unreachable
from acphub.client.links.endpoint import CONNECT_SECONDS, Endpoint
from acphub.client.links.frames import Frame, message_frame
from acphub.protocol.limits import MAX_LINE_BYTES
from acphub.system import timeouts


class WebSocketLink:
    def __init__(
        self,
        name: str,
        http: aiohttp.ClientSession,
        socket: "aiohttp.ClientWebSocketResponse[Literal[False]]",
    ) -> None:
        self._name = name
        self._http = http
        self._socket = socket

    @classmethod
    async def dial(cls, endpoint: Endpoint) -> Self:
        http = endpoint.open()
        try:
            with endpoint.errors():
                async with timeouts.timeout(CONNECT_SECONDS):
                    socket = await http.ws_connect(
                        endpoint.url,
                        max_msg_size=MAX_LINE_BYTES,
                        decode_text=False,
                        timeout=aiohttp.ClientWSTimeout(ws_close=1),
                    )
        except BaseException:
            await http.close()
            raise
        return cls(endpoint.name, http, socket)

    async def send(self, line: bytes) -> None:
        # `receive` reports the loss, with the close frame's reason.
        with suppress(aiohttp.ClientError, OSError):
            await self._socket.send_frame(line.rstrip(), WSMsgType.TEXT)

    async def receive(self) -> list[Frame]:
        try:
            message = await self._socket.receive()
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"The connection to {self._name} broke: {error}.") from None
        if message.type is WSMsgType.TEXT:
            return [message_frame(message.data)]
        if message.type is WSMsgType.BINARY:
            return []
        code = self._socket.close_code
        reason = f" ({message.extra})" if message.extra else ""
        kind = Refused if code == WSCloseCode.MESSAGE_TOO_BIG else Unreachable
        raise kind(f"The connection to {self._name} closed with code {code}{reason}.")

    async def close(self) -> None:
        try:
            # Sending the close frame waits for ever on a link that is half open.
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._socket.close()
        finally:
            await self._http.close()
