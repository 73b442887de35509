"""A conversation as text for a terminal, a pipe or a file. Output is only ever appended."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self, cast

from acphub.cli.terminal import wording
from acphub.cli.terminal.page import BOLD, DIM, GREEN, PLAIN, PROMPT, RED, THOUGHT, YELLOW, Page
from acphub.cli.terminal.render_tools import ToolPrinter
from acphub.client.asks import Elicitation, PermissionRequest
from acphub.conversation import describe, items
from acphub.conversation.fold import Fold
from acphub.protocol import events
from acphub.protocol.messages import Entry
from acphub.protocol.text import one_line
from acphub.protocol.updates import ContentBlock

if TYPE_CHECKING:
    from acphub.client.streams import Item

_ASK_TYPES = frozenset({PermissionRequest, Elicitation})
_STEP_MARKS = {"completed": ("✓", GREEN), "in_progress": ("▸", BOLD)}
_LEVEL_STYLES = {"warning": YELLOW, "error": RED}


def wants_colour() -> bool:
    is_refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not is_refused


def write_stdout(text: str) -> None:
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, errors="replace"))
    sys.stdout.buffer.flush()


class Renderer:
    """`detail` is `quiet` (only what the agent says), `normal` or `verbose` (nothing cut)."""

    def __init__(self, write: Callable[[str], None], *, colour: bool, detail: str) -> None:
        self.write = write
        #: Whether to spell out why a turn failed. A command that exits with that error does not.
        self.shows_errors = True
        #: The latest turn's end, whether or not it was printed.
        self.ending: items.TurnEnd | None = None
        self._detail = detail
        self._page = Page(colour)
        self._tools = ToolPrinter(self._page, is_whole=detail == "verbose")
        self._fold = Fold()
        self._plan: list[tuple[str, str]] = []
        self._questions: dict[str, items.Ask] = {}
        self._ruled: set[str] = set()

    @classmethod
    def on_stdout(cls, detail: str = "normal") -> Self:
        return cls(write_stdout, colour=wants_colour(), detail=detail)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._show(self._fold.finish())
        self.pause()

    def feed(self, batch: "Sequence[Item]") -> None:
        kinds = set(map(type, batch))
        if events.Answered in kinds:
            # A policy answers in the commit that has the question, so the two arrive together.
            answers = (it for it in batch if isinstance(it, events.Answered))
            self._ruled = {it.ask for it in answers if it.by.startswith("policy:")}
        if kinds & _ASK_TYPES:
            # Only a hub has an event for a question. The fold ignores a repeated one.
            batch = [_as_event(item) for item in batch]
        self._show(self._fold.feed(cast("Sequence[Entry]", batch)))
        self._tools.flush()
        self._flush()

    def pause(self) -> None:
        """End the line, so that something else can be written."""
        self._page.end_line()
        self._flush()

    def open_questions(self, *, colour: bool) -> dict[str, str]:
        """Each unanswered question by its id, as text that needs nothing before it."""
        texts = {}
        for ask_id, ask in self._questions.items():
            alone = Renderer(self.write, colour=colour, detail=self._detail)
            alone._show_question(ask)
            texts[ask_id] = alone._page.take()
        return texts

    def _flush(self) -> None:
        if text := self._page.take():
            self.write(text)

    def _show(self, changes: Iterable[items.Change]) -> None:
        for change in changes:
            item = change.item
            if isinstance(item, items.TurnEnd):
                self.ending = item
            is_speech = isinstance(item, items.Message) and item.role == "agent"
            if self._detail == "quiet" and not is_speech and not isinstance(item, items.Ask):
                continue
            if isinstance(item, items.ToolCall):
                self._tools.show(item, change)
            elif isinstance(change, items.Appended):
                content = change.content
                self._text(item, content if isinstance(content, str) else _attached(content))
            elif not isinstance(change, items.Ended):
                self._item(item, is_new=isinstance(change, items.Began))

    def _text(self, item: items.Item, text: str) -> None:
        if isinstance(item, items.Message) and item.role == "user":
            self._page.stream(item, text, PROMPT, lead="› (not run) " if item.not_run else "› ")
        else:
            self._page.stream(item, text, THOUGHT if isinstance(item, items.Thought) else PLAIN)

    def _item(self, item: items.Item, *, is_new: bool) -> None:
        page = self._page
        match item:
            case items.Plan():
                self._show_plan(item)
            case items.Ask() if is_new:
                if item.ask not in self._ruled:
                    self._questions[item.ask] = item
                    self._show_question(item)
            case items.Ask():
                self._questions.pop(item.ask, None)
                if self._detail != "quiet":
                    self._show_answer(item)
            case items.Subagent():
                page.start(item)
                title = item.title or item.description or item.session_id
                page.line(f"◆ Subagent: {title}" + (f" ({item.state})" if item.state else ""))
                if item.last_position == item.position:
                    page.line(f"acphub show {item.session_id}", DIM, lead="  ")
            case items.TurnEnd():
                self._show_ending(item)
            case items.Note():
                page.start(item)
                page.line(f"! {item.text}", _LEVEL_STYLES.get(item.level, DIM))
            case items.Unknown() if self._detail == "verbose":
                page.start(item)
                page.line(describe.pretty_json(item.fields), DIM)

    def _show_plan(self, plan: items.Plan) -> None:
        steps = [(entry.content, entry.status) for entry in plan.entries]
        earlier, self._plan = self._plan, steps
        # Once a plan has been shown, only its progress is news.
        is_progress = [text for text, _ in steps] == [text for text, _ in earlier]
        news = [step for step in steps if not is_progress or step not in earlier]
        if (news or plan.markdown) and self._page.start(plan):
            self._page.line("Plan", BOLD)
        if plan.markdown:
            self._page.line(plan.markdown)
        for text, status in news:
            mark, style = _STEP_MARKS.get(status, ("○", DIM))
            self._page.line(text, lead=self._page.paint(f"  {mark} ", style))

    def _show_question(self, ask: items.Ask) -> None:
        if self._page.pass_on(self._tools.headed(ask.tool), ask):
            self._page.line("? Needs permission", YELLOW)
        else:
            self._page.start(ask)
            self._page.line(f"? {describe.ask_title(ask)}", YELLOW)
        if ask.tool is not None:
            self._tools.show_request(ask.tool)
        elif url := ask.params.get("url"):
            self._page.line(f"  Open {url}")

    def _show_answer(self, ask: items.Ask) -> None:
        page, verdict = self._page, describe.ask_verdict(ask)
        style = GREEN if describe.ask_outcome(ask) == "Allowed" else DIM
        if ask.ask not in self._ruled:
            if page.start(ask):
                page.line(f"? {describe.ask_title(ask)}", YELLOW)
            page.line(f"  {verdict}", style)
        elif page.pass_on(self._tools.headed(ask.tool), ask):
            page.line(f"  {verdict}", style)
        else:
            page.start(ask)
            page.line(f"{verdict}: {one_line(describe.ask_title(ask), 200)}", style)
        if call := self._tools.open_call(ask.tool):
            self._page.pass_on(ask, call)

    def _show_ending(self, end: items.TurnEnd) -> None:
        is_told_later = end.error is not None and not self.shows_errors
        facts = ["Failed" if is_told_later else describe.turn_outcome(end)]
        if end.milliseconds is not None:
            seconds = end.milliseconds / 1000
            facts.append(f"{seconds:.1f}s" if seconds < 120 else wording.span(seconds))
        if end.changes:
            facts.append(str(end.changes))
        if tokens := wording.token_counts(end.tokens):
            facts.append(f"tokens: {tokens}")
        self._page.start(end)
        self._page.line("── " + " · ".join(facts), DIM if end.error is None else RED)


def _attached(block: ContentBlock) -> str:
    """A file is named, not printed."""
    uri = (block.resource or {}).get("uri")
    return f" [{uri}]" if uri else f" {describe.block_text(block)}"


def _as_event(item: "Item") -> Entry:
    if isinstance(item, PermissionRequest | Elicitation):
        return events.Asked(str(item.id), item.method, item.params)
    return item
