"""A policy from config.toml: rules for commands, edits and MCP tools."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec import Struct

from acphub.rules.requests import Edit, Run, Use
from acphub.rules.words import literals

#: The shell's own words that run or evaluate what follows them, or change what later commands
#: mean. Even `test -v 'a[$(x)]'` runs x.
_EVALUATING = frozenset(
    """. [ alias bg bind builtin caller command compgen complete compopt coproc declare disown
    enable eval exec exit export fc fg getopts hash history jobs let local logout mapfile printf
    read readarray readonly return set shift shopt source suspend test time trap typeset ulimit
    umask unalias unset wait""".split()  # noqa: SIM905
)


class Ruling(NamedTuple):
    allows: bool
    #: The rules that decided, as config.toml has them. None for a built-in policy.
    rule: str | None = None


class Place(NamedTuple):
    """Where a session works."""

    folder: str
    #: The user's home folder, for `~` in a rule.
    home: str
    #: Follows symbolic links and `..` in an absolute path, as `os.path.realpath` does.
    resolve: Callable[[str], str]

    def real(self, path: str) -> PurePosixPath:
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        return PurePosixPath(self.resolve(str(PurePosixPath(self.folder, path))))


class Rules(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[policies.NAME]` table. A deny wins, and what no rule surely covers is asked."""

    #: The leading words of commands.
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    #: Folders or files, absolute or from the session's folder.
    allow_edits: tuple[str, ...] = ()
    deny_edits: tuple[str, ...] = ()
    #: `SERVER` or `SERVER/TOOL`.
    allow_tools: tuple[str, ...] = ()
    deny_tools: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for rule in self.allow + self.deny:
            if not _words(rule):
                raise ValueError(
                    f"{rule!r} is not the leading words of a command. Write plain words such as "
                    "'git status', with no patterns, variables or operators"
                )
        for rule in self.allow_edits + self.deny_edits + self.allow_tools + self.deny_tools:
            if not rule.isprintable() or not rule or "*" in rule or "$" in rule:
                raise ValueError(
                    f"{rule!r} is not a plain name. Write a path such as 'src' or '.', or a tool "
                    "such as 'acphub' or 'acphub/search', with no patterns or variables"
                )

    def judge(self, wanted: Run | Edit | Use, place: Place) -> Ruling | None:
        if isinstance(wanted, Use):
            return self._judge_use(wanted)
        paths = wanted.places if isinstance(wanted, Run) else wanted.paths
        if not all(path.isprintable() for path in paths):
            return None
        if isinstance(wanted, Run):
            return self._judge_run(wanted, place)
        return self._judge_edit(wanted, place)

    def _judge_use(self, use: Use) -> Ruling | None:
        for allows, rules in ((False, self.deny_tools), (True, self.allow_tools)):
            for rule in rules:
                if rule in (use.server, f"{use.server}/{use.tool}"):
                    return Ruling(allows, f"tool {rule}")
        return None

    def _judge_run(self, run: Run, place: Place) -> Ruling | None:
        if not (self.allow or self.deny):
            return None
        from acphub.rules.shell import read_line  # It loads the parser.

        line = read_line(run.command)
        loose = [[it and _loose(it) for it in command] for command in line.commands]
        denials = {rule: [*map(_loose, _words(rule))] for rule in self.deny}
        for rule, words in denials.items():
            if any(command[: len(words)] == words for command in loose):
                return Ruling(False, rule)
        if not (line.is_plain and run.is_bare):
            return None
        # `git -C . push` and `timeout 9 git push` may be what `git push` means to deny.
        if any(_is_among(words, command) for words in denials.values() for command in loose):
            return None
        if not all(place.real(path).is_relative_to(place.real(".")) for path in run.places):
            return None
        return _allowed_by([self._allowing(command) for command in line.commands])

    def _allowing(self, command: tuple[str | None, ...]) -> str | None:
        for rule in self.allow:
            words = _words(rule)
            if words == (command if command[0] in _EVALUATING else command[: len(words)]):
                return rule
        return None

    def _judge_edit(self, edit: Edit, place: Place) -> Ruling | None:
        paths = [place.real(path) for path in edit.paths]
        for rule in self.deny_edits:
            # Some file systems ignore case.
            denied = PurePosixPath(str(place.real(rule)).casefold())
            if any(PurePosixPath(str(path).casefold()).is_relative_to(denied) for path in paths):
                return Ruling(False, f"edits in {rule}")
        folders = {f"edits in {rule}": place.real(rule) for rule in self.allow_edits}
        return _allowed_by(
            [next((it for it in folders if _covers(folders[it], path)), None) for path in paths]
        )


@lru_cache(maxsize=4096)
def _words(rule: str) -> tuple[str, ...]:
    return literals(rule) or ()


def _loose(word: str) -> str:
    """For a deny, `/bin/rm` is `rm`, and so is `RM` where the file system ignores case."""
    return (word.rpartition("/")[2] or word).casefold()


def _is_among(words: Sequence[str], command: Sequence[str | None]) -> bool:
    rest = iter(command)
    return all(word in rest for word in words)


def _covers(folder: PurePosixPath, path: PurePosixPath) -> bool:
    """Hidden files hold hooks, keys and the agents' own permissions, so a rule must name them."""
    return path.is_relative_to(folder) and not any(
        part.startswith(".") for part in path.relative_to(folder).parts
    )


def _allowed_by(rules: list[str | None]) -> Ruling | None:
    named = [rule for rule in rules if rule is not None]
    return Ruling(True, ", ".join(dict.fromkeys(named))) if len(named) == len(rules) else None
