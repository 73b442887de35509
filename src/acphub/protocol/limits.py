"""The size limits that both ends of a connection rely on."""

KIB = 1024
MIB = 1024 * KIB

#: The longest line read from an agent or a client.
MAX_LINE_BYTES = 64 * MIB
#: The largest message sent to a client. The official Python client closes at 16 MiB.
MAX_MESSAGE_BYTES = 15 * MIB
#: The most rows, in bytes, in one page of a reply.
MAX_PAGE_BYTES = 14 * MIB
#: The most that one ranged read returns, before base64.
MAX_RANGE_BYTES = 8 * MIB
