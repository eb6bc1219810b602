"""The migrations, and opening a database."""

import asyncio
import subprocess

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData, inspect

from gateway.backends.spec import SharedState
from gateway.catalog import Catalog
from gateway.config import Settings
from gateway.signing import Signer
from gateway.storage import tables
from gateway.storage.migrate import MIGRATIONS, VERSION_TABLE, known_revisions
from tests.support.commands import fails


def test_the_history_is_one_line_numbered_as_its_files():
    history = ScriptDirectory(str(MIGRATIONS)).walk_revisions()
    links = [(script.down_revision, script.revision) for script in history][::-1]
    assert links == list(zip([None, *known_revisions()], known_revisions(), strict=False))


def is_declarable(name, kind, parents):
    """SQLAlchemy cannot declare SQLite's full-text index, which is a virtual table."""
    return not (name or "").startswith("gateway_context_fts")


@pytest.mark.filterwarnings("ignore:autogenerate skipping .* dialect .sqlite.")
def test_the_migrations_give_the_declared_schema(new_gateway, dialect):
    def compare(connection, declared):
        options = {"version_table": VERSION_TABLE, "include_name": is_declarable}
        differences = compare_metadata(
            MigrationContext.configure(connection, opts=options), declared
        )
        return differences, inspect(connection).get_table_names()

    async def work(database):
        declared = MetaData()
        for metadata in (
            tables.metadata,
            *Catalog(Settings(), SharedState(database)).declared_tables(),
        ):
            for table in metadata.tables.values():
                table.to_metadata(declared)
        async with database.engine.connect() as connection:
            return await connection.run_sync(compare, declared)

    differences, names = new_gateway(dialect=dialect, start=False).with_database(work)
    assert differences == []
    assert VERSION_TABLE in names
    assert [name for name in names if not name.startswith("gateway_")] == []


def test_processes_may_migrate_together(new_gateway, dialect):
    gateway = new_gateway(dialect=dialect, start=False)
    # Each finishes its imports and then waits until its stdin closes.
    script = (
        "import sys, alembic.command, gateway.cli.migrate; from gateway.cli.main import main;"
        "print(flush=True); sys.stdin.read(); main(['migrate'])"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [gateway.command[0], "-c", script]
    replicas = [subprocess.Popen(command, env=gateway.env, **pipes) for _ in range(2)]
    for replica in replicas:
        replica.stdout.readline()
    for replica in replicas:
        replica.stdin.close()
    for replica in replicas:
        with replica:
            assert (replica.stderr.read(), replica.wait()) == (b"", 0)
    assert gateway.sql(f"SELECT * FROM {VERSION_TABLE}") == [{"version_num": known_revisions()[-1]}]


def test_replicas_agree_on_one_signing_secret(new_gateway, dialect):
    async def ask_together(database):
        return await asyncio.gather(*(database.signing_secret() for _ in range(4)))

    [secret] = set(new_gateway(dialect=dialect, start=False).with_database(ask_together))
    assert len(secret) == 64


def test_a_short_secret_serves_but_never_signs_alone(new_gateway):
    gateway = new_gateway(env={"GATEWAY_SECRET": "short"})
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}
    session = gateway.http.post("/", json=hello).headers["Mcp-Session-Id"]
    stored = gateway.with_database(lambda database: database.signing_secret())
    assert Signer("short" + stored).verify("session", session)
    assert Signer("short").verify("session", session) is None


def test_a_newer_database_is_refused(new_gateway, dialect):
    gateway = new_gateway(dialect=dialect, start=False)
    gateway.sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    for args in (["migrate"], ["serve", "--port", "0"]):
        assert "newer than this gateway" in fails(gateway, *args)
