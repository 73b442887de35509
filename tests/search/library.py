"""A store with its index, driven step by step and without a hub."""

import msgspec

from acphub.protocol import events
from acphub.protocol.history import Hits, Usage
from acphub.protocol.rows import Tokens
from acphub.protocol.updates import update_line
from acphub.store import usage
from acphub.store.records import Record
from acphub.store.search import find, index
from acphub.store.search.indexer import Indexer
from acphub.store.store import open_store


def chunk(kind, text, **more):
    return {"sessionUpdate": f"{kind}_chunk", "content": {"type": "text", "text": text}, **more}


def prompt(text, **more):
    return chunk("user_message", text, **more)


def answer(text, **more):
    return chunk("agent_message", text, **more)


def thought(text):
    return chunk("agent_thought", text)


def call(call_id, title="Run", **more):
    return {"sessionUpdate": "tool_call", "toolCallId": call_id, "title": title, **more}


def update(call_id, **more):
    return {"sessionUpdate": "tool_call_update", "toolCallId": call_id, **more}


def result(call_id, text, status="completed"):
    content = [{"type": "content", "content": {"type": "text", "text": text}}]
    return update(call_id, status=status, content=content)


def terminal(call_id, text):
    return update(call_id, _meta={"terminal_output_delta": {"data": text}})


def used(at, model="m", **counts):
    return events.TokensUsed(Tokens(**counts), model, at=at)


def lines_of(session_id, entries):
    return [
        (update_line if isinstance(entry, dict) else events.event_line)(session_id, entry)
        for entry in entries
    ]


async def append(store, session_id, *entries, **record):
    journal = store.open(session_id) or store.create(
        Record(id=session_id, **{"cwd": "/p"} | record)
    )
    journal.append(lines_of(session_id, entries))
    await journal.flush()
    return journal


class Library:
    def __init__(self, store):
        self.store = store
        index.prepare(store.path, "test")
        self.indexer = Indexer(store.path)
        self.indexer.use_prices({})

    async def add(self, session_id, *entries, **record):
        return await append(self.store, session_id, *entries, **record)

    def index(self):
        self.indexer.discover()
        while not self.indexer.backlog().is_empty:
            self.indexer.step()

    def page(self, query, **params):
        return self._ask(find.find, find.Search(query=query, **params), Hits)

    def search(self, query, **params):
        self.index()
        return self.page(query, **params).hits

    def marked(self, query, **params):
        """What is marked in each hit."""
        hits = self.search(query, **params)
        return [[hit.snippet[start:end] for start, end in hit.marks] for hit in hits]

    def usage(self, *by, **params):
        self.index()
        return self._ask(usage.summed, usage.Question(by=[*by], **params), Usage)

    def _ask(self, function, params, kind):
        with index.reading(self.store.path) as db:
            return msgspec.json.decode(msgspec.json.encode(function(db, params)), type=kind)


async def fill(hub, *sessions):
    """Put sessions in a hub's store. Each is a record's fields, and `entries`."""
    hub.stop()
    async with open_store(hub.home.database) as store:
        for session in sessions:
            record = {name: session[name] for name in session.keys() - {"id", "entries"}}
            await append(store, session["id"], *session["entries"], **record)
    hub.start()


def json_lines(done):
    assert done.returncode == 0, done.stderr
    return [msgspec.json.decode(line) for line in done.stdout.split("\n")[:-1]]
