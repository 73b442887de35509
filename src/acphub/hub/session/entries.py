"""The lines that the hub itself adds to a journal."""

from acphub.protocol.events import Event, Noted, event_line
from acphub.protocol.jsonrpc import Json
from acphub.protocol.optional import OPTIONAL_KINDS, as_optional
from acphub.protocol.updates import update_line
from acphub.store.journal import Journal


def emit(journal: Journal, event: Event) -> None:
    journal.append([event_line(journal.record.id, event)], plain=False)


def note(journal: Journal, text: str, level: str = "info") -> None:
    emit(journal, Noted(text, level))


def announce(journal: Journal, update: Json) -> None:
    """An update of the hub's own making."""
    line = update_line(journal.record.id, update)
    journal.append([as_optional(line) if update["sessionUpdate"] in OPTIONAL_KINDS else line])
