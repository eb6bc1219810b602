"""Copying a SQLite database into an unused PostgreSQL one, in one transaction."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import (
    JSON,
    MetaData,
    Table,
    Text,
    bindparam,
    cast,
    delete,
    func,
    insert,
    inspect,
    literal,
    select,
    text,
    type_coerce,
)
from sqlalchemy.exc import StatementError
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.errors import OperatorError
from gateway.storage import tables
from gateway.storage.database import Database, cause_of
from gateway.storage.migrate import VERSION_TABLE

_BATCH_ROWS = 200  # a row of the log may hold 128 KiB
_SEEDED = (tables.access_version.name, tables.usage_mark.name)  # a migration gave each one row


@dataclass(frozen=True, slots=True)
class CopyResult:
    """What a copy transferred, and what it did not."""

    rows: dict[str, int]  # by table
    left_behind: list[str]  # tables that nothing declares


async def copy_database(
    source: Database, target: Database, category_tables: Iterable[MetaData]
) -> CopyResult:
    """Copy the rows of the core's and the categories' tables."""
    async with source.engine.connect() as reader, target.engine.begin() as writer:
        await reader.exec_driver_sql("BEGIN IMMEDIATE")  # a consistent snapshot, with no writers
        present = await _stored_tables(reader)
        declared = {
            table.name: table
            for metadata in (tables.metadata, *category_tables)
            for table in metadata.sorted_tables
            if table.name in present
        }
        if not await _first_in_use(reader, declared.values()):
            raise OperatorError(f"{source.label} is empty. Is GATEWAY_DATA_DIR the server's?")
        for table in declared.values():
            await writer.run_sync(table.create, checkfirst=True)
            await writer.execute(text(f"LOCK TABLE {_quoted(writer, table)}"))
        if used := await _first_in_use(writer, declared.values()):
            raise OperatorError(
                f"{target.label} is in use: {used} has rows. Copy to a database that no gateway "
                "has served from."
            )
        rows = {}
        for name, table in declared.items():
            try:
                rows[name] = await _copy_table(reader, writer, table)
            except StatementError as error:
                raise OperatorError(f"Nothing was copied: {name}: {cause_of(error)}.") from None
        return CopyResult(rows, sorted(present - {*declared, VERSION_TABLE}))


async def _stored_tables(reader: AsyncConnection) -> set[str]:
    """Return the tables' names, without full-text indexes: PostgreSQL builds its own."""
    names = await reader.run_sync(lambda connection: inspect(connection).get_table_names())
    virtual = text("SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%'")
    indexes = tuple(f"{name}_" for name in await reader.scalars(virtual))
    return {name for name in names if not f"{name}_".startswith(indexes)}


async def _first_in_use(connection: AsyncConnection, declared: Iterable[Table]) -> str | None:
    for table in declared:
        any_row = select(literal(1)).select_from(table).limit(1)
        if table.name not in _SEEDED and await connection.scalar(any_row):
            return table.name
    return None


async def _copy_table(reader: AsyncConnection, writer: AsyncConnection, table: Table) -> int:
    columns = [column for column in table.columns if column.computed is None]
    # JSON goes as its text, or NULL would arrive as JSON's null.
    as_text = {column.key for column in columns if isinstance(column.type, JSON)}
    read = select(*(type_coerce(c, Text) if c.key in as_text else c for c in columns))
    write = insert(table).values(
        {key: cast(bindparam(key, type_=Text), table.c[key].type) for key in as_text}
    )
    keys = [column.key for column in columns]
    await writer.execute(delete(table))
    async with reader.stream(read.order_by(*table.primary_key)) as result:
        async for rows in result.partitions(_BATCH_ROWS):
            await writer.execute(write, [dict(zip(keys, row, strict=True)) for row in rows])
    count = select(func.count()).select_from(table)
    expected, found = await reader.scalar(count), await writer.scalar(count)
    if found != expected:
        raise OperatorError(f"Nothing was copied: {table.name} took {found} of {expected} rows.")
    await _advance_sequence(reader, writer, table)
    await writer.execute(text(f"ANALYZE {_quoted(writer, table)}"))
    return found or 0


async def _advance_sequence(reader: AsyncConnection, writer: AsyncConnection, table: Table) -> None:
    """Continue from the highest id ever used. Usage totals would skip a call that reused one."""
    if (column := table.autoincrement_column) is None:
        return
    highest_used = text("SELECT seq FROM sqlite_sequence WHERE name = :name").bindparams(
        name=table.name
    )
    last = max(
        await reader.scalar(select(func.max(column))) or 0, await reader.scalar(highest_used) or 0
    )
    if last > 0:
        sequence = func.pg_get_serial_sequence(_quoted(writer, table), column.name)
        await writer.execute(select(func.setval(sequence, last)))


def _quoted(connection: AsyncConnection, table: Table) -> str:
    return connection.dialect.identifier_preparer.format_table(table)
