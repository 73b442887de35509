"""Where a system has no folder in memory, as macOS, no secret reaches the disk in the clear."""

import shutil
import tempfile

import pytest

from acphub.hub.agent.vault import Vault
from acphub.store.store import open_store
from acphub.system import platforms, shared_keys

SECRET = b'{"environment":{"API_KEY":"swordfish"}}'


@pytest.fixture
def disk(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(platforms, "memory_folder", lambda: None)
    return folder


@pytest.fixture
def key_names(monkeypatch):
    names, get = set(), shared_keys.get
    monkeypatch.setattr(shared_keys, "get", lambda name: names.add(name) or get(name))
    yield names
    for name in names:
        shared_keys.forget(name)


@pytest.fixture
async def store(tmp_path, disk, key_names):
    """It has a vault with one secret."""
    async with open_store(tmp_path / "acphub.db") as store:
        Vault(store).put("session", SECRET)
        await store.write(lambda db: None)
        yield store


async def test_the_next_hub_reads_it_and_a_stop_leaves_nothing(store, disk, key_names):
    [file] = disk.glob("*/*")
    assert b"swordfish" not in file.read_bytes()
    vault = Vault(store)
    assert (vault.get("session"), vault.get("other")) == (SECRET, None)
    vault.clear()
    [name] = key_names
    assert len(name) <= 31
    assert ([*disk.iterdir()], shared_keys.get(name)[1]) == ([], True)


async def test_a_reboot_leaves_nothing_to_read(store, disk, key_names):
    shared_keys.forget(*key_names)
    assert (Vault(store).get("session"), [*disk.glob("*/*")]) == (None, [])


async def test_the_plain_files_of_the_released_version_are_taken_over(store, disk, key_names):
    [file] = disk.glob("*/*")
    file.write_bytes(SECRET)
    shared_keys.forget(*key_names)
    assert Vault(store).get("session") == SECRET
    assert b"swordfish" not in file.read_bytes()


async def test_a_folder_that_the_system_cleared_away_is_made_anew(store, disk):
    vault = Vault(store)
    shutil.rmtree(*disk.iterdir())
    vault.put("other", SECRET)
    await store.write(lambda db: None)
    assert Vault(store).get("other") == SECRET
