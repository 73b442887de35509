"""`acphub search`."""

import time
from collections.abc import Iterator
from typing import Any, get_args

import click

from acphub.cli.common import call, command, hub_option, json_option, note, print_json
from acphub.cli.history.filters import note_behind, scope_options, scope_params
from acphub.cli.terminal.wording import folder
from acphub.protocol.history import SEARCH, Hit, Hits, Kind
from acphub.protocol.jsonrpc import Json
from acphub.protocol.text import one_line, printable

_PAGE_HITS = 200


@command(
    "acphub search flaky websocket test",
    "acphub search '\"connection refused\"' --in output --since 7d",
    "acphub search src/hub/session.py --folder . --agent codex",
    "acphub search --json -- --force-with-lease",
)
@click.argument("words", metavar="TEXT...", nargs=-1, required=True)
@click.option(
    "--in",
    "kinds",
    type=click.Choice(get_args(Kind)),
    multiple=True,
    help="Where to look. Repeat it for more; the default is all.",
)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    default=20,
    metavar="N",
    help="How many hits: 20, or 0 for all.",
)
@scope_options
@hub_option
@json_option
def search(
    words: tuple[str, ...],
    kinds: tuple[Kind, ...],
    limit: int,
    hub: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Search all sessions: titles, prompts, answers, errors, thoughts, commands and tool output.

    A hit has every word. "Double quotes" make a phrase, and word* matches the start of a word.
    Paths, parts of identifiers and CJK text are found as they are typed. Prompts and answers come
    first, the best match at the top.
    """
    params = scope_params(options) | {"query": " ".join(words), "kinds": kinds}
    previous = None
    for page in _pages(hub, params, limit):
        if as_json:
            print_json(*page.hits)
            continue
        for hit in page.hits:
            if hit.session_id != previous:
                click.echo("\n" * (previous is not None) + _heading(hit))
            click.echo(_match(hit))
            previous = hit.session_id
    if not as_json and previous is None:
        has_words = any(character.isalnum() for character in params["query"])
        note("No hits." if has_words else "No hits: only letters and digits are searched.")
    if not as_json and page.next_cursor:
        note("\nThere are more. Raise --limit, or add words or filters.")
    if behind := page.behind:
        note_behind(behind, "hits" if behind.messages else "hits in thoughts and tool calls")


def _pages(hub: str | None, params: Json, limit: int) -> Iterator[Hits]:
    left = limit or float("inf")
    while True:
        page = call(hub, SEARCH, params | {"limit": min(left, _PAGE_HITS)}, Hits)
        yield page
        left -= len(page.hits)
        if page.next_cursor is None or not left:
            return
        params |= {"cursor": page.next_cursor}


def _heading(hit: Hit) -> str:
    facts = filter(None, [hit.agent, folder(hit.cwd)])
    name = click.style(_shown(hit.name or hit.session_id, 200), fg="cyan")
    heading = f"{name}  {click.style(_shown(' · '.join(facts), 100), dim=True)}"
    return f"{heading}\n{click.style(_shown(hit.title, 80), bold=True)}" if hit.title else heading


def _match(hit: Hit) -> str:
    snippet, start = "", 0
    for first, last in hit.marks:
        marked = click.style(printable(hit.snippet[first:last]), fg="yellow", bold=True)
        snippet, start = snippet + printable(hit.snippet[start:first]) + marked, last
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(hit.at // 1000))
    place = click.style(f"{when} #{hit.position}", dim=True)
    kind = click.style(f"{hit.kind}:", fg="green")
    return f"  {place} {kind} {snippet}{printable(hit.snippet[start:])}"


def _shown(text: str, length: int) -> str:
    return printable(one_line(text, length))
