"""A stretch of a journal, read for a client that wants it condensed."""

from acphub.conversation.condense import MAX_MERGED_LINE_BYTES, Condenser
from acphub.protocol.limits import MAX_MESSAGE_BYTES
from acphub.protocol.standin import bounded
from acphub.store.batches import NOT_PLAIN, Batch
from acphub.store.journal import Journal


class CondensedReplay:
    """The lines from `position` to where the journal ends now.

    Its batches have fewer lines than positions. A client that has taken them up to any batch's end
    can go on from there with the exact lines.
    """

    def __init__(self, journal: Journal, position: int) -> None:
        self.end = journal.end
        self._journal = journal
        self._given = position
        self._condenser = Condenser(position)

    def step(self, limit: int) -> Batch | None:
        """Read a little more, but not past `limit`. None until there is something to send."""
        condenser, limit = self._condenser, min(limit, self.end)
        position = condenser.position
        read = self._journal.read(position) if position < limit else None
        # A long line goes in a packet of its own, so that no packet gets too large.
        if read and (len(read.data) <= MAX_MERGED_LINE_BYTES or position == self._given):
            if len(read.data) > MAX_MESSAGE_BYTES:
                condenser.feed([bounded(read.data, position)])
            else:
                condenser.feed(read.between(position, limit).lines())
            portion = condenser.take() if condenser.position < limit else condenser.finish()
        else:
            portion = condenser.finish()
        if portion is None:
            return None
        start, self._given = self._given, portion.end
        plain = not any(line.startswith(NOT_PLAIN) for line in portion.lines)
        return Batch(start, portion.end - start, b"".join(portion.lines), plain)
