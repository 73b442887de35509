"""The choice between text and JSON for a session's stream."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import click

from acphub.cli.common import json_option, print_json
from acphub.cli.terminal.render import Renderer, write_stdout
from acphub.client.asks import Elicitation, PermissionRequest
from acphub.protocol.text import printable
from acphub.protocol.updates import UnknownUpdate

if TYPE_CHECKING:
    from acphub.client.streams import Item


def output_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the parameters `detail` and `as_json`."""
    for option in (
        json_option,
        click.option(
            "--answer", "detail", flag_value="answer", help="Only the turn's last message."
        ),
        click.option(
            "-v", "--verbose", "detail", flag_value="verbose", help="Cut no output or diff."
        ),
        click.option(
            "-q", "--quiet", "detail", flag_value="quiet", help="Only what the agent says."
        ),
    ):
        function = option(function)
    return function


class JsonPrinter:
    """Prints `sessionId` with an `update` or an `event`, one a line. Give it untyped updates."""

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def feed(self, batch: "Sequence[Item]") -> None:
        print_json(
            *(
                {"sessionId": self._session_id, "update": item.fields}
                if isinstance(item, UnknownUpdate)
                else {"sessionId": self._session_id, "event": item}
                for item in batch
                # A hub's `asked` event says the same.
                if not isinstance(item, PermissionRequest | Elicitation)
            )
        )

    def pause(self) -> None:
        pass


Printer: TypeAlias = Renderer | JsonPrinter


def printer_for(session_id: str, detail: str | None, as_json: bool) -> Printer:
    if detail == "answer":  # It keeps the open questions, and prints nothing.
        return Renderer(lambda _: None, colour=False, detail="quiet")
    return JsonPrinter(session_id) if as_json else Renderer.on_stdout(detail or "normal")


def print_answer(answer: str) -> None:
    write_stdout(answer and printable(answer) + "\n")
