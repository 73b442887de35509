"""Giving many lines another session at once."""

import itertools

from acphub.protocol.addressing import readdress, readdress_all

LINES = [
    b'{"method":"m","params":{"sessionId":"old","update":{"text":"old"}}}\n',
    b'{"method":"m","params":{"update":{"text":"\\"sessionId\\":\\"old\\""},"sessionId":"old"}}\n',
    b'{"method":"m","params":{"event":{"sessionId":"old"},"sessionId":"old"}}\n',
    b'{"method":"m","params":{"sessionId": "old"}}\n',
    b'{"method":"m","params":{"sessionId":"child","_meta":{"sessionId":"old"}}}\n',
]


def test_only_each_messages_own_session_changes():
    for lines in itertools.product(LINES, repeat=2):
        assert readdress_all([*lines], "old", "new") == [readdress(it, "new") for it in lines]
