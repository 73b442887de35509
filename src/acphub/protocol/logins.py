"""Logins: the requests that set up an agent's process, which every new process of it needs too."""

from typing import Literal, TypeAlias

import msgspec

from acphub.protocol.jsonrpc import Json
from acphub.protocol.shapes import member

LOGOUT = "logout"
LOGIN_METHODS = ("authenticate", "providers/set", "providers/disable")


class Login(msgspec.Struct, frozen=True):
    method: Literal["authenticate", "providers/set", "providers/disable"]
    params: Json

    @property
    def subject(self) -> str | None:
        """A later login about the same subject replaces this one."""
        return None if self.method == "authenticate" else str(self.params.get("providerId"))

    @property
    def is_bare(self) -> bool:
        """It only names a method, whose credentials the agent finds by itself."""
        return self.method == "authenticate" and not self.params.get("_meta")

    @property
    def names_endpoint(self) -> bool:
        """An agent without it would send the conversation somewhere else."""
        return self.method != "authenticate" or "gateway" in member(self.params, "_meta")

    def __repr__(self) -> str:
        return f"Login({self.method!r})"  # The rest may hold secrets.


#: In the order in which to repeat them.
Logins: TypeAlias = tuple[Login, ...]


def merged(logins: Logins, *newer: Login) -> Logins:
    """A login that is there already keeps its place, so that repeating one changes nothing."""
    for login in newer:
        if login not in logins:
            logins = (*(each for each in logins if each.subject != login.subject), login)
    return logins
