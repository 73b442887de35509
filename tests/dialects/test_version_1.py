"""The translation for a client of version 1 that declares nothing, without a hub."""

from acphub.dialects.v1 import Version1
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
