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


def copilot(kind, **data):
    time = stamp()
    return {"type": kind, "id": time, "timestamp": time, "data": data}


def copilot_exit(**models):
    names = ("inputTokens", "cacheReadTokens", "outputTokens")
    metrics = {name: {"usage": dict(zip(names, n, strict=True))} for name, n in models.items()}
    return copilot("session.shutdown", modelMetrics=metrics)


def copilot_session():
    edit = {"path": "a.py", "old_str": "x", "new_str": "y"}
    patch = {
        "content": "Edited",
        "detailedContent": "--- a/a.py\n+++ b/a.py\n@@ -7 +7 @@\n-x\n+y\n",
    }
    request = {"toolCallId": "c", "name": "edit", "arguments": edit}
    return [
        copilot("session.start", sessionId=SESSION, context={"cwd": "/project"}),
        copilot("system.message", role="system", content="rules"),
        copilot("user.message", content="Fix it", transformedContent="<now>1</now> Fix it"),
        copilot("user.message", content="A skill's text", source="skill-pdf"),
        copilot("assistant.message", model="a", content="", toolRequests=[request], outputTokens=4),
        copilot("tool.execution_start", toolCallId="c", toolName="edit", arguments=edit),
        copilot("tool.execution_complete", toolCallId="c", success=True, result=patch),
        copilot("assistant.turn_end"),
        copilot("assistant.turn_start"),
        copilot("assistant.message", model="a", content="aside", outputTokens=1) | {"agentId": "c"},
        copilot("assistant.message", model="a", content="Fixed", outputTokens=5),
        copilot("assistant.turn_end"),
        copilot("tool.user_requested", toolCallId="u", arguments={"command": "ls"}),
        copilot(
            "tool.execution_complete",
            toolCallId="u",
            isUserRequested=True,
            result={"content": "a.py"},
        ),
        copilot_exit(a=(100, 30, 10)),
    ]


def qwen(kind, *parts, **more):
    time = stamp()
    line = {"type": kind, "uuid": time, "sessionId": SESSION, "cwd": "/project", "timestamp": time}
    return line | ({"message": {"parts": list(parts)}} if parts else {}) | more


def qwen_telemetry(**event):
    return qwen("system", subtype="ui_telemetry", systemPayload={"uiEvent": event})


def qwen_session():
    call = {"id": "c", "name": "edit", "args": {"file_path": "/project/a.py", "new_string": "y"}}
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 30, "candidatesTokenCount": 10}
    usage |= {"thoughtsTokenCount": 4, "totalTokenCount": 110}
    logged = {"input_token_count": 100, "cached_content_token_count": 30, "output_token_count": 10}
    outcome = {"callId": "c", "resultDisplay": {"fileDiff": "@@ -7 +7 @@\n-x\n+y\n"}}
    return [
        qwen("user", {"text": "Fix it"}, {"text": "<system-reminder>Plan mode</system-reminder>"}),
        qwen_telemetry(model="coder", **logged),
        qwen(
            "assistant",
            {"text": "hm", "thought": True},
            {"functionCall": call},
            usageMetadata=usage,
        ),
        qwen(
            "tool_result",
            {"functionResponse": {"id": "c", "response": {"output": "Edited"}}},
            toolCallResult=outcome,
        ),
        qwen("assistant", {"text": "Fixed"}, model="coder"),
        qwen_telemetry(model="flash", input_token_count=7, output_token_count=1),
        qwen("user", {"text": "Tests pass"}, subtype="notification"),
        qwen("user", {"text": "expanded"}, systemPayload={"displayText": "And @b"}),
        qwen_telemetry(**{"event.name": "qwen-code.api_error", "error_message": "quota"}),
    ]


def cursor(role, *content):
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    return {"role": role, "message": {"content": blocks}}


def cursor_session():
    time = "<timestamp>Monday, Aug 24, 2026, 3:01 PM (UTC-5:30)</timestamp>"
    edit = {"path": "/project/a.py", "old_string": "x", "new_string": "y"}
    return [
        cursor("user", f"<novel>context</novel>\n{time}\n<user_query>\nFix it\n</user_query>"),
        cursor(
            "assistant",
            "Looking\n\n[REDACTED]",
            {"type": "tool_use", "name": "StrReplace", "input": edit},
        ),
        cursor("assistant", "Fixed"),
        {"type": "turn_ended", "status": "success"},
        cursor("user", "More"),
        {"type": "turn_ended", "status": "error", "error": "User aborted request"},
        cursor("user", "Again"),
        {"type": "turn_ended", "status": "error", "error": "limit"},
    ]
