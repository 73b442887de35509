"""The transcript formats, each recognised by its content."""

from acphub.transcripts.formats.base import Format
from acphub.transcripts.formats.claude import Claude
from acphub.transcripts.formats.claude_stream import ClaudeStream
from acphub.transcripts.formats.codex import Codex
from acphub.transcripts.formats.codex_exec import CodexExec
from acphub.transcripts.formats.copilot import Copilot
from acphub.transcripts.formats.cursor import Cursor
from acphub.transcripts.formats.export import Export
from acphub.transcripts.formats.gemini import Gemini
from acphub.transcripts.formats.kimi import KimiCli, KimiCode
from acphub.transcripts.formats.opencode import OpenCode, OpenCodeRun
from acphub.transcripts.formats.pi import Pi
from acphub.transcripts.formats.qwen import Qwen

_ALL: tuple[type[Format], ...] = (
    Codex,
    Qwen,
    Claude,
    CodexExec,
    ClaudeStream,
    Gemini,
    OpenCode,
    OpenCodeRun,
    Pi,
    KimiCli,
    KimiCode,
    Copilot,
    Cursor,
    Export,
)
FORMATS = {format.name: format for format in _ALL}
