"""An editor on stdio, as far as a test needs one."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

from tests.support.raw import MAX_MESSAGE_BYTES, RawClient

ZED = {
    "fs": {"readTextFile": True, "writeTextFile": True},
    "terminal": True,
    "subagents": {},
    "plan": {},
    "session": {"compaction": {}, "notices": {}, "configOptions": {"boolean": {}}},
    "auth": {"terminal": True, "_meta": {"gateway": True}},
    "_meta": {"terminal_output": True},
}


class Editor(RawClient):
    """While `is_obliging`, it allows what it is asked, and reads and writes files for the agent."""

    is_obliging = False

    async def read(self):
        message = await super().read()
        if self.is_obliging and "method" in message and "id" in message:
            self._oblige(message, message["params"])
        return message

    def _oblige(self, request, params):
        match request["method"]:
            case "session/request_permission":
                [once, *_] = [it for it in params["options"] if it["kind"] == "allow_once"]
                return self.choose(request, once["optionId"])
            case "fs/read_text_file" if Path(params["path"]).exists():
                reply = {"result": {"content": Path(params["path"]).read_text()}}
            case "fs/write_text_file":
                Path(params["path"]).write_text(params["content"])
                reply = {"result": {}}
            case _:
                reply = {"error": {"code": -32002, "message": "Resource not found"}}
        return self.write({"id": request["id"]} | reply)


@asynccontextmanager
async def started(command, env, cwd):
    """An `Editor` whose agent is `command`."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, env=env, cwd=cwd, stdin=pipe, stdout=pipe, limit=MAX_MESSAGE_BYTES
    )
    try:
        yield Editor(process.stdout, process.stdin)
        process.stdin.close()
        await asyncio.wait_for(process.communicate(), 20)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
