"""A session's history as it leaves this machine: masked, renamed and compressed."""

import asyncio
from typing import NamedTuple

import msgspec
import zstandard

from acphub.fleet.masking.journal_masker import JournalMasker
from acphub.fleet.masking.secrets import Secrets
from acphub.protocol.framer import split_lines
from acphub.protocol.limits import KIB, MIB
from acphub.store.batches import BATCH_BYTES, Batch, batches_of
from acphub.store.journal import Journal
from acphub.store.store import Store

# A portion ends with the read that passes this, and so usually fits one batch.
_PORTION_BYTES = BATCH_BYTES * 5 // 8
_ZSTD_LEVEL = 1
# Held lines that add up to more than this are let go.
_MAX_HELD_BYTES = 8 * MIB
# Enough small chunks to hold the start of a private key.
_LOOK_BACK_BYTES = MIB
# Less than this is done at once, where a thread would cost more than it saves.
_THREAD_BYTES = 64 * KIB


class Portion(NamedTuple):
    position: int
    end: int
    at: int
    frames: list[bytes]


class Outgoing:
    """A cursor in a journal. Lines come out addressed to `session_id`, as mirrors store them."""

    def __init__(
        self, store: Store, journal: Journal, secrets: Secrets, session_id: str, position: int
    ) -> None:
        self._store = store
        self._journal = journal
        self._masker = JournalMasker(secrets)
        self._session_id = session_id
        self._has_context = position == 0
        self.position = position

    async def take(self, end: int, *, hold: bool) -> Portion | None:
        """Some lines before `end`. With `hold`, None if all of them may be part of a secret."""
        self._store.upkeep.note_write()  # This is no lull to tidy the store in.
        if not self._has_context:
            first = self._journal.position_of_last(_LOOK_BACK_BYTES, self.position)
            before = Batch.joined(self._read(first, self.position, _MAX_HELD_BYTES))
            await asyncio.to_thread(self._masker.mask, before.data, hold=False)
            self._has_context = True
        for size in (_PORTION_BYTES, _MAX_HELD_BYTES):
            start, run = self.position, self._read(self.position, end, size)
            is_all = run[-1].end >= end
            may_hold = hold if is_all else size < _MAX_HELD_BYTES
            if sum(len(batch.data) for batch in run) < _THREAD_BYTES:
                count, frames = self._prepare(run, may_hold)
            else:
                count, frames = await asyncio.to_thread(self._prepare, run, may_hold)
            if count:
                self.position += count
                return Portion(start, self.position, max(1, self._journal.time_of(start)), frames)
            if is_all:
                break
        return None

    def _read(self, start: int, end: int, size: int) -> list[Batch]:
        """Batches until they make `size` bytes."""
        run = [Batch(start, 0, b"", True)]
        while size > 0 and run[-1].end < end and (batch := self._journal.read(run[-1].end)):
            size -= len(batch.data)
            run.append(batch.between(start, end))
        return run[1:] or run

    def _prepare(self, run: list[Batch], hold: bool) -> tuple[int, list[bytes]]:
        data = _readdressed(Batch.joined(run).data, self._journal.record.id, self._session_id)
        masked, count = self._masker.mask(data, hold=hold)
        blocks = [masked]
        if len(masked) > BATCH_BYTES:
            blocks = [batch.data for batch in batches_of(split_lines(masked), 0, True)]
        return count, [zstandard.compress(block, _ZSTD_LEVEL) for block in blocks]


def _readdressed(data: bytes, old: str, new: str) -> bytes:
    """Covers the two usual spellings. A mirror reads each line anyway, and mends any other."""
    before, after = msgspec.json.encode(old), b'"sessionId":' + msgspec.json.encode(new)
    compact, spaced = b'"sessionId":' + before, b'"sessionId": ' + before
    if spaced in data[:KIB]:
        data = data.replace(spaced, after)
    # Line by line, the search ends near each line's start.
    return b"".join([line.replace(compact, after, 1) for line in split_lines(data)])
