"""What commands share: options, errors, exit codes and the way to the hub."""

import errno
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import IO, TYPE_CHECKING, Any, TypeVar, cast, overload

import click
import msgspec

from acphub.client import local
from acphub.client.errors import Unreachable
from acphub.client.paging import split_page
from acphub.home import Home
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.protocol.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from acphub.client.client import Client
    from acphub.client.info import Info

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    TIMED_OUT = 3
    WAITING = 4


class Failure(click.ClickException):
    """Ends the command. The message names the cause and says what to do next."""

    def __init__(self, message: str, code: Exit = Exit.FAILED) -> None:
        super().__init__(printable(message))
        self.exit_code = int(code)  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        label = click.style("Error: ", fg="red") if self.exit_code == Exit.FAILED else ""
        click.echo(label + self.message, file, err=True)


class Command(click.Command):
    """A command that may be a coroutine, and that reports the hub's errors as failures."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            if inspect.iscoroutine(result):
                import asyncio

                return asyncio.run(result)
            return result
        except RpcError as error:
            code = Exit.USAGE if error.reason == "unknown_policy" else Exit.FAILED
            raise Failure(explain(error), code) from error
        except Unreachable as error:
            raise Failure(str(error)) from error
        except UnicodeEncodeError as error:
            raise Failure(
                f"Cannot write {error.object[:80]!a} as {error.encoding}. "
                "Use UTF-8 for arguments, paths and the terminal."
            ) from error
        except OSError as error:
            if error.errno in (None, errno.EPIPE):  # click ends quietly on a closed pipe.
                raise
            _drop_unwritable_output()
            place = f"Cannot use {error.filename}: " if error.filename else ""
            raise Failure(f"{place}{error.strerror}. Correct that, and try again.") from error


class Group(Command, click.Group):
    """A command that has commands of its own."""


def _drop_unwritable_output() -> None:
    """Else Python tries it again at exit, complains, and replaces the exit code."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()


def explain(error: RpcError) -> str:
    """An error response in words, with the next step where the server names none."""
    details = error.data.get("details") if isinstance(error.data, dict) else error.data
    message = f"{error.message}: {details}" if isinstance(details, str) else error.message
    if error.reason == "context_lost":
        return f"{message}\nWith `acphub send`, add --from-summary."
    if error.code == Code.METHOD_NOT_FOUND:
        return f"{message}\nThe agent or server cannot do this. `acphub agents` lists others."
    return message


def examples(*lines: str) -> str:
    """The end of a command's `--help`."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def command(*lines: str, name: str | None = None) -> Callable[[Callable[..., Any]], Command]:
    """Make a function or a coroutine function a command. `lines` are its examples."""
    return click.command(name, cls=Command, epilog=examples(*lines))


def completer(name: str) -> Callable[[click.Context, click.Parameter, str], "list[CompletionItem]"]:
    """The function `name` of the candidates module, which is imported on the first Tab."""

    def complete(ctx: click.Context, _: click.Parameter, start: str) -> "list[CompletionItem]":
        from acphub.cli import candidates

        return cast("list[CompletionItem]", getattr(candidates, name)(ctx, start))

    return complete


hub_option = click.option(
    "--hub",
    metavar="URL",
    envvar="ACPHUB_URL",
    help="Another hub: ws://, wss://, http://, https:// or ssh://. Its token is $ACPHUB_TOKEN.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Exit with 3 after this long. Turns go on.",
)
complete_sessions = completer("sessions")
complete_agents = completer("agents")
session_argument = click.argument("session", shell_complete=complete_sessions)
sessions_argument = click.argument(
    "sessions", metavar="SESSION...", nargs=-1, required=True, shell_complete=complete_sessions
)


def print_json(*values: object) -> None:
    """Print each value on a line of its own."""
    sys.stdout.buffer.write(b"".join([_encode(value) + b"\n" for value in values]))
    sys.stdout.buffer.flush()


def note(text: str) -> None:
    """Tell the person something on stderr, which keeps stdout for results."""
    click.secho(printable(text), dim=True, err=True)


def connect(hub: str | None, **options: Any) -> "Client":
    """The async client for `--hub`, to be used with `async with`."""
    from acphub.cli.link_news import report_link
    from acphub.client.client import connect

    report_link(note)
    return connect(hub, **_client_options() | options)


async def mark_seen(client: "Client", session_id: str, turn: str | None = None) -> None:
    """Where that may be done: not with a read-only token, nor while a peer is away."""
    if client.is_hub:
        with suppress(RpcError):
            await client.request("_acphub/seen", {"sessionId": session_id, "turn": turn})


def _client_options() -> Json:
    return {"token": os.environ.get("ACPHUB_TOKEN"), "label": "cli", "asks": False}


@overload
def call(hub: str | None, method: str, params: Json) -> Json: ...
@overload
def call(hub: str | None, method: str, params: Json, kind: type[T]) -> T: ...
def call(hub: str | None, method: str, params: Json, kind: Any = Json) -> Any:
    """Make one blocking request. For the local hub this imports next to nothing."""
    if not hub:
        return local.exchange(local.connect_or_start(Home.find()), method, params, kind)
    from acphub.client import blocking

    ctx = click.get_current_context()
    if hub not in ctx.meta:
        ctx.meta[hub] = ctx.with_resource(blocking.connect(hub, reconnect=0, **_client_options()))
    client: blocking.Client = ctx.meta[hub]
    return client.request(method, params, kind)


def pages(hub: str | None, method: str, params: Json, key: str, kind: type[T]) -> Iterator[list[T]]:
    """The list under `key` in each page of a reply, following `nextCursor`."""
    following: Json | None = params
    while following is not None:
        reply = call(hub, method, following, dict[str, msgspec.Raw])
        items, following = split_page(reply, params, key, kind)
        del reply  # It may have 14 MiB.
        yield items


def session_info(hub: str | None, session: str, **more: object) -> "Info":
    """What the hub knows of the session that `session` names."""
    from acphub.client.info import InfoReply

    return call(hub, "_acphub/info", {"session": session} | more, InfoReply).info()
