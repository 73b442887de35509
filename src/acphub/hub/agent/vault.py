"""Small files with secrets, which outlast the hub's process and never reach a disk in the clear.

They are in a private folder in memory. Where the system has none, they are encrypted in a temporary
folder, and only their key is in memory. Either way a reboot leaves nothing to read.
"""

import contextlib
import os
import shutil
import stat
import tempfile
from pathlib import Path

from acphub.store.pages import digest
from acphub.store.store import Store
from acphub.system import platforms, shared_keys

_FOLDER_MEMO = "setups folder"


class Vault:
    """One hub's, by way of its store. The next hub on that store finds the same contents."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # A copy of the store names the original's folder, and must leave it alone.
        self._prefix = f"acphub-{digest(str(store.path.resolve())).hex()}-"
        self._folder: _Folder | None = None
        if (path := store.memo(_FOLDER_MEMO)) and self._is_ours(Path(path)):
            with contextlib.suppress(OSError):  # The next `put` tries again, and reports it.
                self._folder = _open(Path(path))

    def get(self, name: str) -> bytes | None:
        with contextlib.suppress(OSError):
            return self._folder.read(digest(name).hex()) if self._folder else None
        return None

    def put(self, name: str, content: bytes) -> None:
        """Raises `OSError`."""
        if not (self._folder and self._is_ours(self._folder.path)):
            self.clear()
            self._folder = self._make_folder()
        self._folder.write(digest(name).hex(), content)

    def remove(self, name: str) -> None:
        if self._folder:
            (self._folder.path / digest(name).hex()).unlink(missing_ok=True)

    def clear(self) -> None:
        folder, self._folder = self._folder, None
        if folder:
            folder.lock_for_good()
            if self._is_ours(folder.path):
                shutil.rmtree(folder.path, ignore_errors=True)

    def _make_folder(self) -> "_Folder":
        path = Path(tempfile.mkdtemp(prefix=self._prefix, dir=platforms.memory_folder()))
        try:
            folder = _open(path)
        except OSError:
            path.rmdir()
            raise
        self._store.set_memo(_FOLDER_MEMO, str(path))
        return folder

    def _is_ours(self, path: Path) -> bool:
        """After a reboot, anybody can make a folder of that name."""
        with contextlib.suppress(OSError):
            found = path.lstat()
            is_private = (found.st_uid, found.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700)
            return is_private and path.name.startswith(self._prefix)
        return False


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, name: str) -> bytes | None:
        return (self.path / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        (draft := self.path / f"{name}.new").write_bytes(content)
        draft.replace(self.path / name)

    def lock_for_good(self) -> None:
        """It needs no more than deleting."""


class _EncryptedFolder(_Folder):
    def __init__(self, path: Path) -> None:
        import base64

        from cryptography.fernet import Fernet  # A hub on Linux goes without.

        super().__init__(path)
        self._key_name = f"/acphub-{digest(str(path)).hex()[:20]}"
        key, is_new = shared_keys.get(self._key_name)
        self._cipher = Fernet(base64.urlsafe_b64encode(key))
        for file in [*path.iterdir()] if is_new else ():
            # Version 0.2.0 left JSON here. Any other file had a key that is gone.
            if file.suffix != ".new" and (content := file.read_bytes()).startswith(b"{"):
                self.write(file.name, content)
            else:
                file.unlink(missing_ok=True)

    def read(self, name: str) -> bytes | None:
        from cryptography.fernet import InvalidToken

        with contextlib.suppress(InvalidToken):
            return self._cipher.decrypt((self.path / name).read_bytes())
        return None

    def write(self, name: str, content: bytes) -> None:
        super().write(name, self._cipher.encrypt(content))

    def lock_for_good(self) -> None:
        shared_keys.forget(self._key_name)


def _open(path: Path) -> _Folder:
    is_in_memory = str(path.parent) == platforms.memory_folder()
    return _Folder(path) if is_in_memory else _EncryptedFolder(path)
