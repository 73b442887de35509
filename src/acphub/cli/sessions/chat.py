"""The interactive chat behind `acphub attach`."""

import asyncio
import os
import shlex
from pathlib import Path

import click

from acphub.cli.common import explain, mark_seen
from acphub.cli.link_news import report_link
from acphub.cli.sessions import settings
from acphub.cli.sessions.attachments import attachments
from acphub.cli.sessions.show import last_lines
from acphub.cli.terminal import questions
from acphub.cli.terminal.chat_screen import Screen
from acphub.cli.terminal.mentions import Mentions
from acphub.cli.terminal.render import Renderer, wants_colour
from acphub.client.asks import Ask
from acphub.client.client import Client
from acphub.client.content import Content
from acphub.client.errors import Unreachable
from acphub.client.info import Info
from acphub.client.racing import first_of
from acphub.client.session import Session
from acphub.client.streams import Item
from acphub.protocol import events, updates
from acphub.protocol.jsonrpc import Json, RpcError
from acphub.protocol.text import one_line

_OWN_COMMANDS = {
    "/help": "List the keys and commands",
    "/now": "Give the rest of the line to the running turn",
    "/release": "Let held prompts run",
    "/file": "Attach a file or an image to the next prompt",
    "/set": "Show or change settings: /set mode=plan",
    "/detach": "Leave; the turn goes on",
}
_KEYS = {
    "Enter": "Send; during a turn the prompt waits in the queue",
    "Ctrl-S": "Send now, into the running turn",
    "Alt-Enter": "Start a new line",
    "Ctrl-C": "Clear the line, or cancel the turn",
    "Ctrl-D": "Leave; the turn goes on",
    "@PATH": "Point the agent to a file; Tab completes it",
}


async def chat(
    client: Client, info: Info, tail: int, detail: str | None, *, is_local: bool
) -> bool:
    """Until the person leaves. Returns whether anyone prompted the session meanwhile."""
    screen = Screen()
    if is_local and not info.row.peer:
        screen.mentions = Mentions(Path(info.row.cwd))
    if info.row.unread:
        await mark_seen(client, info.row.session_id)
    text, renderer, position = await last_lines(client, info, tail, detail)
    renderer.write = screen.write
    screen.write(text)
    for question in renderer.open_questions(colour=wants_colour()).values():
        if not _is_within(question, text):
            renderer.pause()
            screen.write("\n" + question)
    session = await client.load_session(info.row.session_id, position=position)
    talk = _Chat(client, session, await client.info(session.id), screen, renderer)
    await talk.run()
    return talk.was_prompted


def _is_within(question: str, text: str) -> bool:
    """In a conversation, the title of a question may be the heading of its tool call."""
    title, _, details = click.unstyle(question).removeprefix("? ").partition("\n")
    return all(part in click.unstyle(text) for part in (title, details))


def _paths(typed: str) -> list[Path]:
    """One path as completion leaves it, or any number as a shell would read them."""
    is_one = os.path.isfile(os.path.expanduser(typed))
    return [Path(os.path.expanduser(it)) for it in ([typed] if is_one else shlex.split(typed))]


class _Chat:
    def __init__(
        self, client: Client, session: Session, info: Info, screen: Screen, renderer: Renderer
    ) -> None:
        self.was_prompted = False
        self._client = client
        self._session = session
        self._screen = screen
        self._renderer = renderer
        self._heading = " · ".join(filter(None, [info.row.name or session.id[:8], info.row.agent]))
        self._is_running = info.row.status in ("running", "waiting")
        self._queued: set[str] = set()
        self._context = ""
        self._ended_turn: str | None = None
        self._attachments: list[Content] = []
        self._asks: asyncio.Queue[Ask] = asyncio.Queue()
        self._offer(info.available_commands or [])
        self._describe()

    async def run(self) -> None:
        report_link(self._say)
        jobs = (self._screen.run(), self._follow(), self._take_input(), self._put_questions())
        await first_of(*jobs)
        await self._mark_seen()

    async def _mark_seen(self) -> None:
        """Only once the person acts: a chat may be open all night with nobody at it."""
        turn, self._ended_turn = self._ended_turn, None
        if turn:
            await mark_seen(self._client, self._session.id, turn)

    async def _follow(self) -> None:
        async for batch in self._session.updates(events=True).batches():
            self._renderer.feed(batch)
            for item in batch:
                if not isinstance(item, updates.Chunk):
                    self._notice(item)
            self._describe()
            await self._screen.room()

    def _notice(self, item: Item) -> None:
        match item:
            case events.TurnQueued():
                self._queued.add(item.turn)
            case events.TurnWithdrawn() | events.TurnSteered():
                self._queued.discard(item.turn)
            case events.TurnStarted():
                self._queued.discard(item.turn)
                self._is_running = self.was_prompted = True
            case events.TurnEnded():
                self._ended_turn = item.turn
                self._is_running = False
            case updates.AvailableCommandsUpdate():
                self._offer(item.available_commands)
            case updates.UsageUpdate() if item.size:
                self._context = f"context {item.used / item.size:.0%}"
            case _ if isinstance(item, Ask):
                self._asks.put_nowait(item)

    def _offer(self, commands: list[Json]) -> None:
        theirs = {f"/{it.get('name')}": str(it.get("description")) for it in commands}
        self._screen.commands = theirs | _OWN_COMMANDS

    def _describe(self) -> None:
        facts = [
            self._heading,
            "working" if self._is_running else "idle",
            self._queued and f"{len(self._queued)} queued",
            self._attachments and "files attached",
            self._context,
            "Ctrl-S steers, Ctrl-C cancels, Ctrl-D detaches"
            if self._is_running
            else "Ctrl-D detaches, /help",
        ]
        self._screen.set_status(" · ".join(str(fact) for fact in facts if fact))

    async def _put_questions(self) -> None:
        while True:
            ask = await self._asks.get()
            if reason := await questions.settle(self._client, ask, self._screen.read_answer):
                try:
                    await self._client.deny(ask, reason=reason)
                except RpcError as error:
                    self._say(explain(error))

    async def _take_input(self) -> None:
        while (text := await self._screen.read_message()) != "/detach":
            try:
                await self._act(text)
                await self._mark_seen()
            except RpcError as error:
                self._say(explain(error))
            except (click.ClickException, Unreachable, ValueError) as error:
                self._say(str(error))
            self._describe()

    async def _act(self, text: str | None) -> None:
        """`text` is None for Ctrl-C."""
        if text is None:
            if self._is_running:
                await self._session.cancel()
            return
        word, _, rest = text.partition(" ")
        if text == "/help":
            listed = _KEYS | _OWN_COMMANDS | self._screen.commands
            lines = [f"  {name:<12} {one_line(about, 70)}" for name, about in listed.items()]
            self._say("\n".join(["Keys and commands", *lines]))
        elif word == "/file":
            self._attachments += attachments(_paths(rest))
        elif word == "/set":
            changes = settings.parse_assignments(shlex.split(rest))
            await settings.apply(self._client, self._session, {**changes})
            current = await settings.settings_of(self._client, self._session)
            self._say("\n".join(f"{it.id}={it.value}  ({', '.join(it.choices)})" for it in current))
        elif text == "/release":
            if not await self._session.resume():
                self._say("No prompt is held.")
        else:
            text = rest if (now := word == "/now" and bool(rest)) else text
            links = self._screen.mentions.links(text) if self._screen.mentions else []
            self.was_prompted = True
            await self._session.submit(text, *links, *self._attachments, now=now)
            self._attachments.clear()

    def _say(self, text: str) -> None:
        self._renderer.feed([events.Noted(text, "info")])
