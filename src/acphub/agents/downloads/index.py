"""The ACP registry's list of agents."""

import difflib
import io
import platform
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from acphub.agents.downloads.fetching import DownloadError, download
from acphub.protocol.limits import MIB

INDEX_URL = "https://cdn.agentclientprotocol.com/registry/v1/latest/registry.json"

_MAX_INDEX_BYTES = 16 * MIB
_MACHINES = {"arm64": "aarch64", "amd64": "x86_64"}
_BUILT_IN_NAMES = {"claude-acp": "claude", "codex-acp": "codex", "pi-acp": "pi"}


class Package(Struct, frozen=True):
    #: With its version. It becomes an argument, so it must not look like an option.
    package: Annotated[str, Meta(pattern=r"\A[^-\s]")]
    args: list[str] = []
    env: dict[str, str] = {}


class Binary(Struct, frozen=True):
    archive: str
    cmd: str
    sha256: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}


class Distribution(Struct, frozen=True):
    binary: dict[str, Binary] = {}
    npx: Package | None = None
    uvx: Package | None = None


class Entry(Struct, frozen=True):
    """One agent. Its id and version name folders, hence their patterns."""

    id: Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9-]*\Z", max_length=100)]
    version: Annotated[str, Meta(pattern=r"\A[0-9][0-9A-Za-z.+-]*\Z", max_length=100)]
    distribution: Distribution
    name: str = ""
    description: str = ""

    @property
    def agent_name(self) -> str:
        """What acphub calls it."""
        return _BUILT_IN_NAMES.get(self.id, self.id)

    @property
    def binary(self) -> Binary | None:
        return self.distribution.binary.get(this_platform())

    @property
    def ways(self) -> list[str]:
        """How this machine can get it, the best first."""
        ways = {"binary": self.binary, "npx": self.distribution.npx, "uvx": self.distribution.uvx}
        return [name for name, way in ways.items() if way]

    def matches(self, words: list[str]) -> bool:
        text = f"{self.id} {self.name} {self.description}".casefold()
        return all(word.casefold() in text for word in words)


class _Index(Struct):
    agents: list[Raw]


def this_platform() -> str:
    machine = platform.machine().lower()
    return f"{platform.system().lower()}-{_MACHINES.get(machine, machine)}"


def fetch_index(url: str) -> tuple[list[Entry], list[str]]:
    """The entries, and what is wrong with each that cannot be read."""
    body = io.BytesIO()
    try:
        download(url, body, _MAX_INDEX_BYTES)
        index = msgspec.json.decode(body.getvalue().decode("utf-8-sig"), type=_Index)
    except DownloadError as error:
        raise DownloadError(
            f"The ACP registry is out of reach. {error} Check the network, or name a copy with "
            "--registry."
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DownloadError(f"{url} is not an ACP registry: {error}.") from None
    entries, faults = [], []
    for number, raw in enumerate(index.agents, 1):
        try:
            entries.append(msgspec.json.decode(raw, type=Entry))
        except msgspec.DecodeError as error:
            faults.append(f"The registry's entry {number} is left out: {error}.")
    return entries, faults


def find_entry(entries: list[Entry], wanted: str) -> Entry:
    known = {it.agent_name: it for it in entries} | {it.id: it for it in entries}
    if entry := known.get(wanted.lower()):
        return entry
    near = difflib.get_close_matches(wanted.lower(), [it.id for it in entries], 1)
    advice = f"Did you mean {near[0]}?" if near else "`acphub agents search` lists them all."
    raise DownloadError(f"The registry has no agent {wanted!r}. {advice}")
