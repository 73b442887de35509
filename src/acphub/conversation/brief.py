"""A brief of a conversation, from which an agent that has none of its context can go on."""

from collections import deque
from collections.abc import Iterable

from acphub.conversation.changes import file_changes
from acphub.conversation.describe import block_text, tool_texts, tool_title, turn_outcome
from acphub.conversation.items import Message, Plan, ToolCall, TurnEnd
from acphub.conversation.whole import Whole
from acphub.protocol.text import one_line

# In characters. Together they come to about 20,000 tokens at most.
_GOAL = 6_000
_INSTRUCTION, _INSTRUCTIONS = 1_000, 12_000
_PLAN = 4_000
_MESSAGE, _OUTPUT, _LATEST = 16_000, 600, 48_000
_MAX_FILES = 100


class _Latest:
    """The last texts that fit in so many characters."""

    def __init__(self, limit: int) -> None:
        self.texts: deque[str] = deque()
        self.dropped = 0
        self._room = limit

    def add(self, text: str) -> None:
        self.texts.append(text)
        self._room -= len(text)
        while self._room < 0:
            self._room += len(self.texts.popleft())
            self.dropped += 1


class Brief:
    """Give it a whole conversation's items in order, and read `text`. Its size is bounded.

    `skim` may be given only the prompts, plans and edits of the early part.
    """

    def __init__(self) -> None:
        self._goal = ""
        self._instructions = _Latest(_INSTRUCTIONS)
        self._plan = ""
        self._files: dict[str, None] = {}
        self._latest = _Latest(_LATEST)
        self._has_skimmed = False

    def skim(self, whole: Whole) -> None:
        self._has_skimmed = True
        self._note(whole)

    def read(self, whole: Whole) -> None:
        self._note(whole)
        if paragraph := _paragraph(whole):
            self._latest.add(paragraph)

    def add_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._files.pop(path := one_line(path, 200), None)
            self._files[path] = None
            if len(self._files) > _MAX_FILES:
                del self._files[next(iter(self._files))]

    @property
    def text(self) -> str:
        is_whole = not (self._has_skimmed or self._latest.dropped)
        instructions = [f"- {each}" for each in self._instructions.texts]
        if self._instructions.dropped:
            instructions.insert(0, f"({self._instructions.dropped} earlier ones are left out.)")
        sections = {
            "The goal": self._goal,
            # In a short conversation they all follow anyway.
            "The user's later instructions": "" if is_whole else "\n".join(instructions),
            "The plan": self._plan,
            "Files changed": "\n".join(f"- {path}" for path in self._files),
            "The conversation" if is_whole else "The last turns": "\n\n".join(self._latest.texts),
        }
        return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items() if body)

    def _note(self, whole: Whole) -> None:
        match item := whole.item:
            case Message(role="user", not_run=False) if (text := _text(whole)) and self._goal:
                self._instructions.add(_shortened(text, _INSTRUCTION).replace("\n", "\n  "))
            case Message(role="user", not_run=False):
                self._goal = _shortened(_text(whole), _GOAL)
            case Plan():
                steps = (f"- ({entry.status}) {entry.content}" for entry in item.entries)
                self._plan = _shortened(item.markdown or "\n".join(steps), _PLAN)
            case ToolCall() if item.status != "failed":
                self.add_files(change.path for change in file_changes(item))


def _paragraph(whole: Whole) -> str | None:
    match item := whole.item:
        case Message(not_run=False) if text := _text(whole):
            return f"{'User' if item.role == 'user' else 'Agent'}: {_shortened(text, _MESSAGE)}"
        case ToolCall() if whole.ended:
            output = _shortened((whole.text or "\n".join(tool_texts(item))).strip(), _OUTPUT)
            call = f"Tool call ({item.status}): {one_line(tool_title(item), 200)}"
            return "\n  ".join([call, *output.splitlines()])
        case TurnEnd() if item.error or item.stop_reason not in ("end_turn", None):
            return f"(The turn ended: {one_line(turn_outcome(item), 300)})"
    return None


def _text(whole: Whole) -> str:
    parts = (part if isinstance(part, str) else f" {block_text(part)}" for part in whole.content())
    return "".join(parts).strip()


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]} […] {text[-limit // 2 :]}"
