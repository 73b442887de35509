import shutil

import apsw
import pytest

from acphub.store.database import FORMAT_VERSION, StoreError, open_writer


def newer(path):
    apsw.Connection(str(path)).pragma("user_version", FORMAT_VERSION + 1)


def foreign(path):
    apsw.Connection(str(path)).pragma("application_id", 1)


def overwritten(path):
    path.write_bytes(b"not a database" * 1000)


def truncated(path):
    path.write_bytes(path.read_bytes()[:40_000])


def zeroed(path):
    data = path.read_bytes()
    path.write_bytes(data[:32768].ljust(len(data), b"\0"))


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (newer, "Upgrade acphub"),
        (foreign, "not an acphub store"),
        (overwritten, "Restore a backup"),
        (truncated, "Restore a backup"),
        (zeroed, "Restore a backup"),
    ],
)
def test_a_store_that_cannot_be_used_is_refused_and_left_alone(tmp_path, spoil, advice):
    path = tmp_path / "store.db"
    open_writer(path).close()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=advice):
        open_writer(path)
    assert path.read_bytes() == before


def test_a_new_store_is_private_and_carries_its_version(tmp_path):
    db = open_writer(tmp_path / "store.db")
    assert (db.pragma("user_version"), db.pragma("journal_mode")) == (FORMAT_VERSION, "wal")
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_a_store_whose_making_was_cut_short_is_made_again(tmp_path):
    making = apsw.Connection(str(tmp_path / "making.db"))
    making.pragma("cache_size", 1)
    making.execute("BEGIN; CREATE TABLE half (x); INSERT INTO half VALUES (zeroblob(1000000))")
    for suffix in ("", "-journal"):
        shutil.copy(tmp_path / f"making.db{suffix}", tmp_path / f"store.db{suffix}")
    assert open_writer(tmp_path / "store.db").pragma("user_version") == FORMAT_VERSION
