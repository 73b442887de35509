import json
import subprocess
import time
from pathlib import Path

import pytest

from acphub.stress.scratch import ACPHUB


class History:
    """The hub's imports, through its socket."""

    def __init__(self, hub):
        self.hub = hub
        self.home = Path(hub.environment["HOME"])

    def take(self, *paths, **options):
        where = {"paths": list(map(str, paths))} if paths else {"env": self.hub.environment}
        return self.hub.call("_acphub/import", where | options)

    def rows(self):
        listed = self.hub.call("session/list", {})["sessions"]
        return {row["sessionId"]: row | row["_meta"]["acphub"] for row in listed}

    async def loaded(self, session):
        client = await self.hub.connect({"events": True, "probe": False})
        await client.load(session, {"follow": False})
        return client

    async def said(self, session):
        kinds = ("user_message_chunk", "agent_message_chunk")
        updates = (await self.loaded(session)).updates()
        return [each["content"].get("text") for each in updates if each["sessionUpdate"] in kinds]

    def exported(self, session, form="original"):
        command = [*ACPHUB, "export", session, "--format", form]
        return subprocess.run(
            command, env=self.hub.environment, capture_output=True, check=True
        ).stdout

    def remove(self, session):
        self.hub.call("session/delete", {"sessionId": session})

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition(self.rows()):
            assert time.monotonic() < deadline, json.dumps(self.rows())
            time.sleep(0.05)


@pytest.fixture
def history(hub):
    return History(hub)
