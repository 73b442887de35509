"""The tools that start and direct other sessions. The hub decides what the caller may do."""

import contextlib
import os

from acphub.client.client import Client
from acphub.mcp import tools
from acphub.protocol import delegation
from acphub.protocol.jsonrpc import Json
from acphub.protocol.rows import Policy, Row
from acphub.protocol.text import one_line
from acphub.system import timeouts

_NEXT = "Call `wait` for its answer."


async def start(client: Client, call: tools.Start, policy: Policy | None) -> Json:
    params = {
        "prompt": call.prompt,
        "agent": call.agent,
        "name": call.name,
        "worktree": call.worktree,
    }
    session = await _request(client, delegation.START, cwd=os.getcwd(), policy=policy, **params)
    return {"session": session, "next": _NEXT}


async def prompt(client: Client, call: tools.Prompt) -> Json:
    session = await _request(client, delegation.PROMPT, session=call.session, prompt=call.prompt)
    return {"session": session, "next": _NEXT}


async def cancel(client: Client, call: tools.Cancel) -> Json:
    return {"session": await _request(client, delegation.CANCEL, session=call.session)}


async def wait(client: Client, call: tools.Wait) -> Json:
    with contextlib.suppress(TimeoutError):
        async with timeouts.timeout(call.seconds):
            await client.wait(*call.sessions, first=True)
    room = tools.PAGE_CHARACTERS // len(call.sessions)
    rows = [(await client.info(session)).row for session in call.sessions]
    return {"sessions": [await _report(client, row, room) for row in rows]}


async def _report(client: Client, row: Row, room: int) -> Json:
    report: Json = {"session": row.session_id, "status": row.status}
    if row.status == "running":
        return report | {"next": "Call `wait` again."}
    if row.status == "waiting":
        titles = [one_line(ask.title, 200) for ask in await client.pending(row.session_id)]
        advice = "Only a person can let it go on. Tell the user, who can run `acphub pending`."
        return report | {"needsPerson": titles[:3] or ["Its prompts are held."], "next": advice}
    answer = await client.last_answer(row.session_id)
    report |= {"outcome": row.outcome, "answer": answer[:room]}
    if len(answer) > room or row.outcome != "done":
        report["next"] = "For the rest, call `read` with end=true."
    return report


async def _request(client: Client, method: str, **params: object) -> str:
    return str((await client.request(method, {"pid": os.getpid(), **params}))["sessionId"])
