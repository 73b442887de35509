"""`acphub pending`, `allow` and `deny`."""

import click

from acphub.cli.common import (
    Exit,
    Failure,
    command,
    complete_sessions,
    connect,
    hub_option,
    json_option,
    note,
    pages,
    print_json,
    session_info,
)
from acphub.cli.sessions.settings import parse_assignments
from acphub.cli.terminal import wording
from acphub.cli.terminal.questions import fields_of, filled
from acphub.cli.terminal.render import Renderer
from acphub.client.asks import Ask, Elicitation, PendingAsk, approval, denial
from acphub.client.client import Client
from acphub.protocol.jsonrpc import Json
from acphub.protocol.permissions import ends_turn, selected
from acphub.protocol.text import one_line, printable

target_argument = click.argument(
    "target", metavar="[SESSION|REQUEST]", required=False, shell_complete=complete_sessions
)
all_option = click.option("--all", "everything", is_flag=True, help="Every request that matches.")


@command("acphub pending", "acphub pending fix-login --json")
@click.argument("session", required=False, shell_complete=complete_sessions)
@hub_option
@json_option
def pending(session: str | None, hub: str | None, as_json: bool) -> None:
    """Show the permission requests and questions that wait for a person."""
    params = {"sessionId": session_info(hub, session).row.session_id} if session else {}
    found = [
        it for page in pages(hub, "_acphub/pending", params, "asks", PendingAsk) for it in page
    ]
    if as_json:
        print_json(*found)
        return
    for waiting in found:
        row = session_info(hub, waiting.session_id).row if waiting.session_id else None
        place = f" in {row.name or row.session_id}" if row else ""
        click.secho(printable(f"{waiting.ask}{place}, {wording.ago(waiting.at)}"), dim=True)
        ask = waiting.typed()
        with Renderer.on_stdout() as renderer:
            renderer.feed([ask])
        if isinstance(ask, Elicitation):
            offer = f"  fields: {', '.join(fields_of(ask)) or 'none'}"
        else:
            offer = f"  options: {', '.join(f'{it.option_id} ({it.name})' for it in ask.options)}"
        click.secho(printable(offer) + "\n", dim=True)
    advice = "Answer with `acphub allow` or `acphub deny`, naming the session or the request."
    note(advice if found else "Nothing waits for an answer.")


@command(
    "acphub allow fix-login",
    "acphub allow fix-login --always",
    "acphub allow fix-login --field branch=main",
)
@target_argument
@click.option("--always", is_flag=True, help="And its like from now on, if the agent offers that.")
@click.option("--option", metavar="ID", help="Pick this one of the agent's options.")
@click.option("--field", "fields", metavar="NAME=VALUE", multiple=True, help="Fill in a form.")
@all_option
@hub_option
async def allow(
    target: str | None,
    always: bool,
    option: str | None,
    fields: tuple[str, ...],
    everything: bool,
    hub: str | None,
) -> None:
    """Allow the request that waits in a session. If only one waits anywhere, it needs no name."""
    given = parse_assignments(fields)
    async with connect(hub) as client:
        for ask in await _find(client, target, everything):
            try:
                result = selected(option) if option else _approval(ask, always, given)
                verb = f"Chose {option}" if option else "Allowed"
                _report(ask, await client.answer(ask, result), verb, everything)
            except ValueError as error:
                advice = (
                    "Use --field NAME=VALUE" if isinstance(ask, Elicitation) else "Use --option"
                )
                raise Failure(f"{error} {advice}; see `acphub pending`.", Exit.USAGE) from None


def _approval(ask: Ask, always: bool, given: dict[str, str]) -> Json:
    if not isinstance(ask, Elicitation) or ask.url:
        return approval(ask, always=always)
    content: Json = {}
    for name, text in (dict.fromkeys(fields_of(ask), "") | given).items():
        content |= filled(ask, name, text)
    return approval(ask, content=content)


@command(
    "acphub deny fix-login",
    'acphub deny fix-login -m "Use the staging database"',
    "acphub deny --all",
)
@target_argument
@click.option("-m", "--message", "reason", default="", metavar="TEXT", help="Tell the agent why.")
@click.option("--always", is_flag=True, help="And its like from now on, if the agent offers that.")
@all_option
@hub_option
async def deny(
    target: str | None, reason: str, always: bool, everything: bool, hub: str | None
) -> None:
    """Deny the request that waits in a session.

    Claude and Gemini CLI go on without it. Codex and OpenCode end the turn, unless you say why.
    """
    if reason and always:
        raise click.UsageError("--message does not go with --always.")
    async with connect(hub) as client:
        for ask in await _find(client, target, everything):
            if reason and not ask.session_id:
                raise Failure("This question belongs to no session, so it takes no --message.")
            _report(ask, await client.deny(ask, always=always, reason=reason), "Denied", everything)
            if ends_turn(ask.params, denial(ask, always=always)):
                following = "Your reason starts the next." if reason else "`acphub send` goes on."
                note(f"That ends the agent's turn. {following}")


async def _find(client: Client, target: str | None, everything: bool) -> list[Ask]:
    asks = await client.pending()
    if target is not None:  # An empty shell variable must not stand for any request.
        asks = [ask for ask in asks if ask.id == target] or await client.pending(target)
    if not asks and not everything:
        raise Failure("Nothing waits for an answer there. See `acphub pending`.")
    if len(asks) > 1 and not everything:
        listed = "".join(f"\n  {ask.id}  {one_line(ask.title, 70)}" for ask in asks[:20])
        raise Failure(f"{len(asks)} requests wait. Name one, or add --all:{listed}", Exit.USAGE)
    return asks


def _report(ask: Ask, is_taken: bool, verb: str, everything: bool) -> None:
    if not (is_taken or everything):
        raise Failure("Another client answered first. `acphub show SESSION` says how.")
    note(f"{verb if is_taken else 'Settled meanwhile'}: {one_line(ask.title, 200)}")
