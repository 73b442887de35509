"""A tool call's row, its preview and its full body."""

from collections.abc import Iterator
from html import escape
from itertools import islice
from urllib.parse import quote

from acphub.conversation import describe
from acphub.conversation.changes import file_changes
from acphub.conversation.items import ToolCall
from acphub.protocol.text import one_line
from acphub.web.render import pieces
from acphub.web.render.code import text_html
from acphub.web.render.pieces import Piece

PREVIEW_OUTPUT_LINES = 5
PREVIEW_OUTPUT_CHARACTERS = 800
PREVIEW_DIFF_LINES = 14
TITLE_CHARACTERS = 300

_STATUS = {
    "pending": "Pending",
    "in_progress": "Running",
    "completed": "Completed",
    "failed": "Failed",
    "interrupted": "Interrupted",
}
# Kinds whose results are prose. The others give logs and files, which Markdown would garble.
_PROSE_KINDS = ("think", "fetch", "switch_mode")


def session_link(session_id: str, html: str) -> str:
    return f'<a href="#/s/{quote(session_id[:512], safe="")}" class="session-link">{html}</a>'


class ToolView:
    """One state of a call. Make a new one when the call changes."""

    def __init__(self, call: ToolCall) -> None:
        self._call = call
        self._diffs = [(change, list(change.lines())) for change in file_changes(call)]

    def summary(self) -> str:
        call, facts = self._call, []
        if self._diffs:
            marks = [line.mark for _, lines in self._diffs for line in lines]
            facts.append(f'<span class="added">+{marks.count("+")}</span>')
            facts.append(f'<span class="removed">−{marks.count("-")}</span>')
        if call.exit_code or call.signal:
            ending = one_line(call.signal or f"exit {call.exit_code}", 40)
            facts.append(f'<span class="removed">{text_html(ending)}</span>')
        status = escape(_STATUS.get(call.status, call.status[:40]))
        title = one_line(describe.tool_title(call), TITLE_CHARACTERS)
        return (
            f'<span class="title">{text_html(title)}</span>{self._unnamed_files(title)}'
            f'<span class="facts">{" ".join(facts)}</span><span class="state">{status}</span>'
        )

    def _unnamed_files(self, title: str) -> str:
        """Some agents' titles are just `edit`, or `Editing files`."""
        paths = [change.path for change, _ in self._diffs]
        paths = paths or [place.path for place in self._call.locations]
        names = dict.fromkeys(path.rpartition("/")[2] for path in paths)
        unnamed = one_line(", ".join(name for name in names if name not in title), 200)
        is_about_files = self._call.kind in ("read", "edit", "delete", "move")
        return f'<span class="file">{text_html(unnamed)}</span>' * bool(unnamed and is_about_files)

    def preview(self, output_end: str) -> str:
        """What shows while the call is folded, given the end of its terminal output."""
        call = self._call
        links = "".join(list(self._session_links())[:20])
        if self._diffs:
            change, lines = self._diffs[0]
            shown = list(islice(pieces.diff_rows(lines[1:]), PREVIEW_DIFF_LINES))
            rows = sum(pieces.row_count(line) for _, lines in self._diffs for line in lines)
            hidden = rows - len(shown) - 1
            more = f'<p class="more" data-action="unfold">{hidden:,} more lines</p>' * (hidden > 0)
            start = pieces.diff_html(shown, _language(change.path)) if shown else ""
            return start + more + links
        if not output_end and (call.kind == "execute" or call.status == "failed"):
            texts = list(describe.tool_texts(call))
            output_end = describe.unfenced(texts[-1])[0] if texts else ""
        end = output_end[-PREVIEW_OUTPUT_CHARACTERS:].rstrip().split("\n")[-PREVIEW_OUTPUT_LINES:]
        return (pieces.output_html("\n".join(end)) if any(end) else "") + links

    def body(self, output: str) -> Iterator[Piece]:
        call = self._call
        title, command = describe.tool_title(call), describe.tool_command(call)
        if command is None and (call.kind == "execute" or len(title) > TITLE_CHARACTERS):
            command = title
        if command is not None:
            yield pieces.label("Command")
            yield from pieces.output_pieces(command, "bash")
        elif call.raw_input and not self._diffs:
            yield pieces.label("Input")
            yield from pieces.output_pieces(describe.pretty_json(call.raw_input), "json")
        elif not self._diffs:
            yield from (pieces.label(location.path) for location in call.locations)
        for change, lines in self._diffs:
            yield pieces.label(change.label)
            yield from pieces.diff_pieces(lines[1:], _language(change.path))
        if results := list(self._results(output)):
            yield pieces.label("Output" if call.status != "pending" else "Details")
            yield from results
        yield from map(pieces.fixed, self._session_links())

    def _results(self, output: str) -> Iterator[Piece]:
        call = self._call
        yield from pieces.output_pieces(output)
        blocks = [part.content for part in call.content if part.content is not None]
        for block in blocks:
            yield from pieces.block_pieces(block) if block.text is None else self._text(block.text)
        if not (output or blocks or self._diffs):
            yield from self._text(describe.raw_output_text(call))

    def _text(self, text: str) -> Iterator[Piece]:
        inner, language = describe.unfenced(text)
        if language is None and text and self._call.kind in _PROSE_KINDS:
            return iter(pieces.markdown_pieces(text))
        if not language and self._call.kind == "read" and self._call.locations:
            language = _language(self._call.locations[0].path)
        return pieces.output_pieces(inner, "" if language == "console" else language or "")

    def _session_links(self) -> Iterator[str]:
        named = [self._call.subagent, *(part.session_id for part in self._call.content)]
        for session_id in filter(None, dict.fromkeys(named)):
            yield f'<p class="label">{session_link(session_id, "Open the subagent")}</p>'


def _language(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[2]
