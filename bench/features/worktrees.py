"""Making, applying and removing worktrees, with a tenth of the files changed"""

from pathlib import Path

from bench.features.agent import file_name
from bench.features.site import Site
from bench.features.table import Case, Group, Growth
from bench.features.ways import (
    ITS_PAGE,
    Command,
    OnPage,
    Python,
    click,
    confirm,
    go,
    in_menu,
    see,
)


def _in_worktree(site: Site) -> object:
    session = site.client.new_session(site.repository.root, agent="worker", worktree=True)
    return session, session.prompt(site.fill_in("edit 0 {edited}")).text()


def _set_up(site: Site) -> None:
    root = site.make_repository(site.size)
    site.facts["edited"] = site.size // 10
    site.take_up(site.client.new_session(root, agent="worker", worktree=True))
    _edit(site)


def _edit(site: Site) -> None:
    site.say("edit 0 {edited}")


def _takes_worktree(site: Site) -> bool:
    """Whether the one other session has the edited files. It then goes."""
    (row,) = (row for row in site.client.sessions() if row.session_id != site.session.id)
    has_edit = "edited" in Path(row.cwd, file_name(0)).read_text()
    site.client.delete(row.session_id, force=True)
    return has_edit


def _is_applied(site: Site) -> bool:
    ours, theirs = (Path(it, file_name(0)) for it in (site.repository.root, site.session.cwd))
    changed = site.repository.changed_files()
    return changed == site.facts["edited"] and ours.read_bytes() == theirs.read_bytes()


def _fork(site: Site) -> None:
    fork = site.session.fork(worktree=True)
    site.facts |= {"fork": fork.id, "worktree": fork.cwd}


_CASES = [
    Case(
        "A first turn in a new worktree",
        Growth.LINEAR,
        [
            Command("run --agent worker --cwd {repository} --worktree edit 0 {edited}"),
            Python(_in_worktree),
        ],
        shows="Answer to edit",
        holds=_takes_worktree,
    ),
    Case(
        "Fork into a worktree",
        Growth.LINEAR,
        [
            Command("fork {session} --worktree"),
            Python(_fork),
            OnPage([*in_menu("Fork into a worktree"), see(".note", "Forked from")], ITS_PAGE),
        ],
        holds=_takes_worktree,
    ),
    Case(
        "Apply",
        Growth.LINEAR,
        [
            Command("apply {session}"),
            Python(lambda site: site.session.apply()),
            OnPage(
                [click(".choices button", "Apply"), confirm("Apply"), see("#toasts p", "Applied")],
                [go("#/changes/{session}"), see(".changed-file")],
            ),
        ],
        shows="Applied {edited} files",
        before=_edit,
        holds=_is_applied,
    ),
    Case(
        "Remove an applied worktree",
        Growth.LINEAR,
        [Command("rm {fork}"), Python(lambda site: site.client.delete(site.facts["fork"]))],
        before=_fork,
        holds=lambda site: not Path(site.facts["worktree"]).exists(),
    ),
]

run = Group(300, "files", _set_up, _CASES).run
