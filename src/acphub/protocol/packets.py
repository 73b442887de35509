"""Packets: journal entries behind a header that says where they end."""

import msgspec

from acphub.protocol import jsonrpc

PACKET = "_acphub/packet"
#: Every header line starts with these bytes.
PACKET_PREFIX = b'{"jsonrpc":"2.0","method":"%s"' % PACKET.encode()


class PacketHeader(msgspec.Struct, rename="camel"):
    """`size` bytes of whole lines follow. After them, the session continues at `position`."""

    session_id: str
    position: int
    size: int = msgspec.field(name="bytes")


class _HeaderLine(msgspec.Struct):
    params: PacketHeader


_decode_header = msgspec.json.Decoder(_HeaderLine).decode


def header_line(header: PacketHeader) -> bytes:
    return jsonrpc.notification(PACKET, header)


def decode_header(line: bytes) -> PacketHeader:
    """Decode a line that starts with `PACKET_PREFIX`."""
    return _decode_header(line).params
