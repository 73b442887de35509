"""`_acphub/import`, and the importer's place in the hub."""

import contextlib
import os
import time
from collections.abc import AsyncIterator

from acphub.hub.api import Call, Hub, Params, errors
from acphub.imports.importer import Importer
from acphub.imports.places import agents_folders
from acphub.imports.resuming import Resumer
from acphub.imports.revising import Reviser
from acphub.imports.watching import Watcher
from acphub.protocol import jsonrpc
from acphub.protocol.imports import IMPORT, IMPORT_PROGRESS, Progress, Report
from acphub.transcripts.messages import Job
from acphub.transcripts.sources import shown

_PROGRESS_SECONDS = 0.1


class _Import(Params):
    #: Absolute. None means the agents' own folders, as `env` places them.
    paths: list[str] | None = None
    env: dict[str, str] | None = None
    watch: bool = True
    again: bool = False
    final: bool = False
    progress: bool = False


class _Imports:
    def __init__(self, hub: Hub) -> None:
        self.importer = Importer(hub)
        self.reviser = Reviser(hub, self.importer)
        self.watcher = Watcher(hub, self.importer)

    async def import_(self, call: Call, params: _Import) -> Report:
        if (params.paths, params.env) != (None, None) and not call.connection.visitor.local:
            raise errors.invalid("Only a client on the hub's machine may give `paths` or `env`.")
        if params.paths is None:
            environment = params.env or await call.hub.setups.environment_of(call.connection)
            paths = list(agents_folders(call.hub, environment))
        elif all(os.path.isabs(path) and "\0" not in path for path in params.paths):
            paths = [os.fsencode(os.path.normpath(path)) for path in params.paths]
        else:
            raise errors.invalid("Each of `paths` must be an absolute path.")
        next_report = 0.0

        def tell(progress: Progress) -> None:
            nonlocal next_report
            # A client that does not read gets no more.
            if time.monotonic() >= next_report and not call.connection.outbox.full:
                next_report = time.monotonic() + _PROGRESS_SECONDS
                call.connection.outbox.send(jsonrpc.notification(IMPORT_PROGRESS, progress))

        if params.paths is None and not params.watch:
            self.watcher.watch([])
        run = await self.importer.run(
            paths,
            Job([], params.again, params.final),
            named=params.paths is not None,
            on_progress=tell if params.progress else None,
        )
        if params.again:
            await self.reviser.repair(run.transcripts, run.report)
        else:
            await self.reviser.reread(run.report)
        if params.paths is None and params.watch and not call.hub.store.is_backup:
            self.watcher.watch(paths)
            self.watcher.busy |= run.busy
            run.report.watching = [shown(path) for path in paths if os.path.exists(path)]
        return run.report


@contextlib.asynccontextmanager
async def open_imports(hub: Hub) -> AsyncIterator[None]:
    imports = _Imports(hub)
    hub.methods.add(IMPORT)(imports.import_)
    hub.hooks.before_agent.append(Resumer(hub, imports.importer).prepare)
    async with contextlib.AsyncExitStack() as stack:
        services = {
            "import workers": imports.importer.workers.run,
            "revising imports": imports.reviser.run,
        }
        if not hub.store.is_backup:
            services["watching transcripts"] = imports.watcher.run
        for name, run in services.items():
            await stack.enter_async_context(hub.services.running(name, run))
        yield
