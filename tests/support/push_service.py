"""A push service on loopback, which checks and opens messages by the RFCs with no push library."""

import base64
import json
import os
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat


def _text(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _bytes(text):
    return base64.urlsafe_b64decode(text + "==")


def _point(data):
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), data)


def _derive(salt, secret, info, size):
    return HKDF(hashes.SHA256(), size, salt, info).derive(secret)


class PushService:
    """It is also the one browser that subscribes. `status` is its answer to each message."""

    def __init__(self):
        self.status = 201
        self.requests = queue.SimpleQueue()
        self._key, self._auth = ec.generate_private_key(ec.SECP256R1()), os.urandom(16)
        self._public = self._key.public_key().public_bytes(
            Encoding.X962, PublicFormat.UncompressedPoint
        )
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(service.status)
                service.requests.put((self.path, self.headers, body))
                self.send_header("Location", f"{service.origin}/elsewhere")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def subscription(self, name="device"):
        keys = {"p256dh": _text(self._public), "auth": _text(self._auth)}
        return {"endpoint": f"{self.origin}/{name}", "keys": keys}

    def next(self, server_key):
        """The next message, with the `device` that it is for and the sender's `subject`."""
        path, headers, body = self.requests.get(timeout=60)
        assert headers["Content-Encoding"] == "aes128gcm" and int(headers["TTL"]) > 0
        assert len(body) <= 4096 and len(headers["Topic"]) <= 32
        claims = self._claims(headers["Authorization"], server_key)
        return self._opened(body) | {"device": path[1:], "subject": claims["sub"]}

    def _claims(self, authorization, server_key):
        """RFC 8292."""
        fields = dict(each.split("=") for each in authorization.removeprefix("vapid ").split(","))
        assert fields["k"] == server_key
        signed, _, signature = fields["t"].rpartition(".")
        r, s = (int.from_bytes(_bytes(signature)[n : n + 32]) for n in (0, 32))
        _point(_bytes(server_key)).verify(
            encode_dss_signature(r, s), signed.encode(), ec.ECDSA(hashes.SHA256())
        )
        claims = json.loads(_bytes(signed.split(".")[1]))
        assert claims["aud"] == self.origin and 0 < claims["exp"] - time.time() < 24 * 3600
        return claims

    def _opened(self, body):
        """RFC 8291."""
        salt, sender, sealed = body[:16], body[21:86], body[86:]
        shared = self._key.exchange(ec.ECDH(), _point(sender))
        secret = _derive(self._auth, shared, b"WebPush: info\0" + self._public + sender, 32)
        key = _derive(salt, secret, b"Content-Encoding: aes128gcm\0", 16)
        nonce = _derive(salt, secret, b"Content-Encoding: nonce\0", 12)
        return json.loads(AESGCM(key).decrypt(nonce, sealed, None).rstrip(b"\0")[:-1])
