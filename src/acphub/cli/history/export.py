"""`acphub export`."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import click
import msgspec
import zstandard

from acphub.cli.common import (
    Failure,
    call,
    command,
    hub_option,
    note,
    session_argument,
    session_info,
)
from acphub.cli.terminal.wording import counted
from acphub.protocol import jsonrpc
from acphub.protocol.framer import Framer
from acphub.protocol.history import EXPORT, Exported
from acphub.protocol.jsonrpc import Json
from acphub.protocol.limits import MIB
from acphub.protocol.messages import Entry, decode_entries
from acphub.protocol.rows import Row, SessionInfo
from acphub.protocol.text import printable

_VERSION = 1
_BY_SUFFIX = {".md": "markdown", ".markdown": "markdown", ".html": "html", ".htm": "html"}


@command(
    "acphub export SESSION > session.jsonl",
    "acphub export SESSION -o notes.md",
    "mkdir saved && acphub export SESSION -o saved",
    "acphub export SESSION --format original -o rollout.jsonl",
)
@session_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "markdown", "html", "original"]),
    help="The default follows the name of --output, and is otherwise jsonl.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(allow_dash=True, path_type=Path),
    default="-",
    help="A file to write in place of stdout. For jsonl, a folder takes the subagents too.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@hub_option
def export(session: str, form: str | None, output: Path, force: bool, hub: str | None) -> None:
    """Write a session out, whatever its size.

    \b
    jsonl     Every update and event, whole. `acphub import` reads it back.
    markdown  The conversation and those of its subagents, to read or paste.
    html      The same, as one page that needs no network.
    original  The file that an imported session came from, byte for byte.
    """
    form = form or _BY_SUFFIX.get(output.suffix.lower(), "jsonl")
    to_folder = str(output) != "-" and output.is_dir()
    if to_folder and form != "jsonl":
        raise click.UsageError(f"{output} is a folder, which only jsonl can go to. Name a file.")
    row = session_info(hub, session).row
    subagents = list(_subagents(hub, row)) if form == "jsonl" else []
    files = {output: row}
    if to_folder:
        files = {output / f"{quote(it.session_id, safe='')}.jsonl": it for it in (row, *subagents)}
    for path in files:
        if str(path) != "-" and path.is_file() and not force:
            raise Failure(f"{path} exists. Name another file, or add --force to replace it.")
    for path, each in files.items():
        _write(_pieces(hub, each, form), path)
    if subagents and not to_folder:
        note(f"This is without its {counted(len(subagents), 'subagent')}. -o FOLDER writes all.")


def _write(pieces: Iterable[bytes], output: Path) -> None:
    to_stdout = str(output) == "-"
    try:
        if not to_stdout:
            with _whole_file(output) as file:
                size = sum(map(file.write, pieces))
            note(f"Wrote {size:,} bytes to {output}")
        elif sys.stdout.isatty():
            for line in (line for lines in _lines(pieces) for line in lines):
                sys.stdout.write(printable(line.decode(errors="replace")))
        else:
            sys.stdout.buffer.writelines(pieces)
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(
            f"Cannot write {'to stdout' if to_stdout else output}: {error.strerror}. "
            "Check the folder, its permissions and the free disk space."
        ) from error


def _pieces(hub: str | None, row: Row, form: str) -> Iterator[bytes]:
    entries, content = _fetch(hub, row, "original" if form == "original" else "journal")
    if form == "jsonl":
        header = {"version": _VERSION, "entries": entries, "session": row}
        yield jsonrpc.notification(EXPORT, header)
    if form in ("jsonl", "original"):
        yield from content
    else:
        yield from map(str.encode, _rendered(hub, row, _entries(content), form))


def _fetch(hub: str | None, row: Row, source: str) -> tuple[int | None, Iterator[bytes]]:
    """How many entries there are, and their bytes."""
    params = {"session": row.session_id, "source": source}
    first = call(hub, EXPORT, params, Exported)

    def content() -> Iterator[bytes]:
        page, decompressor = first, zstandard.ZstdDecompressor()
        while True:
            with decompressor.stream_reader(page.data, read_across_frames=True) as reader:
                yield from iter(lambda: reader.read(MIB), b"")
            if page.next_cursor is None:
                return
            page = call(hub, EXPORT, params | {"cursor": page.next_cursor}, Exported)

    return first.entries, content()


def _entries(content: Iterable[bytes]) -> Iterator[list[Entry | None]]:
    return map(decode_entries, _lines(content))


def _subagents(hub: str | None, root: Row) -> Iterator[Row]:
    """A session's subagents, and theirs."""
    parents = [root.session_id]
    for parent in parents:
        params: Json = {"_meta": {"acphub": {"parent": parent}}}
        while True:
            page = call(hub, "session/list", params)
            for info in msgspec.convert(page["sessions"], list[SessionInfo]):
                if info.session_id not in parents:
                    parents.append(info.session_id)
                    yield Row.of(info)
            if "nextCursor" not in page:
                break
            params["cursor"] = page["nextCursor"]


def _rendered(
    hub: str | None, row: Row, batches: Iterable[list[Entry | None]], form: str
) -> Iterator[str]:
    subagents = ((r, _entries(_fetch(hub, r, "journal")[1])) for r in _subagents(hub, row))
    if form == "html":
        from acphub.web.export import render_html

        return render_html(row, batches, subagents)
    from acphub.cli.history.export_markdown import render_markdown

    return render_markdown(row, batches, subagents)


def _lines(pieces: Iterable[bytes]) -> Iterator[list[bytes]]:
    framer = Framer(sys.maxsize)
    for piece in pieces:
        yield [line for line in framer.feed(piece) if isinstance(line, bytes)]
    yield [line for line in framer.finish() if isinstance(line, bytes)]


@contextlib.contextmanager
def _whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes its name only once it is complete. A pipe or device is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    unfinished = path.with_name(f".acphub-export-{os.getpid()}")
    unfinished.touch(mode=0o600, exist_ok=False)
    try:
        with unfinished.open("wb") as file:
            yield file
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
