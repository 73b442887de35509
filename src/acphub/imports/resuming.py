"""Before a turn in an imported session: catch up, make sure of being alone, and restore."""

import asyncio

from acphub.hub.api import Hub, Session, errors
from acphub.imports.importer import Importer
from acphub.imports.places import agent_environment
from acphub.imports.steps import UNKNOWN_FOLDER
from acphub.store import imports
from acphub.transcripts.messages import Job
from acphub.transcripts.sources import cause_of

_POLL_SECONDS = 0.05


class Resumer:
    def __init__(self, hub: Hub, importer: Importer) -> None:
        self._hub, self._importer = hub, importer

    async def prepare(self, session: Session) -> None:
        hub, record, name = self._hub, session.record, session.record.agent_id
        while name in self._importer.importing:
            await asyncio.sleep(_POLL_SECONDS)
        transcript = imports.transcript(hub.store.db, name)
        if transcript is None or transcript.session != session.journal.key or not record.agent:
            return
        # The formats are many, and most hubs need none of them.
        from acphub.transcripts.resumption import Resumption

        environment = await session.setup.environment()
        if session.has_agent:
            environment = agent_environment(hub, record.agent, environment)
            command = []
        else:
            launch = hub.pool.launch(record.agent, environment)
            environment, command = launch.env, launch.argv
        resumption = await asyncio.to_thread(Resumption, hub.store.path, name, environment)
        if record.cwd == UNKNOWN_FOLDER and not resumption.story.cwd:
            raise errors.failed(
                "This session's file does not say in which folder the agent worked. Import the "
                "agent's own transcript from its usual place with `acphub import`."
            )
        try:
            await self._catch_up(session, resumption.files)
            await session.until_stopped()
            if session.has_agent:
                return
            if writer := await asyncio.to_thread(resumption.other_writer):
                await self._catch_up(session, resumption.files)
                raise errors.failed(
                    f"Another process is writing this session's transcript: {writer}. A turn here "
                    "would make the two diverge, so the prompt was not sent. End that process or "
                    "its turn, then prompt again.",
                    "transcript_in_use",
                )
            if resumption.story.in_turn and not resumption.story.muted:
                await self._importer.revise(Job.about([name], "end_turn", only=name))
            if resumption.is_missing:
                session.setup.check_folder()
                command = command or hub.pool.launch(record.agent, environment).argv
                if place := await asyncio.to_thread(resumption.restore, command):
                    session.note(f"The agent had no transcript, so it was restored to {place}.")
        except OSError as error:
            raise errors.failed(
                f"Cannot give the agent this session's transcript: {cause_of(error)}"
                f"{f' ({error.filename})' if error.filename else ''}. The history is safe."
            ) from error

    async def _catch_up(self, session: Session, files: list[bytes]) -> None:
        await session.journal.flush()
        run = await self._importer.run(files, Job([], only=session.record.agent_id))
        for failure in run.report.failures:
            session.note(f"Cannot read {failure.path}: {failure.cause}.", "warning")
