"""Putting a session that was read anew in the place of the old one.

The archive can be read only with the old journal, and the agent's file may be gone. So the new
steps are all stored first. Then the old session goes, and each step is moved to the new one in a
transaction of its own. A hub that dies at any point leaves the old session, or all of the new.
"""

from functools import partial

import apsw
import msgspec

from acphub.hub.api import Hub
from acphub.imports.steps import apply_step
from acphub.store import imports, replacements
from acphub.store.journal import Journal
from acphub.store.records import Record
from acphub.store.replacements import Replacement
from acphub.transcripts.messages import Reread, Step


def is_in_use(journal: Journal) -> bool:
    """An agent runs in it or a client follows it. Both hold positions in its journal."""
    return journal.record.is_hosted or bool(journal.listeners)


class Replacer:
    """`importing` has the transcripts that are being written, which no turn or import may touch."""

    def __init__(self, hub: Hub, importing: dict[str, object]) -> None:
        self._hub, self._store, self._importing = hub, hub.store, importing
        for replacement in replacements.unfinished(self._store.db):
            importing[replacement.transcript] = self

    async def stage(self, step: Step) -> None:
        self._hub.check_writable()
        data = msgspec.msgpack.encode(step)
        await self._store.write(
            partial(replacements.stage, transcript=step.transcript.id, step=data)
        )

    async def replace(self, basis: Reread) -> bool:
        """Returns False, and changes nothing, if the session has changed or come into use."""
        name, journal = basis.transcript, self._store.open(basis.session_id)
        if journal is None or not self._holds(basis, journal) or name in self._importing:
            return False
        self._importing[name] = self
        record = msgspec.json.encode(journal.record)
        replacement = Replacement(name, journal.key, record)

        def decide(db: apsw.Connection) -> None:
            replacements.decide(db, replacement)
            imports.expect_replacement(db, name)

        await self._store.write(decide)
        if not self._holds(basis, journal) or msgspec.json.encode(journal.record) != record:
            await self._discard(name)
            return False
        await self._store.remove(journal)
        await self._finish(replacement)
        return True

    async def clear_up(self) -> None:
        """Finish the replacements that were cut short, and drop steps that led to none."""
        if replacements.has_leftovers(self._store.db):
            for replacement in replacements.unfinished(self._store.db):
                await self._finish(replacement)
            await self._store.write(replacements.discard_undecided)

    def _holds(self, basis: Reread, journal: Journal) -> bool:
        is_same = (journal.key, journal.end) == (basis.session, basis.end)
        is_same &= imports.version(self._store.db, basis.transcript) == basis.version
        return is_same and not journal.removed and not is_in_use(journal)

    async def _finish(self, replacement: Replacement) -> None:
        db, name = self._store.db, replacement.transcript
        record = msgspec.json.decode(replacement.record, type=Record)
        journal = self._store.open(record.id)
        if journal is None and not imports.is_removed(db, name):
            record.tokens, record.tool_calls = None, 0
            record.cost, record.unpriced, record.priced_tokens = None, 0, 0
            journal = self._store.create(record)
        while journal and journal.key != replacement.session and not journal.removed:
            if (staged := replacements.next_step(db, name)) is None:
                for hook in self._hub.hooks.after_reread:
                    await hook(self._hub.session_of(journal))
                break
            apply_step(journal, msgspec.msgpack.decode(staged[1], type=Step))
            journal.also(partial(replacements.unstage, step=staged[0]))
            await self._store.write(lambda db: None)
        await self._discard(name)

    async def _discard(self, name: str) -> None:
        await self._store.write(partial(replacements.discard, transcript=name))
        self._importing.pop(name, None)
