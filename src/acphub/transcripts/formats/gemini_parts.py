"""Message parts as Gemini CLI and its fork Qwen Code write them."""

import os
import re
from itertools import takewhile
from typing import Any

from acphub.conversation.patches import patch_content
from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock, text_block
from acphub.transcripts.recording.content import blocks, result_blocks, string
from acphub.transcripts.recording.injected import Tags
from acphub.transcripts.recording.recorder import Recorder

_INJECTED = Tags(r"session_context|hook_context|system-reminder|qwen:[\w-]+")
_UNTAGGED = (
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
    "This is the Gemini CLI. We are setting up the context",
    "This is the Qwen Code. We are setting up the context",
    "System: Please continue.",
    "System: Potential loop detected",
)
_REFERENCED = "--- Content from referenced files ---"
_SHELL_START = "I ran the following shell command:\n```sh\n"
_SHELL_RESULT = re.compile(r"\n```\s*This produced the following result:\n```\n")


def text_of(content: Any) -> str:
    if isinstance(content, list):
        content = [part for part in content if not (isinstance(part, dict) and part.get("thought"))]
    return "".join(block.text or "" for block in blocks(content))


def said(parts: Any, out: Recorder) -> None:
    """A user message: a prompt, a `!` command, or something that was injected."""
    if any(isinstance(part, dict) and "functionResponse" in part for part in parts):
        return
    typed, injected = out.typed(blocks(parts), _INJECTED)
    for each in injected:
        out.leave_out(each.name)
    first = (typed[0].text or "") if typed else ""
    if first.startswith(_SHELL_START) and (middle := _SHELL_RESULT.search(first)):
        out.shell(first[len(_SHELL_START) : middle.start()])
        out.shell_output(first[middle.end() :].rstrip().removesuffix("```").rstrip("\n"))
        return
    kept = [block for block in typed if not (block.text or "").startswith(_UNTAGGED)]
    prompt = list(takewhile(lambda block: _REFERENCED not in (block.text or ""), kept))
    if len(prompt) < len(kept):
        before = (kept[len(prompt)].text or "").partition(_REFERENCED)[0].strip()
        prompt += [text_block(before)] if before else []
        out.leave_out("referenced files")
    if len(kept) < len(typed):
        out.leave_out("injected message")
    out.prompt(prompt)


def finish_call(call_id: str, result: Any, outcome: Json, out: Recorder) -> None:
    """`result` is the parts that the model got, and `outcome` what the interface knew."""
    failed = outcome.get("status") in ("error", "cancelled")
    content: list[ContentBlock] = []
    for part in result if isinstance(result, list) else [result]:
        match part:
            case {
                "functionResponse": {
                    "response": {"output": output} | {"error": output} | output
                } as reply
            }:
                content += result_blocks(output) + blocks(reply.get("parts"))
                failed |= isinstance(reply["response"], dict) and "error" in reply["response"]
            case _:
                content += blocks(part)
    shown: Any = outcome.get("resultDisplay")
    match shown:
        case {"fileDiff": str(patch)} if not (failed or shown.get("fileDiffTruncated")):
            # It may have only the file's name.
            given = outcome.get("args") or {}
            if name := shown.get("filePath") or given.get("file_path"):
                out.tool_changes(
                    call_id, patch_content(os.path.join(out.story.cwd, string(name)), patch)
                )
    out.tool_result(call_id, content, failed=failed, subagent=outcome.get("agentId"))
