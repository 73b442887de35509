import base64
import json
import os
import pty
import re
import subprocess
from random import Random

import pytest
import zstandard
from markdown_it import MarkdownIt

from acphub.cli.history.export_markdown import render_markdown
from acphub.protocol.events import TurnEnded, TurnStarted
from acphub.protocol.jsonrpc import RpcError
from acphub.protocol.messages import decode_entries
from acphub.protocol.rows import Row
from acphub.store import export
from acphub.stress.scratch import ACPHUB
from bench.transcripts import BIG_ID, write_big
from tests.search.library import (
    answer,
    call,
    fill,
    json_lines,
    lines_of,
    prompt,
    result,
    thought,
    used,
)

TURN = [
    TurnStarted("t", "me", at=5),
    prompt("Fix it\nplease"),
    thought("Hmm"),
    call("a", "Run tests", rawInput={"command": "pytest -q"}),
    result("a", "1 failed", "failed"),
    call(
        "b",
        "Edit a_b.py",
        status="completed",
        content=[{"type": "diff", "path": "a_b.py", "oldText": "x\n", "newText": "y\n"}],
    ),
    answer("It is **"),
    answer("fixed**."),
    used(6, output=3),
    TurnEnded("t", "cancelled", at=7),
]

MARKDOWN = """\
# Title

- Session: s
- Folder: /p

## User

> Fix it
> please

## Agent

> *Thinking*
>
> Hmm

**Tool (failed):** Run tests

```sh
pytest -q
```

```
1 failed
```

**Tool:** Edit a\\_b.py

```diff
--- a_b.py
+++ a_b.py
@@
-x
+y
```

It is **fixed**.

**Turn ended:** Cancelled
"""


def markdown(entries, title="Title"):
    row = Row("s", "/p", title)
    return "".join(render_markdown(row, [decode_entries(lines_of("s", entries))]))


def test_markdown():
    assert markdown(TURN).replace("> \n", ">\n") == MARKDOWN


def test_the_result_of_a_long_call_stands_under_its_title():
    others = [call(str(n), "Other", status="completed") for n in range(300)]
    document = markdown([call("a", "Build"), *others, result("a", "Built")])
    assert document.endswith("**Tool (continued):** Build\n\n```\nBuilt\n```\n")


@pytest.mark.slow
async def test_every_form_can_have_the_subagents(hub, tmp_path):
    family = {"s": None, "../child": "s", "grandchild": "../child"}
    sessions = ({"id": id, "parent": family[id], "entries": [answer(f"By {id}.")]} for id in family)
    await fill(hub, *sessions)
    for form in ("markdown", "html"):
        document = hub.acphub("export", "s", "--format", form).stdout
        assert re.findall(r"By (\S+?)\.[<\n]", document) == list(family)
    assert "without its 2 subagents" in hub.acphub("export", "s").stderr

    (tmp_path / "saved").mkdir()
    assert hub.acphub("export", "s", "-o", "saved").returncode == 0
    assert "--force" in hub.acphub("export", "s", "-o", "saved").stderr
    assert hub.acphub("rm", "s").returncode == 0
    assert hub.acphub("import", "--again", "saved").returncode == 0
    rows = json_lines(hub.acphub("ls", "--all", "--json"))
    assert {row["sessionId"]: row["parent"] for row in rows} == family


def test_no_text_breaks_out_of_its_part_of_the_markdown():
    random, renderer = Random(3), MarkdownIt("commonmark")
    pieces = ["```", "~~~~", "`", "\n", "\n\n", "<x-y>", "<!--", "\\", "- ", "> ", "    ", "\t"]
    pieces += ["a", "\r", "\x1b[2J", "[a]: ", "# ", "[b](", ")"]
    for _ in range(400):
        text = "".join(random.choices(pieces, k=random.randrange(14)))
        entries = [prompt(text), thought(text), call("a", text), result("a", text), answer(text)]
        document = markdown([*entries, prompt("last")], text)
        html = renderer.render(document)
        assert "<x-y>" not in html and "<!--" not in html and "\x1b" not in document, repr(text)
        assert html.endswith("<blockquote>\n<p>last</p>\n</blockquote>\n"), repr(text)


@pytest.mark.parametrize("seed", range(4))
async def test_pages_add_up_while_the_journal_grows_and_is_merged(library, monkeypatch, seed):
    monkeypatch.setattr(export, "_PAGE_BYTES", 300)
    monkeypatch.setattr(export, "MAX_RANGE_BYTES", 1500)
    random, entries = Random(seed), []
    for _ in range(20):
        entries.append(answer(random.randbytes(random.choice([10, 100, 3000])).hex()))
        journal = await library.add("s", entries[-1])
        if random.random() < 0.3:
            await library.store.upkeep.tidy_now()
    pages = [export.journal_page(library.store.db, journal.key, None)]
    while cursor := pages[-1].next_cursor:
        await library.add("s", answer("later"))
        if random.random() < 0.3:
            await library.store.upkeep.tidy_now()
        pages.append(export.journal_page(library.store.db, journal.key, cursor))
    frames = b"".join(page.data for page in pages)
    data = zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True).read()
    assert data == b"".join(lines_of("s", entries))
    assert (pages[0].entries, pages[0].size) == (20, len(data))
    with pytest.raises(RpcError, match="replaced"):
        export.journal_page(library.store.db, journal.key + 1, pages[0].next_cursor)


@pytest.mark.slow
async def test_jsonl_has_a_huge_update_whole_and_is_imported_again(hub, tmp_path):
    noise = base64.b64encode(Random(1).randbytes(13_000_000)).decode()
    entries = [*TURN, call("c"), result("c", noise)]
    await fill(hub, {"id": "s", "title": "Title", "agent": "demo", "entries": entries})
    remote = {"ACPHUB_URL": hub.url.replace("http", "ws"), "ACPHUB_TOKEN": hub.token}
    done = hub.acphub("export", "s", "-o", "s.jsonl", env=hub.environment | remote)
    assert done.returncode == 0, done.stderr
    header, *lines = (tmp_path / "s.jsonl").read_bytes().splitlines(keepends=True)
    assert lines == lines_of("s", entries)
    assert json.loads(header)["params"]["entries"] == len(entries)

    assert hub.acphub("rm", "s").returncode == 0
    assert hub.acphub("import", "s.jsonl").returncode == 0
    assert hub.acphub("export", "s").stdout.encode().splitlines(keepends=True)[1:] == lines


@pytest.mark.slow
async def test_the_original_outlives_its_file(hub, tmp_path):
    source = write_big(tmp_path / "agents", scale=0.02)
    original = source.read_bytes()
    assert hub.acphub("import", str(source)).returncode == 0
    source.unlink()
    hub.acphub("export", BIG_ID, "--format", "original", "-o", "copy")
    assert (tmp_path / "copy").read_bytes() == original


@pytest.mark.slow
async def test_files_errors_and_terminals(hub, tmp_path):
    await fill(hub, {"id": "s", "entries": [answer("<b>\x9b2J")]}, {"id": "empty", "entries": []})
    for name, text in (("s.md", "\\<b>\\x9b2J"), ("s.html", "&lt;b&gt;")):
        assert hub.acphub("export", "s", "-o", name).returncode == 0
        assert text in (tmp_path / name).read_text()
    assert hub.acphub("export", "empty").stdout.count("\n") == 1

    for arguments, advice in (
        (["s", "-o", "s.md"], "--force"),
        (["s", "-o", "s.md", "--force", "--format", "original"], "no original file"),
        (["s", "-o", "missing/s.md"], "Check the folder"),
        (["nobody"], "acphub ls"),
    ):
        done = hub.acphub("export", *arguments)
        assert (done.returncode, done.stdout) == (1, "") and advice in done.stderr
    assert "2J" in (tmp_path / "s.md").read_text() and not [*tmp_path.glob(".acphub-export*")]

    ours, theirs = pty.openpty()
    subprocess.run([*ACPHUB, "export", "s"], env=hub.environment, stdout=theirs, check=True)
    shown = b""
    while b"2J" not in shown:
        shown += os.read(ours, 10_000)
    os.close(ours), os.close(theirs)
    assert b"<b>\\x9b2J" in shown
