"""What agents say of failures and limits outside their responses."""

import contextlib
import re

import msgspec

from acphub.hub.session import inputs as on
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import iso_time
from acphub.protocol.shapes import member, objects
from acphub.protocol.text import one_line

QUOTA_UPDATE = "quota/status_update"
#: The kinds of update that may carry a sign.
KINDS = frozenset({"session_info_update", "usage_update"})

_CHARACTERS = 160
_PI_RETRY = re.compile(rb'"text":"Retrying(?: \(attempt [^"]*\))?\.\.\."')
# What its adapter says as if the model had.
_PI_REMARK = re.compile(
    rb'"text":"(?:Retry finished, resuming\.|Context nearing limit, |Automatic compaction finished)'
    rb'|"piAcp":{"notify"'
)
_PI_FAILURE = "The agent got no answer from its model. Run `pi` in a terminal to see the cause."


def in_update(line: bytes, agent: str) -> list[on.Input]:
    if b'"codex"' not in line and b'"_claude/rateLimit"' not in line:
        return []
    match member(msgspec.json.decode(line), "params", "update", "_meta"):
        # Codex ends a failed turn with `end_turn`, and only this tells.
        case {"codex": {"threadStatus": {"type": "systemError"}}}:
            return [on.Signalled(f"The agent {agent} failed. Its last message has the cause.")]
        case {"codex": {"threadStatus": {"type": "active"}}}:
            return [on.Signalled(None)]
        case {"codex": {"error": {"willRetry": True, "message": str(message)} as error}}:
            detail = error.get("additionalDetails")
            return [_limited(f"retrying: {message}" + (f" ({detail})" if detail else ""))]
        case {"_claude/rateLimit": {"status": "rejected"} as limit} if not _has_overage(limit):
            return [_limited(f"rate limit{_until(limit.get('resetsAt'))}")]
    return []


def in_pi_update(line: bytes, kind: str, failure: str | None) -> list[on.Input]:
    """pi ends a failed turn with `end_turn` too. It shows only in that no answer has come.

    It asks its model at the start, at a retry, and after each tool that does not ask to end there.
    """
    if kind == "agent_message_chunk":
        if _PI_REMARK.search(line):
            return []
        awaits_answer = bool(_PI_RETRY.search(line))
    elif kind in ("tool_call", "tool_call_update"):
        awaits_answer = b'"terminate":true' not in line
    elif b'"running":true' in line:
        awaits_answer = True
    else:
        return []
    sign = _PI_FAILURE if awaits_answer else None
    return [] if sign == failure else [on.Signalled(sign)]


def in_quota_update(params: Json) -> list[on.Input]:
    """An agent that has any pool left, such as credits beside a plan, can go on."""
    pools = objects(params.get("pools"))
    states = {pool.get("state") for pool in pools if isinstance(pool.get("state"), str)}
    if "exhausted" not in states or "available" in states:
        return []
    meters = [meter for pool in pools for meter in objects(pool.get("meters"))]
    ends = [
        str(m["resetsAt"]) for m in meters if m.get("status") == "exceeded" and m.get("resetsAt")
    ]
    return [_limited(f"out of quota{_until(max(ends, default=None))}")]


def _has_overage(limit: Json) -> bool:
    return limit.get("overageStatus") in ("allowed", "allowed_warning")


def _until(moment: object) -> str:
    if isinstance(moment, int | float):
        with contextlib.suppress(OverflowError, ValueError, OSError):
            moment = iso_time(int(moment * 1000))
    return f" until {moment[:16].replace('T', ' ')} UTC" if isinstance(moment, str) else ""


def _limited(text: str) -> on.Limited:
    return on.Limited(one_line(text, _CHARACTERS))
