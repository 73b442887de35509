"""A stretch of a journal, read for a client that wants it condensed."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from acphub.conversation.condense import MAX_MERGED_LINE_BYTES, Condenser
from acphub.protocol.limits import MAX_MESSAGE_BYTES
from acphub.protocol.standin import bounded
from acphub.store.batches import READ_BYTES, Batch, are_plain
from acphub.store.journal import Journal

_read_ahead = ThreadPoolExecutor(1, "read ahead")


class CondensedReplay:
    """The lines from `position` to where the journal ends now.

    Its batches have fewer lines than positions. A client that has taken them up to any batch's end
    can go on from there with the exact lines.
    """

    def __init__(self, journal: Journal, position: int) -> None:
        self.end = journal.end
        self._journal = journal
        #: Where its last batch ended.
        self.given = position
        self._condenser = Condenser(position)
        self._ahead: Future[Batch | None] | None = None

    def step(self, limit: int) -> tuple[Batch, Iterable[int]] | None:
        """Read a little more, but not past `limit`. None until there is something to send.

        With the batch come the positions of its lines.
        """
        condenser, limit = self._condenser, min(limit, self.end)
        position = condenser.position
        read = self._read(position) if position < limit else None
        # A long line goes in a packet of its own, so that no packet gets too large.
        if read and (len(read.data) <= MAX_MERGED_LINE_BYTES or position == self.given):
            if len(read.data) > MAX_MESSAGE_BYTES:
                condenser.feed([bounded(read.data, position)])
            else:
                condenser.feed(read.between(position, limit).lines())
            portion = condenser.take() if condenser.position < limit else condenser.finish()
        else:
            portion = condenser.finish()
        if portion is None:
            return None
        start, self.given = self.given, portion.end
        data, is_plain = b"".join(portion.pieces), are_plain(portion.pieces)
        return Batch(start, portion.end - start, data, is_plain), portion.positions()

    def _read(self, position: int) -> Batch | None:
        """The next batch is decompressed in a thread while this one is condensed."""
        ahead, self._ahead = self._ahead, None
        # Waiting for one that has begun takes no longer than doing it here.
        batch = ahead.result() if ahead and not ahead.cancel() else None
        if batch is None or batch.position != position:
            batch = self._journal.read(position)
        is_worth_it = batch and batch.end < self.end and len(batch.data) >= READ_BYTES
        if batch and is_worth_it and (unpack := self._journal.fetch(batch.end)):
            self._ahead = _read_ahead.submit(unpack)
        return batch
