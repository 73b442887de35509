"""The renderer's process. It answers each `Job` with two messages: a result, then any error."""

import gc
import traceback
from pathlib import Path

import msgspec

from acphub.protocol.jsonrpc import Code, RpcError
from acphub.protocol.limits import MAX_PAGE_BYTES
from acphub.store.database import open_reader
from acphub.system.worker_main import HubPipe, run_worker
from acphub.web.view.requests import Job
from acphub.web.view.views import Views


def _reply(views: Views, line: bytes) -> bytes:
    try:
        reply = msgspec.json.encode(views.answer(msgspec.json.decode(line, type=Job)))
    except RpcError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise RpcError(Code.INTERNAL_ERROR, f"Cannot render this: {error!r:.200}") from error
    if len(reply) > MAX_PAGE_BYTES:
        message = "This is too large for the page. Read it with `acphub show`."
        raise RpcError(Code.INTERNAL_ERROR, message, reason="limit")
    return reply


def serve(store: Path, hub: HubPipe) -> None:
    views = Views(open_reader(store))
    gc.freeze()
    while job := hub.receive():
        try:
            result, error = _reply(views, job), b""
        except RpcError as refusal:
            result, error = b"", msgspec.json.encode(refusal.object)
        hub.send(result)
        hub.send(error)


if __name__ == "__main__":
    run_worker(serve)
