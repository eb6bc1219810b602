"""The database of every released version is upgraded without loss."""

import pytest
from sqlalchemy import select

from gateway.backends.python.loader import all_category_tables
from gateway.config import Settings
from gateway.storage import tables
from gateway.storage.migrate import VERSION_TABLE
from gateway.version import __version__
from tests.support import snapshots
from tests.support.commands import succeeds

VERSIONS = {__version__, *(file.stem.rpartition("-")[0] for file in snapshots.FOLDER.iterdir())}


async def read_whole(database):
    async with database.engine.connect() as connection:
        return {
            name: len((await connection.execute(select(table))).all())
            for metadata in (tables.metadata, *all_category_tables(Settings()))
            for name, table in metadata.tables.items()
        }


@pytest.mark.parametrize("version", sorted(VERSIONS))
def test_it_is_upgraded_and_still_serves(new_gateway, dialect, version):
    gateway = new_gateway(snapshots.KEEP_ALL, dialect=dialect, start=False)
    credentials = snapshots.load(snapshots.FOLDER / f"{version}-{dialect}.sql", gateway)
    before = snapshots.row_counts(gateway)
    assert [name for name, count in before.items() if not count] == []
    del before[VERSION_TABLE]

    succeeds(gateway, "migrate")
    after = gateway.with_database(read_whole)
    assert {name: after.get(name) for name in before} == before
    assert len(succeeds(gateway, "calls", "list")) == before["gateway_calls"]
    snapshots.assert_serves(gateway.start(), credentials)
