"""Small transcripts in each agent's format."""

import itertools
import json

from acphub.protocol.rows import iso_time

START = 1_780_000_000_000
THREAD = "019e0000-0000-7000-8000-000000000001"
SESSION = "11111111-1111-4111-8111-111111111111"
PNG = "iVBORw0KGgo="

_ticks = itertools.count(START, 1000)


def stamp():
    return iso_time(next(_ticks))


def jsonl(records):
    return b"".join(json.dumps(record, ensure_ascii=False).encode() + b"\n" for record in records)


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jsonl(records))
    return path


def append(path, records):
    with path.open("ab") as file:
        file.write(jsonl(records))


def codex(kind, **payload):
    return {"timestamp": stamp(), "type": kind, "payload": payload}


def codex_header(thread=THREAD, cwd="/project", **more):
    return codex("session_meta", id=thread, timestamp=stamp(), cwd=cwd, **more)


def codex_message(role, text):
    return codex("response_item", type="message", role=role, content=[{"text": text}])


def codex_usage(total, last=100):
    def usage(size):
        return {"input_tokens": size, "cached_input_tokens": size // 2, "output_tokens": size // 10}

    info = {"total_token_usage": usage(total), "last_token_usage": usage(last)}
    return codex("event_msg", type="token_count", info=info)


def codex_turn(number, output="a.txt", prompt=None):
    """It uses 50 + 50 + 10 tokens, and makes one tool call."""
    prompt, call = prompt or f"prompt {number}", f"call{number}"
    arguments = json.dumps({"cmd": "ls"})
    return [
        codex("event_msg", type="task_started", turn_id=f"turn{number}"),
        codex("turn_context", turn_id=f"turn{number}", model="gpt"),
        codex_message("user", prompt),
        codex("event_msg", type="user_message", message=prompt),
        codex(
            "response_item", type="function_call", call_id=call, name="shell", arguments=arguments
        ),
        codex("response_item", type="function_call_output", call_id=call, output=output),
        codex("event_msg", type="agent_message", message=f"answer {number}"),
        codex_message("assistant", f"answer {number}"),
        codex_usage(100 * number),
        codex_usage(100 * number),
        codex("event_msg", type="task_complete", last_agent_message=f"answer {number}"),
    ]


def rollout(turns, thread=THREAD, **header):
    turns = (record for number in range(1, turns + 1) for record in codex_turn(number))
    return [codex_header(thread, **header), *turns]


def codex_output(text, total):
    return [
        {"type": "thread.started", "thread_id": THREAD},
        {"type": "item.completed", "item": {"type": "agent_message", "text": text}},
        {"type": "turn.completed", "usage": {"output_tokens": total}},
    ]


def claude(kind, content, session=SESSION, message=None, **more):
    time = stamp()
    line = {"type": kind, "uuid": time, "sessionId": session, "cwd": "/project", "timestamp": time}
    return line | {"message": {"role": kind, "content": content} | (message or {})} | more


def claude_reply(message_id, block, output=10, stop="end_turn", **more):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 3}
    message = {"id": message_id, "model": "opus", "stop_reason": stop}
    message["usage"] = usage | {"output_tokens": output}
    return claude("assistant", [block], message=message, **more)


def claude_turn(number, **more):
    return [
        claude("user", f"prompt {number}", **more),
        claude_reply(f"msg{number}", {"type": "thinking", "thinking": "hm"}, 1, None, **more),
        claude_reply(f"msg{number}", {"type": "text", "text": f"answer {number}"}, **more),
    ]


def gemini_header(session=SESSION):
    return {"sessionId": session, "projectHash": "0" * 64, "startTime": iso_time(START)}


def gemini_turn(number):
    tokens = {"input": 10, "cached": 4, "output": 2, "thoughts": 1, "tool": 0}
    return [
        {"id": f"u{number}", "timestamp": stamp(), "type": "user", "content": f"prompt {number}"},
        {"id": f"g{number}", "type": "gemini", "content": f"answer {number}", "tokens": tokens},
    ]
