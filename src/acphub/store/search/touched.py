"""Which sessions changed a file."""

from typing import Any

import apsw
import msgspec

from acphub.store.folders import Folders


def sessions_touching(db: apsw.Connection, path: str) -> list[int]:
    """Their keys, for a file or a folder. `db` is from `index.reading`."""
    spellings = [spelling.rstrip("/") for spelling in Folders(db).spellings(path)]
    # "0" is the character after "/".
    keys: Any = db.execute(
        "SELECT json_group_array(DISTINCT session) FROM json_each(?) CROSS JOIN touched"
        " ON touched.path >= value AND touched.path < value || '0'"
        " AND (touched.path = value OR touched.path > value || '/')",
        (msgspec.json.encode(spellings).decode(),),
    ).get
    return msgspec.json.decode(keys, type=list[int])
