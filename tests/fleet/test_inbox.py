"""Unread marks and the notify command, for a peer's sessions."""

import json

import pytest

from tests.support.processes import until
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane


async def test_a_peer_that_can_answer_is_told_once_and_clears_the_mark_everywhere(fleet, tmp_path):
    ada, bob = fleet.pair("control")
    log = tmp_path / "told"
    log.touch()
    bob.configure(top=f'notify = ["sh", "-c", "cat >> {log}"]')

    def told():
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]]

    ada.acphub("run", "--name", "a", steps(["ask"]))
    await until(told)
    mirror = told()[0]["sessionId"]
    assert told()[0]["url"] == f"{bob.url}/#/s/{mirror}"
    bob.restart()
    await until(lambda: bob.call("_acphub/pending")["asks"])
    bob.acphub("allow", "a@ada", check=True)
    await until(lambda: len(told()) > 1)
    assert [it["event"] for it in told()] == ["needs_person", "turn_ended"]
    assert told()[1]["session"]["unread"]

    bob.acphub("show", "a@ada", check=True)
    await until(lambda: not bob.row(mirror)["unread"])
    assert not ada.row(mirror.removesuffix("@ada"))["unread"]
    bob.acphub("archive", "a@ada", check=True)
    assert (bob.acphub("ls", "--json").stdout, len(ada.rows())) == ("", 1)
