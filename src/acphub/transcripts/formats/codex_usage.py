"""Codex's token counts, which come as running totals and, in later releases, for each request."""

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.transcripts.recording.counts import NOTHING, Counts, counts_with_cache_in_input, growth
from acphub.transcripts.recording.recorder import Recorder

_USAGE = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")


def openai_counts(usage: Json) -> Counts:
    return counts_with_cache_in_input(usage, _USAGE)


def running_total(info: Json) -> Counts:
    return openai_counts(info.get("total_token_usage") or {})


class Meter(msgspec.Struct, omit_defaults=True):
    """Counts each request of a thread once, from whichever view has it first."""

    #: The running total as last seen, and the request that it added.
    total: Counts = NOTHING
    last_counted: Counts | None = None
    has_records: bool = False
    #: The thread began with another's counters, and its model has not answered yet.
    awaits_request: bool = False

    def begin_turn(self) -> None:
        # A later turn may come from a release that writes no records.
        self.has_records, self.last_counted = False, None

    def inherit(self, info: Json) -> None:
        self.total = running_total(info)

    def count(self, info: Json, out: Recorder) -> None:
        """A `token_count` event. They are repeated, and their totals may start again."""
        before, self.total = self.total, running_total(info)
        if (before == self.total != NOTHING) or self.has_records or self.awaits_request:
            return
        if last := info.get("last_token_usage"):
            self.last_counted = openai_counts(last)
            out.usage(self.last_counted, request=self.last_counted)
        else:
            out.usage(growth(self.total, before), request=None)

    def record(self, record: Json, out: Recorder) -> None:
        usage, response = openai_counts(record["usage"]), record.get("response_id")
        # A gateway may give every answer the same id. A copy has the same totals too.
        name = f"codex {response} {record.get('turn_id')} {record.get('thread_token_usage')}"
        if (response is None or out.claim(name)) and usage != self.last_counted:
            out.usage(usage, record.get("model"), request=usage)
        self.has_records, self.last_counted, self.awaits_request = True, None, False
