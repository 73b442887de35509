"""An ACP agent that does what its prompt says. It shares no code with the hub.

A prompt is a JSON list of steps (see `steps`); any other text is echoed. It keeps each session's
prompts under $AGENT_STATE, logs there all that it receives, and has the quirks in $AGENT_QUIRKS.
"""

import base64
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path


def steps(*actions):
    """The prompt for these steps, each a list of a `Turn` method's name and its arguments."""
    return json.dumps(actions)


class Turn:
    def __init__(self, agent, session):
        self.agent, self.session = agent, session
        self.cancelled = threading.Event()
        self.steers = []
        self.reply = {"result": {"stopReason": "end_turn"}}

    def say(self, text):
        self.update({"sessionUpdate": "agent_message_chunk", "content": text_block(text)})

    def say_as(self, session, text, size):
        """As a subagent, padded to `size`."""
        Turn(self.agent, session).say(text.ljust(size))

    def count(self, total, size=0):
        """Messages `0`, `1`…, each padded to `size`."""
        for number in range(total):
            self.say(str(number).ljust(size))

    def update(self, update):
        self.notify("session/update", {"sessionId": self.session, "update": update})

    def big(self, size):
        content = [{"type": "content", "content": text_block("é" + "x" * size)}]
        self.update({"sessionUpdate": "tool_call_update", "toolCallId": "big", "content": content})

    def raw(self, encoded):
        self.agent.write(base64.b64decode(encoded).replace(b"$SESSION", self.session.encode()))

    def notify(self, method, params):
        self.agent.send({"method": method, "params": params})

    def request(self, method, params):
        """Says the response."""
        self.say(json.dumps(self.agent.request(method, {"sessionId": self.session} | params)()))

    def ask(self, kind="edit"):
        """Asks for a permission, and says the option chosen."""
        outcome = self._permission(kind)()["result"]["outcome"]
        self.say(outcome.get("optionId", outcome["outcome"]))

    def ask_and_withdraw(self, gate):
        wait = self._permission("edit")
        self.gate(gate)
        self.notify("$/cancel_request", {"requestId": self.agent.last_request})
        wait()

    def gate(self, name):
        """Waits until the test creates this file in the state folder, or for a cancel."""
        while not (self.agent.state / name).exists() and not self.cancelled.wait(0.005):
            pass

    def steered(self):
        """Says the prompts that this turn was given while it ran."""
        self.say(json.dumps(self.steers))

    def spawn(self, *command):
        """Leaves a program running, and says its pid."""
        self.say(str(subprocess.Popen(command, stdin=subprocess.DEVNULL).pid))

    def send(self, message):
        """Does not wait for a response."""
        self.agent.send(json.loads(json.dumps(message).replace("$SESSION", self.session)))

    def pause(self, seconds):
        self.cancelled.wait(seconds)

    def cwd(self):
        self.say(os.getcwd())

    def shell(self, command):
        """Runs in the agent's folder, with no tool call to tell of it."""
        subprocess.run(command, shell=True, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)

    def hang(self):
        time.sleep(3600)

    def recall(self):
        self.say(json.dumps(self.agent.history(self.session)))

    def env(self, name):
        self.say(os.environ.get(name, "unset"))

    def exit(self, code, stderr=""):
        print(stderr, file=sys.stderr, flush=True)
        os._exit(code)

    def respond(self, reply):
        self.reply = reply

    def _permission(self, kind):
        options = [
            {"optionId": "always", "name": "Always", "kind": "allow_always"},
            {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
            {"optionId": "no", "name": "No", "kind": "reject_once"},
        ]
        tool = {"toolCallId": "call", "title": "A tool", "kind": kind}
        params = {"sessionId": self.session, "toolCall": tool, "options": options}
        return self.agent.request("session/request_permission", params)


def text_block(text):
    return {"type": "text", "text": text}


class Agent:
    def __init__(self):
        self.state = Path(os.environ["AGENT_STATE"])
        self.quirks = os.environ.get("AGENT_QUIRKS", "").split()
        self.lock = threading.Lock()
        self.ids = itertools.count()
        self.awaited, self.slow = {}, set()
        self.turn = self.last_request = None
        self.mode, self.model, self.fast = "ask", "small", False
        self.logged_in = "login" not in self.quirks

    def write(self, data):
        with self.lock:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def send(self, message):
        self.write(json.dumps({"jsonrpc": "2.0"} | message, ensure_ascii=False).encode() + b"\n")

    def request(self, method, params):
        self.last_request = request_id = next(self.ids)
        reply = self.awaited[request_id] = queue.SimpleQueue()
        self.send({"id": request_id, "method": method, "params": params})
        return reply.get

    def history(self, session):
        path = self.state / f"{session}.json"
        return json.loads(path.read_text()) if path.exists() else []

    def settings(self):
        choices = [{"value": name, "name": name} for name in ("small", "large")]
        option = {"id": "model", "name": "Model", "category": "model", "type": "select"}
        flag = {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": self.fast}
        modes = [{"id": name, "name": name} for name in ("ask", "plan")]
        return {
            "modes": {"currentModeId": self.mode, "availableModes": modes},
            "configOptions": [
                option | {"currentValue": self.model, "options": choices},
                *[flag] * ("flag" in self.quirks),
            ],
        }

    def run(self):
        if "crash" in self.quirks:
            sys.exit(f"cannot find libfoo, with key {os.environ.get('API_KEY')}")
        for line in sys.stdin.buffer:
            message = json.loads(line)
            with (self.state / "received.jsonl").open("ab") as log:
                log.write(json.dumps(message | {"pid": os.getpid()}).encode() + b"\n")
            if "method" not in message:
                if reply := self.awaited.pop(message["id"], None):
                    reply.put({k: message[k] for k in ("result", "error") if k in message})
            elif (reply := self.handle(message, message.get("params") or {})) and "id" in message:
                self.send({"id": message["id"]} | reply)

    def handle(self, message, params):
        match message["method"]:
            case method if f"quotes:{method}" in self.quirks:
                return {"error": {"code": 1, "message": f"Cannot use {params}", "data": params}}
            case "initialize" if "hang" in self.quirks:
                print("waiting for a browser", file=sys.stderr, flush=True)
            case "initialize":
                return {"result": self.greeting(params.get("clientCapabilities", {}))}
            case "authenticate" if params["methodId"] == "browser":
                threading.Thread(target=self.ask_for_login, args=[message["id"]]).start()
            case "authenticate" | "logout":
                self.logged_in = message["method"] == "authenticate"
                return {"result": {}}
            case "providers/set":
                return {"result": {}}
            case "session/new" | "session/load" | "session/resume" if not self.logged_in:
                return {"error": {"code": -32000, "message": "Authentication required"}}
            case "session/new":
                session = "same" if "same-id" in self.quirks else str(uuid.uuid4())
                commands = [{"name": "hello", "description": "Greets"}]
                Turn(self, session).update(
                    {"sessionUpdate": "available_commands_update", "availableCommands": commands}
                )
                for chosen in params.get("configOptions", []):
                    setattr(self, chosen["configId"], chosen["value"])
                return {"result": {"sessionId": session, "_meta": {"made": 1}} | self.settings()}
            case "session/load" | "session/resume":
                if "slow-resume" in self.quirks:
                    Turn(self, None).gate("resume")
                if not (history := self.history(params["sessionId"])):
                    return {"error": {"code": -32002, "message": "No such session"}}
                if "late-replay" in self.quirks:
                    self.send({"id": message["id"], "result": self.settings()})
                    replay = Turn(self, params["sessionId"])
                    threading.Timer(0.1, replay.say, [f"replayed {history}"]).start()
                    return None
                for prompt in history if message["method"] == "session/load" else []:
                    Turn(self, params["sessionId"]).say(f"replayed {prompt}")
                return {"result": self.settings()}
            case "session/fork":
                if "slow-fork" in self.quirks:
                    Turn(self, None).gate("fork")
                if "strict-fork" in self.quirks and not self.history(params["sessionId"]):
                    return {"error": {"code": -32002, "message": "No such session"}}
                session = str(uuid.uuid4())
                history = self.history(params["sessionId"])[: int(params.get("cursorId", 999))]
                (self.state / f"{session}.json").write_text(json.dumps(history))
                return {"result": {"sessionId": session}}
            case "session/set_mode" if params["modeId"] == "unanswered":
                pass
            case "session/set_mode" if params["modeId"] in ("ask", "plan"):
                if "slow-mode" in self.quirks:
                    Turn(self, None).gate("mode")
                self.mode = params["modeId"]
                return {"result": {}}
            case "session/set_config_option":
                setattr(self, params["configId"], params["value"])
                return {"result": {"configOptions": self.settings()["configOptions"]}}
            case "session/prompt":
                self.turn = Turn(self, params["sessionId"])
                arguments = (self.turn, message["id"], params["prompt"])
                threading.Thread(target=self.play, args=arguments, daemon=True).start()
            case "_session/steering" if "steer" in self.quirks:
                return self.steer(params)
            case "session/cancel":
                self.turn.cancelled.set()
            case "_test/echo":
                return {"result": {"echo": params, "state": [self.mode, self.model]}}
            case "_test/slow":
                self.slow.add(message["id"])
            case "$/cancel_request" if params["requestId"] in self.slow:
                self.send({"id": params["requestId"], "error": {"code": -32800, "message": "Okay"}})
            case _:
                return {"error": {"code": -32601, "message": "Method not found"}}
        return None

    def steer(self, params):
        text = params["prompt"][0]["text"]
        if text == "unanswered":
            return None
        if text == "refused":
            return {"error": {"code": -32600, "message": "Cannot steer this turn"}}
        if text == "too late":
            return {"result": {"outcome": "promptRequired"}}
        self.turn.steers.append(text)
        return {"result": {"outcome": "injected"}}

    def ask_for_login(self, request_id):
        page = {"mode": "url", "url": "http://127.0.0.1:1", "elicitationId": "e", "message": "Go"}
        self.request("elicitation/create", page | {"requestId": request_id})()
        self.send({"id": request_id, "result": {}})

    def greeting(self, able):
        sessions = {name: {} for name in ("resume", "fork") if f"no-{name}" not in self.quirks}
        return {
            "protocolVersion": 2 if "v2" in self.quirks else 1,
            "agentInfo": {"name": os.environ.get("AGENT_NAME", "scripted"), "version": "1"},
            "agentCapabilities": {
                "loadSession": "no-load" not in self.quirks,
                "promptCapabilities": {"image": True},
                "sessionCapabilities": sessions,
            },
            "authMethods": [
                {"id": "key", "name": "Key"},
                {"id": "tty", "name": "Terminal", "type": "terminal", "args": ["login"]},
                *[{"id": "browser", "name": "Browser"}] * ("url" in able.get("elicitation", {})),
            ],
            "_meta": {"vendor": True, "steering": {"supported": "steer" in self.quirks}},
        }

    def play(self, turn, request_id, blocks):
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        history = self.history(turn.session) + texts
        if texts != ["/status"]:
            (self.state / f"{turn.session}.json").write_text(json.dumps(history))
        script = texts[-1] if texts else ""
        for name, *arguments in json.loads(script) if script[:2] == "[[" else [["say", script]]:
            if not turn.cancelled.is_set():
                getattr(turn, name)(*arguments)
        if "cursors" in self.quirks:
            cursor = {"cursorId": str(len(history)), "capabilities": {"fork": {}}}
            anchor = {"type": "agent_message", "messageId": "m", "position": "after"}
            turn.update({"sessionUpdate": "cursor_update", "anchor": anchor} | cursor)
        cancelled = {"result": {"stopReason": "cancelled"}}
        self.send({"id": request_id} | (cancelled if turn.cancelled.is_set() else turn.reply))


if __name__ == "__main__":
    Agent().run()
