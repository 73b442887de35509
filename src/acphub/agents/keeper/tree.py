"""Ending everything that an agent started.

Agents run shell commands in groups and sessions of their own, so no one signal reaches them all. On
Linux the keeper inherits orphans, so the tree is just its descendants. Elsewhere, or once the
keeper is gone, a process belongs if it has the keeper's marker in its environment, was seen in the
tree earlier, or descends from or shares a session with one that belongs. The last finds macOS's own
shells, whose environment is hidden.

psutil is imported only for a search.
"""

import os
import time

from acphub.system.stopwatch import Stopwatch

from .wire import MARKER, TITLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from psutil import Process

_TERMINATE_SECONDS = 2.0
_KILL_SECONDS = 5.0


def _all_processes() -> "list[Process]":
    import psutil

    psutil.process_iter.cache_clear()  # A cached process may have given its pid to another.
    return list(psutil.process_iter())


class Tree:
    """The processes of one keeper, never including the caller."""

    def __init__(self, marker: str, session: int | None = None, inherited: bool = False) -> None:
        """`inherited`: the caller inherits the tree's orphans.

        `session` must be current: a pid from long ago may be a stranger's by now.
        """
        self._marker = marker
        self._session = session
        self._inherited = inherited
        self._seen: set[Process] = set()

    def search(self) -> "set[Process]":
        """The living members. They stay members even if their parents exit."""
        import psutil

        children: dict[int, list[Process]] = {}
        sessions: dict[int, list[Process]] = {}
        session_of: dict[Process, int] = {}
        pending = []
        me = psutil.Process()
        for process in me.children(recursive=True) if self._inherited else _all_processes():
            try:
                with process.oneshot():
                    parent = process.ppid()
                    if process.status() == psutil.STATUS_ZOMBIE:
                        continue
                children.setdefault(parent, []).append(process)
                session_of[process] = os.getsid(process.pid)
                sessions.setdefault(session_of[process], []).append(process)
                if parent == me.pid if self._inherited else self._is_marked(process):
                    pending.append(process)
            except (psutil.Error, OSError):
                continue  # Gone, or another user's.
        members = set()
        while pending:
            process = pending.pop()
            if process not in members and not self._stands_alone(process):
                members.add(process)
                pending += children.get(process.pid, ())
                # A session whose leader lives may be a stranger's, such as launchd's.
                leader = session_of.get(process)
                if leader and not psutil.pid_exists(leader):
                    pending += sessions.pop(leader, ())
        self._seen = members
        return members

    def end(self) -> None:
        """Terminate the members, kill those that stay, and return once they are gone."""
        import psutil

        waited = Stopwatch()
        asked: set[Process] = set()
        pause = 0.002
        while (members := self.search()) and waited.read() < _TERMINATE_SECONDS + _KILL_SECONDS:
            for process in members:
                try:
                    if waited.read() >= _TERMINATE_SECONDS:
                        process.kill()
                    elif process not in asked:
                        process.terminate()
                except psutil.Error:
                    continue
            asked |= members
            time.sleep(pause)
            pause = min(pause * 2, 0.1)

    def _is_marked(self, process: "Process") -> bool:
        return (
            process in self._seen
            or os.getsid(process.pid) == self._session
            or process.environ().get(MARKER) == self._marker
        )

    def _stands_alone(self, process: "Process") -> bool:
        """An agent may run `acphub restart`; that hub and its keepers are not the agent's."""
        import psutil

        try:
            command = process.cmdline()
        except (psutil.Error, OSError):
            return False
        return (
            process.pid == os.getpid()
            or (TITLE in command and self._marker not in command)
            or command[-3:] == ["acphub", "serve", "--background"]
        )
