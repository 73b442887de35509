"""Separating what a person typed from the tagged text that an agent or an editor put around it."""

import re
from typing import NamedTuple

_CLOSES_THE_TEXT = re.compile(r"\s*\Z")


class Tagged(NamedTuple):
    name: str
    attributes: str
    body: str

    def attribute(self, name: str) -> str | None:
        found = re.search(rf'\b{name}="([^"]*)"', self.attributes)
        return found and found[1]


class Tags:
    """Tags by name, because people put their own prompts in tags too."""

    def __init__(self, names: str) -> None:
        self._opening = re.compile(rf"<({names})((?: [^<>\n]{{0,2000}})?)>")

    def split(self, text: str) -> tuple[str, list[Tagged]]:
        """The text without these tags' elements, and the elements.

        One in the middle of a line or in a code fence was typed, and stays.
        """
        if "</" not in text:
            return text, []
        kept: list[str] = []
        found: list[Tagged] = []
        closings: dict[str, int] = {}
        done = at = fences = 0
        while opening := self._opening.search(text, at):
            name, start, between = opening[1], opening.start(), text[at : opening.start()]
            fences += between.count("```")
            _, newline, indent = between.rpartition("\n")
            begins_line = not indent.strip() and (bool(newline) or at == done)
            at = opening.end()
            if 0 <= closings.get(name, 0) < at:
                closings[name] = text.find(f"</{name}>", at)
            end = closings[name] + len(name) + 3
            if closings[name] < 0 or fences % 2:
                continue
            if begins_line or _CLOSES_THE_TEXT.match(text, end):
                kept.append(text[done:start])
                found.append(Tagged(name, opening[2], text[at : closings[name]]))
                done = at = end
        return ("".join([*kept, text[done:]]).strip() if found else text), found


def inner(text: str, name: str) -> str:
    """What is between the first opening and the last closing tag of this name, or ""."""
    return text.partition(f"<{name}>")[2].rpartition(f"</{name}>")[0]
