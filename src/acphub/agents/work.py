"""Telling the work that an agent has left running from the agent's own parts.

Its parts are what ran before its first prompt, and what they start later to talk to over pipes: MCP
and language servers. Agents give a shell command a session of its own, or no pipe to read. In
doubt, a process is work.
"""

import os
from contextlib import suppress

import psutil

from acphub.agents.keeper.tree import Tree
from acphub.agents.keeper.wire import TITLE
from acphub.system import platforms

# Linux rounds a start down to its clock's tick.
_TICK_SECONDS = 0.01
_SHELLS = {"sh", "bash", "dash", "zsh", "fish"}


def running_work(marker: str, agent_pid: int, prompted_at: float) -> list[str]:
    """The programs' names. `prompted_at` is on the process clock. This blocks."""
    members = {process.pid: process for process in Tree(marker, session=agent_pid).search()}
    parts = {agent_pid}
    names = set()
    for process in sorted(members.values(), key=lambda process: _depth(process, members)):
        with suppress(psutil.Error, OSError):
            if process.pid == agent_pid or TITLE in process.cmdline():
                continue
            is_early = platforms.started_at(process) < prompted_at - _TICK_SECONDS
            if is_early or (process.ppid() in parts and _serves(process, agent_pid)):
                parts.add(process.pid)
            else:
                names.add(process.name())
    return sorted(names - _SHELLS or names)


def _depth(process: psutil.Process, members: dict[int, psutil.Process]) -> int:
    depth = 0
    with suppress(psutil.Error, KeyError):
        while True:
            process, depth = members[process.ppid()], depth + 1
    return depth


def _serves(process: psutil.Process, agent_pid: int) -> bool:
    if os.getsid(process.pid) != agent_pid:
        return False
    streams, agents = map(platforms.standard_streams, (process.pid, agent_pid))
    if streams is None or agents is None:
        return True
    return streams[0] != agents[0] and all(it.startswith(("pipe:", "socket:")) for it in streams)
