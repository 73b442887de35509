"""Putting a worker's step into a session."""

from functools import partial

import apsw

from acphub.protocol.rows import Tokens
from acphub.store import archive, imports
from acphub.store.journal import Journal
from acphub.transcripts.messages import Step

#: The folder of a session whose transcript names none.
UNKNOWN_FOLDER = "/"


def apply_step(journal: Journal, step: Step) -> None:
    """Stage all of it, at the journal's end."""
    step.transcript.session = journal.key
    for chunk in step.chunks:
        chunk.position = journal.end
    for batch in step.batches:
        journal.append_packed(batch, at=step.summary.updated_at)
    step.transcript.position = journal.end
    _update_row(journal, step)
    journal.also(partial(_write, step=step))


def _update_row(journal: Journal, step: Step) -> None:
    record, summary = journal.record, step.summary
    before = record.cwd, record.title, record.agent
    if record.cwd == UNKNOWN_FOLDER:
        record.cwd = summary.cwd or UNKNOWN_FOLDER
    # A look-alike may give itself away late.
    record.agent = summary.look_alike or record.agent
    follows = summary.title_is_chosen or record.title in (None, summary.earlier_title)
    if follows and not record.run.title_is_chosen:
        record.title = summary.title
    if step.batches:
        record.updated_at = max(record.updated_at, summary.updated_at)
        if summary.recent_calls:
            record.recent_tool_calls = summary.recent_calls
    if summary.last_turn:
        record.outcome = None if summary.last_turn == "unended" else summary.last_turn
        # The session's machine would say the same, but most imported sessions never get one.
        if record.status in ("idle", "failed"):
            record.status = "failed" if record.outcome == "failed" else "idle"
    if summary.last_prompt:
        record.note_prompt(summary.last_prompt)
    record.tool_calls += summary.tool_calls
    if summary.tokens:
        record.tokens = (record.tokens or Tokens()) + summary.tokens
    if step.batches or summary.tokens or before != (record.cwd, record.title, record.agent):
        journal.save()


def _write(db: apsw.Connection, step: Step) -> None:
    imports.write(db, step.transcript, step.requests)
    archive.write(db, step.original, step.chunks)
