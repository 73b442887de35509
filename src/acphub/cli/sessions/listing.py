"""`acphub ls` and `info`."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import get_args

import click
import msgspec

from acphub.cli.common import (
    Failure,
    call,
    command,
    complete_agents,
    complete_sessions,
    hub_option,
    json_option,
    note,
    pages,
    print_json,
    session_argument,
    session_info,
)
from acphub.cli.terminal import wording
from acphub.cli.terminal.table import print_fields, print_table
from acphub.protocol.history import MAX_WAIT_SECONDS, SEARCH, Hits
from acphub.protocol.jsonrpc import Json, decode_params
from acphub.protocol.rows import Row, SessionInfo, Status

_LATEST = 20
_ROWS_AT_ONCE = 1000
_OFTEN_EMPTY = ("NAME", "COST", "CHANGES", "BRANCH")
_MAY_BE_CUT = ("PROJECT", "FOLDER", "BRANCH", "TITLE")


@command(
    "acphub ls",
    "acphub ls --watch --by-project",
    "acphub ls --status waiting",
    "acphub ls --all --json | jq .title",
)
@click.option("-a", "--all", "everything", is_flag=True, help="Every session, archived ones too.")
@click.option("-n", "--limit", type=click.IntRange(1), default=_LATEST, help="This many. [20]")
@click.option("--agent", metavar="NAME", shell_complete=complete_agents, help="Of this agent.")
@click.option("--status", type=click.Choice(get_args(Status)), help="In this state.")
@click.option("--cwd", type=click.Path(), metavar="FOLDER", help="In this folder or below it.")
@click.option("--touched", type=click.Path(), help="That changed this file, or one in this folder.")
@click.option("--parent", metavar="SESSION", shell_complete=complete_sessions, help="Subagents.")
@click.option("--unread", is_flag=True, help="Whose last turn nobody has seen end.")
@click.option("--archived", is_flag=True, help="That are archived.")
@click.option("--by-project", is_flag=True, help="Group them by project.")
@click.option("-w", "--watch", is_flag=True, help="Keep the list current, until Ctrl-C.")
@hub_option
@json_option
def ls(
    everything: bool,
    limit: int,
    agent: str | None,
    status: str | None,
    cwd: str | None,
    touched: str | None,
    parent: str | None,
    unread: bool,
    archived: bool,
    by_project: bool,
    watch: bool,
    hub: str | None,
    as_json: bool,
) -> object:
    """List the latest sessions, newest first. ● marks one whose end nobody has seen."""
    if watch and everything:
        raise click.UsageError("--watch shows the latest. Give --limit in place of --all.")
    filters: Json = {"agent": agent, "status": status, "limit": None if everything else limit}
    filters |= {"subfolders": True, "priced": True, "unread": unread}
    filters["archived"] = "only" if archived else "include" if everything else None
    if touched is not None:
        filters |= {"touched": os.path.abspath(touched), "wait": 0}
        _await_index(hub)
    if parent:
        filters["parent"] = session_info(hub, parent).row.session_id
    params = {"cwd": cwd and os.path.abspath(cwd), "_meta": {"acphub": filters}}
    if watch:
        from acphub.cli.sessions import live_list  # It imports asyncio.

        return live_list.watch(hub, params, partial(print_rows, by_project=by_project), as_json)
    parts = _listed(hub, params, sys.maxsize if everything else limit)
    if by_project:
        parts = filter(None, [_grouped([row for part in parts for row in part])])
    widths: list[int] = []
    count = 0
    for rows in parts:
        count += len(rows)
        if as_json:
            print_json(*rows)
        else:
            widths = print_rows(rows, widths, by_project=by_project)
    if widths:
        if count == limit and not everything and sys.stdout.isatty():
            note(f"The latest {limit}. `acphub ls --all` lists every session.")
    elif not as_json and (agent or status or cwd or touched or parent or unread or archived):
        note("No session matches. `acphub ls` lists the latest.")
    elif not as_json:
        note('No sessions yet. Start one with `acphub run "..."`, or try `acphub import`.')
    return None


def _listed(hub: str | None, params: Json, left: int) -> Iterator[list[Row]]:
    for page in pages(hub, "session/list", params, "sessions", msgspec.Raw):
        for start in range(0, min(len(page), left), _ROWS_AT_ONCE):
            part = page[start : start + min(_ROWS_AT_ONCE, left)]
            left -= len(part)
            yield [Row.of(decode_params(raw, SessionInfo)) for raw in part]
        if not left:
            return


def _grouped(rows: list[Row]) -> list[Row]:
    """Each project's rows together, where its first one was."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(_project(row), []).append(row)
    return [row for group in groups.values() for row in group]


def _project(row: Row) -> str:
    return wording.folder(row.project or row.cwd) + (f" @{row.peer}" if row.peer else "")


def _await_index(hub: str | None) -> None:
    """A list that lacks some sessions would look complete, so this waits however long it takes."""
    params = {"query": "", "waitFor": "everything"}
    if behind := call(hub, SEARCH, params, Hits).behind:
        note(f"Waiting for the index, which is {behind.percent}% done.")
        if behind := call(hub, SEARCH, params | {"wait": MAX_WAIT_SECONDS}, Hits).behind:
            raise Failure(behind.problem or "The index is still being made. Try again later.")


def print_rows(
    rows: list[Row], above: Sequence[int] = (), *, by_project: bool = False
) -> list[int]:
    """`above` and the result are as for `print_table`."""
    rows = _grouped(rows) if by_project else rows
    ids = [row.session_id for row in rows]
    columns = {
        "ID": wording.short_ids(ids) if sys.stdout.isatty() else ids,
        "NAME": [row.name or "" for row in rows],
        "STATUS": list(map(wording.status, rows)),
        "AGENT": [row.agent or "" for row in rows],
        "UPDATED": [wording.ago(row.updated_at) or "" for row in rows],
        "COST": [wording.dollars(row.cost, row.unpriced or 0) for row in rows],
        "CHANGES": [str(row.changes) if row.changes and row.changes.files else "" for row in rows],
        "FOLDER": list(map(_place, rows)),
        "TITLE": [row.title or "" for row in rows],
    }
    if by_project:
        projects = pairwise(["", *map(_project, rows)])
        columns = {"PROJECT": [this * (this != last) for last, this in projects]} | columns
        del columns["FOLDER"]
        columns |= {"BRANCH": [row.branch or "" for row in rows], "TITLE": columns.pop("TITLE")}
    if sys.stdout.isatty() and not above and len(rows) < _ROWS_AT_ONCE:  # No more rows follow.
        columns = {k: v for k, v in columns.items() if k not in _OFTEN_EMPTY or any(v)}
    lines = zip(*columns.values(), strict=True)
    shrink = [index for index, name in enumerate(columns) if name in _MAY_BE_CUT]
    return print_table(list(columns), lines, shrink=shrink, right=["COST"], above=above)


def _place(row: Row) -> str:
    return wording.folder(row.project or row.cwd) + (f" ({row.branch})" if row.branch else "")


@command("acphub info fix-login", "acphub info 3f2a --json")
@session_argument
@hub_option
@json_option
def info(session: str, hub: str | None, as_json: bool) -> None:
    """Describe SESSION: an id, a unique prefix of one, or a name."""
    found = session_info(hub, session, priced=True)
    row = found.row
    if as_json:
        state = msgspec.to_builtins(found)
        print_json(state.pop("row") | state)
        return
    options = [(it["id"], it.get("currentValue")) for it in found.config_options or []]
    settings = {"mode": (found.modes or {}).get("currentModeId"), **dict(options)}
    print_fields(
        [
            ("id", row.session_id),
            ("name", row.name),
            ("title", row.title),
            ("status", wording.status(row)),
            ("agent", f"{row.agent} (pid {found.agent_pid})" if found.agent_pid else row.agent),
            ("peer", row.peer),
            ("parent", row.parent),
            ("started by", row.started_by or None),
            ("archived", "yes" if row.archived else None),
            ("folder", row.cwd),
            ("project", row.branch and row.project),
            ("branch", row.branch),
            ("changes", row.changes and str(row.changes)),
            ("created", row.created_at and f"{row.created_at} ({wording.ago(row.created_at)})"),
            ("updated", row.updated_at and f"{row.updated_at} ({wording.ago(row.updated_at)})"),
            ("policy", found.policy),
            *settings.items(),
            ("tool calls", f"{row.tool_calls:,}"),
            ("tokens", wording.token_counts(row.tokens)),
            ("cost", wording.dollars(row.cost, row.unpriced or 0)),
            ("journal", f"{found.position:,} entries, {found.size:,} bytes"),
            ("resume", found.resume_command),
        ]
    )
