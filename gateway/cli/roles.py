"""The `gateway role` commands."""

import click

from gateway.admin import roles
from gateway.cli import output
from gateway.cli.command import Group, actor, connected
from gateway.cli.grants import GRANT_COLUMNS
from gateway.cli.limits import LIMIT_COLUMNS


@click.group(cls=Group)
def role() -> None:
    """Give many agents the same grants and limits.

    In the grant and limit commands, write role:NAME in place of an agent.
    """


@role.command()
@click.argument("name")
async def create(name: str) -> None:
    """Create a role, with no grants or members."""
    async with connected() as database:
        created = await roles.create_role(database, name, actor=actor())
    output.show(created, f"Created the role {name}. Next: gateway grant add role:{name} PATTERN")


@role.command("list")
async def list_() -> None:
    """List the roles."""
    async with connected() as database:
        found = await roles.list_roles(database)
    columns = ["role", "members", "grants", "limits", "created_at"]
    output.show_table(found, columns, empty="No roles yet. Create one: gateway role create NAME")


@role.command()
@click.argument("name")
async def show(name: str) -> None:
    """Show a role with its members, grants and limits."""
    async with connected() as database:
        details = await roles.show_role(database, name)
    members = f"Members: {', '.join(details.members) or 'none'}"
    output.show(details, f"{name}: created {output.cell(details.created_at)}", members, "")
    if not output.wants_json():
        output.print_table(details.grants, GRANT_COLUMNS[1:], empty="No grants.")
        output.print_lines("")
        output.print_table(details.limits, LIMIT_COLUMNS[1:], empty="No limits.")


@role.command()
@click.argument("name")
async def delete(name: str) -> None:
    """Delete a role. Its members lose its grants and limits, denies included."""
    async with connected() as database:
        deleted = await roles.delete_role(database, name, actor=actor())
    members = ", ".join(deleted.members) or "none"
    output.show(deleted, f"Deleted the role {name}. Its members were: {members}.")


@role.command()
@click.argument("name", metavar="ROLE")
@click.argument("agent")
async def assign(name: str, agent: str) -> None:
    """Give a role to an agent."""
    async with connected() as database:
        result = await roles.assign_role(database, name, agent, actor=actor())
    output.warn(result.warnings)
    output.show(result, f"{agent} {'now has' if result.added else 'already had'} the role {name}.")


@role.command()
@click.argument("name", metavar="ROLE")
@click.argument("agent")
async def unassign(name: str, agent: str) -> None:
    """Take a role from an agent."""
    async with connected() as database:
        ended = await roles.unassign_role(database, name, agent, actor=actor())
    output.show(ended, f"{agent} no longer has the role {name}.")
