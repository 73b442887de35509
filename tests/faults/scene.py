"""A scratch hub with the recording agent, and stock clients that remember all they were sent."""

import asyncio
import hashlib
import itertools
import json
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import aiohttp
import psutil

from acphub.agents.keeper.wire import TITLE
from acphub.client import local
from acphub.client.errors import Unreachable
from acphub.home import Home
from acphub.stress.scratch import ACPHUB
from tests.support.processes import command_of, kill, processes_under, until

AGENT = str(Path(__file__).with_name("agent.py"))
AGENTS = ("resume", "load")


class Scene:
    """The agents are named for how they restore a session: `resume` and `load`."""

    def __init__(
        self, folder, hub_folder=None, idle_seconds=900, more="limits.ready_seconds = 0\n"
    ):
        self.folder = folder
        self.home = Home(hub_folder or folder / "hub")
        self.home.create()
        self.records = folder / "records"
        self.records.mkdir()
        self.env = {"HOME": str(folder), "ACPHUB_HOME": str(self.home.root), "PATH": os.defpath}
        commands = {n: [sys.executable, "-IS", AGENT, str(self.records), n] for n in AGENTS}
        tables = [f"[agents.{n}]\ncommand = {json.dumps(c)}\n" for n, c in commands.items()]
        self.home.config.write_text(
            f"network.port = 0\nlimits.idle_seconds = {idle_seconds}\n{more}{''.join(tables)}"
        )
        self.clients = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for client in self.clients:
            await client.close()
        while left := processes_under(self.folder):
            for process in left:
                kill(process)

    async def acphub(self, *arguments):
        process = await asyncio.create_subprocess_exec(
            *ACPHUB,
            *arguments,
            env=self.env,
            cwd=self.folder,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
        )
        output, _ = await process.communicate()
        return process.returncode, output.decode()

    async def status(self):
        """The running hub's status, or None. This starts no hub."""

        def ask():
            with suppress(Unreachable):
                if connection := local.connect_if_running(self.home):
                    return local.exchange(connection, "_acphub/status", {}, dict)
            return None

        return await asyncio.to_thread(ask)

    async def running(self):
        while not (status := await self.status()):
            await asyncio.sleep(0.02)
        return status

    def hubs(self):
        """The hub, and any that are starting."""
        return self._find(lambda command: command[-2:] == ["serve", "--background"])

    def agents(self, name):
        return self._find(lambda command: command[-3:] == [AGENT, str(self.records), name])

    def keepers(self, name):
        parents = []
        for agent in self.agents(name):
            with suppress(psutil.Error):
                if (parent := agent.parent()) and TITLE in parent.cmdline():
                    parents.append(parent)
        return parents

    def record(self, turn):
        """What the agent noted of a turn, counted."""
        path = self.records / turn
        return Counter(path.read_text().splitlines() if path.exists() else [])

    async def stop_and_check(self):
        for client in self.clients:
            await client.close()
        code, output = await self.acphub("stop")
        assert code == 0, output
        with suppress(AssertionError):
            await until(lambda: not processes_under(self.folder), 15)
        assert [command_of(process) for process in processes_under(self.folder)] == []
        assert list(self.home.keepers.iterdir()) == []
        assert "Traceback" not in self.home.log.read_text()

    def _find(self, matches):
        return [it for it in processes_under(self.folder) if matches(command_of(it))]


class Gone(Exception):
    """The client's link has ended."""


class StockClient:
    """Speaks plain ACP for one session, and allows what it is asked."""

    def __init__(self, scene):
        self.scene = scene
        #: Each update but the prompts, as ("TURN N", a digest of the message).
        self.updates = []
        #: The turns whose prompts were shown to it.
        self.prompts = []
        #: For each turn it sent: the response, and how many updates had come before that.
        self.responses = {}
        self.asked = Counter()
        self._withdrawn = set()
        self._ids = itertools.count()
        self._waiting = {}
        self._reader = None
        self.is_connected = False

    async def call(self, method, turn=None, **params):
        id = next(self._ids)
        answer = asyncio.get_running_loop().create_future()
        self._waiting[id] = turn, answer
        await self._send(id=id, method=method, params=params)
        await asyncio.wait([answer, self._reader], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            self._reader.result()
            raise Gone
        return answer.result()

    async def open(self, session=None):
        """Load `session`, or make one. Returns the first error response, else the last response."""
        await self._connect()
        self._reader = asyncio.create_task(self._read())
        self.scene.clients.append(self)
        self.is_connected = True
        if "error" in (response := await self.call("initialize", protocolVersion=1)):
            return response
        setup = {"cwd": str(self.scene.folder), "mcpServers": []}
        if session:
            return await self.call("session/load", sessionId=session, **setup)
        return await self.call("session/new", **setup)

    async def prompt(self, session, plan):
        content = [{"type": "text", "text": json.dumps(plan)}]
        return await self.call("session/prompt", plan["turn"], sessionId=session, prompt=content)

    async def cancel(self, session):
        await self._send(method="session/cancel", params={"sessionId": session})

    async def _send(self, **message):
        with suppress(ConnectionError):
            await self._write(json.dumps({"jsonrpc": "2.0", **message}))

    async def _read(self):
        async for line in self._lines():
            message = json.loads(line)
            match message:
                case {"method": "session/update", "params": {"update": update}}:
                    self._take_update(update, line)
                case {"method": "session/request_permission", "id": id, "params": params}:
                    # A client that prompts is asked again, once the first request is withdrawn.
                    if "/again-" in id:
                        self._withdrawn.add(id.partition("/")[0])
                    elif id not in self._withdrawn:
                        self.asked[params["toolCall"]["toolCallId"]] += 1
                    chosen = {"outcome": "selected", "optionId": "yes"}
                    await self._send(id=id, result={"outcome": chosen})
                case {"id": id} if "method" not in message:
                    turn, answer = self._waiting.pop(id)  # A second response fails here.
                    answer.set_result(message)
                    if turn:
                        self.responses[turn] = message, len(self.updates)

    def _take_update(self, update, line):
        text = update.get("content", {}).get("text", "")
        if update["sessionUpdate"] == "user_message_chunk":
            self.prompts.append(json.loads(text)["turn"])
        elif not text.startswith("\n\n> "):  # The hub's remarks differ from client to client.
            label = " ".join(text.split(" ", 2)[:2])
            self.updates.append((label, hashlib.sha1(line.strip()).hexdigest()))


class Editor(StockClient):
    """A client of `acphub acp`."""

    def __init__(self, scene, agent):
        super().__init__(scene)
        self.agent = agent
        self.killed = False

    async def _connect(self):
        with (self.scene.folder / "relays.log").open("a") as log:
            self.relay = await asyncio.create_subprocess_exec(
                *(*ACPHUB, "acp", "--agent", self.agent),
                env=self.scene.env,
                cwd=self.scene.folder,
                stdin=PIPE,
                stdout=PIPE,
                stderr=log,
                limit=1 << 25,
            )

    async def _write(self, text):
        if not self.killed:
            self.relay.stdin.write(text.encode() + b"\n")

    async def _lines(self):
        while (line := await self.relay.stdout.readline()).endswith(b"\n"):
            yield line

    def kill(self):
        self.killed = True
        with suppress(ProcessLookupError):
            self.relay.kill()

    async def close(self):
        self.kill()
        await asyncio.wait([self._reader])
        await self.relay.communicate()


class Onlooker(StockClient):
    """A WebSocket client. It does not reconnect."""

    async def _connect(self):
        url = (await self.scene.running())["url"] + "/acp?agent=resume"
        token = self.scene.home.token.read_text().strip()
        self._http = aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"})
        try:
            self._socket = await self._http.ws_connect(url, max_msg_size=0)
        except BaseException as error:
            await self._http.close()
            if isinstance(error, aiohttp.ClientError):
                raise Gone from error
            raise

    async def _write(self, text):
        await self._socket.send_str(text)

    async def _lines(self):
        async for message in self._socket:
            if message.type == aiohttp.WSMsgType.TEXT:
                yield message.data.encode()

    async def ended(self):
        await asyncio.shield(self._reader)

    async def close(self):
        await self._http.close()
        await asyncio.wait([self._reader])
