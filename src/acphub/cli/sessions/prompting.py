"""`acphub run` and `send`."""

import asyncio
import math
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from acphub.cli.common import (
    Exit,
    Failure,
    command,
    complete_agents,
    connect,
    hub_option,
    mark_seen,
    note,
    print_json,
    session_argument,
    timeout_option,
)
from acphub.cli.sessions import settings
from acphub.cli.sessions.attachments import attachments
from acphub.cli.terminal import questions
from acphub.cli.terminal.output import Printer, output_options, print_answer, printer_for
from acphub.cli.terminal.render import Renderer
from acphub.client.asks import Ask, Elicitation, PermissionRequest
from acphub.client.client import Client
from acphub.client.content import Content
from acphub.client.racing import first_of
from acphub.client.session import Session
from acphub.client.streams import Turn
from acphub.protocol.events import TurnEnded, TurnQueued, TurnStarted, TurnSteered
from acphub.protocol.jsonrpc import RpcError
from acphub.protocol.limits import MAX_LINE_BYTES, MIB
from acphub.protocol.rows import Policy
from acphub.protocol.text import one_line, printable
from acphub.system import timeouts

_NOTABLE = frozenset(
    {PermissionRequest, Elicitation, TurnQueued, TurnStarted, TurnSteered, TurnEnded}
)


@dataclass(slots=True)
class TurnOptions:
    prompt: tuple[str, ...]
    files: tuple[Path, ...]
    detach: bool
    stay: bool
    timeout: float | None
    detail: str | None
    as_json: bool
    hub: str | None
    from_summary: bool = False
    now: bool = False

    def __post_init__(self) -> None:
        if self.detach and self.detail == "answer":
            raise click.UsageError("--detach does not wait for an answer. Use `show --answer`.")

    @property
    def wants_chat(self) -> bool:
        is_scripted = self.detach or self.as_json or self.timeout or self.detail == "answer"
        return not (self.prompt or self.files or is_scripted) and os.isatty(0) and os.isatty(1)


def turn_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        hub_option,
        output_options,
        timeout_option,
        click.option(
            "--stay",
            is_flag=True,
            help="With no terminal to ask on, wait for another client's answer. Else: exit 4.",
        ),
        click.option("-d", "--detach", is_flag=True, help="Print the session's id; do not wait."),
        click.option(
            "-f",
            "--file",
            "--image",
            "files",
            multiple=True,
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="Attach a file or an image. Repeat for more.",
        ),
        click.argument("prompt", nargs=-1),
    ):
        function = option(function)
    return function


@command(
    'acphub run --agent demo "Fix the failing test"',
    'acphub run --name login --detach --policy allow-reads "Why is login slow?"',
    'acphub run --model opus --set effort=high "Plan the migration"',
    'git diff | acphub run --quiet "Review this:" -',
    'acphub run --image screenshot.png "What is wrong here?"',
)
@click.option(
    "--agent", metavar="NAME", shell_complete=complete_agents, help="See `acphub agents`."
)
@click.option("--name", help="A name to use in place of the session's id.")
@click.option("--cwd", default=".", metavar="FOLDER", help="Where the agent works. [here]")
@click.option("--on", "peer", metavar="PEER", help="Run on this machine of the fleet.")
@click.option("--worktree", is_flag=True, help="Work in a git worktree and branch of its own.")
@settings.mode_option
@settings.model_option
@settings.set_option
@settings.policy_option
@turn_options
async def run(
    agent: str | None,
    name: str | None,
    cwd: str,
    peer: str | None,
    worktree: bool,
    mode: str | None,
    model: str | None,
    assignments: dict[str, str],
    policy: Policy | None,
    **turn: Any,
) -> None:
    """Start a session and stream one turn. In place of `-`, stdin is read.

    Without PROMPT it opens a chat on a terminal, and else reads stdin. Ctrl-C cancels the turn.
    The session stays, for `acphub send` and `acphub attach`.
    """
    options = TurnOptions(**turn)
    content = [] if options.wants_chat else content_of(options)
    patience = {"reconnect": math.inf} if options.wants_chat else {}
    async with connect(options.hub, asks=not options.detach, **patience) as client:
        if options.wants_chat and not client.is_hub:
            raise click.UsageError("Give a PROMPT. Only a hub can hold a chat.")
        session = await client.new_session(
            cwd, agent=agent, name=name, policy=policy, peer=peer, worktree=worktree
        )
        try:
            await settings.apply(client, session, {"model": model, "mode": mode} | assignments)
        except (Failure, RpcError):
            if client.is_hub:
                # It is empty, and would keep the name from the next try.
                await session.delete(force=worktree)
            raise
        if options.wants_chat:
            await _chat(client, session, name, options)
            return
        if client.is_hub and not options.as_json and not options.detach and sys.stderr.isatty():
            note(f"Session {name or session.id}\n")
        await Conversation(client, session, name or session.id, options).say(content)


@command(
    'acphub send fix-login "Now add a test"',
    'acphub send fix-login --detach "Then update the docs"',
    'acphub send fix-login --now "Stop, the bug is in auth.py"',
)
@session_argument
@click.option(
    "--now",
    is_flag=True,
    help="Give it to the running turn. If the agent cannot take it, that turn is cancelled.",
)
@click.option(
    "--from-summary",
    is_flag=True,
    help="If the agent has lost its context, go on from a summary of the journal.",
)
@turn_options
async def send(session: str, **turn: Any) -> None:
    """Prompt SESSION and stream the turn. While another turn runs, the prompt waits in a queue."""
    options = TurnOptions(**turn)
    content = content_of(options)
    async with connect(options.hub, asks=not options.detach) as client:
        found = await client.load_session(session)
        await Conversation(client, found, session, options).say(content)


async def _chat(client: Client, session: Session, name: str | None, options: TurnOptions) -> None:
    from acphub.cli.sessions.chat import chat  # It imports prompt_toolkit.

    info = await client.info(session.id)
    if await chat(client, info, 0, options.detail, is_local=not options.hub) or name:
        note(f"Detached. `acphub attach {name or session.id}` comes back.")
    else:
        await session.delete()  # Nothing was said, and nothing names it.


def content_of(options: TurnOptions) -> list[Content]:
    words = list(options.prompt) or ([] if sys.stdin is None or sys.stdin.isatty() else ["-"])
    if "-" in words:
        data = sys.stdin.buffer.read(MAX_LINE_BYTES + 1) if sys.stdin else b""
        if len(data) > MAX_LINE_BYTES:
            raise Failure(
                f"Stdin is over the limit of {MAX_LINE_BYTES // MIB} MiB for a prompt. "
                "Save it to a file and name that in the prompt."
            )
        if b"\0" in data:
            raise Failure("Stdin is not UTF-8 text. Convert it, or attach it with --file.")
        place = words.index("-")
        piped = data.decode("utf-8-sig", errors="replace").rstrip()
        words = [
            "\n".join(filter(None, [" ".join(words[:place]), piped, " ".join(words[place + 1 :])]))
        ]
    text = " ".join(words)
    text.encode()  # Refuses arguments in another encoding before a session is made.
    if not text.strip() and not options.files:
        raise click.UsageError("Give a PROMPT, as an argument or on stdin.")
    return [text] * bool(text.strip()) + attachments(options.files)


class Conversation:
    """One prompt, followed to its end."""

    def __init__(self, client: Client, session: Session, name: str, options: TurnOptions) -> None:
        self._client = client
        self._session = session
        self._name = name
        self._options = options
        #: The prompt's turn, then one for each reason that was typed at a question.
        self._turns: list[Turn] = []
        self._can_ask = not options.as_json and questions.has_terminal()

    async def say(self, content: list[Content]) -> None:
        options = self._options
        if options.detach:
            turn_id = await self._session.submit(
                *content, now=options.now, from_summary=options.from_summary
            )
            if options.as_json:
                print_json({"sessionId": self._session.id, "turn": turn_id})
            else:
                click.echo(printable(self._session.id))
            return
        try:
            await self._follow(content, options.from_summary)
        except RpcError as error:
            if error.reason != "context_lost" or not self._can_ask:
                raise
            note(error.message)
            if not await questions.confirm("Go on from a summary?", questions.read_terminal):
                raise click.exceptions.Exit(Exit.FAILED) from None
            await self._follow(content, True)

    async def _follow(self, content: list[Content], from_summary: bool) -> None:
        options = self._options
        turn = self._session.prompt(
            *content,
            now=options.now,
            from_summary=from_summary,
            events=True,
            untyped=options.as_json,
        )
        self._turns = [turn]
        printer = printer_for(self._session.id, options.detail, options.as_json)
        if isinstance(printer, Renderer):
            printer.shows_errors = False
        interrupted = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, interrupted.set)
        try:
            with printer:
                async with timeouts.timeout(options.timeout):
                    await first_of(self._print_all(printer), self._cancel_on(interrupted, printer))
        except TimeoutError:
            message = f"Still running after {options.timeout:g} s. {self._going_on()}"
            raise Failure(message, Exit.TIMED_OUT) from None
        finally:
            loop.remove_signal_handler(signal.SIGINT)
        turn = self._turns[-1]
        if options.as_json:
            last = {"sessionId": self._session.id, "turn": turn.id, "answer": turn.answer}
            print_json(last | (turn.response or {}))
        elif options.detail == "answer":
            print_answer(next((it.answer for it in reversed(self._turns) if it.answer), ""))
        if interrupted.is_set():
            raise click.exceptions.Exit(Exit.FAILED)
        advice = f" `acphub send {self._name} ...` goes on." * self._client.is_hub
        if isinstance(printer, Renderer) and printer.ending and printer.ending.at_denial:
            if turn.stop_reason != "end_turn":
                raise Failure(f"The agent stopped at a denial.{advice}")
            note(f"The agent stopped at a denial.{advice}")
        if turn.stop_reason not in ("end_turn", None):
            raise Failure(f"The turn ended early: {turn.stop_reason}.{advice}")

    async def _cancel_on(self, interrupted: asyncio.Event, printer: Printer) -> None:
        await interrupted.wait()
        asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)
        printer.pause()
        note("Cancelling. Ctrl-C again leaves without waiting.")
        for turn in reversed(self._turns):
            await turn.cancel()
        await asyncio.Future()  # The turn's end ends this.

    async def _print_all(self, printer: Printer) -> None:
        index = 0
        while index < len(self._turns):
            try:
                await self._print(self._turns[index], printer)
                index += 1
            except RpcError as error:
                if error.reason != "answered":
                    raise
                note(error.message)
                del self._turns[index]

    async def _print(self, turn: Turn, printer: Printer) -> None:
        asks: list[Ask] = []
        # A question from before is in the way only if its turn still runs.
        has_place = not self._client.is_hub
        async for batch in turn.batches():
            printer.feed(batch)
            if _NOTABLE.isdisjoint(map(type, batch)):
                continue
            for item in batch:
                if isinstance(item, Ask):
                    asks.append(item)
                elif isinstance(item, TurnQueued | TurnStarted | TurnSteered):
                    has_place |= (is_own := item.turn == turn.id)
                    if isinstance(item, TurnStarted):
                        asks.clear()
                    elif is_own and isinstance(item, TurnQueued):
                        note("Another turn is running. This prompt waits in the queue.")
                elif isinstance(item, TurnEnded) and self._can_ask:
                    await mark_seen(self._client, self._session.id, item.turn)
            while asks and has_place:
                printer.pause()
                await self._ask(asks.pop(0), printer)

    async def _ask(self, ask: Ask, printer: Printer) -> None:
        if self._can_ask and isinstance(printer, Renderer):
            # Nobody may answer what they have not been shown.
            if not sys.stdout.isatty() or self._options.detail == "answer":
                question = printer.open_questions(colour=False).get(str(ask.id))
                click.echo(question, nl=False, err=True)
            with suppress(EOFError):
                if reason := await questions.settle(self._client, ask, questions.read_terminal):
                    self._turns.append(self._session.prompt(reason, denies=ask, events=True))
                return
        if not self._client.is_hub:
            raise Failure(
                "The agent asks for a permission. Use a terminal, or --policy.", Exit.WAITING
            )
        if not self._options.stay:
            raise Failure(
                f"The turn waits for an answer: {one_line(ask.title, 200)}\n"
                f"Run `acphub allow {self._name}` or `acphub deny {self._name}`, "
                f"then `acphub wait {self._name}`.",
                Exit.WAITING,
            )

    def _going_on(self) -> str:
        if not self._client.is_hub:
            return "Give it a longer --timeout."
        return (
            f"The turn goes on: see `acphub attach {self._name}` or `acphub cancel {self._name}`."
        )
