"""A turn's usage, from its prompt's response and the agent's `usage_update`s.

ACP leaves open whether a response counts its own turn or the session so far, and agents differ.
"""

from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from acphub.protocol.events import TokensUsed
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Tokens
from acphub.protocol.shapes import member
from acphub.store.records import Meter, Record, RunState

#: Agents that are known to count each turn by itself, by the name that they give themselves.
_BY_TURN = frozenset(
    {
        *("@agentclientprotocol/claude-agent-acp", "@agentclientprotocol/codex-acp"),
        *("gemini-cli", "OpenCode", "acphub-demo"),
    }
)
#: After so many rises in a row, counts are running totals for certain.
_SURE_RISES = 5
_MAX_MODELS = 20


class _Usage(msgspec.Struct, rename="camel"):
    input_tokens: int
    output_tokens: int
    total_tokens: int | None = None
    thought_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


#: `_meta.quota` has the same counts under other names.
_QUOTA_NAMES = {
    "cachedInputTokens": "cachedReadTokens",
    "cacheWriteInputTokens": "cachedWriteTokens",
    "reasoningOutputTokens": "thoughtTokens",
}


def meter_turn(record: Record, result: Json, model: str | None) -> list[TokensUsed]:
    """The events for a turn that has ended with `result`. This adds them to `record.tokens`."""
    meter = record.run.meter = replace(record.run.meter)  # A fork starts with its parent's.
    events = _by_model(result)
    if not events and (tokens := disjoint(result.get("usage"))):
        if record.run.program not in _BY_TURN:
            tokens = _growth(meter, tokens, record)
        events = [TokensUsed(tokens, _main_model(result) or model)] if _size(tokens) else []
    # The agent's total also grows by what is done outside the hub, which an import has counted.
    if (cost := _new_cost(meter)) and meter.tokens_seen == record.tokens:
        events = events or [TokensUsed(Tokens(), model)]
        events[-1].cost, events[-1].covers = cost, len(events) - 1
    for used in events:
        if _size(used.tokens):
            record.tokens = (record.tokens or Tokens()) + used.tokens
    if meter.cost_reported is not None:
        meter.tokens_seen = record.tokens
    return events


def note_cost(run: RunState, cost: object) -> bool:
    """Take the `cost` of a `usage_update`, which is a running total. Returns whether it is one."""
    match cost:
        case {"amount": int(amount) | float(amount), "currency": "USD"} if 0 < amount < 1e9:
            run.meter = replace(run.meter, cost_reported=float(amount))
            return True
    return False


def disjoint(counts: object) -> Tokens | None:
    """Agents differ in which counts overlap, which their total shows."""
    try:
        usage = msgspec.convert(counts, _Usage)
    except msgspec.ValidationError:
        return None
    fresh, output = usage.input_tokens, usage.output_tokens
    cached = (usage.cached_read_tokens or 0) + (usage.cached_write_tokens or 0)
    thought = usage.thought_tokens or 0
    if not (fresh or output or cached):
        return None
    # What the total has beyond input and output was counted apart from them.
    apart = None if usage.total_tokens is None else usage.total_tokens - fresh - output
    if apart == cached + thought:
        output += thought
    elif apart != cached and apart in (0, thought) and cached <= fresh:
        fresh -= cached
        output += apart
    return Tokens(fresh, usage.cached_read_tokens, usage.cached_write_tokens, output)


def _models(result: Json) -> list[tuple[str, dict[str, Any]]]:
    listed = member(result, "_meta", "quota").get("model_usage")
    return [
        (each["model"], member(each, "token_count"))
        for each in (listed[:_MAX_MODELS] if isinstance(listed, list) else [])
        if isinstance(each, dict) and isinstance(each.get("model"), str)
    ]


def _by_model(result: Json) -> list[TokensUsed]:
    """Claude counts subagents, side requests and cancelled turns only here. Largest last."""
    events = [
        TokensUsed(tokens, model)
        for model, counts in _models(result)
        if (tokens := disjoint({_QUOTA_NAMES.get(name, name): n for name, n in counts.items()}))
    ]
    return sorted(events, key=lambda used: _size(used.tokens))


def _main_model(result: Json) -> str | None:
    """An option may only say `auto`. Gemini CLI names its models, but without cached counts."""
    sizes = {
        model: sum(count for count in counts.values() if isinstance(count, int))
        for model, counts in _models(result)
    }
    return max(sizes, key=sizes.__getitem__, default=None)


def _growth(meter: Meter, tokens: Tokens, record: Record) -> Tokens:
    """What `tokens` adds. Counts that keep rising as totals would are taken for totals.

    If they stop before that is certain, they were each turn's own, and what was held back is added.
    """
    keeper = record.run.process.keeper if record.run.process else None
    last, is_same_process = meter.last, meter.keeper == keeper
    meter.last, meter.keeper = tokens, keeper
    if last is None or meter.is_by_turn:
        return tokens
    pairs = zip(astuple(tokens), astuple(last), strict=True)
    growth = Tokens(*(None if now is None else now - (before or 0) for now, before in pairs))
    has_fallen = any(count and count < 0 for count in astuple(growth))
    if meter.rises >= _SURE_RISES:
        return tokens if has_fallen else growth
    # A turn sends the whole context again, so a total grows by about a mean request or more.
    requests = meter.rises + 1 + record.tool_calls
    if not has_fallen and growth.output and 2 * requests * _input(growth) >= _input(last):
        meter.rises += 1
        meter.held_back = last + (meter.held_back or Tokens())
        return growth
    if not is_same_process:  # A total may start again with the process.
        return tokens
    if meter.rises and tokens == last:  # Such as a slash command.
        return growth
    meter.is_by_turn = True
    return tokens + (meter.held_back or Tokens())


def _new_cost(meter: Meter) -> float:
    total, counted = meter.cost_reported or 0, meter.cost_counted
    meter.cost_counted = total
    return total - counted if total >= counted else total


def _size(tokens: Tokens) -> int:
    return sum(filter(None, astuple(tokens)))


def _input(tokens: Tokens) -> int:
    return _size(tokens) - (tokens.output or 0)
