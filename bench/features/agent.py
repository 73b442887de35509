"""The agent of these benchmarks. It forks and can be steered, and its prompt says what it does.

    hold ...          keeps the turn open, until it is steered or cancelled
    edit FIRST END    adds a line to each of those numbered files
    ask COUNT         asks leave for so many commands, one after another
    stream COUNT      says so many words, each in a chunk
    fail              ends the turn with an error

It ends any turn but a failed or cancelled one with "Answer to PROMPT".
"""

import json
import sys
import uuid

_COMMAND = json.dumps([sys.executable, "-I", "-S", __file__])
#: For a hub's config.toml.
CONFIG = f"""
[agents.worker]
command = {_COMMAND}
[agents.reviewer]
command = {_COMMAND}
[policies.night]
allow = ["git status", "git diff", "pytest", "tail"]
deny = ["git push", "rm"]
[limits]
max_children_an_hour = 1000
"""
_GREETING = {
    "protocolVersion": 1,
    "agentCapabilities": {"sessionCapabilities": {"fork": {}, "resume": {}}},
    "_meta": {"steering": {"supported": True}},
}
_OPTIONS = [{"optionId": it, "name": it, "kind": it} for it in ("allow_once", "reject_once")]


def file_name(number: int) -> str:
    return f"services/área {number % 37}/part{number % 11}/unit_{number}.ts"


def _send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def _say(session: str, text: str) -> None:
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    _send(method="session/update", params={"sessionId": session, "update": update})


def _is_allowed(session: str, number: int) -> bool:
    command = f"git diff --stat && pytest -q -k 'case_{number} and not slow' 2>&1 | tail -n 40"
    call = {"toolCallId": uuid.uuid4().hex, "title": command, "kind": "execute"}
    params = {"toolCall": call | {"rawInput": {"command": command}}, "options": _OPTIONS}
    _send(id=number, method="session/request_permission", params={"sessionId": session, **params})
    answer = json.loads(sys.stdin.readline())
    return answer["result"]["outcome"].get("optionId") == "allow_once"


def _work(turn: object, session: str, text: str) -> None:
    match text.split():
        case ["hold", *_]:
            return
        case ["fail"]:
            _send(id=turn, error={"code": -32603, "message": "It failed, as asked."})
            return
        case ["edit", first, end, *_]:
            for number in range(int(first), int(end)):
                with open(file_name(number), "a") as file:
                    file.write(f"export const edited = '{uuid.uuid4().hex}';\n")
        case ["ask", count, *_]:
            text += f": {sum(_is_allowed(session, n) for n in range(int(count)))} allowed"
        case ["stream", count]:
            for _ in range(int(count)):
                _say(session, " chunk")
    _say(session, f"Answer to {text}")
    _send(id=turn, result={"stopReason": "end_turn"})


def main() -> None:
    turn = None
    for line in iter(sys.stdin.readline, ""):
        message = json.loads(line)
        params, method = message["params"], message["method"]
        if method == "session/cancel":
            _send(id=turn, result={"stopReason": "cancelled"})
        elif "prompt" in params:
            if method == "session/prompt":
                turn = message["id"]
            else:
                _send(id=message["id"], result={"outcome": "injected"})
            _work(turn, params["sessionId"], params["prompt"][-1]["text"])
        elif method == "initialize":
            _send(id=message["id"], result=_GREETING)
        else:
            _send(id=message["id"], result={"sessionId": str(uuid.uuid4())})


if __name__ == "__main__":
    main()
