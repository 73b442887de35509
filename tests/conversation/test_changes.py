import pytest

from acphub.conversation.changes import file_changes
from acphub.conversation.items import ToolCall
from acphub.protocol.updates import Location, ToolContent


def diff(old, new, **meta):
    return ToolContent("diff", path="/a", old_text=old, new_text=new, meta=meta or None)


def changes(*content, **fields):
    return file_changes(ToolCall(tool_call_id="c", content=list(content), **fields))


def shown(*content, **fields):
    [change] = changes(*content, **fields)
    return [(str(line), line.new_number or line.old_number) for line in change.lines()]


@pytest.mark.parametrize("meta", [{}, {"kind": "update"}])
def test_a_part_of_a_file_has_no_numbers_and_no_remark(meta):
    assert shown(diff("a", "b\n", **meta)) == [("@@", None), ("-a", None), ("+b", None)]


def test_a_whole_file_is_numbered_and_keeps_a_true_remark():
    assert shown(diff("a\n", "a", kind="modify")) == [
        ("@@ -1 +1 @@", None),
        ("-a", 1),
        ("+a", 1),
        ("\\ No newline at end of file", None),
    ]


def test_an_imported_hunk_starts_where_it_says():
    hunk = diff("x\n", "x\ny\n", acphub={"oldLine": 20, "newLine": 25})
    assert shown(hunk) == [("@@ -20 +25,2 @@", None), (" x", 25), ("+y", 26)]


def test_claudes_hunks_are_placed_by_their_locations_and_pis_file_is_not():
    hunks = diff("a", "a\nb"), diff("c", "d")
    places = [Location("/a", 10), Location("/a", 31)]
    lines = shown(*hunks, locations=places, raw_input={"file_path": "/a"})
    assert [text for text, _ in lines if text[0] == "@"] == ["@@ -10 +10,2 @@", "@@ -30 +31 @@"]
    assert shown(hunks[0], locations=places[:1], raw_input={"path": "/a"})[0] == ("@@", None)


def test_deletions_and_renames_are_named():
    deleted, renamed = changes(
        diff("a\n", "", kind="delete"), diff("", "", acphub={"oldPath": "/b"})
    )
    assert (deleted.label, deleted.patch_header()) == ("/a (deleted)", ["--- /a", "+++ /dev/null"])
    assert (renamed.label, renamed.patch_header()) == ("/b → /a", ["--- /b", "+++ /a"])
