"""Seeded transcripts for the import and search benchmarks.

Tool output is real source code and prose is real documentation, both from Python's standard
library, so they compress and index as a user's would. Encrypted reasoning and images are random.
"""

import base64
import re
import sysconfig
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from acphub.protocol.rows import iso_time

BIG_BYTES = 664_000_000
BIG_ENTRIES = 90_170
BIG_ID = "019e0000-0000-7000-8000-000000000664"
#: A word in the last prompt of the big transcript and of each 500th small one, and nowhere else.
NEEDLE = "quokkafjord"

_START = 1_790_000_000_000
_SENTENCE = re.compile(r"\b[A-Z][a-z]+ [a-zA-Z,' \n-]{30,200}\.(?=\s)")
_ASIDES = ("Größe prüfen.", "合計を確認してください。", "Проверь ошибку.", "Looks good 🚀")
_encode = msgspec.json.Encoder().encode

Record = dict[str, Any]


@cache
def _library() -> tuple[str, list[str], list[str]]:
    """Source code, its sentences and its file names."""
    root = Path(sysconfig.get_path("stdlib"))
    files = sorted(path for path in root.rglob("*.py") if "site-packages" not in path.parts)
    code = "".join(path.read_bytes().decode(errors="replace") for path in files)
    sentences = list(dict.fromkeys(" ".join(found.split()) for found in _SENTENCE.findall(code)))
    return code, sentences, [str(path.relative_to(root)) for path in files]


class _Author:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.clock = _START + seed * 1_500_000
        self.cwd = f"/home/user/projects/project-{seed % 40}"
        self._code, self._sentences, self._files = _library()

    def time(self) -> str:
        self.clock += self.random.randrange(5, 4000)
        return iso_time(self.clock)

    def uuid(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def prose(self, most: int) -> str:
        sentences = self.random.choices(self._sentences, k=self.random.randint(1, most))
        if self.random.random() < 0.1:
            sentences.append(self.random.choice(_ASIDES))
        return " ".join(sentences)

    def size(self, mean: float) -> int:
        """Mostly small, and now and then fifty times the mean."""
        return int(self.random.lognormvariate(-0.72, 1.2) * mean) + 1

    def code(self, size: int) -> str:
        pieces = []
        while size > 0:
            start, length = self.random.randrange(len(self._code)), min(size, 20_000)
            pieces.append(self._code[start : start + length])
            size -= length
        return "\n".join(pieces)

    def noise(self, size: int) -> str:
        return base64.b64encode(self.random.randbytes(size * 3 // 4)).decode()

    def file(self) -> str:
        return self.random.choice(self._files)

    def command(self) -> str:
        word = self.random.choice(self.prose(1).split())
        return self.random.choice((f"cat {self.file()}", f"rg -n {word} src", "pytest -x -q"))


class _Rollout(_Author):
    """Codex's envelope layout, with both of its views."""

    total = (0, 0, 0)

    def line(self, kind: str, **payload: Any) -> Record:
        return {"timestamp": self.time(), "type": kind, "payload": payload}

    def header(self, thread: str) -> Record:
        # Every rollout repeats the same instructions.
        instructions = {"text": " ".join(self._sentences[:160])}
        return self.line(
            "session_meta",
            id=thread,
            timestamp=self.time(),
            cwd=self.cwd,
            originator="codex-tui",
            cli_version="0.135.0",
            source="cli",
            model_provider="openai",
            base_instructions=instructions,
        )

    def turn(self, steps: int, output_size: float, extra: str = "") -> Iterator[Record]:
        """Eight records, and six for each step."""
        turn, prompt, answer = self.uuid(), self.prose(4) + extra, self.prose(12)
        content = [{"type": "input_text", "text": prompt}]
        if output_size > 10_000 and self.random.random() < 0.02:
            url = f"data:image/png;base64,{self.noise(self.size(500_000))}"
            content.append({"type": "input_image", "image_url": url})
        yield self.line("event_msg", type="task_started", turn_id=turn)
        yield self.line("turn_context", turn_id=turn, cwd=self.cwd, model="gpt-5.5")
        yield self.line("response_item", type="message", role="user", content=content)
        yield self.line("event_msg", type="user_message", message=prompt, images=[])
        for _ in range(steps):
            yield from self._step(output_size)
        yield from self._answer(answer)
        yield self._usage()
        yield self.line("event_msg", type="task_complete", turn_id=turn, last_agent_message=answer)

    def _answer(self, text: str) -> Iterator[Record]:
        yield self.line("event_msg", type="agent_message", message=text)
        content = [{"type": "output_text", "text": text}]
        yield self.line("response_item", type="message", role="assistant", content=content)

    def _step(self, output_size: float) -> Iterator[Record]:
        call = f"call_{self.random.randbytes(12).hex()}"
        summary = [{"type": "summary_text", "text": self.prose(4)}]
        secret = self.noise(self.size(1200))
        yield self.line(
            "response_item", type="reasoning", summary=summary, encrypted_content=secret
        )
        yield from self._answer(self.prose(2))
        if self.random.random() < 0.15:
            lines = self.code(self.size(1500)).split("\n")
            body = "".join(f"{self.random.choice('  +-')}{line}\n" for line in lines)
            patch = f"*** Begin Patch\n*** Update File: {self.file()}\n@@\n{body}*** End Patch"
            kind, fields = "custom_tool_call", {"name": "apply_patch", "input": patch}
            output = "Exit code: 0\nOutput:\nSuccess."
        else:
            arguments = _encode({"cmd": self.command(), "workdir": self.cwd}).decode()
            kind, fields = "function_call", {"name": "exec_command", "arguments": arguments}
            output = f"Process exited with code 0\nOutput:\n{self.code(self.size(output_size))}"
        yield self.line("response_item", type=kind, call_id=call, **fields)
        yield self.line("response_item", type=f"{kind}_output", call_id=call, output=output)
        yield self._usage()

    def _usage(self) -> Record:
        given = self.random.randrange(20_000, 200_000)
        last = (given, given * 9 // 10, self.random.randrange(2000))
        self.total = tuple(map(sum, zip(self.total, last, strict=True)))
        names = ("input_tokens", "cached_input_tokens", "output_tokens")
        info = {
            "total_token_usage": dict(zip(names, self.total, strict=True)),
            "last_token_usage": dict(zip(names, last, strict=True)),
        }
        return self.line("event_msg", type="token_count", info=info)


class _Project(_Author):
    """A Claude Code project file: a line for each block, and each result twice."""

    session = ""
    parent: str | None = None

    def line(self, kind: str, message: Record, **more: Any) -> Record:
        parent, self.parent = self.parent, self.uuid()
        return {
            "parentUuid": parent,
            "isSidechain": False,
            "type": kind,
            "message": {"role": kind, **message},
            "uuid": self.parent,
            "timestamp": self.time(),
            "userType": "external",
            "cwd": self.cwd,
            "sessionId": self.session,
            "version": "2.1.143",
            "gitBranch": "main",
            **more,
        }

    def turn(self, steps: int, output_size: float, extra: str = "") -> Iterator[Record]:
        yield self.line("user", {"content": self.prose(4) + extra})
        for _ in range(steps):
            call = f"toolu_{self.random.randbytes(12).hex()}"
            yield from self._reply(
                "tool_use",
                {"type": "thinking", "thinking": self.prose(4), "signature": self.noise(500)},
                {"type": "text", "text": self.prose(2)},
                {
                    "type": "tool_use",
                    "id": call,
                    "name": "Bash",
                    "input": {"command": self.command()},
                },
            )
            output = self.code(self.size(output_size))
            result = {"tool_use_id": call, "type": "tool_result", "content": output}
            yield self.line("user", {"content": [result]}, toolUseResult={"stdout": output})
        yield from self._reply("end_turn", {"type": "text", "text": self.prose(12)})

    def _reply(self, stop_reason: str, *blocks: Record) -> Iterator[Record]:
        message = {
            "model": "claude-sonnet-4-6",
            "id": f"msg_{self.random.randbytes(12).hex()}",
            "stop_reason": stop_reason,
            "usage": {
                "input_tokens": self.random.randrange(20),
                "cache_creation_input_tokens": self.random.randrange(5000),
                "cache_read_input_tokens": self.random.randrange(150_000),
                "output_tokens": self.random.randrange(2000),
            },
        }
        request = f"req_{self.random.randbytes(12).hex()}"
        for block in blocks:
            yield self.line("assistant", {**message, "content": [block]}, requestId=request)


def write_big(home: Path, scale: float = 1) -> Path:
    """`big-transcript` under `home`: a rollout of 664 MB, 90,170 entries and a malformed line."""
    author = _Rollout(0)
    entries, size = int(BIG_ENTRIES * scale), BIG_BYTES * scale
    path = _rollout_path(home, author, BIG_ID)
    with path.open("wb") as file:
        file.write(_encode(author.header(BIG_ID)) + b'\n{"timestamp":"2026-09-21T14:13:\n')
        left = entries - 1
        while left >= 8:
            steps = min(author.random.randrange(20), (left - 8) // 6)
            # Each turn aims at the size that is still missing.
            output_size = max((size - file.tell()) / left * 8, 1)
            left -= 8 + 6 * steps
            records = author.turn(steps, output_size, f" {NEEDLE}" if left < 8 else "")
            file.writelines(_encode(record) + b"\n" for record in records)
        for _ in range(left):
            file.write(_encode(author.line("event_msg", type="token_count", info=None)) + b"\n")
    return path


def write_small(home: Path, count: int = 5000) -> list[Path]:
    """Sessions of a few turns under `home`, half of them Codex's and half Claude Code's."""
    paths = []
    for number in range(1, count + 1):
        author: _Rollout | _Project
        if number % 2:
            author = _Rollout(number)
            thread = author.uuid()
            path, records = _rollout_path(home, author, thread), [author.header(thread)]
        else:
            author, records = _Project(number), []
            author.session = author.uuid()
            folder = home / ".claude/projects" / author.cwd.replace("/", "-")
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{author.session}.jsonl"
        for left in reversed(range(author.random.randint(1, 4))):
            extra = f" {NEEDLE}" if left == 0 and number % 500 == 0 else ""
            records += author.turn(author.random.randrange(6), 3000, extra)
        path.write_bytes(b"".join(_encode(record) + b"\n" for record in records))
        paths.append(path)
    return paths


def _rollout_path(home: Path, author: _Author, thread: str) -> Path:
    began = author.time()[:19].replace(":", "-")
    folder = home / ".codex/sessions" / began[:10].replace("-", "/")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"rollout-{began}-{thread}.jsonl"
