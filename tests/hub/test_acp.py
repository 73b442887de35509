"""The hub as an ACP agent."""

import json

import pytest

from tests.support import schema
from tests.support.processes import alive, until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps


@pytest.mark.lane
def test_the_schema_check_can_fail():
    if not schema.SCHEMA.exists():
        pytest.skip("needs the official schema; run scripts/kit")
    with pytest.raises(AssertionError, match="breaks the schema"):
        schema.check({"jsonrpc": "2.0", "id": 0, "result": {"stopReason": "no"}}, "session/prompt")


async def test_initialize_has_the_agents_capabilities_and_the_hubs(hub):
    capabilities = {"fs": {"readTextFile": True}, "terminal": True, "_meta": {"editor": 1}}
    client = await hub.connect(clientCapabilities=capabilities, _meta={"trace": "t"})
    offered = client.greeting["agentCapabilities"]
    assert offered["promptCapabilities"] == {"image": True}
    assert set(offered["sessionCapabilities"]) == {
        "fork",
        "list",
        "resume",
        "delete",
        "title",
    }
    assert [method["id"] for method in client.greeting["authMethods"]] == ["key"]
    assert client.greeting["_meta"]["vendor"] is True
    [told] = [message["params"] for message in hub.received("initialize")]
    assert told["_meta"] == {"trace": "t"}
    assert told["clientCapabilities"]["_meta"] == {"editor": 1}
    assert told["clientCapabilities"]["terminal"] is False
    assert not any(told["clientCapabilities"]["fs"].values())


async def test_version_2_is_answered_with_1_and_terminal_login_goes_through_the_relay(hub):
    client = await hub.connect()
    greeting = await client.call(
        "initialize", protocolVersion=2, clientCapabilities={"auth": {"terminal": True}}
    )
    assert greeting["protocolVersion"] == 1
    assert greeting["authMethods"][1]["args"] == ["--login", "--", "login"]


async def test_a_login_holds_for_the_session_that_follows(hub):
    hub.configure(quirks="login")
    client = await hub.connect()
    with pytest.raises(Failed, match="scripted needs a login") as failure:
        await client.new()
    assert failure.value.code == -32000
    await client.call("authenticate", methodId="key")
    assert await client.prompt(await client.new(), "hi") == ["hi"]


async def test_a_new_sessions_response_comes_before_its_first_update(hub):
    client = await hub.connect()
    result = await client.call("session/new", cwd="/", mcpServers=[])
    assert (client.updates(), result["_meta"]["made"]) == ([], 1)
    update = await client.incoming("session/update")
    assert update["params"]["update"]["sessionUpdate"] == "available_commands_update"


async def test_a_prompt_reaches_other_clients_and_replays_but_not_its_sender(hub):
    sender, watcher, late = [await hub.connect() for _ in range(3)]
    session = await sender.new()
    await watcher.call("session/resume", sessionId=session, cwd="/")
    await sender.prompt(session, "one")
    await watcher.hear("one")
    await late.load(session)
    prompts = [client.said("user_message_chunk") for client in (sender, watcher, late)]
    assert prompts == [[], ["one"], ["one"]]
    await sender.load(session)
    assert sender.said("user_message_chunk") == ["one"]


async def test_load_after_a_stop_replays_without_starting_the_agent(hub):
    client = await hub.connect()
    session = await client.new()
    await client.prompt(session, steps(["count", 5]))
    hub.stop()
    hub.start()
    heard = len(hub.received())
    later = await hub.connect()
    result = await later.load(session)
    assert later.said() == [*"01234"]
    assert result["modes"]["currentModeId"] == "ask"
    assert len(hub.received()) == heard


async def test_unknown_methods_and_meta_pass_both_ways(hub):
    client = await hub.connect()
    assert (await client.call("_test/echo", alone=1))["echo"] == {"alone": 1}
    session = await client.new(_meta={"vendor": 1})
    assert hub.received("session/new")[0]["params"]["_meta"] == {"vendor": 1}
    echo = await client.call("_test/echo", sessionId=session, _meta={"n": 10**30})
    assert echo["echo"] == {"sessionId": session, "_meta": {"n": 10**30}}
    client.notify("_test/note", sessionId=session)
    script = steps(
        ["notify", "quota/status_update", {"accounts": []}],
        ["request", "_test/question", {"q": 1}],
        ["request", "fs/read_text_file", {"path": "/etc/hostname"}],
        ["respond", {"result": {"stopReason": "end_turn", "_meta": {"cost": 2}}}],
    )
    client.validates = False
    blocks = [{"type": "text", "text": script}]
    turn = client.send(
        "session/prompt", {"turn": "t"}, sessionId=session, prompt=blocks, _meta={"a": 1}
    )
    question = await client.incoming("_test/question")
    assert question["params"] == {"sessionId": session, "q": 1}
    client.write({"id": question["id"], "result": {"a": 2}})
    assert (await client.result(turn))["_meta"] == {"cost": 2}
    answer, refusal = map(json.loads, client.said())
    assert (answer, refusal["error"]["code"]) == ({"result": {"a": 2}}, -32601)
    assert await client.incoming("quota/status_update")
    assert hub.received("session/prompt")[0]["params"]["_meta"] == {"a": 1}
    assert hub.received("_test/note")
    with pytest.raises(Failed) as failure:
        await client.call("_test/nothing", sessionId=session)
    assert failure.value.code == -32601


async def test_cancel_request_reaches_the_agent_under_its_own_id(hub):
    client = await hub.connect()
    slow = client.send("_test/slow", sessionId=await client.new())
    await until(lambda: hub.received("_test/slow"))
    client.notify("$/cancel_request", requestId=slow)
    with pytest.raises(Failed, match="Okay"):
        await client.result(slow)


async def test_settings_and_title_reach_every_client(hub):
    client, watcher = await hub.connect(), await hub.connect()
    session = await client.new()
    await watcher.load(session)
    await client.call("session/set_mode", sessionId=session, modeId="plan")
    await client.call(
        "session/set_config_option", sessionId=session, configId="model", value="large"
    )
    with pytest.raises(Failed):
        await client.call("session/set_mode", sessionId=session, modeId="nonsense")
    await client.call("session/set_title", sessionId=session, title="Mine")
    await client.prompt(
        session, steps(["update", {"sessionUpdate": "session_info_update", "title": "Its"}])
    )
    state = await watcher.call("session/resume", sessionId=session, cwd="/")
    assert state["modes"]["currentModeId"] == "plan"
    assert state["configOptions"][0]["currentValue"] == "large"
    kinds = [update["sessionUpdate"] for update in watcher.updates()]
    assert kinds[1:4] == ["current_mode_update", "config_option_update", "session_info_update"]
    assert (await client.call("session/list"))["sessions"][0]["title"] == "Mine"


async def test_a_row_counts_tool_calls_and_tokens(hub):
    client = await hub.connect()
    session = await client.new({"name": "work"})
    usage = {"inputTokens": 5, "outputTokens": 3, "cachedReadTokens": 2, "totalTokens": 10}
    for call in "ab":
        script = steps(
            ["update", {"sessionUpdate": "tool_call", "toolCallId": call, "title": "Look"}],
            [
                "update",
                {"sessionUpdate": "tool_call_update", "toolCallId": call, "status": "failed"},
            ],
            ["respond", {"result": {"stopReason": "end_turn", "usage": usage}}],
        )
        await client.prompt(session, script)
    [row] = (await client.call("session/list", cwd="/"))["sessions"]
    ours = row["_meta"]["acphub"]
    assert (ours["name"], ours["agent"], ours["status"], ours["toolCalls"]) == (
        "work",
        "scripted",
        "idle",
        2,
    )
    assert ours["tokens"] == {"input": 10, "cacheRead": 4, "cacheWrite": None, "output": 6}
    assert [call["status"] for call in ours["recentToolCalls"]] == ["failed", "failed"]
    assert await client.call("session/list", cwd="/elsewhere") == {"sessions": []}
    for reference in ("work", session[:6]):
        assert (await client.call("_acphub/info", session=reference))["session"] == row
    with pytest.raises(Failed, match="is taken"):
        await client.new({"name": "work"})


async def test_a_taken_id_is_mapped_both_ways(hub):
    hub.configure(quirks="same-id")
    client = await hub.connect()
    first, second = await client.new(), await client.new()
    assert first == "same" != second
    turn = client.start(second, steps(["say", "same"], ["ask"]))
    request = await client.asked()
    client.choose(request, "yes")
    await client.result(turn)
    assert request["params"]["sessionId"] == second
    assert client.seen[-2]["params"]["sessionId"] == second
    assert client.said() == ["same", "yes"]
    assert hub.received("session/prompt")[0]["params"]["sessionId"] == "same"


async def test_close_ends_the_agent_and_a_prompt_reopens(hub):
    client = await hub.connect()
    session = await client.new()
    turn = client.start(session, steps(["ask"]))
    await client.asked()
    assert await client.call("session/close", sessionId=session) == {}
    assert await client.result(turn) == {"stopReason": "cancelled"}
    assert not alive(hub.received("session/prompt")[0]["pid"])
    assert await client.status(session) == "closed"
    assert await client.prompt(session, "again") == ["again"]


@pytest.mark.parametrize("is_busy", [False, True])
async def test_a_prompt_right_behind_a_close_gets_its_updates(hub, is_busy):
    client = await hub.connect()
    session = await client.new()
    first = client.start(session, steps(["say", "on"], *[["gate", "never"]] * is_busy))
    await (client.hear("on") if is_busy else client.result(first))
    client.send("session/close", {"all": True}, sessionId=session)
    assert await client.prompt(session, steps(["count", 3])) == [*"012"]
    assert len({message["pid"] for message in hub.received("session/prompt")}) == 2
    assert await client.status(session) == "idle"


@pytest.mark.slow
async def test_two_renames_at_once_cannot_share_a_name(hub):
    client = await hub.connect()
    sessions = [await client.new(), await client.new()]
    hub.stop()
    hub.start()
    client = await hub.connect()
    first, second = [client.send("_acphub/configure", sessionId=s, name="dup") for s in sessions]
    await client.result(first)
    with pytest.raises(Failed, match="is taken"):
        await client.result(second)


async def test_an_error_quotes_no_part_of_an_mcp_credential(hub):
    header = {"name": "Authorization", "value": "Bearer header-secret"}
    servers = [
        {"type": "http", "name": "a", "url": "http://a/?key=query-secret", "headers": [header]},
        {"name": "b", "command": "/bin/true", "args": ["pg://u:argument-secret@db"], "env": []},
    ]
    client = await hub.connect()
    session = await client.new(mcpServers=servers)
    dying = steps(["exit", 1, "refused: header-secret query-secret argument-secret"])
    with pytest.raises(Failed, match="refused") as failure:
        await client.prompt(session, dying)
    assert "-secret" not in str(failure.value) + hub.log()


@pytest.mark.slow
async def test_settings_that_a_new_hub_does_not_have_are_named(hub):
    client = await hub.connect()
    session = await client.new(_meta={"tools": []})
    hub.stop()
    hub.start()
    client = await hub.connect({"events": True})
    await client.prompt(session, "hi")
    assert "without the session's `_meta`" in client.events("noted")[0]["text"]


async def test_delete_removes_the_session_and_tells_its_followers(hub):
    client, watcher = await hub.connect(), await hub.connect()
    session = await client.new()
    await watcher.load(session)
    turn = watcher.start(session, steps(["say", "on"], ["gate", "never"]))
    await client.hear("on")
    revision = (await client.call("_acphub/watch"))["revision"]
    await client.call("session/delete", sessionId=session)
    assert await watcher.result(turn) == {"stopReason": "cancelled"}
    assert (await watcher.incoming("_acphub/removed"))["params"] == {"sessionId": session}
    assert (await client.call("_acphub/watch", revision=revision))["removed"] == [session]
    with pytest.raises(Failed) as failure:
        await client.load(session)
    assert failure.value.code == -32002
    assert await client.call("session/delete", sessionId=session) == {}


async def test_a_name_cannot_pose_as_the_session_of_a_peer(hub):
    client = await hub.connect()
    with pytest.raises(Failed, match="cannot contain `@`"):
        await client.new({"name": "fix@carol"})


async def test_a_fork_has_the_history_and_context_and_then_goes_its_own_way(hub):
    client, reader = await hub.connect(), await hub.connect()
    parent = await client.new()
    await client.call("session/set_mode", sessionId=parent, modeId="plan")
    await client.prompt(parent, "shared")
    fork = (await client.call("session/fork", sessionId=parent, cwd="/"))["sessionId"]
    await client.prompt(parent, "only in the parent")
    [context] = await client.prompt(fork, steps(["recall"]))
    assert json.loads(context)[:-1] == ["shared"]
    assert (await client.call("_test/echo", sessionId=fork))["state"][0] == "plan"
    await reader.load(fork)
    assert reader.said() == ["shared", context]
    assert {m["params"]["sessionId"] for m in reader.seen if "method" in m} == {fork}
    hub.configure(quirks="no-fork")
    with pytest.raises(Failed, match="cannot fork"):
        await client.call("session/fork", sessionId=parent, cwd="/")


@pytest.mark.slow
async def test_a_repeated_new_gives_the_same_session(hub):
    client = await hub.connect()
    requests = [client.send("session/new", {"key": "k"}, cwd="/", mcpServers=[]) for _ in range(2)]
    made = {(await client.result(request))["sessionId"] for request in requests}
    hub.restart()
    assert made == {await (await hub.connect()).new({"key": "k"})}


async def test_environments_and_mcp_credentials_are_stored_nowhere(hub):
    client = await hub.connect({"env": {"API_KEY": "environment-secret"}, "probe": False})
    header = {"name": "Authorization", "value": "header-secret"}
    server = {
        "type": "http",
        "name": "docs",
        "url": "http://127.0.0.1/url-secret",
        "headers": [header],
    }
    session = await client.new(mcpServers=[server])
    with pytest.raises(Failed, match="exited with code 1"):
        await client.prompt(session, steps(["exit", 1]))
    await client.prompt(session, "again")
    assert hub.received("session/resume")[0]["params"]["mcpServers"] == [server]
    files = [file for file in hub.home.root.rglob("*") if file.is_file()]
    assert not [file for file in files if b"-secret" in file.read_bytes()]


async def test_a_load_with_new_mcp_servers_brings_them_to_an_idle_agent(hub):
    client = await hub.connect()
    session = await client.new()
    await client.prompt(session, "hi")
    servers = [{"name": "docs", "command": "/bin/true", "args": [], "env": []}]
    for _ in range(2):
        await client.call("session/load", sessionId=session, cwd="/", mcpServers=servers)
        await client.prompt(session, "again")
    assert [m["params"]["mcpServers"] for m in hub.received("session/resume")] == [servers]


async def test_a_restarted_agent_gets_the_prompting_clients_environment(hub):
    first = await hub.connect({"env": {"WHO": "first"}})
    second = await hub.connect({"env": {"WHO": "second"}})
    session = await first.new()
    assert await second.prompt(session, steps(["env", "WHO"])) == ["first"]
    await first.call("session/close", {"all": True}, sessionId=session)
    assert await second.prompt(session, steps(["env", "WHO"])) == ["second"]
