"""One signed and encrypted message to one device. Importing this takes a third of a second."""

import asyncio
import base64
import hashlib
import time

import aiohttp
import msgspec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from py_vapid import Vapid02
from pywebpush import WebPusher, WebPushException
from yarl import URL

from acphub.web.push.devices import Device
from acphub.web.push.news import Notice
from acphub.web.push.services import PushError

#: How long the service keeps a message for a device that is off.
KEEP_SECONDS = 24 * 3600
RETRY_SECONDS = (2, 10, 60)
_REQUEST_SECONDS = 20
_SIGNATURE_SECONDS = 12 * 3600


class Unsubscribed(PushError):
    """The service no longer knows the device."""


def new_key() -> str:
    key = Vapid02()
    key.generate_keys()
    return str(key.private_pem().decode())


def public_key(key: str) -> str:
    """As a browser takes it for `applicationServerKey`."""
    public = Vapid02.from_pem(key.encode()).public_key
    return _base64(public.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))


def encrypted(device: Device, data: bytes) -> bytes:
    keys = {"p256dh": device.p256dh, "auth": device.auth}
    try:
        return bytes(WebPusher({"endpoint": device.endpoint, "keys": keys}).encode(data)["body"])
    except (WebPushException, ValueError, IndexError) as error:
        raise PushError("The browser's push keys are not valid.") from error


async def send(
    url: URL, device: Device, notice: Notice, key: str, subject: str, *, retry: bool
) -> None:
    expiry = int(time.time()) + _SIGNATURE_SECONDS
    claims = {"aud": str(url.origin()), "sub": subject, "exp": expiry}
    headers = Vapid02.from_pem(key.encode()).sign(claims) | {
        "Content-Encoding": "aes128gcm",
        "TTL": str(KEEP_SECONDS),
        "Urgency": "high",
        # A newer message about a session replaces one that still waits at the service.
        "Topic": _base64(hashlib.sha256((key + notice.tag).encode()).digest()[:24]),
    }
    body = encrypted(device, msgspec.json.encode(notice))
    for seconds in (0, *RETRY_SECONDS) if retry else (0,):
        await asyncio.sleep(seconds)
        try:
            status = await _post(url, headers, body)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = f"cannot be reached ({type(error).__name__})"
            continue
        if status in (404, 410):
            raise Unsubscribed(f"{url.host} no longer knows this device. Turn it off and on again.")
        if status < 300:
            return
        cause = f"answered {status}"
        if status < 500 and status != 429:
            break
    raise PushError(f"The push service {url.host} {cause}.")


async def _post(url: URL, headers: dict[str, str], body: bytes) -> int:
    # pywebpush's own request would follow a redirect to anywhere.
    timeout = aiohttp.ClientTimeout(total=_REQUEST_SECONDS)
    async with (
        aiohttp.ClientSession(timeout=timeout) as http,
        http.post(url, data=body, headers=headers, allow_redirects=False) as response,
    ):
        return response.status


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
