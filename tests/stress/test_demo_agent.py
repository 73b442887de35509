import json
import subprocess
from queue import SimpleQueue

import pytest

from acphub.stress.demo.agent import Agent
from acphub.stress.scratch import DEMO_AGENT
from acphub.stress.workloads import MARKER
from tests.support import schema

PLACE = {"cwd": "/project", "mcpServers": []}


class FakeClock:
    """Sleeping moves it on. `during_sleep` may act at that moment."""

    def __init__(self):
        self.time = 100.0
        self.sleeps = []
        self.during_sleep = lambda: None

    def now(self):
        return self.time

    def sleep(self, seconds, interrupt):
        self.sleeps.append(round(seconds, 6))
        self.time += seconds
        self.during_sleep()


class Editor:
    """A client of an agent in this process. It checks each message against the schema."""

    def __init__(self):
        self.clock = FakeClock()
        self.lines = SimpleQueue()
        self.agent = Agent(self._arrive, self.clock)
        self.methods = {}
        self.updates = []
        self.others = []
        self.on_request = None
        self.call("initialize", protocolVersion=1, clientCapabilities={"elicitation": {"form": {}}})
        self.session = self.call("session/new", **PLACE)["result"]["sessionId"]
        self.call("_demo/ping")

    def _arrive(self, data):
        for line in data.split(b"\n")[:-1]:
            self.lines.put(line)

    def send(self, **message):
        self.agent.receive(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def begin(self, method, **params):
        self.methods[request_id := len(self.methods)] = method
        self.send(id=request_id, method=method, params=params)
        return request_id

    def call(self, method, **params):
        self.updates, self.others = [], []
        request_id = self.begin(method, **params)
        while True:
            message = json.loads(self.lines.get(timeout=60))
            schema.check(message, self.methods.get(message.get("id")))
            if message.get("method") == "session/update":
                self.updates.append(message["params"]["update"])
            elif "method" in message and "id" in message:
                self.on_request(message)
            elif "method" not in message and message["id"] == request_id:
                return message
            else:
                self.others.append(message)

    def prompt(self, text):
        return self.call("session/prompt", sessionId=self.session, prompt=blocks(text))

    def cancel(self):
        self.send(method="session/cancel", params={"sessionId": self.session})

    def answer_with(self, result):
        self.on_request = lambda request: self.send(id=request["id"], result=result)

    def texts(self, kind="agent_message_chunk"):
        return [u["content"]["text"] for u in self.updates if u["sessionUpdate"] == kind]

    @property
    def said(self):
        return "".join(self.texts())


def blocks(text):
    return [{"type": "text", "text": text}]


def chosen(option):
    return {"outcome": {"outcome": "selected", "optionId": option}}


@pytest.fixture
def editor():
    editor = Editor()
    yield editor
    editor.agent.close()


def test_a_plain_prompt_shows_each_kind_of_update_and_asks_nothing(editor):
    result = editor.prompt("hello")["result"]
    assert result["stopReason"] == "end_turn"
    assert result["usage"]["outputTokens"] > 0
    assert {update["sessionUpdate"] for update in editor.updates} == {
        *("agent_thought_chunk", "agent_message_chunk", "plan", "tool_call", "tool_call_update"),
        *("session_info_update", "usage_update"),
    }
    [edit] = [update for update in editor.updates if update.get("kind") == "edit"]
    assert edit["content"][0]["path"] == "/project/shop/invoice.py"


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        (chosen("allow"), "all 12 tests pass"),
        (chosen("reject"), "You rejected the edit"),
        ({"outcome": {"outcome": "cancelled"}}, "You rejected the edit"),
    ],
)
def test_the_permission_decides_the_edit(editor, answer, ending):
    editor.answer_with(answer)
    editor.prompt("/permission")
    assert ending in editor.said


def test_ask_mode_asks_until_always_is_chosen(editor):
    editor.call("session/set_mode", sessionId=editor.session, modeId="ask")
    editor.answer_with(chosen("always"))
    editor.prompt("one")
    assert {"sessionUpdate": "current_mode_update", "currentModeId": "auto"} in editor.updates
    editor.answer_with(chosen("reject"))
    editor.prompt("two")
    assert "all 12 tests pass" in editor.said


def test_options_change_the_turn(editor):
    for option, value in {"mode": "plan", "effort": "off", "model": "demo-1-instant"}.items():
        editor.call(
            "session/set_config_option", sessionId=editor.session, configId=option, value=value
        )
    editor.prompt("hello")
    assert "plan mode" in editor.said
    assert editor.texts("agent_thought_chunk") == editor.clock.sleeps == []
    refusal = editor.call("session/set_mode", sessionId=editor.session, modeId="turbo")
    assert refusal["error"]["message"] == "No mode 'turbo'. Choose from auto, ask, plan."


def test_cancel_withdraws_an_open_permission(editor):
    editor.on_request = lambda request: editor.cancel()
    assert editor.prompt("/permission")["result"]["stopReason"] == "cancelled"
    assert [message["method"] for message in editor.others] == ["$/cancel_request"]


def test_a_form(editor):
    editor.answer_with({"action": "accept", "content": {"rounding": "up"}})
    editor.prompt("/question")
    assert "- rounding: up" in editor.said


@pytest.mark.parametrize(
    "prompt",
    ["/help", "/burst 10 0.01", "/big-line 100", "/repeat 3", "/odd-text", "/fence 3", "/stream 3"],
)
def test_commands_send_valid_updates(editor, prompt):
    assert editor.prompt(prompt)["result"]["_meta"]["demo"]["updates"] == len(editor.updates) > 0


def test_a_prepared_workload_is_the_same_as_a_fresh_one(editor):
    editor.prompt("/chunks 20")
    fresh = editor.updates
    editor.prompt("/prepare /chunks 20")
    assert editor.updates == []
    editor.prompt("/chunks 20")
    assert editor.updates == fresh


def test_a_fork_replays_its_sources_history_and_then_its_own(editor):
    editor.prompt("/chunks 3 message")
    chunks = editor.texts()
    source = editor.session
    editor.session = editor.call("session/fork", sessionId=source, **PLACE)["result"]["sessionId"]
    editor.prompt("/echo only in the fork")
    editor.call("session/load", sessionId=editor.session, **PLACE)
    assert editor.texts() == [*chunks, "only in the fork"]
    editor.call("session/load", sessionId=source, **PLACE)
    assert (editor.texts("user_message_chunk"), editor.texts()) == (["/chunks 3 message"], chunks)


def test_another_process_resumes_a_session_but_no_unknown_or_deleted_one(editor):
    later = Editor()
    assert "result" in later.call("session/resume", sessionId=editor.session, **PLACE)
    later.call("session/delete", sessionId=editor.session)
    for session in (editor.session, "unknown"):
        assert later.call("session/load", sessionId=session, **PLACE)["error"]["code"] == -32002


def test_reasoning_emits_the_exact_count_at_its_interval(editor):
    editor.prompt("/reasoning count=3 batch=1 interval=16")
    thoughts = editor.texts("agent_thought_chunk")
    assert (len(thoughts), thoughts[-1]) == (3, MARKER)
    assert editor.clock.sleeps == [0.016] * 3
    assert editor.said.startswith("Emitted 3 deltas")


def test_reasoning_repays_a_debt_without_sleeping(editor):
    def oversleep_once():
        editor.clock.time += 0.020
        editor.clock.during_sleep = lambda: None

    editor.clock.during_sleep = oversleep_once
    editor.prompt("/reasoning count=3 batch=1 interval=16")
    assert len(editor.texts("agent_thought_chunk")) == 3
    # It woke at 36 ms, so the deltas due at 16 and 32 ms both went at once.
    assert editor.clock.sleeps == [0.016, 0.012]


def test_a_second_run_at_once_is_refused_and_the_first_goes_on(editor):
    editor.clock.during_sleep = lambda: editor.begin(
        "session/prompt", sessionId=editor.session, prompt=blocks("/reasoning")
    )
    editor.prompt("/reasoning count=3 batch=2")
    [refusal] = editor.others
    assert "already running" in refusal["error"]["message"]
    assert len(editor.texts("agent_thought_chunk")) == 3


def test_a_cancelled_run_stops_and_replays_only_what_it_sent(editor):
    editor.clock.during_sleep = editor.cancel
    assert editor.prompt("/reasoning count=3 batch=1")["result"]["stopReason"] == "cancelled"
    editor.call("session/load", sessionId=editor.session, **PLACE)
    assert len(editor.texts("agent_thought_chunk")) == 1


def test_the_process_answers_bad_lines_and_ends_with_its_stdin(tmp_path):
    lines = (
        b'junk\n\n{"id":1,"method":"nope"}\n{"id":2,"method":"session/new","params":{"cwd":7}}\n'
    )
    done = subprocess.run(DEMO_AGENT, input=lines, capture_output=True, cwd=tmp_path, check=True)
    codes = [json.loads(line)["error"]["code"] for line in done.stdout.splitlines()]
    assert codes == [-32700, -32601, -32602]
    assert list(tmp_path.iterdir()) == []
