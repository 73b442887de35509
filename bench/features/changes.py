"""Checkpoints, diffs and undo, in a session whose every turn changed files"""

from bench.features.agent import file_name
from bench.features.site import Site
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
    see,
    send,
)

_FILES = 1_000
#: Each turn edits so many, half of them for the second time.
_EDITED = 10
_FILE = file_name(0)
_NEW_LINE = "+export const edited"
_CHANGES_PAGE = (go("#/changes/{session}"), see(".changed-file"))


def _set_up(site: Site) -> None:
    site.take_up(site.client.new_session(site.make_repository(_FILES), agent="worker"))
    step = _EDITED // 2
    for first in range(0, site.size * step, step):
        site.say(f"edit {first} {first + _EDITED}")
    site.facts["files"] = (site.size + 1) * step


def _edit_another(site: Site) -> None:
    site.say(f"edit {_FILES - _EDITED} {_FILES}")


def _redo(site: Site) -> bool:
    is_undone = not site.repository.changed_files()
    site.session.undo()
    return is_undone


_CASES = [
    Case(
        "List the changed files",
        Growth.LINEAR,
        [
            Command("diff {session} --stat"),
            Python(lambda site: site.session.changes().totals),
            OnPage([go("#/changes/{session}"), see(".sum", "{files} files")]),
        ],
        shows="{files} files",
    ),
    Case(
        "The whole patch",
        Growth.LINEAR,
        [Command("diff {session}"), Python(lambda site: site.session.diff())],
        shows=_NEW_LINE,
    ),
    Case("Its first page", Growth.LINEAR, [Tools(changes={"session": "{session}"})], _NEW_LINE),
    Case(
        "One turn's patch",
        Growth.FLAT,
        [
            Command("diff {session} --turn 3"),
            Python(lambda site: site.session.diff(turn=3)),
            Tools(changes={"session": "{session}", "turn": 3}),
        ],
        shows=_NEW_LINE,
    ),
    Case(
        "One file's patch",
        Growth.FLAT,
        [
            Command(f"diff {{session}} '{_FILE}'"),
            Python(lambda site: site.session.diff(_FILE)),
            Tools(changes={"session": "{session}", "path": _FILE}),
            OnPage([click(".changed-file summary"), see(".changes ins", "edited")], _CHANGES_PAGE),
        ],
        shows=_NEW_LINE,
    ),
    Case(
        "Undo all turns",
        Growth.LINEAR,
        [Command("undo {session} --turn 1"), Python(lambda site: site.session.undo(turn=1))],
        shows="Put {files} files back",
        holds=_redo,
    ),
    Case(
        "A turn with its checkpoint",
        Growth.FLAT,
        [
            Command(f"send {{session}} edit 0 {_EDITED} {{word}}"),
            Python(lambda site: site.say(f"edit 0 {_EDITED} {{word}}")),
            OnPage(
                [
                    *send(f"edit 0 {_EDITED} {{word}}"),
                    see(".message", f"Answer to edit 0 {_EDITED} {{word}}"),
                    see(".turn-end:last-child"),
                ],
                ITS_PAGE,
            ),
        ],
        shows="{word}",
    ),
    Case(
        "Undo the last turn",
        Growth.FLAT,
        [
            Command("undo {session}"),
            Python(lambda site: site.session.undo()),
            OnPage(
                [click(".choices button", "Undo turn"), confirm("Undo"), see("#toasts p", "Put")],
                _CHANGES_PAGE,
            ),
        ],
        shows=f"Put {_EDITED} files back",
        before=_edit_another,
        holds=lambda site: site.repository.changed_files() == site.facts["files"],
    ),
]

run = Group(10, "turns", _set_up, _CASES).run
