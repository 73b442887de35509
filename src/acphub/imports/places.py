"""Where the configured agents keep their transcripts."""

import contextlib
import os
from collections.abc import Mapping

from acphub.agents.registry import AgentUnavailable
from acphub.hub.api import Hub


def agent_environment(hub: Hub, agent: str, environment: Mapping[str, str]) -> Mapping[str, str]:
    """With the variables from config.toml, which may move the agent's folder."""
    with contextlib.suppress(AgentUnavailable):
        return hub.settings().registry.launch(agent, environment).env if agent else environment
    return environment


def agents_folders(hub: Hub, environment: Mapping[str, str]) -> dict[bytes, str]:
    """Each folder or database, and the first agent that uses it."""
    # The formats are many, and most hubs need none of them.
    from acphub.transcripts.formats import FORMATS

    registry, folders = hub.settings().registry, dict[bytes, str]()
    for format in FORMATS.values():
        heirs = [name for name in registry.configured if registry.base(name) == format.agent]
        for agent in (format.agent, *heirs):
            for folder in format.folders(agent_environment(hub, agent, environment)):
                folders.setdefault(os.fsencode(os.path.abspath(folder)), agent)
    return folders


def heirs_folders(hub: Hub) -> dict[bytes, str]:
    """The folders that only an agent that extends another uses. Only it can resume from them."""
    registry = hub.settings().registry
    if all(registry.base(name) == name for name in registry.configured):
        return {}
    folders = agents_folders(hub, os.environ)
    return {folder: agent for folder, agent in folders.items() if registry.base(agent) != agent}
