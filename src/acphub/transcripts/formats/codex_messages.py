"""The messages in a Codex rollout that have the user's role, most of which nobody typed."""

import re

from acphub.protocol.jsonrpc import Json
from acphub.protocol.updates import ContentBlock, text_block
from acphub.transcripts.recording.content import blocks, embedded_json
from acphub.transcripts.recording.injected import Tagged, Tags, inner
from acphub.transcripts.recording.recorder import Recorder

# Each release adds tags. A typed prompt that looks like one is not lost: it has an event too.
_ANY_TAG = Tags(r"skill|[a-z]+[_-][\w-]+")
_BESIDE_A_PROMPT = Tags(
    r"environment_context|user_instructions|ide_context|in-app-browser-context|hook_prompt"
    r"|turn_aborted|context(?= ref=)"
)
_UNTAGGED = (
    *("# AGENTS.md instructions", "<image", "</image>", "<permissions instructions>"),
    "Warning: apply_patch was requested via ",
    "Warning: The maximum number of unified exec processes",
    "Warning: Your account was flagged",
    "Another language model started to solve this problem and produced a summary",
    "You were originally given instructions from a user over one or more turns",
)
# The editor extension and the app put their context before this heading.
_REQUEST = re.compile(r"^## My request(?: for Codex)?:\s*", re.M)
_CWD = re.compile(r"<cwd>(.*?)</cwd>|Current working directory: (.*)")
_EXIT_CODE = re.compile(r"Exit code: (-?\d+)")


def request(content: list[ContentBlock]) -> list[ContentBlock]:
    """A prompt without the context that an editor added."""
    typed = []
    for block in content:
        if block.text is None:
            typed.append(block)
            continue
        text = _BESIDE_A_PROMPT.split(block.text)[0]
        if text.lstrip().startswith("#") and (heading := _REQUEST.search(text)):
            text = text[heading.end() :].rstrip()
        if text:
            typed.append(block if text is block.text else text_block(text))
    return typed


def typed(content: list[ContentBlock], out: Recorder) -> list[ContentBlock]:
    """The blocks of a user item that a person sent. Commands and others' news are recorded here."""
    kept = []
    for block in content:
        text = block.text or ""
        rest, elements = _ANY_TAG.split(text) if text.lstrip().startswith("<") else (text, [])
        if text.startswith(_UNTAGGED):
            out.leave_out("instructions")
        elif elements and not rest:
            for element in elements:
                _injected(element, out)
        else:
            kept.append(block)
    prompt = request(kept)
    if prompt != kept:
        out.leave_out("editor context")
    return prompt


def from_agent(message: Json, out: Recorder) -> None:
    """A task from the thread's parent, or a report from a subagent."""
    text = "\n".join(block.text or "" for block in blocks(message.get("content")))
    if text.startswith("Message Type: "):
        text = text.partition("Payload:")[2]
    out.report(f"Message from {message.get('author') or 'another agent'}", text)


def relayed(item: Json, out: Recorder) -> bool:
    """Some releases keep another agent's message as JSON in an assistant message."""
    match item["content"]:
        case [{"text": str(text)}] if text.startswith('{"author":'):
            message = embedded_json(text)
            if isinstance(message, dict) and "recipient" in message:
                from_agent(message, out)
                return True
    return False


def _injected(element: Tagged, out: Recorder) -> None:
    body = element.body
    if element.name == "user_shell_command":
        header, _, output = inner(body, "result").partition("Output:\n")
        code = _EXIT_CODE.search(header)
        out.shell(body.partition("<command>")[2].partition("</command>")[0])
        out.shell_output(output.rstrip("\n"), failed=code and code[1] != "0")
    elif element.name == "subagent_notification":
        news = embedded_json(body.strip())
        status = news.get("status")
        state, text = next(iter(status.items())) if isinstance(status, dict) else (status, "")
        name = str(news.get("agent_id") or news.get("agent_path"))
        subagent = None if name.startswith("/") else name
        out.report(f"Subagent {state}", text, failed=state == "errored", subagent=subagent)
    else:
        out.leave_out(element.name)
        if element.name == "environment_context" and (cwd := _CWD.search(body)):
            out.folder(cwd[1] or cwd[2])
