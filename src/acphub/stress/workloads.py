"""The streams of updates that the demo agent plays. Each is a pure function of its arguments.

Every update carries its number in `_meta.seq`, so whoever receives one can make the same stream
again and tell what was lost, repeated, reordered or changed.
"""

import time
from collections.abc import Iterator
from itertools import cycle, islice
from random import Random
from typing import Annotated, ClassVar, Literal

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.stress.pacing import Pace
from acphub.stress.text import Passages, Script, lines, tokens

Count = Annotated[int, msgspec.Meta(ge=1, le=100_000_000)]
Size = Annotated[int, msgspec.Meta(ge=1, le=1_000_000_000)]
Positive = Annotated[float, msgspec.Meta(ge=0.001, le=1_000_000)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]

#: The end of the last delta of `/reasoning` and `/fence`.
MARKER = "STRESS-COMPLETE"

_encode = msgspec.json.Encoder().encode


def chunk(kind: str, text: object) -> Json:
    """An `agent_thought_chunk` or an `agent_message_chunk`."""
    return {"sessionUpdate": f"agent_{kind}_chunk", "content": {"type": "text", "text": text}}


def tool_call(call_id: str, title: str, kind: str, **fields: object) -> Json:
    update = {"sessionUpdate": "tool_call", "toolCallId": call_id, "title": title, "kind": kind}
    return {**update, "status": "in_progress", **fields}


def tool_output(call_id: str, text: object, status: str = "completed") -> Json:
    content = [{"type": "content", "content": {"type": "text", "text": text}}]
    update = {"sessionUpdate": "tool_call_update", "toolCallId": call_id}
    return {**update, "status": status, "content": content}


def wrapping(session_id: str) -> bytes:
    """A `%` template that makes an encoded update into a line."""
    head = b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":'
    return head + _encode(session_id).replace(b"%", b"%%") + b',"update":%b}}\n'


class Command(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A slash command. Its fields are its arguments, and its docstring is its help."""

    name: ClassVar[str]

    @property
    def prompt(self) -> str:
        arguments = (f"{key}={value}" for key, value in msgspec.structs.asdict(self).items())
        return " ".join([f"/{self.name}", *arguments])


class Workload(Command, frozen=True):
    def updates(self) -> Iterator[Json]:
        raise NotImplementedError

    @property
    def pace(self) -> Pace | None:
        """None means as fast as the reader takes them."""
        return None

    def encoded(self) -> Iterator[bytes]:
        for number, update in enumerate(self.updates()):
            update.setdefault("_meta", {})["seq"] = number
            yield _encode(update)

    def lines(self, session_id: str) -> Iterator[bytes]:
        return map(wrapping(session_id).__mod__, self.encoded())


class Chunks(Workload, frozen=True):
    """Small chunks at full speed."""

    name = "chunks"
    count: Count = 100_000
    kind: Literal["thought", "message"] = "thought"
    text: Script = "source"
    write: Literal["batch", "line"] = "batch"

    def updates(self) -> Iterator[Json]:
        return (chunk(self.kind, token) for token in islice(tokens(self.text), self.count))


class Burst(Workload, frozen=True):
    """A long session at full speed: thoughts, answers, and tool results of very uneven size."""

    name = "burst"
    count: Count = 33_711
    megabytes: Positive = 179
    text: Script = "source"

    #: Below the 1 MiB at which many relays give up; `big-line` is the test for that.
    LARGEST_RESULT: ClassVar[int] = 900_000
    _STEP_UPDATES: ClassVar[int] = 5
    _STEP_BYTES_BESIDE_RESULT: ClassVar[int] = 1_300

    def updates(self) -> Iterator[Json]:
        return islice(self._steps(), self.count)

    def _steps(self) -> Iterator[Json]:
        random, passages, prose = Random(7), Passages(self.text), lines(self.text)
        steps = -(-self.count // self._STEP_UPDATES)
        weights = [random.lognormvariate(0, 1.5) for _ in range(steps)]
        weight_left = sum(weights)
        bytes_left = self.megabytes * 1e6 - steps * self._STEP_BYTES_BESIDE_RESULT
        for step, weight in enumerate(weights):
            share = int(bytes_left * weight / max(weight, weight_left))
            output = passages.take(max(1, min(share, self.LARGEST_RESULT)))
            bytes_left -= len(output)
            weight_left -= weight
            call_id, command = f"call-{step}", f"cat src/module_{step}.py"
            yield tool_call(call_id, command, "execute", rawInput={"command": command})
            yield tool_output(call_id, output)
            for kind in ("thought", "message", "message"):
                yield chunk(kind, next(prose))


class BigLine(Workload, frozen=True):
    """One tool result of `size` bytes."""

    name = "big-line"
    size: Size = 10_000_000
    text: Script = "source"

    def updates(self) -> Iterator[Json]:
        call_id = f"big-{self.size}"
        yield tool_call(call_id, "cat build.log", "execute")
        yield tool_output(call_id, Passages(self.text).take(self.size))


class Repeat(Workload, frozen=True):
    """A tool whose every update repeats all its earlier output, with one more line."""

    name = "repeat"
    count: Count = 2_000

    def updates(self) -> Iterator[Json]:
        yield tool_call("repeat", "make build", "execute")
        output = ""
        for number, line in enumerate(islice(lines(), self.count), 1):
            output += line
            yield tool_output(
                "repeat", output, "completed" if number == self.count else "in_progress"
            )


class OddText(Workload, frozen=True):
    """Valid text that trips line splitters, SSE, terminals and pages."""

    name = "odd-text"

    TEXTS: ClassVar[tuple[str, ...]] = (
        "line\u2028and paragraph\u2029separators, next line\x85and form feed\f",
        "bare\rreturn, CRLF\r\nand\n\nblank lines",
        "\ufeffa byte order mark, a NUL \0 and a DEL \x7f",
        "\n\ndata: not an event\nid: 7\n: nor a comment\n\n",
        'quotes " and \\ backslashes \\" \\n \\ud800 %s %b {0} ${HOME}',
        '"}}}\n{"jsonrpc":"2.0","id":1,"result":{}}',
        "\x1b[2J\x1b]0;a title\x07\x9b31m terminal escapes",
        "</script><b>markup</b> [a link](javascript:void(0)) =SUM(A1)",
        "👩‍👩‍👧‍👦 🇳🇴 e\u0301 \u202eright to left\u202c مرحبا 日本語 \U0010ffff \uffff",
        "",
        # Each width of character, for long enough to straddle every size of read.
        "aé語🚀" * 40_000,
    )

    def updates(self) -> Iterator[Json]:
        return (chunk("message", text) for text in self.TEXTS)


class Noisy(Workload, frozen=True):
    """Good updates with a malformed line between each two."""

    name = "malformed"

    def updates(self) -> Iterator[Json]:
        return (chunk("message", f"Good line {n}.\n") for n in range(len(self._noise(b"%b")) + 1))

    def lines(self, session_id: str) -> Iterator[bytes]:
        good = super().lines(session_id)
        for noise in self._noise(wrapping(session_id)):
            yield next(good)
            yield noise
        yield next(good).replace(b"\n", b"\r\n")

    @staticmethod
    def _noise(wrap: bytes) -> list[bytes]:
        placeholder = _encode(chunk("message", "TEXT"))
        return [
            b"npm warn: a log line on stdout\n",
            b"\n",
            b'{"jsonrpc":"2.0","method":"session/upd\n',
            b"[]\n",
            b"null\n",
            b"[" * 20_000 + b"]" * 20_000 + b"\n",
            wrap % placeholder.replace(b"TEXT", rb"half a pair \ud83d\n"),
            wrap % placeholder.replace(b"TEXT", b"invalid UTF-8 \xff\xf0\x9f\\n"),
        ]


class Stream(Workload, frozen=True):
    """`rate` chunks a second, one write each, with the Unix time in `_meta.sentAt`."""

    name = "stream"
    count: Count = 500
    rate: Positive = 50

    _DIFFERENT: ClassVar[int] = 64

    @property
    def pace(self) -> Pace:
        return Pace(batch=1, interval=1 / self.rate)

    def encoded(self) -> Iterator[bytes]:
        # Hundreds of agents play this at once, so each update costs only its stamp.
        few = islice(tokens(), self._DIFFERENT)
        starts = [_encode(chunk("message", token)).removesuffix(b"}") for token in few]
        for number, start in zip(range(self.count), cycle(starts)):
            yield b'%b,"_meta":{"sentAt":%.6f,"seq":%d}}' % (start, time.time(), number)


class Reasoning(Workload, frozen=True):
    """Thought deltas, `batch` every `interval` ms; then the turn stays open for `hold` seconds."""

    name = "reasoning"
    count: Count = 100_000
    batch: Count = 128
    interval: Positive = 16
    hold: Seconds = 0

    @property
    def pace(self) -> Pace:
        return Pace(self.batch, self.interval / 1000)

    def updates(self) -> Iterator[Json]:
        words = (
            "Next I check `total()` against the naïve sum — 合計 — and note **what** differs.\n\n"
        )
        for word in islice(cycle(words.split(" ")), self.count - 1):
            yield chunk("thought", word if word.endswith("\n") else f"{word} ")
        yield chunk("thought", MARKER)


class Fence(Reasoning, frozen=True):
    """As /reasoning, but answer deltas inside one code fence that stays open."""

    name = "fence"

    def updates(self) -> Iterator[Json]:
        for number, token in enumerate(islice(tokens(), self.count), 1):
            opening = "```python\n" if number == 1 else ""
            yield chunk("message", opening + (f"\n{MARKER}" if number == self.count else token))
