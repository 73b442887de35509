"""The renderer's process: `python -m acphub.web.view.worker DATABASE`.

It reads one `Job` a line, and answers each with a line of `STATUS BYTES` and that much JSON.
"""

import gc
import signal
import sys
import traceback
from pathlib import Path

import msgspec

from acphub.protocol.jsonrpc import Code, RpcError
from acphub.protocol.limits import MAX_PAGE_BYTES
from acphub.store.database import open_reader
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


def main() -> None:
    # Ctrl-C reaches a foreground hub's whole group. The hub then closes our stdin.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    views, out = Views(open_reader(Path(sys.argv[1]))), sys.stdout.buffer
    gc.freeze()
    for line in sys.stdin.buffer:
        try:
            status, reply = b"result", _reply(views, line)
        except RpcError as error:
            status, reply = b"error", msgspec.json.encode(error.object)
        out.write(b"%s %d\n%s" % (status, len(reply), reply))
        out.flush()


if __name__ == "__main__":
    main()
