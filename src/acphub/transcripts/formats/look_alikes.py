"""Agents that are built on another one and write its format. Their sessions get their own names."""

from pathlib import Path

# By the format, and then by a folder above the transcript.
_FOLDERS = {
    "claude-code": {
        ".iflow": "iflow",
        ".qoder": "qoder",
        ".openclaude": "openclaude",
        ".codebuddy": "codebuddy",
    },
    "pi": {
        ".openclaw": "openclaw",
        ".clawdbot": "openclaw",
        ".moltbot": "openclaw",
        ".kimi_openclaw": "openclaw",
        ".qclaw": "qclaw",
        ".omp": "omp",
        ".prime": "prime",
    },
    "codex": {".trae": "trae"},
    "gemini": {".qwen": "qwen", ".iflow": "iflow"},
    "opencode": {"kilo": "kilo", "mimocode": "mimocode"},
}


def agent_by_place(format: str, path: Path) -> str | None:
    names = _FOLDERS.get(format)
    if not names:
        return None
    # OpenCode's forks have plain names, which any folder might have.
    folders = [path.parent.name] if format == "opencode" else reversed(path.parts[:-1])
    return next((names[folder] for folder in folders if folder in names), None)
