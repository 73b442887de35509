"""How much NATS keeps."""

from typing import NamedTuple


class Retention(NamedTuple):
    days: float = 7
    #: Of compressed history, for the whole fleet. The oldest goes first.
    gibibytes: float = 4
    #: None means three in a cluster, else one.
    replicas: int | None = None

    @property
    def seconds(self) -> float:
        return self.days * 86_400

    @property
    def bytes(self) -> int:
        return int(self.gibibytes * 2**30)

    @property
    def row_bytes(self) -> int:
        """For the rows, in an account that wants a limit for each stream."""
        return max(self.bytes // 4, 16 * 2**20)
