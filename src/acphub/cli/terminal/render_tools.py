"""Tool calls as text: a heading when one starts, and its result when it ends."""

from dataclasses import dataclass
from itertools import islice

import click

from acphub.cli.terminal import wording
from acphub.cli.terminal.page import BOLD, CYAN, DIM, GREEN, PLAIN, RED, Page
from acphub.conversation import describe
from acphub.conversation.changes import FileChange, file_changes
from acphub.conversation.items import Appended, Change, Ended, ToolCall
from acphub.protocol.text import one_line

_OUTPUT_LINES = 6
_DIFF_LINES = 40
_LINE_CHARACTERS = 200
_KEPT_CHARACTERS = 4000
_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN}


@dataclass(slots=True)
class _Progress:
    heading: str | None = None
    has_result: bool = False
    #: Terminal output: its end unless all is wanted, and how many lines came before that.
    output: str = ""
    lines_dropped: int = 0


class ToolPrinter:
    def __init__(self, page: Page, *, is_whole: bool) -> None:
        self._page = page
        self._is_whole = is_whole
        self._calls: dict[ToolCall, _Progress] = {}
        self._asked_diffs: list[FileChange] = []

    def show(self, call: ToolCall, change: Change) -> None:
        progress = self._calls.get(call) or self._calls.setdefault(call, _Progress())
        is_last = isinstance(change, Ended)
        if is_last:
            del self._calls[call]
        if isinstance(change, Appended):
            self._collect(call, progress, str(change.content))
        if progress.has_result:
            return
        # Some agents announce a call under a generic title, before they know its input.
        is_command = call.kind == "execute"
        has_input = describe.tool_command(call) if is_command else call.raw_input or call.locations
        is_known = call.status != "pending" or has_input or is_last
        if is_known and progress.heading is None:
            self._heading(call, progress)
        if is_last:
            self._result(call, progress)

    def flush(self) -> None:
        """Print the results of the calls that have finished."""
        for call, progress in self._calls.items():
            if call.finished and not progress.has_result:
                self._result(call, progress)

    def open_call(self, request: ToolCall | None) -> ToolCall | None:
        """The call that a request is about."""
        wanted = request and request.tool_call_id
        return next((call for call in self._calls if call.tool_call_id == wanted), None)

    def headed(self, request: ToolCall | None) -> ToolCall | None:
        """That call, if its heading has the request's whole title."""
        call = self.open_call(request)
        heading = call and self._calls[call].heading
        return call if request and heading and describe.tool_title(request) in heading else None

    def show_request(self, call: ToolCall) -> None:
        """All that a person must see to allow a call, uncut."""
        command = describe.tool_command(call)
        diffs = self._asked_diffs = file_changes(call)
        if command and command not in describe.tool_title(call):
            self._page.line(f"$ {command}", lead="  ")
        for diff in diffs:
            self._diff(diff, None)
        for text in describe.tool_texts(call):
            self._page.line(text.rstrip(), DIM, lead="  ")
        if call.raw_input and not (command or call.content):
            self._page.line(describe.pretty_json(call.raw_input), DIM, lead="  ")

    def _collect(self, call: ToolCall, progress: _Progress, text: str) -> None:
        if self._is_whole:
            self._heading(call, progress)
            self._page.stream(call, click.unstyle(text), DIM, lead="  ")
            return
        if progress.has_result:  # Its command went on in the background.
            progress.has_result, progress.output, progress.lines_dropped = False, "", 0
        output = progress.output + text
        progress.lines_dropped += output.count("\n", 0, -_KEPT_CHARACTERS)
        progress.output = output[-_KEPT_CHARACTERS:]

    def _heading(self, call: ToolCall, progress: _Progress) -> None:
        if not self._page.start(call):
            return
        title = describe.tool_title(call)
        if call.locations and (path := call.locations[0].path).rpartition("/")[2] not in title:
            title += "" if call.kind == "execute" else f" {path}"
        command = describe.tool_command(call)
        progress.heading = self._cut(title)
        self._page.line(progress.heading, BOLD, lead=self._page.paint("● ", CYAN))
        if command and command not in title:
            self._page.line(f"$ {self._cut(command)}", lead="  ")

    def _cut(self, text: str) -> str:
        return text if self._is_whole else one_line(text, _LINE_CHARACTERS)

    def _result(self, call: ToolCall, progress: _Progress) -> None:
        progress.has_result = True
        # A diff that was shown with its permission request is not shown again.
        diffs = [diff for diff in file_changes(call) if diff not in self._asked_diffs]
        texts = [progress.output] if progress.output else list(describe.tool_texts(call))
        if call.subagent:
            self._heading(call, progress)
            self._page.line(f"Subagent {call.subagent}", DIM, lead="  ")
        if not (diffs or any(texts)) and call.status in ("completed", "pending", "in_progress"):
            return
        self._heading(call, progress)
        for diff in diffs:
            self._diff(diff, None if self._is_whole else _DIFF_LINES)
        for text in texts:
            self._output(call, describe.unfenced(text)[0].rstrip(), progress.lines_dropped)
        if call.status in ("failed", "interrupted"):
            cause = f" with exit code {call.exit_code}" if call.exit_code else ""
            self._page.line(f"✗ {call.status.capitalize()}{cause}", RED, lead="  ")

    def _output(self, call: ToolCall, text: str, lines_dropped: int) -> None:
        if not text:
            return
        if self._is_whole:
            self._page.line(click.unstyle(text), DIM, lead="  ")
            return
        count = lines_dropped + text.count("\n") + 1
        if call.kind == "read" and call.status == "completed":
            self._page.line(wording.counted(count, "line"), DIM, lead="  ")
            return
        end = click.unstyle(text[-_KEPT_CHARACTERS:]).split("\n")[-_OUTPUT_LINES:]
        shown = [line.rstrip("\r").rpartition("\r")[2] for line in end]  # Progress bars.
        if count > len(shown):
            shown.insert(0, f"… {wording.counted(count - len(shown), 'line')} before")
        self._page.line("\n".join(map(_clipped, shown)), DIM, lead="  ")

    def _diff(self, change: FileChange, limit: int | None) -> None:
        self._page.line(change.label, lead="  ")
        lines = change.lines()
        for line in islice(lines, limit):
            text = str(line).removesuffix("\r")
            style = _DIFF_STYLES.get(line.mark, PLAIN)
            self._page.line(text if limit is None else _clipped(text), style, lead="  ")
        if rest := sum(1 for _ in lines):
            self._page.line(f"… {wording.counted(rest, 'more line')}", DIM, lead="  ")


def _clipped(line: str) -> str:
    return line if len(line) <= _LINE_CHARACTERS else line[:_LINE_CHARACTERS] + "…"
