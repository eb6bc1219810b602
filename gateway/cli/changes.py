"""The `gateway changes` commands."""

import click

from gateway.audit.changes import list_changes
from gateway.cli import output
from gateway.cli.command import Group, connected, limit_option


@click.group(cls=Group)
def changes() -> None:
    """See who changed agents, keys, grants, upstreams' tools and the TOML file."""


@changes.command("list")
@click.option("--agent", help="Only this agent's changes.")
@limit_option(50)
async def list_(agent: str | None, limit: int) -> None:
    """List changes, newest first."""
    async with connected() as database:
        found = await list_changes(database, agent=agent, limit=limit)
    output.show_table(
        found, ["time", "actor", "action", "agent", "detail"], empty="No changes yet."
    )
