"""Each request counts once, in the session that made it, with what its price depends on."""

from pathlib import Path

import pytest

from acphub.protocol.rows import Tokens
from tests.transcripts import writing as w
from tests.transcripts.converting import convert

TEXT = {"type": "text", "text": "ok"}
OLDER, NEWER = w.THREAD.replace("019e", "019d"), w.THREAD.replace("019e", "019f")


def reply(name, usage, **more):
    return w.claude("assistant", [TEXT], message={"id": name, "model": "a", "usage": usage}, **more)


def test_a_gateway_may_give_every_answer_one_id():
    result = [{"type": "tool_result", "tool_use_id": "t", "content": "x"}]
    records = []
    for _ in range(2):
        records += [
            w.claude("user", "go"),
            reply("relay", {"input_tokens": 100, "output_tokens": 1}),
            w.claude("user", result),
            reply("relay", {"input_tokens": 100, "output_tokens": 10}),
            w.claude("user", result),
            reply("relay", {"input_tokens": 150, "output_tokens": 5}),
        ]
    assert convert(records).output.tokens == Tokens(500, 0, 0, 30)


def test_claudes_requests_keep_what_prices_them():
    usage = {"input_tokens": 5, "cache_creation_input_tokens": 20, "output_tokens": 1}
    usage |= {"cache_creation": {"ephemeral_1h_input_tokens": 15}, "speed": "fast"}
    advisor = {"type": "advisor_message", "model": "b", "input_tokens": 50, "output_tokens": 4}
    last = usage | {"output_tokens": 9, "server_tool_use": {"web_search_requests": 2}}
    last["iterations"] = [{"type": "message"}, advisor]
    used = convert([reply("m", usage), reply("m", last), reply("m", last)]).of("tokens_used")
    fields = ("model", "context", "cacheWriteHour", "webSearches", "service")
    assert [(each["tokens"]["output"], *map(each.get, fields)) for each in used] == [
        (1, "a", 25, 15, None, "fast"),
        (8, "a", 25, None, 2, "fast"),
        (4, "b", 50, None, None, None),
    ]


def test_a_resumed_claude_file_inherits_nothing_though_its_parent_is_gone(tmp_path):
    records = [*w.claude_turn(1, session="gone"), *w.claude_turn(2)]
    found = convert(records, w.write(tmp_path / f"{w.SESSION}.jsonl", records))
    assert (found.output.tokens, found.story.title) == (Tokens(1, 2, 3, 10), "prompt 2")


def with_id(turn, number):
    records = w.codex_turn(number)
    for record in records[:2]:
        record["payload"]["turn_id"] = turn
    return records


def test_a_codex_subagent_that_replays_its_parent_has_only_its_own():
    records = [w.codex_header(parent_thread_id="gone"), *with_id(OLDER, 1), *with_id(NEWER, 2)]
    found = convert(records)
    assert (found.story.title, found.output.tokens) == ("prompt 2", Tokens(50, 50, 0, 10))


def test_a_codex_child_does_not_count_the_totals_that_it_begins_with():
    header = w.codex_header(forked_from_id="gone", history_base={"thread_id": "gone"})
    found = convert([header, w.codex_usage(100), *with_id(NEWER, 2)])
    assert found.output.tokens == Tokens(50, 50, 0, 10)


def test_an_old_codex_fork_without_its_parent_skips_what_it_copied_at_once():
    header = w.codex_header(forked_from_id="gone")
    at_once = {"timestamp": header["payload"]["timestamp"]}
    answer = w.codex_message("assistant", "ok")
    found = convert([header, answer, w.codex_usage(100) | at_once, answer, w.codex_usage(200)])
    assert found.output.tokens == Tokens(50, 50, 0, 10)


def test_codex_names_its_provider_and_service_and_may_give_only_totals():
    settings = {"model": "gpt", "model_provider_id": "azure", "service_tier": "priority"}
    total = w.codex_usage(300)
    del total["payload"]["info"]["last_token_usage"]
    applied = w.codex("event_msg", type="thread_settings_applied", thread_settings=settings)
    used = convert([w.codex_header(), applied, w.codex_usage(100), total]).of("tokens_used")
    assert [
        (e["tokens"]["output"], e.get("context"), e["provider"], e["service"]) for e in used
    ] == [
        (10, 100, "azure", "priority"),
        (20, None, "azure", "priority"),
    ]


@pytest.mark.parametrize(("total", "output"), [(None, 7), (17, 7), (15, 5)])
def test_opencodes_reasoning_counts_once_and_its_cost_is_kept(total, output):
    tokens = {"input": 10, "output": 5, "reasoning": 2, "total": total}
    info = {"id": "m", "sessionID": "s", "role": "assistant", "tokens": tokens, "cost": 0.5}
    [used] = convert([{"info": info, "parts": []}], Path("/nowhere/a.json")).of("tokens_used")
    assert (used["tokens"]["output"], used["cost"]) == (output, 0.5)
