"""Inserting a batch of log rows in one statement. Retrying a batch never duplicates a row."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Protocol

import asyncpg
from msgspec.structs import asdict, astuple, replace
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine

from gateway import jsontext
from gateway.audit.full_disk import FullDiskRecovery
from gateway.audit.rows import COLUMNS, Row
from gateway.storage import Database
from gateway.storage.disk_space import DiskSpace
from gateway.storage.errors import is_disk_full
from gateway.storage.postgres import DirectConnection, Postgres
from gateway.storage.tables import calls

_STATEMENT_TIMEOUT_SECONDS = 10


class Sink(Protocol):
    """Commits batches of rows to one kind of database."""

    async def commit(self, next_batch: Callable[[], list[Row]]) -> int:
        """Commit the batch, taking it as late as possible, and return its length."""

    def close(self) -> None: ...


def sink_for(database: Database) -> Sink:
    if database.sqlite:
        return _SqliteSink(database.log_engine, database.sqlite.space)
    assert database.postgres
    return _PostgresSink(database.postgres)


def _insert_statement() -> str:
    """Build the INSERT. The batch is one JSON text, which takes far less CPU than arrays."""
    casts = {str: "{}", bool: "({})::bool", int: "({})::int", float: "({})::float8"}
    forms = [
        "to_timestamp(({})::float8)" if name == "time" else casts[calls.c[name].type.python_type]
        for name in COLUMNS
    ]
    values = [form.format(f"item->>{position}") for position, form in enumerate(forms)]
    return (
        f"INSERT INTO {calls.name} ({', '.join(COLUMNS)}) SELECT {', '.join(values)} "
        "FROM jsonb_array_elements($1::text::jsonb) AS item ON CONFLICT (id) DO NOTHING"
    )


class _PostgresSink:
    def __init__(self, postgres: Postgres) -> None:
        self._connection = DirectConnection(postgres)
        self._statement = _insert_statement()

    async def commit(self, next_batch: Callable[[], list[Row]]) -> int:
        rows = next_batch()
        await self._store(rows)
        return len(rows)

    async def _store(self, rows: list[Row]) -> None:
        try:
            await self._insert(rows)
        except (asyncpg.DataError, asyncpg.ProgramLimitExceededError, UnicodeError):
            # The server cannot store some text, for example if its encoding is not UTF-8.
            if len(rows) == 1:
                await self._insert([_in_ascii(rows[0])])
            else:
                await self._store(rows[: len(rows) // 2])
                await self._store(rows[len(rows) // 2 :])

    async def _insert(self, rows: list[Row]) -> None:
        batch = jsontext.encode_text(rows)
        await self._connection.value(self._statement, batch, timeout=_STATEMENT_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._connection.close()


def _in_ascii(row: Row) -> Row:
    values: list[Any] = [
        value.replace("\0", "?").encode("ascii", "replace").decode()
        if isinstance(value, str)
        else value
        for value in astuple(row)
    ]
    plain = Row(*values)
    return replace(
        plain,
        arguments_masked=row.arguments_masked or plain.arguments != row.arguments,
        result_masked=row.result_masked or plain.result != row.result,
    )


class _SqliteSink:
    def __init__(self, engine: AsyncEngine, space: DiskSpace) -> None:
        self._engine = engine
        self._space = space
        self._full_disk = FullDiskRecovery(engine, space)
        self._statement = sqlite.insert(calls).on_conflict_do_nothing()

    async def commit(self, next_batch: Callable[[], list[Row]]) -> int:
        if not self._space.is_nearly_full():
            return await self._insert(next_batch)
        try:
            return await self._make_room_and_insert(next_batch())
        except DBAPIError as error:
            if not is_disk_full(error):
                raise
        await self._full_disk.checkpoint()
        return await self._make_room_and_insert(next_batch())

    async def _make_room_and_insert(self, rows: list[Row]) -> int:
        await self._full_disk.make_room(rows)
        return await self._insert(lambda: rows)

    async def _insert(self, next_batch: Callable[[], list[Row]]) -> int:
        async with self._engine.begin() as connection:
            # Lock first, so that rows which arrive during the wait need not wait again.
            await connection.exec_driver_sql("BEGIN IMMEDIATE")
            rows = next_batch()
            values = [asdict(row) | {"time": datetime.fromtimestamp(row.time, UTC)} for row in rows]
            await connection.execute(self._statement, values)
        return len(rows)

    def close(self) -> None:
        """The engine owns the connections."""
