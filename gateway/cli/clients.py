"""The `gateway client` commands."""

import click

from gateway.admin import clients
from gateway.cli import output
from gateway.cli.command import Group, actor, connected

_COLUMNS = ["authorization_id", "agent", "name", "redirects_to", "category", "refreshed_at"]


@click.group(cls=Group)
def client() -> None:
    """List and revoke the clients that were connected with OAuth."""


@client.command("list")
@click.argument("agent", required=False)
async def list_(agent: str | None) -> None:
    """List the connected clients of one agent or person, or of all."""
    async with connected() as database:
        found = await clients.list_clients(database, agent)
    output.show_table(found, _COLUMNS, empty="No client is connected with OAuth.")


@client.command()
@click.argument("authorization_id")
async def revoke(authorization_id: str) -> None:
    """Revoke a client's tokens, by its id or by one of them. It must then ask for consent again."""
    async with connected() as database:
        revoked = await clients.revoke_client(database, authorization_id, actor=actor())
    output.show(revoked, f"{revoked.authorization_id} of {revoked.agent} is revoked.")
