"""The browsers that have asked for messages. Each token has at most one."""

from typing import Any, NamedTuple

import apsw

from acphub.store.store import Store


class Device(NamedTuple):
    #: The name of its token.
    token: str
    endpoint: str
    p256dh: str
    auth: str


async def add(store: Store, device: Device) -> None:
    def insert(db: apsw.Connection) -> None:
        db.execute("INSERT OR REPLACE INTO push_devices VALUES (?, ?, ?, ?)", device)

    await store.write(insert)


async def remove(store: Store, device: Device) -> None:
    def delete(db: apsw.Connection) -> None:
        db.execute("DELETE FROM push_devices WHERE token = ? AND endpoint = ?", device[:2])

    await store.write(delete)


def by_token(store: Store) -> dict[str, Device]:
    rows: Any = store.db.execute(
        "SELECT token, endpoint, p256dh, auth FROM push_devices"
        " JOIN tokens ON name = token WHERE NOT suspended"
    )
    return {row[0]: Device(*row) for row in rows}
