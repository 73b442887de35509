"""An input line at the bottom of the terminal, with output scrolling above it."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import click
from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import (
    CompleteEvent,
    Completer,
    Completion,
    PathCompleter,
    ThreadedCompleter,
)
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import ConditionalContainer, FormattedTextControl, HSplit, Window

from acphub.cli.terminal.mentions import Mentions, is_in_mention
from acphub.cli.terminal.render import write_stdout
from acphub.protocol.text import one_line, printable

_FRAME_SECONDS = 1 / 30
_MAX_UNPRINTED = 1_000_000
_MENU_LINES = 7


class _RawInput(Vt100Input):
    """Stays raw during output. Else a Ctrl-C typed just then is a signal, and a Ctrl-D is lost."""

    def cooked_mode(self) -> AbstractContextManager[None]:
        return nullcontext()


class Screen(Completer):
    """Whole lines go to the scrollback. The unfinished one is drawn as part of the prompt."""

    def __init__(self) -> None:
        #: What to complete after a slash, with descriptions.
        self.commands: dict[str, str] = {}
        #: What to complete after `@`, if the session's folder is on this machine.
        self.mentions: Mentions | None = None
        self._unprinted = ""
        self._unfinished = ""
        self._written = asyncio.Event()
        self._printed = asyncio.Event()
        self._status = ""
        self._question: tuple[str, asyncio.Future[str]] | None = None
        self._messages: asyncio.Queue[str | None] = asyncio.Queue()
        self._prompt: PromptSession[str] = PromptSession(
            lambda: ANSI(self._label()[2]),
            input=_RawInput(sys.stdin),
            completer=ThreadedCompleter(self),
            complete_while_typing=Condition(self._may_complete),
            reserve_space_for_menu=_MENU_LINES,
            key_bindings=self._keys(),
            erase_when_done=True,
            multiline=True,
            prompt_continuation="  ",
        )
        # A prompt's own upper lines are cut at the terminal's edge, and these must wrap.
        text = FormattedTextControl(lambda: ANSI(self._label()[0]))
        above = Window(text, wrap_lines=True, dont_extend_height=True)
        has_text = Condition(lambda: bool(self._label()[1]))
        layout = self._prompt.layout
        layout.container = HSplit([ConditionalContainer(above, has_text), layout.container])

    async def run(self) -> None:
        """Until Ctrl-D."""
        printer = asyncio.create_task(self._print())
        try:
            await self._prompt.prompt_async()
        except EOFError:
            pass
        finally:
            printer.cancel()
            await asyncio.wait([printer])
            rest = self._unfinished + self._unprinted
            write_stdout(rest if rest.endswith("\n") or not rest else rest + "\n")

    def write(self, text: str) -> None:
        self._unprinted += text
        self._written.set()

    async def room(self, behind: int = _MAX_UNPRINTED) -> None:
        """Wait while the terminal is more than `behind` characters behind."""
        while len(self._unprinted) > behind:
            self._printed.clear()
            await self._printed.wait()

    def set_status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._prompt.app.invalidate()

    async def read_message(self) -> str | None:
        """The next message, or None for Ctrl-C on an empty line."""
        return await self._messages.get()

    async def read_answer(self, label: str) -> str:
        """The next line, typed after `label`. A message in the making is put aside meanwhile."""
        await self.room(0)  # Nobody may answer what they have not been shown.
        buffer = self._prompt.default_buffer
        draft, buffer.document = buffer.document, Document()
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._question = label, answer
        self._prompt.app.invalidate()
        try:
            return await answer
        finally:
            self._question, buffer.document = None, draft
            self._prompt.app.invalidate()

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if typed.startswith("/file "):
            path = Document(typed.removeprefix("/file "))
            yield from PathCompleter(expanduser=True).get_completions(path, event)
        elif self.mentions and (found := self.mentions.complete(typed))[1]:
            yield from (Completion(path, -found[0]) for path in found[1])
        elif typed.startswith("/"):
            for name, about in self.commands.items():
                if name.startswith(typed) and name.isprintable():
                    yield Completion(name, -len(typed), display_meta=printable(one_line(about, 60)))

    def _may_complete(self) -> bool:
        """While this holds, there is room for a menu under the input."""
        typed = self._prompt.default_buffer.document.text_before_cursor
        return typed.startswith("/") or is_in_mention(typed)

    def _label(self) -> tuple[str, str, str]:
        """What stands above the input, a line end if anything does, and what stands before it."""
        status = click.style(printable(self._status), dim=True)
        usual = f"\n{status}\n{click.style('› ', fg='cyan', bold=True)}"
        unfinished = self._unfinished + "\n" if click.unstyle(self._unfinished) else ""
        return (unfinished + (self._question[0] if self._question else usual)).rpartition("\n")

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        keys.add("enter")(lambda event: self._enter(event.current_buffer))
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))

        keys.add("c-s")(lambda event: self._enter(event.current_buffer, "/now "))

        @keys.add("c-c")
        def interrupt(event: KeyPressEvent) -> None:
            if event.current_buffer.text:
                event.current_buffer.reset()
            else:
                self._messages.put_nowait(None)

        return keys

    def _enter(self, buffer: Buffer, command: str = "") -> None:
        text = buffer.text.strip()
        buffer.reset(append_to_history=self._question is None)
        if self._question is None:
            if text:
                self._messages.put_nowait(command + text)
        elif not self._question[1].done():
            self._question[1].set_result(text)

    async def _print(self) -> None:
        while True:
            await self._written.wait()
            self._written.clear()
            lines, newline, rest = (self._unfinished + self._unprinted).rpartition("\n")
            lines += newline
            # The unfinished line must fit on the screen, with room to type under it.
            size = self._prompt.output.get_size()
            if len(rest) > size.columns * size.rows // 2:
                lines, rest = f"{lines}{rest}\n", ""
            self._unprinted = ""
            if lines:
                async with in_terminal():
                    write_stdout(lines)
                    self._unfinished = rest
            else:
                self._unfinished = rest
                self._prompt.app.invalidate()
            self._printed.set()
            await asyncio.sleep(_FRAME_SECONDS)
