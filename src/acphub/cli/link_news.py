"""Telling the person when the link to the hub is lost and restored."""

import logging
from collections.abc import Callable
from contextlib import suppress

from acphub.client.delivery.connection import log


class _Reporter(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # An editor may have closed stderr.
            self._say(record.getMessage())


def report_link(say: Callable[[str], None]) -> None:
    """From now on, the client's log goes to `say`."""
    log.handlers = [_Reporter(say)]
    log.setLevel(logging.INFO)
