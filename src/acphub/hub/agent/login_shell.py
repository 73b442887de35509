"""The environment that the user's login shell sets up, with nothing of this process's own."""

import asyncio
import contextlib
import json
import logging
import os
import pwd
import shlex
import signal
import sys
from subprocess import DEVNULL, PIPE

from acphub.system import timeouts

logger = logging.getLogger(__name__)

_SECONDS = 10
# What a login has before any shell runs, and what says which hub this is.
_INHERITED = (
    *("HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", "SSH_AUTH_SOCK", "ACPHUB_HOME"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
)
_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# Start-up files may print anything, so the answer is a line that begins with this.
_MARK = "acphub-environment "
_PRINT = f"import json, os; print(); print({_MARK!r} + json.dumps(dict(os.environ)))"


async def login_environment() -> dict[str, str]:
    """If the shell fails or hangs, this is what it was given."""
    bare = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {"PATH": _PATH}
    shell = bare.get("SHELL") or _account_shell()
    try:
        async with timeouts.timeout(_SECONDS):
            found = await _ask(shell, bare)
    except (OSError, ValueError) as error:
        logger.warning("Cannot read the environment of the login shell %s: %r", shell, error)
        return bare
    return {name: value for name, value in found.items() if name not in ("PWD", "OLDPWD", "SHLVL")}


def _account_shell() -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    return "/bin/sh"


async def _ask(shell: str, environment: dict[str, str]) -> dict[str, str]:
    command = shlex.join([sys.executable, "-I", "-S", "-c", _PRINT])
    # Interactive as well: that is where most people export their keys and set up Node.
    process = await asyncio.create_subprocess_exec(
        *(shell, "-l", "-i", "-c", command),
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=DEVNULL,
        env=environment,
        cwd="/",
        start_new_session=True,
        limit=1 << 22,
    )
    assert process.stdout
    try:
        async for line in process.stdout:
            if line.startswith(_MARK.encode()):
                found: dict[str, str] = json.loads(line[len(_MARK) :])
                return found
        raise ValueError("it printed none")
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.send_signal(signal.SIGKILL)
