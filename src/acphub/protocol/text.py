"""Making untrusted text safe to show."""

import re

# C0 and C1 controls except tab and newline, and the marks that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with each character that a terminal would act on spelled out, such as `\\x1b`."""
    return _CONTROLS.sub(
        lambda control: control[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n")
    )


def one_line(text: str, length: int) -> str:
    """The start of `text` on one line of at most `length` characters."""
    start = text.lstrip()[: length * 8]
    line = " ".join(start.split())
    return line if len(line) <= length else line[: length - 1] + "…"
