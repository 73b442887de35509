"""Which fleet this hub belongs to, and what it shares. Kept in a private file."""

import os
import secrets
from pathlib import Path, PurePath
from typing import Annotated, Literal, Self, TypeAlias, get_args
from urllib.parse import urlsplit

import msgspec
from msgspec import field

from acphub.home import Home, write_private

Level: TypeAlias = Literal["none", "list", "read", "control"]
LEVELS: tuple[Level, ...] = get_args(Level)

#: A name is one token of a NATS subject, and the end of `ID@PEER`.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}\Z"
Name: TypeAlias = Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]

SCHEMES = ("nats", "tls", "ws", "wss")

NEEDS_EXTRA = (
    "The fleet needs more packages. Install acphub again with its extra `fleet`, as by "
    "`pipx install --force '.[fleet]'` in a clone, and run `acphub restart`."
)
NOT_JOINED = "This hub is in no fleet. Join one with `acphub fleet join`."


class FleetError(Exception):
    """The message names the cause, and says what to do."""


def allows(level: Level, needed: Level) -> bool:
    return LEVELS.index(level) >= LEVELS.index(needed)


class Sharing(msgspec.Struct, frozen=True):
    """`level` holds wherever no folder does. Of nested folders, the innermost decides."""

    level: Level = "none"
    folders: dict[str, Level] = {}

    def level_of(self, cwd: str) -> Level:
        if not self.folders:
            return self.level
        # An import that names no folder is in "/". It may have been made in any of them.
        if cwd == "/" or not os.path.isabs(cwd) or "\0" in cwd:
            return min([self.level, *self.folders.values()], key=LEVELS.index)
        # Resolved, so that neither `..` nor a link leads out of a shared folder.
        real = PurePath(os.path.realpath(cwd))
        rules = sorted(self.folders.items(), key=lambda rule: LEVELS.index(rule[1]))
        identities = [(_identity(folder), level) for folder, level in rules]
        for place in map(_identity, (real, *real.parents)):
            for identity, level in identities:
                if identity == place:
                    return level
        return self.level

    @property
    def highest(self) -> Level:
        return max([self.level, *self.folders.values()], key=LEVELS.index)


def _identity(folder: str | PurePath) -> object:
    """The same under any of its names: in another case on macOS, or moved and linked back."""
    try:
        status = os.stat(folder)
    except OSError:
        return os.path.realpath(folder)
    return status.st_dev, status.st_ino


class Server(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """How to reach NATS. The URLs may hold a password or a token; the rest are paths."""

    urls: Annotated[list[str], msgspec.Meta(min_length=1)]
    creds: str | None = None
    nkey: str | None = None
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    def __post_init__(self) -> None:
        for url in self.urls:
            try:
                parts = urlsplit(url)
                is_valid = parts.scheme in SCHEMES and parts.hostname and parts.port != 0
                # The start of a token would pass for the host, and be looked up and logged.
                is_valid = is_valid and url.count("@") == parts.netloc.count("@")
            except ValueError:
                is_valid = False
            if not is_valid:
                raise ValueError(
                    "a NATS URL looks like nats://host:4222 or tls://host:4222, with any of "
                    "/ ? # , in a password or token percent-encoded"
                )

    @property
    def shown(self) -> str:
        """The URLs without their credentials."""
        return ",".join(without_credentials(url) for url in self.urls)


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Membership(msgspec.Struct, frozen=True, rename="camel"):
    server: Server
    name: Name
    sharing: Sharing
    #: Tells this hub from another that asks for the same name.
    identity: str = field(default_factory=lambda: secrets.token_hex(16))

    @classmethod
    def load(cls, home: Home) -> Self | None:
        try:
            return msgspec.json.decode(_path(home).read_text("utf-8-sig"), type=cls)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise FleetError(f"Cannot read {_path(home)}: {error}. Join again.") from error

    def save(self, home: Home) -> None:
        write_private(_path(home), msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    @staticmethod
    def forget(home: Home) -> None:
        _path(home).unlink(missing_ok=True)


def _path(home: Home) -> Path:
    return home.root / "fleet.json"
