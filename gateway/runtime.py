"""One worker's parts, started and stopped together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from gateway import background
from gateway.access.directory import Directory
from gateway.calls.log import CallLog
from gateway.calls.usage.keeper import UsageKeeper
from gateway.catalog import Catalog
from gateway.catalog.reload import follow_file
from gateway.config import Settings, environment
from gateway.dispatch.combined.endpoint import CombinedEndpoint
from gateway.dispatch.combined.links import Links
from gateway.dispatch.dispatcher import Dispatcher
from gateway.dispatch.sessions import Sessions
from gateway.monitoring.metrics import Metrics
from gateway.monitoring.otlp import tracer_provider
from gateway.monitoring.scrapers import Scrapers
from gateway.pipeline import Pipeline
from gateway.pipeline.controls import Controls
from gateway.runs.retention import keep_pruning_runs
from gateway.signing import Signer
from gateway.storage import Database, open_database
from gateway.storage.chores import repeat
from gateway.storage.migrate import create_missing_tables
from gateway.upstreams.tasks import forget_expired_tasks

_STRONG_SECRET = 16  # characters


@dataclass(slots=True)
class Runtime:
    database: Database
    catalog: Catalog
    directory: Directory
    log: CallLog
    pipeline: Pipeline
    dispatcher: Dispatcher
    combined: CombinedEndpoint
    signer: Signer
    sessions: Sessions
    metrics: Metrics
    scrapers: Scrapers
    stopping: asyncio.Event  # tells open streams and held calls to end

    @property
    def settings(self) -> Settings:
        return self.catalog.settings

    async def reload(self, settings: Settings) -> None:
        await self.catalog.reload(settings)
        self.log.settings = settings.log


@asynccontextmanager
async def open_runtime(settings: Settings) -> AsyncIterator[Runtime]:
    async with AsyncExitStack() as stack:
        database = await open_database(environment.database_url())
        stack.push_async_callback(database.close)
        stack.push_async_callback(background.stop, background.spawn(database.watch(), "watchdog"))
        signer = Signer(await _signing_secret(database))
        directory = Directory(database)
        stack.push_async_callback(directory.lease.close)
        log = CallLog(database, settings.log)
        stack.push_async_callback(log.close)
        catalog = Catalog(settings, database, directory.lease)
        stack.push_async_callback(catalog.close)
        await create_missing_tables(database.engine, catalog.declared_tables())
        keeper = UsageKeeper(database, lambda: log.settings.retention_days, catalog.names)
        stack.push_async_callback(keeper.close)
        metrics = Metrics(log, catalog)
        stack.push_async_callback(metrics.close)
        stopping = asyncio.Event()
        controls = Controls(catalog, database, signer, stopping)
        stack.push_async_callback(controls.close)
        if (provider := tracer_provider()) is None:
            pipeline = Pipeline(catalog, directory, log, controls)
        else:
            from gateway.monitoring.tracing import TracedPipeline

            pipeline = TracedPipeline(provider, catalog, directory, log, controls)
            stack.push_async_callback(pipeline.close)
        dispatcher = Dispatcher(pipeline, signer, stopping)
        links = Links(database)
        combined = CombinedEndpoint(pipeline, links)
        stack.push_async_callback(combined.close)
        runtime = Runtime(
            database,
            catalog,
            directory,
            log,
            pipeline,
            dispatcher,
            combined,
            signer,
            Sessions(signer),
            metrics,
            Scrapers(database),
            stopping,
        )
        chores = {
            "settings reload": follow_file(settings, runtime.reload),
            "run retention": keep_pruning_runs(database, log),
            "mail expiry": repeat(catalog.mailbox.forget_expired, 30),
            "approval expiry": repeat(controls.forget_expired, 60),
            "task expiry": repeat(partial(forget_expired_tasks, database), 3600),
            "scrapers": repeat(runtime.scrapers.refresh, 10),
            "link expiry": repeat(links.forget_expired, 600),
        }
        tasks = [background.spawn(chore, name) for name, chore in chores.items()]
        stack.push_async_callback(background.stop, *tasks)
        yield runtime


async def _signing_secret(database: Database) -> str:
    """A short secret could be guessed from one token, so the stored one is joined to it."""
    chosen = environment.signing_secret()
    return chosen if len(chosen) >= _STRONG_SECRET else chosen + await database.signing_secret()
