import json
from random import Random

import pytest
import zstandard

pytest.importorskip("hyperscan")

from acphub.fleet.bus import wire
from acphub.fleet.masking.secrets import Secrets
from acphub.fleet.mirroring import incoming
from acphub.protocol import jsonrpc
from acphub.protocol.optional import OPTIONAL_KINDS, as_optional
from acphub.protocol.updates import update_line
from acphub.stress.workloads import chunk


def test_parts_of_several_senders_are_joined():
    random = Random(1)
    messages = {f"subject.{n}": random.randbytes(random.randint(1, 5000)) for n in range(20)}
    parts = {subject: wire.split(data, 100) for subject, data in messages.items()}
    assembler, joined = wire.Assembler(), {}
    while parts:
        subject = random.choice([*parts])
        if (data := assembler.add(subject, *parts[subject].pop(0))) is not None:
            joined[subject] = data
            assert not parts.pop(subject)
    assert joined == messages
    assert not assembler.is_midway


@pytest.mark.parametrize("lost", range(3))
def test_a_message_that_lost_a_part_never_comes_out(lost):
    assembler, parts = wire.Assembler(), wire.split(b"abc", 1)
    del parts[lost]
    assert [assembler.add("s", *part) for part in parts] == [None, None]
    assert [assembler.add("s", *part) for part in wire.split(b"de", 1)] == [None, b"de"]


def test_damaged_messages_are_unreadable_or_whole():
    beat = wire.Beat("identity", "run", "1.0", "list", 2)
    data, random = wire.pack(beat, Secrets(), [b"frame"]), Random(2)
    assert wire.unpack(data, wire.Beat) == (beat, [b"frame"])
    for _ in range(3000):
        damaged = bytearray(data[: random.choice([len(data), random.randrange(1, len(data))])])
        damaged[random.randrange(len(damaged))] = random.randrange(256)
        try:
            assert isinstance(wire.unpack(bytes(damaged), wire.Beat)[0], wire.Beat)
        except wire.Unreadable:
            continue


def test_a_frame_over_the_limit_is_refused_unread():
    with pytest.raises(wire.Unreadable, match="over the limit"):
        wire.expand(zstandard.compress(bytes(wire.MAX_BYTES + 1), 1))


def test_a_peer_can_add_only_updates_of_its_own_sessions():
    good = update_line("s@ada", chunk("message", "fine"))
    lines = [
        good,
        update_line("local", chunk("message", "of another session")),
        jsonrpc.request(1, "fs/write_text_file", {"sessionId": "s@ada", "path": "/x"}),
        jsonrpc.request(None, "session/update", {"sessionId": "s@ada"}),
        jsonrpc.notification("_acphub/packet", {"sessionId": "s@ada"}),
        good.strip() + good,
        b"\n",
    ]
    checked = incoming.check(zstandard.compress(b"".join(lines)), "s@ada", "ada")
    assert checked.lines[0] == good
    messages = [json.loads(line) for line in checked.lines]
    assert messages[1]["params"]["sessionId"] == "local@ada"
    assert [message["params"]["event"]["type"] for message in messages[2:]] == ["noted"] * 5


@pytest.mark.parametrize("data", [b"{}", b"{}\r\n", b'"\xff"\n'])
def test_bytes_that_no_transport_carries_are_refused(data):
    with pytest.raises(wire.Unreadable):
        incoming.check(zstandard.compress(data), "s@ada", "ada")


@pytest.mark.parametrize("kind", sorted(OPTIONAL_KINDS))
def test_a_peers_update_that_a_client_may_not_know_is_marked_for_translation(kind):
    usual = update_line("s@ada", chunk("message", "Hello"))
    optional = as_optional(update_line("s@ada", {"sessionUpdate": kind}))
    assert incoming.check(zstandard.compress(usual), "s@ada", "ada").plain
    assert not incoming.check(zstandard.compress(usual + optional), "s@ada", "ada").plain
