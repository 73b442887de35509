"""Patches: any text can be read as one, and the diff of two texts turns one into the other."""

from acphub.conversation.changes import file_changes
from acphub.conversation.diff import diff_lines
from acphub.conversation.items import ToolCall
from acphub.conversation.patches import patch_content

SEEDS = [
    b"--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@ def f\n a\n-b\n+c\n\\ No newline at end of file\n",
    b"@@ -0,0 +1 @@\n+a\n@@ -9 +9,0 @@\n-b\n",
    b"a\nb\nc\nd\ne\nf\ng\nh\ni\nj\0b\nc\nd\ne\nf\ng\nh\ni\nk\n",
    b"-- a\r\n@@ -1 +1 @@\n\\\n\n\0\n@@ -1 +1 @@\n++ b",
]


def check(data: bytes) -> None:
    text = data.decode(errors="replace")
    for change in file_changes(ToolCall(tool_call_id="c", content=patch_content("/a", text))):
        assert all("\n" not in line.text for line in change.lines())

    old, _, new = text.partition("\0")
    patch = "".join(f"{line}\n" for line in diff_lines(old, new))
    assert _applied(patch, old) == new


def _applied(patch: str, old: str) -> str:
    starts = [0, *(place + 1 for place, character in enumerate(old) if character == "\n")]
    new, done = "", 0
    for hunk in patch_content("/a", patch):
        assert hunk.meta and hunk.old_text is not None and hunk.new_text is not None
        place = hunk.meta["acphub"]
        start = starts[place["oldLine"] - 1]
        assert start >= done and old.startswith(hunk.old_text, start)
        new += old[done:start]
        assert new.count("\n") == place["newLine"] - 1
        new, done = new + hunk.new_text, start + len(hunk.old_text)
    return new + old[done:]
