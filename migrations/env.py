"""Alembic's environment: one history for PostgreSQL and SQLite.

The gateway runs this on a connection of its own, with the schema already locked. The `alembic`
command runs it on a throwaway database, or on the one that `-x url=...` names. It never reads the
gateway's settings, so it cannot touch a developer's data by accident.
"""

import asyncio
import tempfile
import warnings
from importlib.metadata import distribution
from typing import Any, Literal

from alembic import context
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.operations.ops import MigrationScript
from alembic.util import CommandError
from sqlalchemy import Connection, MetaData

from gateway.errors import OperatorError
from gateway.storage import open_database, tables
from gateway.storage.migrate import VERSION_TABLE, known_revisions, lock_schema
from gateway.storage.portable import UtcDateTime


def run_migrations(connection: Connection, **options: Any) -> None:
    context.configure(connection, version_table=VERSION_TABLE, transactional_ddl=True, **options)
    context.run_migrations()


def declared_metadata() -> list[MetaData]:
    """Return the tables of the core and the built-in categories. Plug-ins manage their own."""
    built_in = distribution("mcp-category-gateway").entry_points.select(group="gateway.categories")
    categories = [entry_point.load() for entry_point in built_in]
    return [tables.metadata, *(category.tables for category in categories if category.tables)]


def number_revision(_context: object, _revision: object, scripts: list[MigrationScript]) -> None:
    scripts[0].rev_id = f"{int(known_revisions()[-1]) + 1:04}"


def render_item(kind: str, item: object, _context: object) -> str | Literal[False]:
    """Keep the gateway's own types out of migrations, which must outlast any change to them."""
    is_time = kind == "type" and isinstance(item, UtcDateTime)
    return "sa.DateTime(timezone=True)" if is_time else False


def apply_history(connection: Connection) -> None:
    """Migrate an empty database. Alembic cannot run its `upgrade` inside another command."""
    migration = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    with Operations.context(migration):
        for script in reversed(list(context.script.walk_revisions())):
            script.module.upgrade()
    migration.stamp(context.script, "head")


def run_command(connection: Connection, is_throwaway: bool) -> None:
    lock_schema(connection)
    if is_throwaway:
        apply_history(connection)
    metadata = declared_metadata()
    declared = {name for each in metadata for name in each.tables}
    # This index is declared for PostgreSQL only.
    warnings.filterwarnings("ignore", "autogenerate skipping .*'gateway_context_gin'")
    run_migrations(
        connection,
        target_metadata=metadata,
        # Other tables belong to plug-ins, to other programs or to SQLite's full-text index.
        include_name=lambda name, kind, _: kind != "table" or name in declared,
        process_revision_directives=number_revision,
        render_item=render_item,
    )


async def connect_and_run(url: str, *, is_throwaway: bool) -> None:
    try:
        database = await open_database(url, upgrade=False)
    except OperatorError as error:
        raise CommandError(str(error)) from None
    try:
        async with database.engine.begin() as connection:
            await connection.run_sync(run_command, is_throwaway)
    finally:
        await database.close()


if "connection" in context.config.attributes:
    run_migrations(context.config.attributes["connection"])
elif context.is_offline_mode():
    raise CommandError("--sql is not supported: some migrations need a connection.")
elif named_url := context.get_x_argument(as_dictionary=True).get("url"):
    asyncio.run(connect_and_run(named_url, is_throwaway=False))
elif context.config.cmd_opts and context.config.cmd_opts.cmd[0].__name__ in ("revision", "check"):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(connect_and_run(f"sqlite:///{folder}/gateway.db", is_throwaway=True))
else:
    raise CommandError("Name a database, as in `alembic -x url=sqlite:///trial.db upgrade head`.")
