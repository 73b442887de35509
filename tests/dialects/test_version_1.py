"""The translation for a client of version 1, without a hub."""

import pytest

from acphub.dialects.v1 import Version1
from acphub.dialects.v2.dialect import Version2
from acphub.protocol.events import SubagentWrote, event_line
from acphub.protocol.optional import as_optional
from tests.dialects.test_version_2 import Journal, line


def test_a_message_between_sessions_whose_sender_is_no_id_is_left_out():
    said = [{"type": "text", "text": "Look"}]
    journal = Journal(
        as_optional(line("session_message", senderSessionId=sender, content=said))
        for sender in ([], {}, "child")
    )
    told, count = Version1({}).narrator("s", journal).tell(journal, range(3))
    content = [{"type": "content", "content": said[0]}]
    assert (told, count) == (line("tool_call_update", toolCallId="child", content=content), 3)


@pytest.mark.parametrize("dialect", [Version1({}), Version1({"subagents": {}}), Version2()])
def test_a_subagents_entries_come_from_no_event_and_no_other_machine(dialect):
    wrote = event_line("s", SubagentWrote("s", 0, 2))
    journal = Journal([line("tool_call", toolCallId="t", title="T"), wrote])
    assert dialect.narrator("s", journal).tell([wrote], [1])[0].count(b"\n") == 1
    assert dialect.narrator("s@ada", journal).tell([wrote], [1]) == (b"", 1)
