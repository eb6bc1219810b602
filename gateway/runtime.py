"""One worker's parts, started and stopped together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from gateway import background
from gateway.audit.log import CallLog
from gateway.audit.usage.aggregator import UsageAggregator
from gateway.auth.identity_cache import IdentityCache
from gateway.backends.mcp.tasks import forget_expired_tasks
from gateway.backends.runs.retention import keep_pruning_runs
from gateway.catalog import Catalog
from gateway.catalog.reload import follow_file
from gateway.config import Settings, environment
from gateway.monitoring.metrics import Metrics
from gateway.monitoring.otlp import tracer_provider
from gateway.monitoring.scrapers import Scrapers
from gateway.pipeline import Pipeline
from gateway.pipeline.controls import Controls
from gateway.server.aggregate.endpoint import AggregateEndpoint
from gateway.server.aggregate.resource_links import ResourceLinks
from gateway.server.dispatcher import Dispatcher
from gateway.server.sessions import Sessions
from gateway.signing import Signer
from gateway.storage import Database, open_database
from gateway.storage.maintenance import repeat
from gateway.storage.migrate import create_missing_tables

_STRONG_SECRET = 16  # characters


@dataclass(slots=True)
class Runtime:
    database: Database
    catalog: Catalog
    identities: IdentityCache
    log: CallLog
    pipeline: Pipeline
    dispatcher: Dispatcher
    aggregate: AggregateEndpoint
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
        identities = IdentityCache(database)
        stack.push_async_callback(identities.lease.close)
        log = CallLog(database, settings.log)
        stack.push_async_callback(log.close)
        catalog = Catalog(settings, database, identities.lease)
        stack.push_async_callback(catalog.close)
        await create_missing_tables(database.engine, catalog.declared_tables())
        aggregator = UsageAggregator(database, lambda: log.settings.retention_days, catalog.names)
        stack.push_async_callback(aggregator.close)
        metrics = Metrics(log, catalog)
        stack.push_async_callback(metrics.close)
        stopping = asyncio.Event()
        controls = Controls(lambda: catalog.settings, database, signer, stopping)
        stack.push_async_callback(controls.close)
        if (provider := tracer_provider()) is None:
            pipeline = Pipeline(catalog, identities, log, controls)
        else:
            from gateway.monitoring.tracing import TracedPipeline

            pipeline = TracedPipeline(provider, catalog, identities, log, controls)
            stack.push_async_callback(pipeline.close)
        dispatcher = Dispatcher(pipeline, signer, stopping)
        links = ResourceLinks(database)
        aggregate = AggregateEndpoint(pipeline, links)
        stack.push_async_callback(aggregate.close)
        runtime = Runtime(
            database,
            catalog,
            identities,
            log,
            pipeline,
            dispatcher,
            aggregate,
            signer,
            Sessions(signer),
            metrics,
            Scrapers(database),
            stopping,
        )
        jobs = {
            "settings reload": follow_file(settings, runtime.reload),
            "run retention": keep_pruning_runs(database, log),
            "mail expiry": repeat(catalog.mailbox.forget_expired, 30),
            "approval expiry": repeat(controls.forget_expired, 60),
            "task expiry": repeat(partial(forget_expired_tasks, database), 3600),
            "scrapers": repeat(runtime.scrapers.refresh, 10),
            "link expiry": repeat(links.forget_expired, 600),
        }
        tasks = [background.spawn(job, name) for name, job in jobs.items()]
        stack.push_async_callback(background.stop, *tasks)
        yield runtime


async def _signing_secret(database: Database) -> str:
    """A short secret could be guessed from one token, so the stored one is joined to it."""
    chosen = environment.signing_secret()
    return chosen if len(chosen) >= _STRONG_SECRET else chosen + await database.signing_secret()
