"""One script against each real agent, alone and through `acphub acp`. What an editor sees is the
same, but for the differences that docs/editors.md lists."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import pytest

from tests.editors.editor import ZED, started
from tests.support.processes import until
from tests.support.raw import Failed
from tests.support.real_agents import NAMES, PROGRAMS, RealAgents

pytestmark = pytest.mark.lane

ARGUMENTS = {"gemini": ["--acp"], "opencode": ["acp"]}
KEY = "fake-key-for-tests"
#: Each login, and the changes to the environment after which the agent cannot do without it.
LOGINS = {
    "claude": (
        "providers/set",
        {"providerId": "main", "apiType": "anthropic", "baseUrl": "http://127.0.0.1:8765"},
        {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"},
    ),
    "gemini": (
        "authenticate",
        {"methodId": "gemini-api-key", "_meta": {"api-key": KEY}},
        {"GEMINI_API_KEY": ""},
    ),
    "codex": ("authenticate", {"methodId": "api-key"}, {"OPENAI_API_KEY": KEY}),
    "opencode": ("authenticate", {"methodId": "opencode-login"}, {}),
}
#: What is compared by "has at least": the hub adds capabilities, and replays what agents leave out.
AT_LEAST = ("capabilities", "replayed kinds")
WITHHELD = ("/mcpCapabilities/acp", "/sessionCapabilities/close")
#: The agents that read or write through the editor when it offers that, which the hub does not.
USES_EDITORS_FILES = ("gemini", "opencode")


class Script:
    def __init__(self, real, agent, capabilities, command):
        self.real, self.agent, self.capabilities, self.command = real, agent, capabilities, command
        self.place = {"cwd": str(real.project), "mcpServers": []}
        self.seen = {}

    async def run(self):
        async with self.editor() as editor:
            first = await self.new_session(editor, "first session")
            await self.turn(editor, first, "[mock:work]")
            self.seen["files"] = [
                (self.real.project / name).read_text() for name in ("note.txt", "greeting.txt")
            ]
            await self.set_options(editor, first)
            await self.cancel(editor, first)
            second = await self.new_session(editor, "second session")
            await self.turn(editor, second, "[mock:chat]")
            if editor.greeting.get("_meta", {}).get("steering"):
                await self.steer(editor, second)
            if self.agent == "claude":
                await self.delegate(editor, second)
            self.seen["commands"] = commands(editor)
            self.seen["uses files"] = any("fs/" in it.get("method", "") for it in editor.seen)
        async with self.editor() as editor:
            await self.reopen(editor, first, second)
        return json.loads(json.dumps(self.seen).replace(str(self.real.root)[1:], "ROOT"))

    @asynccontextmanager
    async def editor(self):
        method, params, env = LOGINS.get(self.agent, (None, {}, {}))
        async with started(self.command, self.real.env | env, self.real.project) as editor:
            editor.is_obliging, editor.validates = True, False
            editor.greeting = await editor.call(
                "initialize",
                protocolVersion=1,
                clientCapabilities=self.capabilities,
                clientInfo={"name": "parity", "version": "1"},
            )
            self.seen["logins"] = [
                it["id"]
                for it in editor.greeting["authMethods"]
                if it.get("type") != "terminal" or self.capabilities  # pi offers it unasked.
            ]
            self.seen["capabilities"] = [*paths(editor.greeting["agentCapabilities"])]
            if method:
                self.seen["login"] = await outcome(editor.call(method, **params))
            yield editor

    async def new_session(self, editor, label):
        result = await editor.call("session/new", **self.place)
        self.seen[label], self.settings = settings(result), result
        return result["sessionId"]

    async def turn(self, editor, session, text):
        start = len(editor.seen)
        result = await editor.result(editor.start(session, text))
        self.seen[text] = [*story(editor.seen[start:], session), result["stopReason"]]

    async def set_options(self, editor, session):
        if modes := self.settings.get("modes"):
            mode = modes["availableModes"][-1]["id"]
            await editor.call("session/set_mode", sessionId=session, modeId=mode)
        for option in (self.settings.get("configOptions") or [])[-1:]:
            is_flag = option["type"] == "boolean"
            change = {"value": True, "type": "boolean"} if is_flag else option["options"][-1]
            change = {key: change[key] for key in ("value", "type") if key in change}
            result = await editor.call(
                "session/set_config_option", sessionId=session, configId=option["id"], **change
            )
            self.seen["changed options"] = settings(result)

    async def cancel(self, editor, session):
        request = editor.start(session, "[mock:stall]")
        await hear(editor, "Starting a long")
        editor.notify("session/cancel", sessionId=session)
        self.seen["cancel"] = (await editor.result(request))["stopReason"]

    async def steer(self, editor, session):
        request = editor.start(session, "[mock:gate]")
        await editor.take(
            lambda it: "id" in it and it.get("params", {}).get("sessionId") == session
        )
        await until(self.real.times_at_gate, 60)
        prompt = [{"type": "text", "text": "[mock:recall]"}]
        steered = await editor.call("_session/steering", sessionId=session, prompt=prompt)
        self.real.open_gate()
        self.seen["steering"] = steered["outcome"], (await editor.result(request))["stopReason"]

    async def delegate(self, editor, session):
        start = len(editor.seen)
        await editor.result(editor.start(session, "[mock:delegate]"))
        self.seen["subagent"] = story(editor.seen[start:], session)

    async def reopen(self, editor, first, second):
        if "list" in editor.greeting["agentCapabilities"].get("sessionCapabilities", {}):
            rows = (await editor.call("session/list", cwd=self.place["cwd"]))["sessions"]
            self.seen["listed"] = {row["sessionId"] for row in rows} == {first, second}
        await editor.call("session/load", sessionId=first, **self.place)
        await hear(editor, "I wrote note.txt")  # Gemini CLI may replay after its response.
        kinds = {update["sessionUpdate"] for update in editor.updates()}
        self.seen["replayed kinds"] = [it for it in kinds if it.endswith(("_chunk", "tool_call"))]
        await editor.result(editor.start(first, "[mock:recall]"))
        self.seen["remembers"] = "Prompts in my context: work" in spoken(editor)
        self.seen["commands after a load"] = bool(commands(editor))


async def outcome(call):
    try:
        return await call
    except Failed as error:
        return error.code


def spoken(editor):
    return "".join(filter(None, editor.said()))


async def hear(editor, text):
    while text not in spoken(editor):
        await editor.take(lambda message: message.get("method") == "session/update")


def paths(value, path=""):
    """Each capability that is on."""
    if value not in (False, None) and path not in WITHHELD:
        yield path
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield from paths(inner, f"{path}/{key}")


def settings(result):
    options = result.get("configOptions") or []
    return {
        "modes": result.get("modes"),
        "options": [(it["id"], it["type"], it["currentValue"]) for it in options],
    }


def commands(editor):
    lists = editor.updates("available_commands_update")
    return sorted(it["name"] for update in lists[-1:] for it in update["availableCommands"])


def story(messages, session):
    """Who said what, each tool call as it ended, and each permission, in order."""
    told, calls = [], {}
    for message in messages:
        params = message.get("params", {})
        update = params.get("update", {})
        kind = update.get("sessionUpdate", message.get("method"))
        who = "agent" if params.get("sessionId") == session else "subagent"
        if kind == "session/request_permission":
            told.append([who, kind, [option["kind"] for option in params["options"]]])
        elif kind in ("agent_message_chunk", "agent_thought_chunk", "user_message_chunk"):
            if not told or told[-1][:2] != [who, kind]:
                told.append([who, kind, ""])
            told[-1][2] += update["content"].get("text", "")
        elif kind in ("tool_call", "tool_call_update"):
            if update["toolCallId"] not in calls:
                told.append([who, "call", calls.setdefault(update["toolCallId"], {})])
            call = calls[update["toolCallId"]]
            call |= {key: update[key] for key in ("title", "kind", "status") if update.get(key)}
            if update.get("content"):
                call["content"] = [part["type"] for part in update["content"]]
        elif kind in ("subagent_update", "session_message", "plan", "plan_update"):
            told.append([who, kind, update.get("state")])
    return told


@pytest.mark.parametrize("capabilities", [ZED, {}], ids=["zed", "bare"])
@pytest.mark.parametrize("agent", NAMES)
async def test_an_agent_behind_the_hub_is_as_the_agent_alone(tmp_path, agent, capabilities):
    with RealAgents(tmp_path / "a", [agent]) as one, RealAgents(tmp_path / "b", [agent]) as other:
        itself = [one.root / "bin" / PROGRAMS[agent][0], *ARGUMENTS.get(agent, [])]
        relay = [sys.executable, "-m", "acphub", "acp", "--agent", agent]
        alone, behind = await asyncio.gather(
            Script(one, agent, capabilities, itself).run(),
            Script(other, agent, capabilities, relay).run(),
        )
    assert behind["remembers"] and behind["listed"] and behind["cancel"] == "cancelled"
    assert "Second turn" in json.dumps(behind["[mock:chat]"])
    for name in AT_LEAST:
        assert set(alone.pop(name)) <= set(behind.pop(name)), name
    assert not behind.pop("uses files")
    assert not alone.pop("uses files") or agent in USES_EDITORS_FILES
    assert {name: (it, behind[name]) for name, it in alone.items() if it != behind[name]} == {}
