"""The PostgreSQL engine and its pool. This is the only module that uses SQLAlchemy's internals."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from sqlalchemy import ExceptionContext, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.pool import AsyncAdaptedQueuePool, ConnectionPoolEntry
from sqlalchemy.pool.base import _ConnectionRecord

from gateway.storage.errors import DatabaseUnreachable


def create_pooled_engine(
    connect: Callable[[], Awaitable[object]], size: int, driver_options: Mapping[str, object]
) -> AsyncEngine:
    """Create an engine whose asyncpg connections come from `connect`."""

    def creator() -> Any:
        driver: Any = engine.dialect.loaded_dbapi
        try:
            return driver.connect(async_creator_fn=connect, **driver_options)
        except OSError as error:
            raise DatabaseUnreachable from error

    engine: AsyncEngine = create_async_engine(
        "postgresql+asyncpg://",
        creator=creator,
        poolclass=_Pool,
        pool_size=size,
        max_overflow=0,
        hide_parameters=True,
    )
    event.listen(engine.sync_engine, "checkout", _discard_if_closed)
    event.listen(engine.sync_engine, "handle_error", _wrap_network_error)
    return engine


class _Pool(AsyncAdaptedQueuePool):
    # A subclass would otherwise log under `gateway`, at the gateway's level.
    _sqla_logger_namespace = "sqlalchemy.pool"

    def _create_connection(self) -> ConnectionPoolEntry:
        # Connect at checkout, where a failure passes the slot to the next waiter. A failure here
        # would wake no waiter, and leave them all waiting for 30 seconds.
        return _ConnectionRecord(self, connect=False)


def _wrap_network_error(context: ExceptionContext) -> DatabaseUnreachable | None:
    # asyncpg lets a socket's errors through, and SQLAlchemy wraps only the driver's own.
    error = context.original_exception
    is_bare = isinstance(error, OSError) and not isinstance(error, DatabaseUnreachable)
    return DatabaseUnreachable() if is_bare else None


def _discard_if_closed(connection: Any, *_: object) -> None:
    # The event loop has already seen the socket close, so this costs no round trip.
    if connection.driver_connection.is_closed():
        raise DisconnectionError
