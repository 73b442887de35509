"""The append log: a damaged segment gives the entries before the damage, and no others."""

import tempfile
from contextlib import closing
from pathlib import Path
from random import Random
from zlib import crc32

from acphub.protocol.framer import split_lines
from acphub.store.append_log import AppendLog, Entry, open_segments

# A NUL ends an entry, and a tab its record.
SEEDS = [b"\tone\ntwo\n\0{}\tthree\n\0{}\t", b"\t" + b"long " * 4000 + b"\n\0\tshort\n"]


def check(data: bytes) -> None:
    random = Random(crc32(data))
    entries = [_entry(piece, random) for piece in data.split(b"\0", 20)]
    with tempfile.TemporaryDirectory(prefix="acphub-log-") as folder:
        database = Path(folder, "store.db")
        with closing(AppendLog(database, 0).current()) as segment:
            cut = random.randrange(len(entries))
            offsets = segment.append(entries[:cut]) + segment.append(entries[cut:])
        written = segment.path.read_bytes()
        ends = [
            offset + sum(map(len, entry.data)) + len(entry.record)
            for offset, entry in zip(offsets, entries, strict=True)
        ]
        place = random.randrange(len(written))
        head, tail = written[:place], written[place:]
        flipped = bytes([tail[0] ^ 1 << random.randrange(8)]) + tail[1:]
        # Whole, cut short, with pages that never reached the disk, changed, and overwritten.
        for rest in (tail, b"", bytes(len(tail)), flipped, b"\xff" + data):
            segment.path.write_bytes(found := head + rest)
            assert _read(database) == [
                (entry.session, entry.at, b"".join(entry.data), entry.record)
                for entry, end in zip(entries, ends, strict=True)
                if found[:end] == written[:end]
            ]


def _entry(piece: bytes, random: Random) -> Entry:
    record, _, lines = piece.partition(b"\t")
    session, position, at, source, needs, revision = (random.getrandbits(63) for _ in range(6))
    return Entry(session, position, at, source, needs, revision, split_lines(lines), record)


def _read(database: Path) -> list[tuple[int, int, bytes, bytes]]:
    [segment] = open_segments(database)
    with closing(segment):
        found = list(segment.entries())
        assert all([place.read()] == entry.data for entry, place in found)
    return [(entry.session, entry.at, entry.data[0], entry.record) for entry, _ in found]
