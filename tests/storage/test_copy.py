"""gateway database copy"""

import json
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import select

from gateway.backends.python.loader import all_category_tables
from gateway.config import Settings
from gateway.storage import tables
from gateway.version import __version__
from tests.support import snapshots
from tests.support.commands import command, fails, succeeds

SHELF = """
from sqlalchemy import JSON, Column, Integer, MetaData, Table, Text
from gateway import Category

tables = MetaData()
Table("Shelf", tables, Column("id", Integer, primary_key=True), Column("extra", JSON),
      Column("order", Text))
category = Category("shelf", "Things.", tables=tables)
"""
CONFIG = "[categories.shelf]\npath = 'shelf.py'\n"


@pytest.fixture
def source(new_gateway):
    """A gateway with rows in every table, and a category of its own."""
    gateway = new_gateway(snapshots.KEEP_ALL + CONFIG, start=False)
    (gateway.folder / "shelf.py").write_text(SHELF)
    gateway.credentials = snapshots.load(snapshots.FOLDER / f"{__version__}-sqlite.sql", gateway)
    gateway.sql('CREATE TABLE Shelf (id INTEGER PRIMARY KEY, extra JSON, "order" TEXT)')
    return gateway


@pytest.fixture
def target(new_gateway):
    return new_gateway(snapshots.KEEP_ALL, dialect="postgresql", start=False)


async def contents(database):
    async with database.engine.connect() as connection:
        return {
            name: sorted(map(repr, await connection.execute(select(table))))
            for metadata in (tables.metadata, *all_category_tables(Settings()))
            for name, table in metadata.tables.items()
        }


def test_everything_moves_and_keeps_working(source, target):
    key = source.credentials["key"]
    greeting = source.start().rpc("office", "initialize", {}, key=key)
    source.stop()
    with source.config_path.open("a") as config:
        config.write("[categories.events]\nenabled = false\n")
    source.env["GATEWAY_TARGET_DATABASE_URL"] = target.database_url
    copied = succeeds(source, "database", "copy")

    expected = source.with_database(contents)
    assert target.with_database(contents) == expected
    assert copied["rows"] == {name: len(rows) for name, rows in expected.items()} | {"Shelf": 0}
    assert copied["left_behind"] == []
    assert target.database_url not in json.dumps(copied)
    snapshots.assert_serves(target.start(), source.credentials)
    session = {"Mcp-Session-Id": greeting.headers["mcp-session-id"]}
    assert target.rpc("office", "ping", key=key, headers=session).status_code == 200

    before = snapshots.row_counts(target)["gateway_calls"]
    assert "is in use" in fails(source, "database", "copy")
    assert snapshots.row_counts(target)["gateway_calls"] == before


def test_a_categorys_own_rows_and_all_sequences_continue(source, target):
    rows = [(n, [None, "null", '{"a": 1}'][n % 3], str(n)) for n in range(1, 1001)]
    with closing(sqlite3.connect(snapshots.sqlite_path(source))) as connection, connection:
        connection.executemany("INSERT INTO Shelf VALUES (?, ?, ?)", rows)
        connection.execute("CREATE TABLE stray (id)")
        connection.execute("DELETE FROM gateway_calls")
    done = command(source, "database", "copy", "--to", target.database_url)
    assert (done.exit_code, "the table stray" in done.stderr) == (0, True)

    found = target.sql('SELECT id, CAST(extra AS text), "order" FROM "Shelf" ORDER BY id')
    assert [tuple(row.values()) for row in found] == rows
    assert target.sql('INSERT INTO "Shelf" DEFAULT VALUES RETURNING id') == [{"id": 1001}]
    [mark] = target.sql("SELECT seq, nextval('gateway_calls_seq_seq') FROM gateway_usage_mark")
    assert mark["nextval"] == mark["seq"] + 1 > 1


def test_a_failure_leaves_the_target_as_it_was(source, target):
    succeeds(target, "migrate")
    before = snapshots.row_counts(target)
    source.sql('INSERT INTO Shelf ("order") VALUES (:text)', text="a\0b")
    assert "Nothing was copied: Shelf" in fails(
        source, "database", "copy", "--to", target.database_url
    )
    assert snapshots.row_counts(target) == before
    source.sql("DELETE FROM Shelf")
    succeeds(source, "database", "copy", "--to", target.database_url)


def test_mistakes_are_named(new_gateway, target):
    fresh = new_gateway(start=False)
    assert "is empty" in fails(fresh, "database", "copy", "--to", target.database_url)
    assert "pg_dump" in fails(target, "database", "copy", "--to", target.database_url)
    assert "postgresql://" in fails(fresh, "database", "copy", "--to", fresh.database_url)
