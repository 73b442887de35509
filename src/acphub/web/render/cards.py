"""A card is one item on the page: a short frame of HTML around a body of pieces."""

from collections import deque
from html import escape

from acphub.conversation import describe, items
from acphub.conversation.whole import content_size
from acphub.protocol.jsonrpc import RpcError
from acphub.protocol.limits import MIB
from acphub.protocol.rows import Tokens, iso_time
from acphub.protocol.text import one_line
from acphub.protocol.updates import ContentBlock
from acphub.web.render import pieces
from acphub.web.render.code import text_html
from acphub.web.render.pieces import Piece
from acphub.web.render.splitter import Section, Splitter, fenced_code
from acphub.web.render.tools import ToolView, session_link

#: The most of a tool call's terminal output that a card keeps, from the end.
MAX_OUTPUT_CHARACTERS = 32 * MIB
MAX_PLAN_ENTRIES = 200
MAX_NOTE_CHARACTERS = 8000
_RECENT_CHARACTERS = 1000
_GIST_CHARACTERS = 200


class Card:
    """An item, or from `position` on a part of a very long one."""

    def __init__(self, item: items.Item, position: int) -> None:
        self.item = item
        self.position = position
        self.last_position = position
        self.ended = False
        self.characters = 0
        #: Rises when the item changes, but not when it only grows.
        self.revision = 0
        self._recent = ""
        self._splitter = Splitter()
        self._settled: list[Piece] = []
        self._output: deque[str] = deque()
        self._dropped = 0
        self._tool: ToolView | None = None
        self._body: list[Piece] | None = None
        is_prompt = isinstance(item, items.Message) and item.role == "user"
        # People paste logs and code into prompts, which Markdown would garble.
        self._piece = pieces.plain_piece if is_prompt else pieces.markdown_piece

    def append(self, content: str | ContentBlock) -> None:
        self.characters += content_size(content)
        if not isinstance(content, str):
            self._settled += [*self._tail(), *pieces.block_pieces(content)]
            self._splitter = Splitter()
            return
        self._recent = (self._recent + content[-_RECENT_CHARACTERS:])[-_RECENT_CHARACTERS:]
        if isinstance(self.item, items.Text):
            self._settled += map(self._piece, self._splitter.feed(content))
            return
        self._body = None
        self._output.append(content)
        while self.characters - self._dropped - len(self._output[0]) > MAX_OUTPUT_CHARACTERS:
            self._dropped += len(self._output.popleft())

    def changed(self) -> None:
        self._tool = self._body = None
        self.revision = self.item.last_position

    @property
    def settled(self) -> int:
        """How many pieces of a message or thought can no longer change."""
        return len(self._settled)

    def body(self) -> list[Piece]:
        if isinstance(self.item, items.Text):
            return self._settled + self._tail()
        if self._body is None:
            self._body = self._whole_body()
        return self._body

    def fenced_code(self, index: int) -> str:
        """All the code in the fence that is open at the start of piece `index`."""
        return fenced_code([piece.section or Section("") for piece in self.body()], index)

    def frame(self, id_prefix: str = "p") -> tuple[str, str]:
        """The HTML before and after the body. The page refills each `data-slot` when it changes."""
        anchor = f"{id_prefix}{self.position}"
        attributes, before, after = self._parts(anchor)
        live = " data-live" * (not self.ended)
        return f'<article id="{anchor}" {attributes}{live}>{before}', f"{after}</article>"

    def _tail(self) -> list[Piece]:
        return [self._piece(self._splitter.tail)] if self._splitter.tail.text else []

    def _gist(self) -> str:
        """A thought's newest words while it streams, and then its first line."""
        if self.ended:
            start = (self._settled[0].text if self._settled else self._splitter.tail.text).lstrip()
            return one_line(start.partition("\n")[0].replace("**", ""), _GIST_CHARACTERS)
        newest = self._recent.rstrip().rpartition("\n")[2].replace("**", "")
        return newest[-_GIST_CHARACTERS:]

    def _tool_view(self, call: items.ToolCall) -> ToolView:
        self._tool = self._tool or ToolView(call)
        return self._tool

    def _whole_body(self) -> list[Piece]:
        match self.item:
            case items.ToolCall() as call:
                cut = [
                    pieces.label(f"The first {self._dropped:,} characters of output are left out")
                ]
                body = list(self._tool_view(call).body("".join(self._output)))
                return cut * bool(self._dropped) + body or [pieces.label("No details")]
            case items.Plan(markdown=str(markdown)) | items.Note(brief=str(markdown)):
                return pieces.markdown_pieces(markdown)
            case items.Plan() as plan:
                return [pieces.fixed(_steps(plan))]
            case items.Unknown(fields=fields):
                return list(pieces.output_pieces(describe.pretty_json(fields), "json"))
        return []

    def _parts(self, anchor: str) -> tuple[str, str, str]:
        match self.item:
            case items.Message() as message:
                who = "Prompt" if message.role == "user" else "Answer"
                attributes = f'class="card message {message.role}" aria-label="{who}"'
                attributes += " data-not-run" * message.not_run
                return attributes, '<div class="body prose">', f"</div>{_footer(message, anchor)}"
            case items.Thought():
                summary = (
                    f'<span class="title">{"Thought" if self.ended else "Thinking"}</span>'
                    f'<span class="gist"><span>{text_html(self._gist())}</span></span>'
                )
                return 'class="card thought"', *_folded(summary, "prose")
            case items.ToolCall() as call:
                view = self._tool_view(call)
                before, after = _folded(view.summary(), "panel")
                preview = _preview(view.preview(self._recent))
                state = (
                    f'data-kind="{escape(call.kind[:40])}" data-status="{escape(call.status[:40])}"'
                )
                return f'class="card tool" {state}', before, after + preview
            case items.Plan() as plan:
                before, after = _folded(_progress(plan), "panel")
                # A new plan shows whole. Later ones differ by a step, which the row names.
                is_new = not any(entry.status == "completed" for entry in plan.entries)
                preview = _preview(self.body()[0].html() if is_new else "")
                return 'class="card plan"', before, after + preview
            case items.Note(brief=str()) as note:
                gist = f'<span class="gist">{text_html(one_line(note.text, 300))}</span>'
                before, after = _folded(f'<span class="title">Brief</span>{gist}', "panel")
                return 'class="card brief"', before, after + _preview(_other_session(note))
            case items.Unknown() as unknown:
                summary = f'<span class="title">{text_html(one_line(unknown.kind, 100))}</span>'
                return 'class="card unknown"', *_folded(summary, "panel")
        attributes, html = _line(self.item)
        return attributes, f"<div data-slot>{html}</div>", ""


def _footer(message: items.Message, anchor: str) -> str:
    facts = [text_html(one_line(message.by, 60))] if message.by else []
    if message.not_run:
        facts = ["Not run", *(f"withdrawn by {by}" for by in facts)]
    if message.role == "user" and message.at:
        moment = iso_time(message.at)
        facts.append(f'<time datetime="{moment}">{moment[:16].replace("T", " ")} UTC</time>')
    return (
        f"<footer><span>{' · '.join(facts)}</span>"
        '<button type="button" data-action="copy-text">Copy</button>'
        f'<a href="#{anchor}" data-action="copy-link">Link</a></footer>'
    )


def _folded(summary: str, body_class: str) -> tuple[str, str]:
    before = f'<details><summary data-slot>{summary}</summary><div class="body {body_class}">'
    return before, "</div></details>"


def _preview(html: str) -> str:
    return f'<div class="preview panel" data-slot>{html}</div>'


def _progress(plan: items.Plan) -> str:
    done = sum(entry.status == "completed" for entry in plan.entries)
    current = next((entry.content for entry in plan.entries if entry.status == "in_progress"), "")
    facts = [f"{done} of {len(plan.entries)} done", one_line(current, 200)]
    gist = text_html(" · ".join(filter(None, facts))) if done else ""
    return f'<span class="title">Plan</span><span class="gist">{gist}</span>'


def _steps(plan: items.Plan) -> str:
    steps = "".join(
        f'<li data-status="{escape(entry.status[:40])}">{text_html(one_line(entry.content, 500))}'
        f'<span class="unseen">, {escape(entry.status[:40].replace("_", " "))}</span></li>'
        for entry in plan.entries[:MAX_PLAN_ENTRIES]
    )
    return f'<ol class="steps">{steps}</ol>'


def _line(item: items.Item) -> tuple[str, str]:
    """The attributes and content of an item that has no body."""
    match item:
        case items.Ask():
            outcome = describe.ask_outcome(item)
            title = text_html(one_line(describe.ask_title(item), 300) + _answers(item))
            who = f"{item.by} ({item.rule})" if item.rule else item.by
            by = f"by {text_html(one_line(who, 160))}" if who else ""
            return f'class="card ask" data-outcome="{(outcome or "open").lower()}"', (
                f"<span>{outcome or 'Waiting for an answer'}</span>"
                f'<span class="gist">{title}</span><span class="by">{by}</span>'
            )
        case items.Subagent():
            title = text_html(one_line(item.title or "Subagent", 200))
            about = " · ".join(
                filter(None, [item.description, (item.state or "").replace("_", " ")])
            )
            gist = f'<span class="gist">{text_html(one_line(about, 300))}</span>'
            return 'class="card subagent"', session_link(item.session_id, title) + gist
        case items.TurnEnd(error=None):
            facts = [
                describe.turn_outcome(item),
                _duration(item.milliseconds),
                _tokens(item.tokens),
            ]
            text = text_html(" · ".join(filter(None, facts))[:300])
            fork = f'data-action="fork" data-position="{item.position}"'
            return 'class="card turn-end"', (
                f"{text}{_changes_button(item)}<button {fork}>Fork from here</button>"
            )
        case items.TurnEnd():
            text = text_html(describe.turn_outcome(item)[:MAX_NOTE_CHARACTERS])
            return 'class="card note" data-level="error"', text + _changes_button(
                item
            ) + _retry_button(item)
        case _:
            assert isinstance(item, items.Note)
            attributes = f'class="card note" data-level="{escape(item.level[:40])}"'
            return attributes, text_html(item.text[:MAX_NOTE_CHARACTERS]) + _other_session(item)


def _other_session(note: items.Note) -> str:
    link = session_link(note.session, "Open that session") if note.session else ""
    return link and f'<p class="label">{link}</p>'


def _changes_button(end: items.TurnEnd) -> str:
    if end.changes is None:
        return ""
    return f'<button data-action="changes" data-turn="{end.number}">{end.changes}</button>'


def _retry_button(end: items.TurnEnd) -> str:
    assert end.error is not None
    is_lost = RpcError.of(end.error).reason == "context_lost"
    label, flag = ("Retry from a summary", " data-from-summary") if is_lost else ("Retry", "")
    place = f'data-position="{end.position}"{flag}'
    return f'<button class="secondary" data-action="retry" {place} data-once>{label}</button>'


def _answers(ask: items.Ask) -> str:
    match ask.result:
        case {"content": dict(content)} if content:
            return " → " + one_line(", ".join(map(str, content.values())), 300)
    return ""


def _duration(milliseconds: int | None) -> str:
    if not milliseconds:
        return ""
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{milliseconds / 1000:.1f} s"


def _tokens(tokens: Tokens | None) -> str:
    if tokens is None:
        return ""
    sent = (tokens.input or 0) + (tokens.cache_read or 0) + (tokens.cache_write or 0)
    return f"{sent:,} tokens in, {tokens.output or 0:,} out"
