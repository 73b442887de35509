"""`acphub acp` as an editor sees it."""

import asyncio
import json
import subprocess
import sys

import psutil
import pytest

from acphub.protocol.limits import MAX_LINE_BYTES
from acphub.stress.scratch import ACPHUB
from tests.support.processes import alive, until
from tests.support.raw import Failed
from tests.support.scripted_agent import steps


def request(request_id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def prompt_request(session, text):
    return request(2, "session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])


INITIALIZE = request(1, "initialize", protocolVersion=1)


async def test_the_editor_sees_only_acp_and_its_environment_reaches_the_agent(editor):
    client = await editor(COLOUR="green")
    session = await client.new()
    assert await client.prompt(session, steps(["env", "COLOUR"])) == ["green"]
    assert await client.prompt(session, steps(["env", "ACPHUB_TOKEN"])) == ["unset"]
    assert {it.get("method") for it in client.seen} == {None, "session/update"}
    assert client.said("user_message_chunk") == []


async def test_a_remote_hub_is_never_sent_the_environment(editor, network):
    client = await editor("--hub", network.url("http"), initialize=False, SECRET="hunter2")
    await client.call("initialize", {"env": {"OTHER": "swordfish"}}, protocolVersion=1)
    assert await client.prompt(await client.new(), steps(["env", "SECRET"])) == ["unset"]
    assert b"session/prompt" in network.sent_up
    assert b"hunter2" not in network.sent_up and b"swordfish" not in network.sent_up


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["ws", "http"])
async def test_bad_lines_are_answered_and_the_link_goes_on(editor, network, scheme):
    client = await editor("--hub", network.url(scheme))
    client.validates = False
    client.writer.write(b'not json\n\r\n[1]\n{"id":"huge","method":"x","params":{"a":"')
    client.writer.write(b"a" * MAX_LINE_BYTES + b'"}}\n')
    client.writer.write(b'{"jsonrpc":"2.0","id":"odd","method":"_acphub/ping","x":"\xff"}\r\n')
    replies = [await client.read() for _ in range(4)]
    assert [(it["id"], it.get("error", {}).get("code")) for it in replies] == [
        (None, -32700),
        (None, -32600),
        ("huge", -32600),
        ("odd", None),
    ]


async def test_stdin_and_stdout_may_be_files(hub, tmp_path):
    session = await (await hub.connect()).new()
    requests, replies = tmp_path / "in", tmp_path / "out"
    requests.write_text(f"\ufeff{INITIALIZE}\r\n{prompt_request(session, steps(['count', 500]))}")
    with requests.open() as stdin, replies.open("w") as stdout:
        subprocess.run(
            [*ACPHUB, "acp"], stdin=stdin, stdout=stdout, env=hub.environment, check=True
        )
    messages = [json.loads(line) for line in replies.read_text().splitlines()]
    assert messages[0]["result"]["protocolVersion"] == 1
    assert len(messages) == 502
    assert messages[-1]["result"] == {"stopReason": "end_turn"}


async def test_with_stdin_closed_an_ask_is_left_for_others(hub):
    session = await (await hub.connect()).new()
    done = hub.acphub("acp", input=f"{INITIALIZE}\n{prompt_request(session, steps(['ask']))}\n")
    assert done.returncode == 4
    assert "waits for a permission" in json.loads(done.stdout.splitlines()[-1])["error"]["message"]
    assert len(hub.call("_acphub/pending")["asks"]) == 1


async def test_it_leaves_with_its_editor_and_the_turn_goes_on(hub):
    other = await hub.connect()
    session = await other.new()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*ACPHUB, "acp"], env=hub.environment, **pipes) as relay:
        print(INITIALIZE, prompt_request(session, steps(["gate", "g"])), sep="\n", file=relay.stdin)
        relay.stdin.flush()
        await until(lambda: hub.received("session/prompt"))
    assert relay.returncode == 0
    assert await other.status(session) == "running"


async def test_racing_starters_get_one_hub(hub, editor):
    hub.stop()
    clients = await asyncio.gather(*(editor() for _ in range(4)))
    pids = {(await client.call("_acphub/status"))["pid"] for client in clients}
    assert len(pids) == 1


async def test_a_hub_that_cannot_start_is_reported_and_tried_again(hub, editor):
    hub.stop()
    hub.configure(top="colour = 1")
    client = await editor(initialize=False)
    with pytest.raises(Failed, match=r"(?s)did not start.*colour"):
        await client.call("initialize", protocolVersion=1)
    hub.configure()
    assert (await client.call("initialize", protocolVersion=1))["protocolVersion"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["ws", "http"])
def test_a_wrong_token_is_explained(hub, scheme):
    url = hub.url.replace("http", scheme)
    environment = hub.environment | {"ACPHUB_TOKEN": "wrong"}
    done = hub.acphub("acp", "--hub", url, input=INITIALIZE, env=environment)
    assert done.returncode == 1
    assert "ACPHUB_TOKEN" in json.loads(done.stdout)["error"]["message"]


@pytest.mark.slow
async def test_a_stopped_hub_stays_stopped_until_the_editor_speaks(hub, editor):
    client = await editor(stderr=subprocess.PIPE)
    session = await client.new()
    await client.prompt(session, "one")
    hub.stop()
    while b"was stopped" not in await client.process.stderr.readline():
        pass
    client.notify("session/cancel", sessionId=session)
    client.write({"id": "ask-1", "error": {"code": -32800, "message": "Cancelled"}})
    await asyncio.to_thread(hub.acphub, "--help")
    assert hub.acphub("status").returncode == 1
    assert hub.home.stopped.exists()
    assert await client.prompt(session, steps(["recall"])) != []
    assert client.said()[0] == "one" and len(client.said()) == 2


async def test_a_hub_that_it_started_is_not_its_child(hub, editor):

    hub.stop()
    client = await editor()
    pid = (await client.call("_acphub/status"))["pid"]
    assert psutil.Process(client.process.pid).children(recursive=True) == []
    client.process.kill()
    await client.process.wait()
    assert alive(pid)


def test_login_runs_the_agent_with_the_editor_s_arguments(hub):
    code = "import os, sys; print(sys.argv[1:], os.environ['A'], os.environ['B']); sys.exit(7)"
    command = json.dumps([sys.executable, "-c", code, "acp"])
    hub.configure(tables=f'[agents.mine]\ncommand = {command}\nenv = {{ A = "configured" }}')
    arguments = ("acp", "--agent", "mine", "--login", "--", "login", "--sso")
    done = hub.acphub(*arguments, env=hub.environment | {"B": "editor's"})
    assert (done.returncode, done.stdout) == (7, "['acp', 'login', '--sso'] configured editor's\n")
