"""A turn's token counts, from the `usage` of a prompt response."""

import msgspec

from acphub.protocol.events import TokensUsed
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Tokens
from acphub.protocol.shapes import member


class _Usage(msgspec.Struct, rename="camel"):
    input_tokens: int
    output_tokens: int
    total_tokens: int | None = None
    thought_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


def tokens_used(result: Json, model: str | None) -> TokensUsed | None:
    """Agents report each turn's own usage. They differ in what overlaps, which the total shows."""
    try:
        usage = msgspec.convert(result.get("usage"), _Usage)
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
    tokens = Tokens(fresh, usage.cached_read_tokens, usage.cached_write_tokens, output)
    return TokensUsed(tokens, _reported_model(result) or model)


def _reported_model(result: Json) -> str | None:
    """An option may only say `default`. Codex, Claude and Gemini CLI name the real model here."""
    match member(result, "_meta", "quota").get("model_usage"):
        case [{"model": str(model)}]:
            return model
    return None
