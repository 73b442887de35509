"""The inbox, search, costs, tidying and backups, among many sessions"""

from datetime import UTC, datetime, timedelta

from acphub.protocol import events
from acphub.protocol.history import SEARCH, USAGE
from acphub.store.records import Record
from acphub.store.store import open_store
from acphub.stress.scratch import ScratchHub
from bench.features.site import Site
from bench.features.stored import MODELS, TOKENS, Turns
from bench.features.table import Case, Group, Growth
from bench.features.ways import (
    ITS_PAGE,
    Command,
    OnPage,
    Python,
    Tools,
    click,
    confirm,
    go,
    in_menu,
    put,
    see,
)

_DAY = 86_400_000
_DAYS = 100
_SESSIONS_A_PROJECT = 50
#: One project has this many sessions at any size. They are the latest, and their prompts are rare.
_SOUGHT = 30
_FOLDER = "/srv/team/sought"
_FILE = f"{_FOLDER}/lib/file_0.py"
_SEARCH = {"query": "okapi", "agent": "worker", "folder": _FOLDER}


async def _fill(hub: ScratchHub, size: int) -> None:
    turns, now = Turns(calls=1, chunks=8), events.now()
    async with open_store(hub.home.database) as store:
        for age in reversed(range(size)):
            at, project = (
                now - _DAY * _DAYS * (age + 1) // size,
                age % (size // _SESSIONS_A_PROJECT),
            )
            record = Record(
                id=f"s{age}-{age * 7919:x}",
                cwd=_FOLDER if age < _SOUGHT else f"/srv/team/{project % 7}/app-{project}",
                agent="worker" if age < _SOUGHT or age % 3 else "reviewer",
                title=f"Task {age}.",
                outcome="done",
                unread=f"turn-{age}" if age % 10 == 3 else None,
                archived=age % 10 == 7,
                created_at=at,
                updated_at=at,
                tokens=TOKENS,
            )
            prompt = f"Mend the {'okapi' if age < _SOUGHT else 'ledger'} of task {age}."
            journal = store.create(record)
            journal.append(turns.lines(record, age, prompt, at), at=at)
            if age % 500 == 0:
                await journal.flush()


def _set_up(site: Site) -> None:
    site.facts["last"] = site.size - 1
    site.await_index()
    # Costs reach the rows in the background, the oldest first.
    while site.client.info("s0-0").row.cost is None:
        site.client.request("_acphub/info", {"session": "s0-0", "priced": True})


def _count(site: Site) -> None:
    site.facts["stored"] = site.client.request("_acphub/status")["sessions"]


def _another(site: Site) -> None:
    site.take_up(site.client.new_session(site.folder, agent="worker"))
    site.say("{word}")
    site.session.close()
    site.await_index()


def _is_archived(site: Site) -> bool:
    return site.client.info(site.session.id).row.archived is True


def _is_gone(site: Site) -> bool:
    return all(row.session_id != site.session.id for row in site.client.sessions(limit=1))


def _renamed(site: Site) -> object:
    changes = site.client.watch()
    next(changes)
    site.client.request("_acphub/configure", {"sessionId": "s0-0", "name": site.facts["word"]})
    return next(changes)


def _old(site: Site) -> str:
    old = site.client.old_sessions(datetime.now(UTC) - timedelta(_DAYS * 0.9))
    return old[0].title or ""


def _listed(**filters: object) -> Python:
    return Python(lambda site: [row.title for row in site.client.sessions(**filters)])


_CASES = [
    Case(
        "The latest sessions",
        Growth.FLAT,
        [Command("ls --json"), _listed(limit=20), Tools(list={})],
        shows="Task 1.",
    ),
    Case(
        "The unread ones",
        Growth.FLAT,
        [
            Command("ls --unread --json"),
            _listed(limit=20, unread=True),
            OnPage([put("#status-filter", "unread"), see("#sessions li:first-child", "Task 3.")]),
        ],
        shows="Task 13.",
    ),
    Case(
        "All by project",
        Growth.LINEAR,
        [
            Command("ls --all --by-project"),
            _listed(archived="include"),
            OnPage([click("#by-project"), see("#sessions .project", "sought")]),
        ],
        shows="Task {last}.",
    ),
    Case(
        "One folder's",
        Growth.FLAT,
        [
            Command(f"ls --cwd {_FOLDER} --json"),
            _listed(cwd=_FOLDER),
            Tools(list={"folder": _FOLDER}),
        ],
        shows="Task 12.",
    ),
    Case(
        "Those that changed a file",
        Growth.FLAT,
        [Command(f"ls --touched {_FILE} --json"), _listed(touched=_FILE)],
        shows="Task 12.",
    ),
    Case("A change reaches a watcher", Growth.FLAT, [Python(_renamed)], shows="{word}"),
    Case(
        "Search with filters",
        Growth.FLAT,
        [
            Command(f"search okapi --in prompt --agent worker --folder {_FOLDER} --since 30d"),
            Python(lambda site: site.client.request(SEARCH, _SEARCH | {"kinds": ["prompt"]})),
            Tools(search=_SEARCH | {"kind": "prompt", "days": 30}),
            OnPage([go("#/search?q=okapi&kind=prompt&days=30"), see(".hits mark", "okapi")]),
        ],
        shows="Mend the okapi",
    ),
    Case(
        "Costs by model",
        Growth.LINEAR,
        [
            Command("usage --by model"),
            Python(lambda site: site.client.request(USAGE, {"by": ["model"]})),
            OnPage([go("#/usage?days=all"), see(".breakdown td", "$")]),
        ],
        shows=MODELS[0],
    ),
    Case(
        "Archive one",
        Growth.FLAT,
        [
            Command("archive {session}"),
            Python(lambda site: site.client.archive(site.session.id)),
            OnPage([*in_menu("Archive"), see("#sessions:not(:has([aria-current]))")], ITS_PAGE),
        ],
        before=_another,
        holds=_is_archived,
    ),
    Case(
        "Delete one",
        Growth.FLAT,
        [
            Python(lambda site: site.client.delete(site.session.id)),
            OnPage([*in_menu("Delete"), confirm("Delete"), see(".start-fields")], ITS_PAGE),
        ],
        before=_another,
        holds=_is_gone,
    ),
    Case(
        "Delete one and rewrite the index",
        Growth.LINEAR,
        [Command("rm {session}")],
        before=_another,
        holds=_is_gone,
    ),
    Case(
        "Back up",
        Growth.LINEAR,
        [Command("backup {word}")],
        shows="Copied {stored:,} sessions",
        before=_count,
    ),
    Case(
        "Restore",
        Growth.LINEAR,
        [Command("restore {word}", home="{folder}/{word}-restored")],
        shows="Restored {stored:,} sessions",
        before=Command("backup {word}"),
    ),
    Case(
        "Choose the oldest tenth",
        Growth.LINEAR,
        [Command("rm --before 90d --dry-run --json"), Python(_old)],
        shows="Task {last}.",
    ),
    Case(
        "Mark a tenth as seen",
        Growth.LINEAR,
        [Command("seen --all")],
        holds=lambda site: not [*site.client.sessions(unread=True)],
        runs_once=True,
    ),
    Case(
        "Delete the oldest tenth",
        Growth.LINEAR,
        [Command("rm --before 90d")],
        holds=lambda site: len([*site.client.sessions(archived="include")]) < site.size * 0.91,
        runs_once=True,
    ),
]

run = Group(1_000, "sessions", _set_up, _CASES, _fill).run
