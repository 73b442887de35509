"""The things that a scenario does on one connection, and the verdict on each."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MIB
from acphub.stress import checks
from acphub.stress.demo.commands import BigList
from acphub.stress.listing import listed_id
from acphub.stress.memory import watch_memory
from acphub.stress.probes.probe import Response
from acphub.stress.probes.wire import Fault
from acphub.stress.target import PLACE, Client
from acphub.stress.workloads import Noisy, Workload

#: After the response, missing updates get this long to turn out late instead of lost.
_STRAGGLER_SECONDS = 1
#: A relay may grow by this much, or by half of a slow client's backlog if that is more.
_MEMORY_ALLOWANCE = 48 * MIB
_OWN_SESSIONS = 8
_BAD_REQUESTS = (b"not JSON\n", b'{"jsonrpc":"2.0","id":"cut","meth\n', b"[]\n", b"{}\n")


class Outcome(msgspec.Struct, rename="camel"):
    """What one case measured and found. It passed if `failures` is empty."""

    target: str
    scenario: str
    case: str
    seconds: float | None = None
    #: The updates or rows that arrived, and the bytes of all messages.
    count: int = 0
    bytes: int = 0
    memory_peak: int | None = None
    memory_growth: int | None = None
    failures: checks.Failures = {}
    skipped: str | None = None


class Reading(msgspec.Struct, frozen=True):
    """How slow the client is. The default reads as fast as it can."""

    stall_seconds: float = 0
    bytes_per_second: float | None = None


FULL_SPEED = Reading()


@lru_cache(maxsize=2)
def _sent(workload: Workload) -> list[bytes]:
    return list(workload.encoded())


class Trial:
    """One session on one connection. Each method fills in an `Outcome`."""

    def __init__(self, client: Client, pid: int | None, session_id: str | None = None) -> None:
        """The session is a new one, unless `session_id` names one to follow."""
        self.client = client
        self.session_id = client.load_session(session_id) if session_id else client.new_session()
        self._probe = client.probe
        self._pid = pid or client.probe.link.pid

    def prepare(self, workload: Workload) -> None:
        self.client.prompt(self.session_id, f"/prepare {workload.prompt}")

    def play(self, outcome: Outcome, workload: Workload, reading: Reading = FULL_SPEED) -> None:
        self.prepare(workload)
        with self._stream(outcome, workload):
            self.client.begin_prompt(self.session_id, workload.prompt)
            time.sleep(reading.stall_seconds)
            self._probe.finish(reading.bytes_per_second)
        allowed = max(_MEMORY_ALLOWANCE, sum(map(len, _sent(workload))) // 2)
        if reading != FULL_SPEED and (growth := outcome.memory_growth or 0) > allowed:
            outcome.failures["memory"] = f"grew by {growth // MIB} MiB: it buffers the backlog"

    def load(self, outcome: Outcome, workload: Workload) -> None:
        """Replay the session, in which `workload` has been played."""
        if not self.client.can_load:
            outcome.skipped = "no session/load"
            return
        with self._stream(outcome, workload, is_replay=True):
            self._probe.begin("session/load", {"sessionId": self.session_id, **PLACE})

    def catch_up(self, outcome: Outcome, workload: Workload) -> None:
        """Read at last, after another client has played `workload` in this session."""
        self.client.begin_prompt(self.session_id, "/empty")
        self._judge(outcome, workload, self._probe.finish())

    def send_malformed(self, outcome: Outcome) -> None:
        """The relay may answer these lines or ignore them, but the next prompt must work."""
        for line in _BAD_REQUESTS:
            with suppress(Fault):
                self._probe.link.send(line, None)
        self._probe.forget()
        self.client.begin_prompt(self.session_id, "/echo Still here.")
        self._probe.finish().check()
        outcome.count = len(_BAD_REQUESTS)

    def list_all(self, outcome: Outcome, rows: BigList) -> None:
        if not self.client.can("list"):
            outcome.skipped = "no session/list"
            return
        self.client.prompt(self.session_id, rows.prompt)
        expected = [listed_id(number) for number in range(rows.count)]
        with self._watch(outcome):
            listed = self._pages(outcome)
        if set(expected).isdisjoint(listed):
            # The relay keeps a list of its own, which only real sessions can fill.
            expected = [self.client.new_session() for _ in range(_OWN_SESSIONS)]
            listed = self._pages(outcome)
            outcome.case = "its own list"
        outcome.count = len(listed)
        outcome.failures |= checks.check_each_once(listed, expected, "rows")

    def _pages(self, outcome: Outcome) -> list[str]:
        listed: list[str] = []
        cursors: list[str] = []
        params: Json = {}
        outcome.seconds, outcome.bytes = 0, 0
        while True:
            self._probe.forget()
            self._probe.begin("session/list", params)
            response = self._probe.finish()
            page = response.decode(_Page)
            outcome.seconds += response.message.at - self._probe.sent_at
            outcome.bytes += len(response.message.data)
            outcome.failures |= checks.check_size([response.message])
            listed += (row.session_id for row in page.sessions)
            if page.next_cursor is None:
                return listed
            if page.next_cursor in cursors:
                raise Fault("duplicates", "the same cursor came twice, so the list has no end")
            cursors.append(page.next_cursor)
            params = {"cursor": page.next_cursor}
            if len(cursors) == 1:
                # Pages that are cut by offset shift when the list changes between them.
                self.client.new_session()

    @contextmanager
    def _watch(self, outcome: Outcome) -> Iterator[None]:
        with watch_memory(self._pid) as memory:
            yield
        if memory:
            outcome.memory_peak, outcome.memory_growth = memory.peak, memory.growth

    @contextmanager
    def _stream(
        self, outcome: Outcome, workload: Workload, *, is_replay: bool = False
    ) -> Iterator[None]:
        """Around a request whose updates are those of `workload`."""
        sent = _sent(workload)
        self._probe.forget()
        self._probe.reserve(sum(map(len, sent)) * 5 // 4 + len(sent) * 200)
        response = None
        with self._watch(outcome):
            try:
                yield
                response = self._probe.finish()
                response.check()
            except Fault as fault:
                outcome.failures[fault.check] = str(fault)
        self._judge(outcome, workload, response, is_replay=is_replay)

    def _judge(
        self,
        outcome: Outcome,
        workload: Workload,
        response: Response | None,
        *,
        is_replay: bool = False,
    ) -> None:
        sent, inbox = _sent(workload), self._probe.link.inbox

        def arrived() -> tuple[list[checks.Arrival], int]:
            got, unreadable = checks.arrivals(inbox, self.session_id)
            return checks.with_calls_apart(got, sent) if is_replay else got, unreadable

        got, unreadable = arrived()
        if response and len({arrival.seq for arrival in got}) < len(sent):
            self._probe.settle(_STRAGGLER_SECONDS)
            got, unreadable = arrived()
        outcome.count, outcome.bytes = len(got), sum(len(message.data) for message in inbox)
        failures = outcome.failures
        if unreadable and not isinstance(workload, Noisy):
            failures["integrity"] = f"{unreadable:,} messages are not JSON-RPC"
        failures |= checks.check_sequence(got, len(sent)) | checks.check_integrity(got, sent)
        if response:
            stream, last = response.message.stream, got[-1].message if got else response.message
            # A response on another stream may wait for the probe to decode, and is not timed.
            end = max(last.at, response.message.at if last.stream == stream else 0)
            outcome.seconds = end - self._probe.sent_at
            if late := sum(a.place > response.place and a.message.stream == stream for a in got):
                failures.setdefault("order", f"the response overtook {late:,} updates")


class _Row(msgspec.Struct, rename="camel"):
    session_id: str


class _Page(msgspec.Struct, rename="camel"):
    sessions: list[_Row]
    next_cursor: str | None = None
