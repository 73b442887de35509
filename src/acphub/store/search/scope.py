"""The filters that search and usage share."""

from typing import Annotated, TypeAlias

import apsw
import msgspec

from acphub.store.database import SqlValue
from acphub.store.folders import Folders

Moment: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=1 << 48)]


class Scope(msgspec.Struct, rename="camel", kw_only=True):
    #: An id. Its subagents are sessions of their own.
    session: str | None = None
    agent: str | None = None
    #: Sessions that ran in this folder or below it.
    folder: str | None = None
    #: Unix milliseconds. `until` itself is left out.
    since: Moment | None = None
    until: Moment | None = None

    @property
    def names_sessions(self) -> bool:
        return (self.session, self.agent, self.folder) != (None, None, None)

    def condition(self, db: apsw.Connection) -> tuple[str, dict[str, SqlValue]]:
        """SQL that holds if the column `session` is in scope. Times are left to the caller."""
        if not self.names_sessions:
            # The index lags behind a removal.
            late = "SELECT session FROM store.removals WHERE revision > (SELECT removal FROM marks)"
            return f"session NOT IN ({late})", {}
        folder = self.folder and msgspec.json.encode(Folders(db).within(self.folder)).decode()
        values: dict[str, SqlValue] = {"id": self.session, "agent": self.agent, "folder": folder}
        tests = {
            "id": "id = :id",
            "agent": "agent = :agent",
            "folder": "cwd IN (SELECT value FROM json_each(:folder))",
        }
        chosen = " AND ".join(test for name, test in tests.items() if values[name] is not None)
        return f"session IN (SELECT key FROM store.sessions WHERE {chosen})", values
