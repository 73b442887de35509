"""Telling the agent's record of a hub's turn from a turn that was made elsewhere.

A recorded prompt is the hub's if it says the same and was recorded while that turn ran. Each of the
hub's prompts stands for one record at most, the first. In doubt the journal gets both.
"""

from bisect import bisect_left
from operator import attrgetter

import msgspec

from acphub.protocol.updates import ContentBlock

#: The end of a turn that has not ended.
OPEN = 2**62

_GIST_CHARACTERS = 200
# An agent records a prompt at once. This allows for a slow start.
_RECORDED_WITHIN = 120_000
_SHORTEST_PREFACE = 30
_END = attrgetter("end")


class KnownPrompt(msgspec.Struct, array_like=True):
    """A prompt in the journal, and the time from its sending to the end of its turn."""

    start: int
    end: int
    gist: str
    #: It has attachments, mentions or markup, which agents spell in their own ways.
    may_differ: bool
    #: It came from a transcript, so it has its record's very time.
    is_imported: bool

    @classmethod
    def of(cls, start: int, content: list[ContentBlock], is_imported: bool) -> "KnownPrompt":
        text = next((block.text for block in content if block.text), "")
        may_differ = len(content) > 1 or not text or "<" in text or "@" in text
        gist = _plain(text[: 8 * _GIST_CHARACTERS])[:_GIST_CHARACTERS]
        return cls(start, OPEN, gist, may_differ, is_imported)

    def is_recorded_as(self, text: str, at: int) -> bool:
        if text[:_GIST_CHARACTERS] == self.gist or (self.is_imported and at == self.start):
            return True
        if at - self.start > _RECORDED_WITHIN:
            return False
        if self.gist.startswith("/"):
            # A command is recorded under its name, or as the long prompt that it stands for.
            name = self.gist.partition(" ")[0].rpartition(":")[2].lstrip("/")
            is_named = text.startswith("/") and name in text.partition(" ")[0]
            return is_named or len(text) > _GIST_CHARACTERS
        # The hub may have sent a text of its own first, such as where the project has moved.
        is_last = text.endswith(self.gist) or len(self.gist) == _GIST_CHARACTERS
        if is_last and text.find(self.gist, _SHORTEST_PREFACE) > 0:
            return True
        return self.may_differ and (self.gist in text or text[:_GIST_CHARACTERS] in self.gist)


def add(known: list[KnownPrompt], more: list[KnownPrompt]) -> None:
    known += more
    known.sort(key=_END)


def take(known: list[KnownPrompt], content: list[ContentBlock], at: int, precision: int) -> bool:
    """Whether a prompt recorded from `at` to `at + precision` is known. If so, that one is spent.

    Where a format has no times, `at` is 0, and the text and the order decide.
    """
    text = _plain(" ".join(block.text or "" for block in content))
    for index in range(bisect_left(known, at, key=_END), len(known)):
        prompt = known[index]
        if at and prompt.start > at + precision:
            break
        if prompt.is_recorded_as(text, at):
            del known[index]
            return True
    return False


def forget_before(known: list[KnownPrompt], at: int) -> None:
    del known[: bisect_left(known, at, key=_END)]


def _plain(text: str) -> str:
    return " ".join(text.split())
