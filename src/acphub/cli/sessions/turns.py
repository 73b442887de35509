"""`acphub wait`, `cancel` and `queue`."""

import click

from acphub.cli.common import (
    Exit,
    Failure,
    call,
    command,
    complete_sessions,
    connect,
    hub_option,
    json_option,
    note,
    pages,
    print_json,
    session_argument,
    session_info,
    timeout_option,
)
from acphub.cli.sessions.listing import print_rows
from acphub.cli.terminal import wording
from acphub.cli.terminal.table import print_table
from acphub.protocol.jsonrpc import Code, Json, RpcError
from acphub.system import timeouts


@command("acphub wait fix-login --timeout 600", "acphub wait --any a b c", "acphub wait")
@click.argument("sessions", metavar="[SESSION]...", nargs=-1, shell_complete=complete_sessions)
@click.option("--any/--all", "first", help="Until one has finished, or all (the default).")
@timeout_option
@hub_option
@json_option
async def wait(
    sessions: tuple[str, ...], first: bool, timeout: float | None, hub: str | None, as_json: bool
) -> None:
    """Wait until each SESSION has run all its prompts or needs a person. Default: the busy ones.

    Exits with 4 if one waits for an answer, 1 if a last turn failed or was cancelled or prompts are
    held, and 3 on a time-out.
    """
    async with connect(hub) as client:
        try:
            async with timeouts.timeout(timeout):
                rows = await client.wait(*sessions, first=first)
        except TimeoutError:
            message = f"Still running after {timeout:g} s. Wait again, or use `acphub cancel`."
            raise Failure(message, Exit.TIMED_OUT) from None
        waiting = [row for row in rows if row.status == "waiting"]
        asking = {ask.session_id for ask in await client.pending()} if waiting else set()
    if as_json:
        print_json(*rows)
    elif rows:
        print_rows(rows)
    else:
        note("No session is busy.")
    for row in waiting:
        if row.session_id in asking:
            message = f"{row.name or row.session_id} waits for an answer. See `acphub pending`."
            raise Failure(message, Exit.WAITING)
    for row in rows:
        name = row.name or row.session_id
        held = f" Prompts are held: see `acphub queue {name}`." * (row in waiting)
        if row.outcome == "failed" or row.status == "failed":
            raise Failure(f"A turn failed. See `acphub show {name} --tail 20`.{held}")
        if row.outcome == "cancelled" or held:
            cancelled = f" The last turn of {name} was cancelled." * (row.outcome == "cancelled")
            raise Failure(f"{cancelled}{held}".strip())


@command("acphub cancel fix-login", "acphub cancel fix-login --all")
@session_argument
@click.option("--all", "everything", is_flag=True, help="Withdraw the waiting prompts too.")
@hub_option
def cancel(session: str, everything: bool, hub: str | None) -> None:
    """Cancel SESSION's running turn. The next prompt in its queue then starts."""
    row = session_info(hub, session).row
    if everything:
        _withdraw_all(hub, row.session_id)
    if row.status in ("running", "waiting"):
        # A hub takes this as a request too, and so can say why it fails.
        call(hub, "session/cancel", {"sessionId": row.session_id})
    else:
        note("No turn is running.")


@command(
    "acphub queue fix-login",
    "acphub queue fix-login --withdraw 81c4",
    "acphub queue fix-login --resume",
)
@session_argument
@click.option("--withdraw", metavar="TURN", multiple=True, help="Take this prompt out, by prefix.")
@click.option("--clear", is_flag=True, help="Take all out.")
@click.option("--resume", is_flag=True, help="Let the held prompts run.")
@hub_option
@json_option
def queue(
    session: str,
    withdraw: tuple[str, ...],
    clear: bool,
    resume: bool,
    hub: str | None,
    as_json: bool,
) -> None:
    """List the prompts that wait in SESSION, or withdraw them.

    After a turn that failed, or `acphub stop`, they are held until you resume or clear them.
    """
    if clear and resume:
        raise click.UsageError("Give --resume or --clear, not both.")
    session_id = session_info(hub, session).row.session_id
    if clear:
        _withdraw_all(hub, session_id)
        return
    turns = _queued(hub, session_id)
    for turn in [_pick(turns, it) for it in withdraw]:
        _withdraw(hub, session_id, turn)
    if resume:
        resumed = call(hub, "_acphub/resume", {"sessionId": session_id})["turns"]
        note(f"Resumed {wording.counted(len(resumed), 'prompt')}." if resumed else "None is held.")
    elif withdraw:
        return
    elif as_json:
        print_json(*turns)
    elif turns:
        ids = wording.short_ids([turn["turn"] for turn in turns])
        rows = [
            [
                short,
                "held" if turn.get("held") else "queued",
                turn["by"],
                wording.ago(turn["at"]),
                turn["preview"],
            ]
            for short, turn in zip(ids, turns, strict=True)
        ]
        print_table(["TURN", "STATE", "BY", "SENT", "PROMPT"], rows)
    else:
        note("No prompt is waiting.")


def _queued(hub: str | None, session_id: str) -> list[Json]:
    found = pages(hub, "_acphub/queue", {"sessionId": session_id}, "turns", Json)
    return [turn for page in found for turn in page]


def _pick(turns: list[Json], prefix: str) -> Json:
    exact = [turn for turn in turns if turn["turn"] == prefix]
    matches = exact or [turn for turn in turns if prefix and turn["turn"].startswith(prefix)]
    if len(matches) != 1:
        raise Failure(
            f"{prefix!r} matches {wording.counted(len(matches), 'waiting prompt')}. "
            "List them with `acphub queue SESSION`; a running one takes `acphub cancel`."
        )
    return matches[0]


def _withdraw(hub: str | None, session_id: str, turn: Json) -> None:
    call(hub, "_acphub/withdraw", {"sessionId": session_id, "turn": turn["turn"]})
    note(f"Withdrew: {turn['preview']}")


def _withdraw_all(hub: str | None, session_id: str) -> None:
    for turn in _queued(hub, session_id):
        try:
            _withdraw(hub, session_id, turn)
        except RpcError as error:
            if error.code != Code.NOT_FOUND:
                raise
            note(f"No longer waiting: {turn['preview']}")
