"""Denying a request, and telling the agent why."""

import pytest

from acphub.client import PermissionRequest, connect
from tests.support.scripted_agent import steps

ASKS = steps(["ask"], ["gate", "never"])


@pytest.mark.slow
def test_the_reason_goes_ahead_of_the_queue(hub):
    assert hub.acphub("run", "--name", "a", ASKS).returncode == 4
    hub.acphub("send", "a", "-d", "queued", check=True)
    assert hub.acphub("deny", "a", "-m", "x", "--always").returncode == 2
    hub.acphub("deny", "a", "-m", "/not this file", check=True)
    hub.acphub("wait", "a", check=True)
    prompts = [it["params"]["prompt"][0]["text"] for it in hub.received("session/prompt")]
    assert prompts == [ASKS, 'I denied "A tool". /not this file', "queued"]
    assert [it["result"]["outcome"]["optionId"] for it in hub.received() if "result" in it] == [
        "no"
    ]


async def test_a_reason_that_comes_too_late_is_not_sent(hub):
    async with connect(home=hub.home.root) as client:
        session = await client.new_session()
        async for item in session.prompt(steps(["ask"])):
            if isinstance(item, PermissionRequest):
                with pytest.raises(ValueError, match="always"):
                    await client.deny(item, always=True, reason="no")
                await client.allow(item)
                assert not await client.deny(item, reason="no")
    assert len(hub.received("session/prompt")) == 1
