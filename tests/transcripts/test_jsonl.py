import gzip
import json
import subprocess
import sys
import tracemalloc
from random import Random

import msgspec
import psutil
import pytest
import zstandard

from acphub.transcripts import collect, collect_text, jsonl, stream

BAD = object()
CASES = {
    "empty": (b"", []),
    "crlf": (b'{"a":1}\r\n\r\n{"a":2}\r\n', [(1, {"a": 1}), (3, {"a": 2})]),
    "a bare CR is white space": (b'{"a":\r1}\n', [(1, {"a": 1})]),
    "a bare CR ends no line": (b'{"a":1}\r{"a":2}\n', [(1, BAD)]),
    "bom": (b'\xef\xbb\xbf{"a":1}\n', [(1, {"a": 1})]),
    "only a bom": (b"\xef\xbb\xbf", []),
    "blank lines": (b"\n \t\n[1]\n\n", [(3, [1])]),
    "no final newline": (b'1\n"two"', [(1, 1), (2, "two")]),
    "null is an entry": (b"null\n", [(1, None)]),
    "only malformed": (b'{"a"\nnope\n', [(1, BAD), (2, BAD)]),
    "other line separators": ('"a\u2028b\x85c"\n'.encode(), [(1, "a\u2028b\x85c")]),
    "broken characters": (b'"\\ud83d \xff"\n', [(1, "\ufffd \ufffd")]),
    "deep nesting": (b"[" * 100_000 + b"\n1\n", [(1, BAD), (2, 1)]),
}
PACKINGS = {"": bytes, ".gz": gzip.compress, ".zst": zstandard.compress}


def lines_of(path):
    return [(line.number, BAD if line.malformed else line.entry) for line in stream(path)]


@pytest.mark.parametrize("read_size", [1, 5, 1 << 20])
@pytest.mark.parametrize("suffix", PACKINGS)
@pytest.mark.parametrize("case", CASES)
def test_all_three_agree(tmp_path, monkeypatch, case, suffix, read_size):
    data, expected = CASES[case]
    monkeypatch.setattr(jsonl, "_READ_BYTES", max(read_size, len(data) // 50))
    path = tmp_path / f"t.jsonl{suffix}"
    path.write_bytes(PACKINGS[suffix](data))
    assert lines_of(path) == expected
    entries = [entry for _, entry in expected if entry is not BAD]
    for collected in (
        collect(path),
        collect_text(data),
        collect_text(data.decode(errors="replace")),
    ):
        assert (collected.entries, collected.malformed) == (entries, len(expected) - len(entries))


@pytest.mark.parametrize("seed", range(20))
def test_any_read_size_gives_what_json_gives(tmp_path, monkeypatch, seed):
    random = Random(seed)
    monkeypatch.setattr(jsonl, "_READ_BYTES", random.randint(1, 300))
    values = [{"text": "é🙂\n" * random.randrange(100)} for _ in range(30)]
    text = "".join(
        json.dumps(value, ensure_ascii=random.random() < 0.5)
        + random.choice(["\n", "\r\n", "\n\n"])
        for value in values
    )
    (tmp_path / "t").write_bytes(text.encode())
    assert collect(tmp_path / "t").entries == values


def test_entries_can_be_typed():
    class Point(msgspec.Struct):
        x: int

    collected = collect_text('{"x":1,"y":2}\n{"x":"one"}\n', Point)
    assert (collected.entries, collected.malformed) == ([Point(1)], 1)


def test_stopping_early_closes_the_file(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text("1\n2\n")

    def is_open():
        return str(path) in [file.path for file in psutil.Process().open_files()]

    for _ in stream(path):
        assert is_open()
        break
    assert not is_open()


def test_a_line_over_the_limit_is_counted_and_not_held(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 1 << 20)
    path = tmp_path / "t.jsonl"
    path.write_bytes(b'1\n"' + b"x" * (20 << 20) + b'"\n3\n')
    tracemalloc.start()
    try:
        assert lines_of(path) == [(1, 1), (2, BAD), (3, 3)]
        assert tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", [".gz", ".zst"])
def test_frames_are_joined_and_a_cut_is_an_error(tmp_path, suffix):
    path = tmp_path / f"t.jsonl{suffix}"
    data = PACKINGS[suffix](b"1\n2") + PACKINGS[suffix](b"3\n")
    path.write_bytes(data)
    assert collect(path).entries == [1, 23]
    path.write_bytes(data[:-3])
    with pytest.raises(OSError, match="compressed data is damaged"):
        collect(path)


def test_stdin_yields_each_line_as_it_arrives():
    script = (
        "from acphub.transcripts import stream\nfor x in stream('-'): print(x.entry, flush=True)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        for number in (b"1\n", b"2\n"):
            process.stdin.write(number)
            assert process.stdout.readline() == number
