"""What `search` and `usage` share: their filters, and saying that the index is behind."""

import os
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any, TypeVar

import click

from acphub.cli.common import complete_agents, complete_sessions, note
from acphub.cli.terminal.wording import counted
from acphub.protocol.history import MAX_WAIT_SECONDS, Behind
from acphub.protocol.jsonrpc import Json

F = TypeVar("F", bound=Callable[..., Any])

_AGO = re.compile(r"(\d+)([mhdw])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"today": 0, "yesterday": 1}

_OPTIONS = (
    click.option("--agent", metavar="NAME", shell_complete=complete_agents, help="Only its work."),
    click.option(
        "--folder",
        type=click.Path(file_okay=False, readable=False),
        help="Only sessions that ran in this folder or below it.",
    ),
    click.option(
        "--session", metavar="SESSION", shell_complete=complete_sessions, help="Only this session."
    ),
    click.option(
        "--since",
        metavar="WHEN",
        help="2026-10-01, 2026-10-01T14:30, today, yesterday, or an age: 90m, 12h, 7d, 2w.",
    ),
    click.option("--until", metavar="WHEN", help="As --since. A day counts to its end."),
    click.option("--wait", is_flag=True, help="First wait for the index to catch up."),
)


def scope_options(function: F) -> F:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def scope_params(options: Json, zone: tzinfo | None = None) -> Json:
    """The request's parameters for the values of `scope_options`. Dates are in `zone`."""
    folder = options["folder"]
    params = {
        "agent": options["agent"],
        "folder": folder and os.path.abspath(folder),
        "session": options["session"],
        "since": moment_of(options["since"], "--since", zone),
        "until": moment_of(options["until"], "--until", zone),
    }
    if None not in (params["since"], params["until"]) and params["since"] >= params["until"]:
        raise click.UsageError("--since is not before --until, so nothing can match.")
    if options["wait"]:
        params |= {"wait": MAX_WAIT_SECONDS, "waitFor": "everything"}
    return {name: value for name, value in params.items() if value is not None}


def moment_of(text: str | None, option: str, zone: tzinfo | None) -> int | None:
    if text is None:
        return None
    try:
        if ago := _AGO.fullmatch(text):
            moment = datetime.now(zone) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        elif text in _DAYS_AGO or len(text) <= len("2026-10-01"):
            day = (
                datetime.now(zone).date() - timedelta(_DAYS_AGO[text])
                if text in _DAYS_AGO
                else date.fromisoformat(text)
            )
            moment = datetime.combine(day + timedelta(option == "--until"), time.min, zone)
        else:
            moment = datetime.fromisoformat(text)
            moment = moment.replace(tzinfo=moment.tzinfo or zone)
        return max(int(moment.timestamp() * 1000), 0)
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is not a time. Write 2026-10-01, 2026-10-01T14:30, today, yesterday, "
            "or an age in minutes, hours, days or weeks: 90m, 12h, 7d, 2w.",
            param_hint=option,
        ) from None


def note_behind(behind: Behind, missing: str) -> None:
    """`missing` names what the result may lack."""
    sessions = counted(behind.sessions, "session")
    note(
        behind.problem
        or f"Still indexing {sessions} ({behind.percent}% done), so {missing} may be missing. "
        "Add --wait to wait for it."
    )
