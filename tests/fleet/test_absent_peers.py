"""Calls to a peer that is dead or stalled."""

import os
import signal

import pytest

from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

pytestmark = pytest.mark.lane


async def test_a_peer_that_is_killed_mid_turn_stays_readable_and_gets_the_stop(fleet):
    ada, bob = fleet.pair("control")
    owner, guest = await ada.connect(), await bob.connect()
    session = await owner.new()
    mirror = f"{session}@ada"
    turns = [
        (
            await owner.call(
                "_acphub/submit", sessionId=session, prompt=[{"type": "text", "text": it}]
            )
        )
        for it in (steps(["say", "begun"], ["gate", "never"]), "next")
    ]
    running, queued = (each["turn"] for each in turns)
    await until(
        lambda: ada.received("session/prompt") and bob.length(mirror) == ada.length(session)
    )
    await guest.call("_acphub/queue", sessionId=mirror)  # Returns once the row is current.
    ada.kill()
    await until(lambda: bob.row(mirror).get("offline"))

    queue = await guest.call("_acphub/queue", sessionId=mirror)
    assert (queue["offline"], queue["running"]) == (True, running)
    assert [(each["turn"], each["preview"]) for each in queue["turns"]] == [(queued, "next")]
    assert await guest.call("session/cancel", sessionId=mirror) == {"pending": True}

    bob.restart()
    ada.start()
    await until(lambda: len(ada.received("session/prompt")) == 2)
    await until(lambda: bob.row(mirror)["outcome"] == "done")
    assert len(ada.received("session/cancel")) == 1


async def test_a_prompt_that_failed_for_a_stalled_peer_never_runs(fleet):
    ada, bob = fleet.pair("control")
    guest = await bob.connect()
    mirror = await guest.new({"peer": "ada"})
    os.kill(ada.pid, signal.SIGSTOP)
    try:
        with pytest.raises(Failed, match="ada is offline"):
            await guest.prompt(mirror, "lost")
    finally:
        os.kill(ada.pid, signal.SIGCONT)
    await until(lambda: not bob.row(mirror).get("offline"))
    assert await guest.prompt(mirror, "kept") == ["kept"]
    assert len(ada.received("session/prompt")) == 1
