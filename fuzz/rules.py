"""Rules: bash runs a line that they allow as just the allowed commands, with the words they saw.

Bash runs in a scratch folder. Its PATH has only stubs, which write down how they were called.
"""

import atexit
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from random import Random

from acphub.rules.named import Place, Rules
from acphub.rules.requests import Run
from acphub.rules.shell import read_line

_BUILTINS = ("echo", "test", "printf", "eval", "command", "time", "true")
RULES = Rules(allow=("ok", "git status", "tool", *_BUILTINS), deny=("tool push",))

_STUBS = ("ok", "git", "tool", "other")
_STUB = """#!/bin/sh
printf '%s\\0' "${0##*/}" "$@" > "$CALLS/$$"
"""
# Every slash in these leads to /dev/null, so that no line can name a real program or file.
_PLAIN = [*_STUBS[:3] * 3, "status", "push", "-v", "a", "é", "1", "2", "'a b'", '"a b"', "''"]
_JOINS = [" ", " ", " ", " ", " && ", "; ", " | ", " || ", "\n", " 2>&1", " >/dev/null", ""]
_ODD = [
    *"\\'\"`$(){}[]<>&|;#!*?~=,:%^@+-\t\r\n\x0b\x01\u00a0\u2028\U0010ffff",
    *["other", "$(other)", "`other`", "<(other)", "${a:-`other`}", "$((1))", "$'\\n'", '$"a"'],
    *["\\\n", "\\ ", "<<E\n`other`\nE\n", "<<<", "a=1 ", "a+=", "{a,b}", "'a[$(other)]'", "|&"],
    *[";;", ">&", "&>", ">a", "if ", "then ", "fi", "do ", "[[ ", " ]]", "==", "=~", "coproc "],
    *_BUILTINS,
]

SEEDS = [
    b"ok a && git status | tool 'a b' 2>&1",
    b'ok "a\\$b" a\\ b; tool >/dev/null',
    b"ok ${a:-`other`}",
    b"tool pu\\\nsh",
    b"tool 2>&1 push",
    b"test -v 'a[$(other)]'",
]


def random_line(random: Random) -> str:
    """Mostly a line that is allowed, with a few odd pieces put anywhere."""
    line = random.choice(["ok", "tool", "git status"])
    for _ in range(random.randrange(6)):
        line += random.choice(_JOINS) + random.choice(_PLAIN)
    for _ in range(random.randrange(4)):
        place = random.randrange(len(line) + 1)
        line = line[:place] + random.choice(_ODD) + line[place:]
    return line


def is_allowed(line: str) -> bool:
    ruling = RULES.judge(Run(line, [], True), Place("/", "/", str))
    return ruling is not None and ruling.allows


def check(data: bytes) -> None:
    line = data.decode(errors="replace")
    if not is_allowed(line) or "/" in line.replace(">/dev/null", ""):
        return
    commands = read_line(line).commands
    expected = Counter(it for it in commands if it[0] not in _BUILTINS)
    called, complaint = _run(line)
    assert not complaint or expected.total() < len(commands), (line, complaint)
    # After a success, `||` leaves commands out.
    assert called <= expected if "||" in line else called == expected, (line, called, expected)
    assert all(call[0] != "other" and call[:2] != ("tool", "push") for call in called), line


@cache
def _scratch() -> Path:
    root = Path(tempfile.mkdtemp(prefix="acphub-rules-"))
    atexit.register(shutil.rmtree, root)
    for folder in ("bin", "calls", "work"):
        (root / folder).mkdir()
    for name in _STUBS:
        (root / "bin" / name).write_text(_STUB)
        (root / "bin" / name).chmod(0o700)
    (root / "work" / "push").touch()  # For a pattern to match.
    return root


def _run(line: str) -> tuple[Counter[tuple[str, ...]], bytes]:
    root = _scratch()
    done = subprocess.run(
        [shutil.which("bash") or "bash", "--noprofile", "--norc", "-c", line],
        cwd=root / "work",
        env={"PATH": f"{root}/bin", "CALLS": f"{root}/calls", "HOME": f"{root}/work"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=30,
    )
    called: Counter[tuple[str, ...]] = Counter()
    for call in (root / "calls").iterdir():
        called[tuple(call.read_bytes().decode().split("\0")[:-1])] += 1
        call.unlink()
    assert os.listdir(root / "work") == ["push"], line
    return called, done.stderr
