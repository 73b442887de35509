"""The shell command that opens a session in its agent's own terminal program."""

import shlex
from collections.abc import Mapping

#: The words before the id. Copilot's option takes its value only after `=`.
_COMMANDS = {
    "claude": "claude --resume ",
    "codex": "codex resume ",
    "copilot": "copilot --resume=",
    "cursor": "cursor-agent --resume ",
    "gemini": "gemini --resume ",
    "kimi": "kimi --session ",
    "opencode": "opencode --session ",
    "pi": "pi --session ",
    "qwen": "qwen --resume ",
}
#: Where an agent looks for its sessions. Its other variables may be secrets.
_PLACES = (
    *("HOME", "XDG_DATA_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME"),
    *("GEMINI_CLI_HOME", "KIMI_CODE_HOME", "KIMI_SHARE_DIR", "PI_CODING_AGENT_DIR"),
)


def resume_command(agent: str, session_id: str, cwd: str, env: Mapping[str, str]) -> str | None:
    """`env` is what config.toml sets for the agent. None if there is no such command."""
    # An id from a transcript must not pass for an option.
    if agent not in _COMMANDS or session_id.startswith("-"):
        return None
    places = "".join(f"{name}={shlex.quote(env[name])} " for name in _PLACES if name in env)
    return f"cd {shlex.quote(cwd)} && {places}{_COMMANDS[agent]}{shlex.quote(session_id)}"
