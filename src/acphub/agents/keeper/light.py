"""`signal` without its enums, which would cost a keeper 1 MiB and a third of its start."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

__all__ = ["signal"]
