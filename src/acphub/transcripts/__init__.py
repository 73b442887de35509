"""Agents' transcript files: a streaming JSONL reader, and one converter for each format."""

from acphub.protocol.framer import Malformed
from acphub.transcripts.jsonl import Collected, Line, collect, collect_text, stream

__all__ = ["Collected", "Line", "Malformed", "collect", "collect_text", "stream"]
