"""What people and agents are told about changes, and errors as the hub sends them."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from acphub.hub.api import Hub, errors
from acphub.protocol.changes import Changes
from acphub.protocol.jsonrpc import Code, RpcError
from acphub.workspace.checkpoints.reports import listed
from acphub.workspace.errors import Conflict, WorkspaceError
from acphub.workspace.files import shown

_NAMED = 50


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[object], limit: int = _NAMED, between: str = ", ") -> str:
    rest = [f"and {len(names) - limit:,} more"] if len(names) > limit else []
    return between.join([*map(str, names[:limit]), *rest])


def sessions_named(hub: Hub, ids: Iterable[str]) -> str:
    names = [(j.record.name if (j := hub.store.open(each)) else None) or each for each in ids]
    return f"{'session' if len(names) == 1 else 'sessions'} {some(names, 5)}"


def unwatched(paths: Iterable[bytes]) -> str:
    names = some(sorted(map(shown, paths)), 5)
    return f"The hub was down during a turn, so the changes to these files may be yours: {names}."


def earlier_turns(first: int, forked_from: str | None) -> str:
    parent = f" See session {forked_from}, from which it was forked." if forked_from else ""
    return f"This leaves out what came before turn {first}, which has no checkpoint here.{parent}"


def remarks_on(hub: Hub, changes: Changes) -> list[str]:
    remarks = []
    if changes.others:
        remarks.append(
            f"The {sessions_named(hub, changes.others)} worked in this folder at the same time, so "
            "some of these changes may not be this session's."
        )
    if changes.missing:
        turns = f"turn{'s' * (len(changes.missing) > 1)} {some(changes.missing, 10)}"
        remarks.append(f"This leaves out {turns}, whose snapshot failed or has expired.")
    if changes.commits:
        remarks.append(f"This includes {counted(changes.commits, 'commit')}.")
    return remarks


@contextlib.contextmanager
def as_rpc_errors(advice: str = "") -> Iterator[None]:
    """`advice` follows the files of a conflict."""
    try:
        yield
    except Conflict as conflict:
        paths = listed(conflict.paths)
        names = some([path.replace("\n", "\\n") for path in paths], between="\n  ")
        message = f"{conflict}:\n  {names}\n{advice}".rstrip()
        data = {"acphub": {"reason": "conflict", "paths": paths}}
        raise RpcError(Code.INVALID_REQUEST, message, data) from None
    except (WorkspaceError, OSError) as error:
        raise errors.failed(str(error)) from None
