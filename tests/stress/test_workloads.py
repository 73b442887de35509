import json
import zlib

import pytest

from acphub.protocol.jsonrpc import RpcError
from acphub.stress.demo.commands import COMMANDS, parse
from acphub.stress.listing import listed_rows
from acphub.stress.text import Passages
from acphub.stress.workloads import MARKER, BigLine, Burst, Chunks, Fence, Reasoning, Repeat

SESSION = "0123456789abcdef-demo"


def texts(workload):
    return [json.loads(update)["content"]["text"] for update in workload.encoded()]


def test_burst_has_its_stated_size_and_no_line_of_a_mebibyte():
    sizes = [len(line) for line in Burst().lines(SESSION)]
    assert len(sizes) == 33_711
    assert round(sum(sizes) / 1e6) == 179
    assert max(sizes) < 2**20


def test_a_few_huge_results_stay_under_a_mebibyte_too():
    assert max(map(len, Burst(count=10, megabytes=50).lines(SESSION))) < 2**20


@pytest.mark.parametrize("size", [1, 1000, 3_400_000, 10_000_000])
def test_passages_are_json_strings_of_the_size_asked(size):
    passages = Passages()
    for _ in range(3):
        passage = bytes(passages.take(size))
        assert size <= len(passage) - 2 < size + 200
        assert json.loads(passage).endswith("\n")


def test_payloads_have_escapes_and_non_ascii_and_compress_like_source():
    _, line = BigLine(200_000).lines(SESSION)
    assert all(part.encode() in line for part in ('\\"', "\\\\", "\\t", "é", "合", "🚀"))
    assert 3 < len(line) / len(zlib.compress(line)) < 7
    assert all(line.isascii() for line in BigLine(200_000, "ascii").lines(SESSION))


def test_the_big_list_has_its_stated_size():
    assert round(sum(map(len, listed_rows(5_250, 3_900))) / 1e6, 1) == 20.5


def test_a_workload_is_the_same_each_time_and_numbered():
    first, second = (list(Chunks(50, text="cjk").encoded()) for _ in range(2))
    assert first == second
    assert [json.loads(update)["_meta"]["seq"] for update in first] == list(range(50))


def test_each_repeat_holds_the_one_before():
    _, *updates = Repeat(4).updates()
    outputs = [update["content"][0]["content"]["text"] for update in updates]
    assert [output.count("\n") for output in outputs] == [1, 2, 3, 4]
    assert all(outputs[-1].startswith(output) for output in outputs)


@pytest.mark.parametrize("count", [1, 3, 1000])
def test_the_marker_ends_the_last_delta_only(count):
    for workload in (Reasoning(count), Fence(count)):
        assert [text.endswith(MARKER) for text in texts(workload)] == [False] * (count - 1) + [True]
    assert "".join(texts(Fence(count))).count("```") == 1


@pytest.mark.parametrize("kind", COMMANDS.values())
def test_a_commands_prompt_parses_back(kind):
    assert parse(kind().prompt) == (kind(), "")


def test_arguments_by_position_and_by_name():
    assert parse(" /chunks 5\ntext=cjk")[0] == Chunks(5, text="cjk")
    assert parse("/usr/bin is a folder") == (None, "/usr/bin is a folder")


@pytest.mark.parametrize(
    "arguments",
    ["0", "-1", "1.5", "x", "batch=0", "interval=0", "interval=nan", "a=1", "1 1 1 1 1"],
)
def test_bad_arguments_are_refused_with_the_usage(arguments):
    with pytest.raises(RpcError, match="Usage: /reasoning count=100000 batch=128"):
        parse(f"/reasoning {arguments}")
