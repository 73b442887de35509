"""Forks from an earlier turn, and into another agent."""

import json

import pytest

from tests.support.hub import SCRIPTED_AGENT
from tests.support.raw import Failed
from tests.support.scripted_agent import steps

RECALL = steps(["recall"])
PLAN = {"content": "Fix the form", "priority": "high", "status": "in_progress"}
EDIT = {"type": "diff", "path": "/src/form.py", "oldText": "a", "newText": "b"}
WORK = steps(
    ["update", {"sessionUpdate": "plan", "entries": [PLAN]}],
    [
        "update",
        {"sessionUpdate": "tool_call", "toolCallId": "e", "title": "Edit", "content": [EDIT]},
    ],
)


def with_other_agent(hub, quirks=""):
    table = f"[agents.other]\ncommand = {json.dumps(SCRIPTED_AGENT)}\n"
    hub.configure(tables=table + f'env = {{ AGENT_STATE = "{hub.state}" }}', quirks=quirks)


async def session_of(client, *prompts):
    client.validates = False  # Cursors are not in the stable schema.
    session = await client.new({"name": "first"})
    for prompt in prompts:
        await client.prompt(session, prompt)
    return session


async def fork(client, parent, ours, **params):
    return (await client.call("session/fork", ours, sessionId=parent, cwd="/", **params))[
        "sessionId"
    ]


async def context_of(client, session):
    return json.loads((await client.prompt(session, RECALL))[-1])[:-1]


async def test_another_agent_takes_over_from_one_that_is_stuck(hub):
    with_other_agent(hub)
    client = await hub.connect({"events": True})
    parent = await session_of(client, "Make login work", WORK, "Never touch the tests")
    client.start(parent, steps(["say", "stuck"], ["hang"]))
    await client.hear("stuck")
    heir = await fork(client, parent, {"agent": "other"})
    [brief] = await context_of(client, heir)
    for part in ("Make login work", "Never touch", "(in_progress) Fix the form", "- /src/form.py"):
        assert part in brief
    assert f"show {parent}" in brief and "Agent: stuck" in brief
    assert await context_of(client, heir) == [brief, RECALL]
    assert client.said("user_message_chunk")[-2:] == [RECALL, RECALL]
    assert {each["session"] for each in client.events("noted")} == {parent, heir}
    row = (await client.call("_acphub/info", session=heir))["session"]["_meta"]["acphub"]
    assert (row["agent"], row["forkedFrom"], row["tokens"]) == ("other", parent, None)


async def test_a_brief_does_not_become_the_title(hub):
    client, brief = await hub.connect(), "Go on with the form. " * 9
    heir = await fork(client, await session_of(client, "Make login work"), {"brief": brief})
    title = f"<earlier-conversation> {brief}"  # As Codex names a thread.
    naming = ["update", {"sessionUpdate": "session_info_update", "title": title}]
    await client.prompt(heir, steps(naming))
    row = (await client.call("_acphub/info", session=heir))["session"]
    assert row["title"] == "Make login work"


async def test_the_brief_of_a_long_session_is_bounded_and_has_what_matters(hub):
    client = await hub.connect({"follow": False})
    parent = await session_of(client, "The goal", WORK, "An early rule")
    await client.prompt(parent, steps(["count", 1200, 10_000]))
    await client.prompt(parent, "The last word")
    brief = (await client.call("_acphub/brief", sessionId=parent))["brief"]
    assert len(brief) < 80_000
    for part in ("The goal", "- An early rule", "Fix the form", "form.py", "Agent: The last word"):
        assert part in brief


@pytest.mark.slow
async def test_the_users_own_brief_is_used_and_outlasts_a_restart(hub):
    client = await hub.connect()
    heir = await fork(client, await session_of(client, "private"), {"brief": "Only this."})
    hub.stop()
    hub.start()
    [brief] = await context_of(await hub.connect(), heir)
    assert brief == "<earlier-conversation>\nOnly this.\n</earlier-conversation>"


@pytest.mark.parametrize(("ours", "params"), [({"turn": 2}, {}), (None, {"cursorId": "2"})])
async def test_an_agent_with_cursors_forks_at_an_earlier_turn_by_itself(hub, ours, params):
    hub.configure(quirks="cursors")
    client, reader = await hub.connect(), await hub.connect()
    early = await fork(client, await session_of(client, "one", "two", "three"), ours, **params)
    await reader.load(early)
    assert reader.said("user_message_chunk") == await context_of(reader, early) == ["one", "two"]


async def test_another_goes_on_from_a_brief_that_ends_there(hub):
    client = await hub.connect()
    parent = await session_of(client, "alpha", "beta", "gamma")
    [brief] = await context_of(client, await fork(client, parent, {"turn": 2}))
    assert "User: beta" in brief and "gamma" not in brief
    assert len(await context_of(client, await fork(client, parent, {"turn": 3}))) == 3
    with pytest.raises(Failed, match="no turn 4: the session has 3"):
        await fork(client, parent, {"turn": 4})


@pytest.mark.parametrize(
    ("step", "shown"),
    [
        (
            [
                "update",
                {
                    "sessionUpdate": "usage_update",
                    "used": 1,
                    "size": 2,
                    "_meta": {
                        "_claude/rateLimit": {"status": "rejected", "resetsAt": 1_800_000_000}
                    },
                },
            ],
            "rate limit until 2027-01-15 08:00 UTC",
        ),
        (
            [
                "update",
                {
                    "sessionUpdate": "session_info_update",
                    "_meta": {
                        "codex": {"error": {"willRetry": True, "message": "Reconnecting... 1/5"}}
                    },
                },
            ],
            "retrying: Reconnecting... 1/5",
        ),
        (["notify", "quota/status_update", {"pools": [{"state": "exhausted"}]}], "out of quota"),
    ],
)
async def test_a_limit_shows_until_the_agent_goes_on(hub, step, shown):
    client = await hub.connect({"events": True})
    session = await session_of(client)

    async def limit():
        info = await client.call("_acphub/info", session=session)
        return info["session"]["_meta"]["acphub"]["limit"]

    client.start(session, steps(step, ["gate", "g"], ["say", "on"], ["hang"]))
    await client.take(lambda _: client.events("noted"))
    assert await limit() == shown
    hub.open_gate("g")
    await client.hear("on")
    assert await limit() is None


async def test_the_command_shows_the_brief_lets_it_be_edited_and_prompts(hub, tmp_path):
    with_other_agent(hub)
    hub.acphub("run", "--name", "first", "Make login work")
    assert "User: Make login work" in hub.acphub("fork", "first", "--print-brief").stdout
    assert hub.call("_acphub/status")["sessions"] == 1
    editing = hub.environment | {"EDITOR": "sed -i.bak s/login/logout/", "TMPDIR": str(tmp_path)}
    arguments = ("fork", "first", "--agent", "other", "--edit", "--answer", RECALL)
    brief, prompt = json.loads(hub.acphub(*arguments, env=editing).stdout)
    assert ("Make logout work" in brief, prompt) == (True, RECALL)
    refused = hub.acphub("fork", "first", "--brief", "-", input=" ")
    assert (refused.returncode, "brief is empty" in refused.stderr) == (1, True)
