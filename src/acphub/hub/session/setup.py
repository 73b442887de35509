"""Which folders, environment, logins and MCP servers a session's agent gets."""

import os
from collections.abc import Mapping
from pathlib import PurePath

from msgspec.structs import replace

from acphub.agents.registry import Launch
from acphub.hub import errors
from acphub.hub.agent import masks
from acphub.hub.agent.setups import Setups
from acphub.hub.clients.connection import Connection
from acphub.hub.session import entries
from acphub.protocol.jsonrpc import Json
from acphub.protocol.logins import Logins, merged
from acphub.protocol.shapes import member
from acphub.store.journal import Journal

# Among a record's `setup_keys`.
_ENDPOINT = "endpoint"
_NEW_LOGIN = "its login has changed"


def check_absolute(cwd: str | None, others: list[str] | None = None) -> None:
    for name, folder in [("cwd", cwd), *(("A folder", each) for each in others or ())]:
        if folder is not None and not os.path.isabs(folder):
            raise errors.invalid(f"{name} must be an absolute path, not {errors.quoted(folder)}.")


def check_folder(cwd: str, advice: str = "Create it, or choose another.") -> None:
    check_absolute(cwd)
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
        self._change(environment=own, has_stand_in=own is None)

    def remember(self, params: Json) -> None:
        """Keep what a client opened the session with, for when its agent has to start."""
        given = {k: params[k] for k in ("mcpServers", "systemPrompt", "_meta") if params.get(k)}
        if "_meta" in given:
            given["_meta"] = member(self.params, "_meta") | member(given, "_meta")
        run = self._record.run
        self._change(params=self.params | given)
        folders = params.get("additionalDirectories", run.additional_directories) or []
        wanted = (self.server_names or run.mcp_server_names, folders)
        if wanted != (run.mcp_server_names, run.additional_directories):
            run.mcp_server_names, run.additional_directories = wanted
            self._journal.save()

    def offer_environment(self, client: Connection) -> None:
        """Take that of a client in the session's project, if the session has none or was closed.

        The client's logins are taken in any case.
        """
        self._offer_logins(client.logins_for(self._record.agent))
        if not self.is_for_project(client):
            return
        if self.own_environment is None or self._record.run.life == "closed":
            self.keep_environment(client.environment)

    @property
    def logins(self) -> Logins:
        return self._setups.get(self._record.id).logins

    @property
    def restart_reason(self) -> str | None:
        """Why the running agent must get no further prompt: it has what was taken away."""
        run = self._record.run
        if run.process is None:
            return None
        if set(run.process.additional_directories or ()) - set(run.additional_directories):
            return "one of its folders was removed"
        return self._setups.get(self._record.id).restart_reason

    @property
    def additions(self) -> list[str]:
        """What clients have added since the running agent started."""
        run = self._record.run
        if run.process is None:
            return []
        added = {
            "MCP servers": set(self.server_names) - set(run.process.mcp_server_names),
            "folders": set(run.additional_directories)
            - set(run.process.additional_directories or ()),
        }
        return [kind for kind, names in added.items() if names]

    def keep_logins(self, logins: Logins) -> None:
        """The record notes only whether they name an endpoint, which is no secret."""
        run = self._record.run
        self._change(logins=logins)
        keys = [key for key in run.setup_keys if key != _ENDPOINT]
        run.setup_keys = keys + [_ENDPOINT] * any(login.names_endpoint for login in logins)
        self._journal.save()

    def follow_logins(self, before: Logins, after: Logins) -> None:
        """A follower has logged in or out. What another client set up is not its to take away."""
        if self.logins != before:
            after = merged(self.logins, *(login for login in after if not login.is_bare))
        self.keep_logins(after)
        self._change(restart_reason=_NEW_LOGIN)

    def begin_start(self) -> Logins:
        """A new agent gets all as it is now. Raises `RpcError` if its endpoint is not known."""
        is_known = any(login.names_endpoint for login in self.logins)
        if _ENDPOINT in self._record.run.setup_keys and not is_known:
            raise errors.failed(
                "This session ran with an endpoint that its editor chose, by `providers/set` or a "
                "gateway login. Logins are never stored, and without it the conversation would go "
                "to the agent's default endpoint. Prompt it from that editor, or use `acphub fork` "
                "to go on without.",
                "agent_unavailable",
            )
        self._change(restart_reason=None)
        return self.logins

    @property
    def secrets(self) -> masks.Masks:
        """What to mask in the running agent's errors."""
        setup = self._setups.get(self._record.id)
        own = masks.of_launch(setup.environment or {}, setup.logins)
        return own | masks.of_servers(setup.params) | setup.masks

    def keep_secrets(self, launch: Launch) -> None:
        servers = masks.of_servers(launch.with_servers(self.request))
        self._change(masks=masks.of_launch(launch.env, launch.logins) | servers)

    def _offer_logins(self, offered: Logins) -> None:
        """A bare login displaces none, and is no reason to start again."""
        weighty = [login for login in offered if not login.is_bare]
        if (logins := merged(self.logins or offered, *weighty)) != self.logins:
            self.keep_logins(logins)
            if weighty:
                self._change(restart_reason=_NEW_LOGIN)

    def _change(self, **fields: object) -> None:
        self._setups.put(self._record.id, replace(self._setups.get(self._record.id), **fields))

    @property
    def own_environment(self) -> Mapping[str, str] | None:
        return self._setups.get(self._record.id).environment

    async def environment(self) -> Mapping[str, str]:
        own = self.own_environment
        return await self._setups.stand_in() if own is None else own

    def note_losses(self) -> None:
        """Say what an agent that has just started did not get."""
        run, setup = self._record.run, self._setups.get(self._record.id)
        missing = [f"`{key}`" for key in run.setup_keys if key not in (*setup.params, _ENDPOINT)]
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

    def is_for_project(self, client: Connection) -> bool:
        """Whether the client gave an environment, from an editor or from inside the folder."""
        if client.environment is None:
            return False
        folder = client.environment.get("PWD")
        if client.is_stock or not folder:
            return True
        tops = filter(None, (self._record.cwd, self._record.project))
        real = PurePath(os.path.realpath(folder))
        return any(real.is_relative_to(os.path.realpath(top)) for top in tops)
