"""Giving a prompt to a turn that runs. ACP has no such method, but Claude and Codex share one."""

from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Json
from acphub.protocol.prompts import is_command
from acphub.protocol.shapes import member

STEER = "_session/steering"
#: The kinds of update that show a model at work.
PROGRESS = frozenset({"agent_message_chunk", "agent_thought_chunk", "tool_call"})


def can_steer(greeting: Json, text: str) -> bool:
    """A slash command needs a turn of its own."""
    return member(greeting, "_meta", "steering").get("supported") is True and not is_command(text)


def may_drop_steers(program: str | None) -> bool:
    """Codex answers `injected` for a prompt that it loses if the turn ends at that moment."""
    return "codex" in (program or "")


def forgets_cancelled_turns(program: str | None) -> bool:
    """Gemini CLI takes such a turn out of its model's context, with the prompt."""
    return "gemini" in (program or "")


def reminder_of(prompt: Json) -> str:
    texts = (block["text"] for block in prompt["prompt"] if isinstance(block.get("text"), str))
    return "You were interrupted while you worked on this prompt:\n\n" + "\n".join(texts)


def steering_request(request_id: int, session_id: str, params: Json) -> bytes:
    # Otherwise an agent whose turn has just ended starts one that no request owns.
    meta = member(params, "_meta") | {"steering": {"idleBehavior": "promptRequired"}}
    return jsonrpc.request(request_id, STEER, params | {"sessionId": session_id, "_meta": meta})
