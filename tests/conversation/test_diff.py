import random

import pytest

from acphub.conversation import diff
from acphub.conversation.diff import diff_lines


def test_a_change_has_three_lines_of_context():
    old = "".join(f"{n}\n" for n in range(1, 10))
    assert " ".join(map(str, diff_lines(old, old.replace("5", "x")))) == (
        "@@ -2,7 +2,7 @@  2  3  4 -5 +x  6  7  8"
    )


def test_a_new_file_without_a_last_newline():
    assert list(map(str, diff_lines(None, "a\fb"))) == [
        "@@ -0,0 +1 @@",
        "+a\fb",
        "\\ No newline at end of file",
    ]


def test_two_distant_changes_in_a_long_file_are_two_hunks():
    old = "".join(f"line {n}\n\n" for n in range(20_000))
    new = old.replace("line 5\n", "five\n").replace("line 19990\n", "")
    changed = [str(line) for line in diff_lines(old, new) if line.mark in "+-"]
    assert changed == ["-line 5", "+five", "-line 19990"]


@pytest.mark.parametrize("small", [0, diff.SMALL_PAIRS])
@pytest.mark.parametrize("pairs", [0, diff.MAX_COMPARED_PAIRS])
def test_applying_the_diff_gives_the_new_text(small, pairs, monkeypatch):
    monkeypatch.setattr(diff, "SMALL_PAIRS", small)
    monkeypatch.setattr(diff, "MAX_COMPARED_PAIRS", pairs)
    rng = random.Random(1)
    for _ in range(300):
        old = rng.choices("aaaaaaaabbbbcdefghijklmnopqrstuvw", k=rng.randrange(60))
        new = [
            line if rng.random() < 0.9 else rng.choice("xcdef")
            for line in old
            if rng.random() < 0.95
        ]
        lines = list(diff_lines(*("".join(f"{x}\n" for x in side) for side in (old, new))))
        removed = {line.old_number for line in lines if line.mark == "-"}
        patched = [text for number, text in enumerate(old, 1) if number not in removed]
        for line in lines:
            if line.mark == "+":
                patched.insert(line.new_number - 1, line.text)
            elif line.mark == " ":
                assert old[line.old_number - 1] == new[line.new_number - 1] == line.text
        assert patched == new
