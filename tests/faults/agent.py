"""An agent that keeps its own record of what it got and wrote, to hold the journal against.

Usage: agent.py RECORDS resume|load

A prompt's text is JSON: `turn`, `count` updates, a `seed` for their sizes and pauses, `askAt`, and
perhaps a `command` to run first and the weight of `large` updates.
Update N of a turn starts with "TURN N ". RECORDS/TURN gets a line for each thing that happens,
and RECORDS/context-SESSION one for each turn of that session.
"""

import json
import os
import queue
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

RECORDS, RESTORES_BY = Path(sys.argv[1]), sys.argv[2]
FILLER = 'if x < 1: print("é\\n")  # 日本語 🚀\u2028\n'
OPTIONS = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]

inbox = queue.SimpleQueue()
cancelled = threading.Event()


def send(split=None, **message):
    data = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n"
    if split:  # Gives a fault the chance to fall inside a line.
        sys.stdout.buffer.write(data[:split])
        sys.stdout.buffer.flush()
        time.sleep(0.02)
    sys.stdout.buffer.write(data[split:])
    sys.stdout.buffer.flush()


def say(session, text, split=None):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    update["_meta"] = {"label": text.split(" ", 2)[:2]}  # Keeps a replay from joining the chunks.
    send(split, method="session/update", params={"sessionId": session, "update": update})


def note(turn, what):
    with open(RECORDS / turn, "a") as record:
        record.write(f"{what}\n")


def play(session, plan):
    turn, choose = plan["turn"], random.Random(plan["seed"])
    note(f"context-{session}", turn)
    note(turn, "prompted")
    subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, start_new_session=True)
    if command := plan.get("command"):
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    for number in range(plan["count"]):
        if number == plan["askAt"]:
            ask = {"sessionId": session, "toolCall": {"toolCallId": turn}, "options": OPTIONS}
            send(id=turn, method="session/request_permission", params=ask)
            answer = inbox.get() or os._exit(0)
            assert answer["id"] == turn, answer
            note(turn, "answered")
        if cancelled.is_set():
            return "cancelled"
        repeats = choose.choices([1, 100, 30_000], [200, 20, plan.get("large", 1)])[0]
        split = choose.randrange(1, 150) if choose.random() < 0.02 else None
        say(session, f"{turn} {number} {FILLER * repeats}", split)
        note(turn, "wrote")
        if choose.random() < 0.01:
            print("noise", flush=True)
        if choose.random() < 0.1:
            time.sleep(0.01)
    return "end_turn"


def answer(method, params):
    match method:
        case "initialize":
            resumes = {"resume": {}} if RESTORES_BY == "resume" else {}
            capabilities = {"loadSession": True, "sessionCapabilities": resumes | {"fork": {}}}
            return {"protocolVersion": 1, "agentCapabilities": capabilities}
        case "session/new":
            return {"sessionId": os.urandom(8).hex()}
        case "session/fork":
            fork, context = os.urandom(8).hex(), RECORDS / f"context-{params['sessionId']}"
            time.sleep(0.02)  # Gives the parent the chance to go on.
            (RECORDS / f"context-{fork}").write_text(
                context.read_text() if context.exists() else ""
            )
            note("forks", f"{params['sessionId']} {fork}")
            return {"sessionId": fork}
        case "session/load":
            for _ in range(20):
                say(params["sessionId"], "replayed 0 ")
                time.sleep(0.002)
        case "session/prompt":
            plan = json.loads(params["prompt"][0]["text"])
            return {"stopReason": play(params["sessionId"], plan)}
    return {}


def listen():
    for line in sys.stdin:
        message = json.loads(line)
        if message.get("method") == "session/prompt":
            cancelled.clear()
        if message.get("method") == "session/cancel":
            cancelled.set()
        else:
            inbox.put(message)
    inbox.put(None)


threading.Thread(target=listen, daemon=True).start()
while message := inbox.get():
    if "method" not in message:
        note(message["id"], "answered again")
    elif "id" in message:
        send(id=message["id"], result=answer(message["method"], message.get("params")))
time.sleep(0.1)  # Gives a fault the chance to fall inside a stop.
