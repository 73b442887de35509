"""Blocks of styled text. All text passes through here, and none of it can act on a terminal."""

from acphub.protocol.text import printable

# SGR parameters.
PLAIN, BOLD, DIM, THOUGHT, PROMPT = "", "1", "2", "2;3", "1;36"
RED, GREEN, YELLOW, CYAN = "31", "32", "1;33", "36"


class Page:
    """Collects output, with one blank line between blocks."""

    def __init__(self, colour: bool) -> None:
        self._colour = colour
        self._parts: list[str] = []
        self._block: object = None
        self._is_mid_line = False
        self._is_fresh = False
        # Line ends at the end of streamed text, which count only if more text follows.
        self._held = ""

    def take(self) -> str:
        text = "".join(self._parts)
        self._parts.clear()
        return text

    def paint(self, text: str, style: str) -> str:
        """Safe text in a style. Each line has its own codes, so that output can be cut anywhere."""
        text = printable(text)
        if not (self._colour and style and text):
            return text
        on, off = f"\x1b[{style}m", "\x1b[0m"
        return on + text.replace("\n", f"{off}\n{on}") + off

    def start(self, block: object) -> bool:
        """Make `block` the one being written. Returns False if it already is."""
        if block is self._block:
            return False
        self.end_line()
        if self._block is not None:
            self._parts.append("\n")
        self._block, self._is_fresh = block, True
        return True

    def pass_on(self, earlier: object, block: object) -> bool:
        """Let `block` go on where `earlier` ends, if that is the one being written."""
        if is_current := earlier is not None and earlier is self._block:
            self._block = block
        return is_current

    def end_line(self) -> None:
        if self._is_mid_line:
            self._parts.append("\n")
        self._is_mid_line, self._held = False, ""

    def line(self, text: str, style: str = PLAIN, lead: str = "") -> None:
        """Whole lines. `lead` is trusted, and goes before each."""
        self.end_line()
        self._parts.append(lead + self.paint(text, style).replace("\n", "\n" + lead) + "\n")

    def stream(self, block: object, text: str, style: str, lead: str = "") -> None:
        """More of a block's running text. `lead` goes before its first line, and indents others."""
        if block is not self._block:
            text = text.lstrip("\r\n")
            if not text:
                return
            self.start(block)
        text = self._held + text
        body = text.rstrip("\r\n")
        self._held = text[len(body) :]
        if body:
            if lead:
                body = lead * self._is_fresh + body.replace("\n", "\n" + " " * len(lead))
            self._parts.append(self.paint(body, style))
            self._is_mid_line, self._is_fresh = True, False
