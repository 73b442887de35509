"""A stdio bridge to the demo agent with one fault, named by its argument."""

import json
import os
import sys

from acphub.stress.demo.agent import Agent

FAULT = sys.argv[1]
ROWS = {"skip-row", "repeat-row", "endless-list", "padded-page", "own-list-by-offset"}
held = []
own_sessions = []
output = os.fdopen(1, "wb")


def on_update(line):
    target = b'"seq":5}' in line
    match FAULT:
        case "drop" if target:
            return []
        case "repeat" if target:
            return [line, line]
        case "swap" | "late" if target:
            held.append(line)
            return []
        case "swap" if held:
            return [line, held.pop()]
        case "alter" if target:
            return [line.replace(b'"text":"', b'"text":"?')]
        case "garble" if target:
            return [line, b"{garbage\n"]
        case "exit" if target:
            print("queue overflow", file=sys.stderr, flush=True)
            os._exit(3)
        case "latin-1":
            return [line.decode("latin-1").encode()]
        case "split-lines":
            return [f"{part}\n".encode() for part in line.decode().splitlines()]
        case "encode-anew":
            message = json.loads(line)
            message["params"]["update"]["messageId"] = None
            return [json.dumps(message, sort_keys=True).encode() + b"\n"]
        case "hoard":
            held.append(bytearray(b"x") * (40 * len(line)))
        case "hang":
            held.append(line)
    return [line]


def on_page(message):
    page = message["result"]
    match FAULT:
        case "skip-row":
            del page["sessions"][3]
        case "repeat-row":
            page["sessions"].append(page["sessions"][3])
        case "endless-list":
            page.update(sessions=[], nextCursor="0")
        case "padded-page":
            page["_meta"] = {"padding": "x" * 16_000_000}
        case "own-list-by-offset":
            start = held.pop() if held else 0
            rows = own_sessions[::-1]
            page["sessions"] = [{"sessionId": id, "cwd": "/"} for id in rows[start : start + 4]]
            if start + 4 < len(rows):
                held.append(start + 4)
                page["nextCursor"] = str(start + 4)
    return [json.dumps(message).encode() + b"\n"]


def on_line(line):
    if b'"seq":' in line:
        return on_update(line)
    if b'"stopReason"' in line and held and FAULT in ("late", "hang"):
        return [line, held.pop()] if FAULT == "late" else []
    if FAULT in ROWS:
        result = (message := json.loads(line)).get("result", {})
        if "sessionId" in result:
            own_sessions.append(result["sessionId"])
        if "sessions" in result:
            return on_page(message)
    if FAULT == "another-agent":
        return [line.replace(b"demo", b"real")]
    return [line]


def parse_or_die(line):
    try:
        json.loads(line)
    except ValueError:
        os._exit(1)


def write(data):
    for line in data.split(b"\n")[:-1]:
        if FAULT == "fragile-output":
            parse_or_die(line)
        output.writelines(on_line(line + b"\n"))
    output.flush()


agent = Agent(write)
for request in sys.stdin.buffer:
    if FAULT == "fragile-input":
        parse_or_die(request)
    agent.receive(request)
