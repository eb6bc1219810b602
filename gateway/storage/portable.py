"""Column types and statements that behave alike on PostgreSQL and SQLite."""

from datetime import UTC, datetime
from typing import Any, TypeVar

from sqlalchemy import BigInteger, Column, DateTime, Dialect, Integer, Select, Table, TypeDecorator
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection

Query = TypeVar("Query", bound=Select[*tuple[Any, ...]])

# SQLite numbers rows by itself only in a column declared exactly INTEGER, which holds 64 bits.
Serial = BigInteger().with_variant(Integer(), "sqlite")


class UtcDateTime(TypeDecorator[datetime]):
    """An instant. SQLite keeps no offset, so values go in as UTC and come out marked so."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is not None and value.tzinfo is None:
            raise ValueError("a stored time needs a time zone")
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value and value.tzinfo is None else value


def upsert(connection: AsyncConnection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    is_sqlite = connection.dialect.name == "sqlite"
    return sqlite.insert(table) if is_sqlite else postgresql.insert(table)


async def begin_snapshot(connection: AsyncConnection) -> None:
    """Make every query on a new connection see the database as it was at the first."""
    if connection.dialect.name == "sqlite":
        await connection.exec_driver_sql("BEGIN")
    else:
        await connection.execution_options(isolation_level="REPEATABLE READ")


def one_page(query: Query, key: Column[Any], after: object, limit: int | None) -> Query:
    """Select the rows after `after`, ordered by a unique column. With no limit, select all."""
    if limit is None:
        return query
    page = query.order_by(None).order_by(key).limit(limit)
    return page if after is None else page.where(key > after)


def storable(text: str) -> str:
    """Replace the characters that a database refuses: NUL and lone surrogates."""
    if text.isprintable():
        return text
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()
