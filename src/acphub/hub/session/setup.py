"""Which folder, environment and MCP servers a session's agent gets."""

import os
from collections.abc import Mapping
from pathlib import PurePath

from msgspec.structs import replace

from acphub.hub import errors
from acphub.hub.agent.setups import Setups
from acphub.hub.clients.connection import Connection
from acphub.hub.session import entries
from acphub.protocol.jsonrpc import Json
from acphub.protocol.shapes import member
from acphub.store.journal import Journal


def check_folder(cwd: str, advice: str = "Create it, or choose another.") -> None:
    if not os.path.isabs(cwd):
        raise errors.invalid(f"cwd must be an absolute path, not {errors.quoted(cwd)}.")
    if not os.path.isdir(cwd):
        raise errors.invalid(
            f"The folder {errors.quoted(cwd)} does not exist on the hub's machine. {advice}"
        )


class SessionSetup:
    """A session keeps what it was made with. A client from another project changes none of it."""

    def __init__(self, journal: Journal, setups: Setups) -> None:
        self._journal = journal
        self._record = journal.record
        self._setups = setups

    @property
    def params(self) -> Json:
        """`mcpServers`, `systemPrompt` and `_meta`, as far as they are known."""
        return self._setups.get(self._record.id).params

    @property
    def request(self) -> Json:
        """The parameters with which an agent makes or takes up the session."""
        request: Json = {"mcpServers": []} | self.params | {"cwd": self._record.cwd}
        folders = self._record.run.additional_directories
        return request | ({"additionalDirectories": folders} if folders else {})

    @property
    def server_names(self) -> list[str]:
        return [str(server.get("name")) for server in self.params.get("mcpServers", ())]

    def check_folder(self) -> None:
        name = self._record.name or self._record.id
        check_folder(self._record.cwd, f"If it was moved, run `acphub set {name} --cwd PATH`.")

    def keep_environment(self, environment: Mapping[str, str] | None) -> None:
        """None means the stand-in."""
        own = None if environment is None else dict(environment)
        setup = self._setups.get(self._record.id)
        self._setups.put(self._record.id, replace(setup, environment=own, has_stand_in=own is None))

    def remember(self, params: Json) -> None:
        """Keep what a client opened the session with, for when its agent has to start."""
        given = {k: params[k] for k in ("mcpServers", "systemPrompt", "_meta") if params.get(k)}
        if "_meta" in given:
            given["_meta"] = member(self.params, "_meta") | member(given, "_meta")
        setup, run = self._setups.get(self._record.id), self._record.run
        self._setups.put(self._record.id, replace(setup, params=setup.params | given))
        folders = params.get("additionalDirectories") or run.additional_directories
        wanted = (self.server_names or run.mcp_server_names, folders)
        if wanted != (run.mcp_server_names, run.additional_directories):
            run.mcp_server_names, run.additional_directories = wanted
            self._journal.save()

    def offer_environment(self, client: Connection) -> None:
        """Take that of a client in the session's project, if the session has none or was closed."""
        if client.environment is None or not (client.is_stock or self._is_inside(client)):
            return
        if self.own_environment is None or self._record.run.life == "closed":
            self.keep_environment(client.environment)

    @property
    def own_environment(self) -> Mapping[str, str] | None:
        return self._setups.get(self._record.id).environment

    async def environment(self) -> Mapping[str, str]:
        own = self.own_environment
        return await self._setups.stand_in() if own is None else own

    def note_losses(self) -> None:
        """Say what an agent that has just started did not get."""
        run, setup = self._record.run, self._setups.get(self._record.id)
        missing = [f"`{key}`" for key in run.setup_keys if key not in setup.params]
        if run.mcp_server_names and "mcpServers" not in setup.params:
            missing.append(f"MCP servers ({', '.join(run.mcp_server_names)})")
        if missing:
            text = (
                f"The agent started without the session's {' and '.join(missing)}. Such settings "
                "may hold secrets, and are never stored. Open the session in your editor to give "
                "them again."
            )
            entries.note(self._journal, text, "warning")
        if setup.environment is None and not setup.has_stand_in:
            text = (
                "The session's own environment is not known, so the agent started with "
                f"{self._setups.stand_in_name}. To give it another, close the session, and prompt "
                "it from a shell in its folder or from your editor."
            )
            entries.note(self._journal, text, "warning")
            self.keep_environment(None)

    def _is_inside(self, client: Connection) -> bool:
        folder = (client.environment or {}).get("PWD")
        return not folder or PurePath(os.path.realpath(folder)).is_relative_to(
            os.path.realpath(self._record.cwd)
        )
