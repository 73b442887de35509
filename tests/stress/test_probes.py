"""The network probes against small servers that misbehave."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from acphub.stress.demo.agent import Agent
from acphub.stress.probes.http import Reply
from acphub.stress.probes.wire import Unsuitable
from acphub.stress.scenarios import Sizes, run_scenario, verify
from acphub.stress.target import Target


@contextmanager
def websocket_bridge(send):
    def handle(client):
        def write(data):
            with suppress(ConnectionClosed):
                for line in data.split(b"\n")[:-1]:
                    send(client, line.decode())

        agent = Agent(write)
        with suppress(ConnectionClosed):
            for message in client:
                agent.receive(message.encode())
        agent.close()

    with serve(handle, "127.0.0.1", 0, compression=None) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield Target("bridge", f"ws://127.0.0.1:{server.socket.getsockname()[1]}/")
    thread.join()


def chunks_through(send):
    with websocket_bridge(send) as target:
        [outcome] = run_scenario(target, "chunks", Sizes(0.001), 60)
    return outcome


def test_fragments_that_split_the_responses_id_are_joined():
    def send(client, text):
        client.send([text[start : start + 5] for start in range(0, len(text), 5)])

    outcome = chunks_through(send)
    assert (outcome.count, outcome.failures) == (100, {})


@pytest.mark.parametrize(
    ("end", "found"),
    [
        (lambda client: client.close(), "closed with code 1000 and no reason"),
        (lambda client: client.close(1009, "too big"), "closed with code 1009 and 'too big'"),
        (
            lambda client: client.socket.shutdown(socket.SHUT_RDWR),
            "cut off with no close frame (1006)",
        ),
    ],
)
def test_how_a_websocket_closed_is_told(end, found):
    outcome = chunks_through(
        lambda client, text: end(client) if '"seq":40}' in text else client.send(text)
    )
    assert outcome.failures == {"close": found, "loss": "lost 60 of 100 updates, first 40"}


@pytest.mark.parametrize("scheme", ["ws", "http"])
def test_a_port_that_nobody_listens_on(scheme):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        target = Target("closed", f"{scheme}://127.0.0.1:{bound.getsockname()[1]}/acp")
        with pytest.raises(Unsuitable, match="cannot connect"):
            verify(target, 60)


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_server_sent_events_at_any_read_size(size):
    stream = b": hello\n\nid: 1\ndata: one\n\ndata:two\r\ndata:lines\r\n\r\ndata:cut\rhere\n\n"
    inbox = []
    reply = Reply(inbox, "session")
    reply.begin(200, [])
    for start in range(0, len(stream), size):
        reply.add(stream[start : start + size], 0)
    assert [message.data.strip() for message in inbox] == [b"one", b"two\nlines", b"cut"]
