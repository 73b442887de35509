"""Time acphub's reader on a file of ACP lines, and print the seconds of each pass.

It has a process of its own, as the SDKs' readers do: a heap that earlier work has grown would spare
it the page faults. Arguments: FILE MESSAGES PASSES
"""

import sys
import time
from pathlib import Path

from acphub.protocol.messages import MessageReader, SessionUpdate

READ_BYTES = 64 * 1024

content = Path(sys.argv[1]).read_bytes()
reads = [content[start : start + READ_BYTES] for start in range(0, len(content), READ_BYTES)]
for _ in range(int(sys.argv[3])):
    began = time.perf_counter()
    reader = MessageReader()
    messages = [message for data in reads for message in reader.feed(data)]
    print(time.perf_counter() - began)
    assert len(messages) == int(sys.argv[2]) and isinstance(messages[-1], SessionUpdate)
    del messages
