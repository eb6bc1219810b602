"""The `gateway sub-key` commands."""

import click

from gateway.admin import sub_keys
from gateway.cli import output
from gateway.cli.command import Group, actor, connected

_COLUMNS = ["key_id", "name", "agent", "parent_key_id", "allow", "when", "expires_at"]


@click.group("sub-key", cls=Group)
def sub_key() -> None:
    """List and revoke the sub-keys that agents have issued."""


@sub_key.command("list")
@click.argument("agent", required=False)
async def list_(agent: str | None) -> None:
    """List the live sub-keys, each with its parent and its own scope."""
    async with connected() as database:
        found = await sub_keys.list_sub_keys(database, agent)
    output.show_table(found, _COLUMNS, empty="No live sub-keys. Agents issue them at POST /keys.")


@sub_key.command()
@click.argument("key_id")
async def revoke(key_id: str) -> None:
    """Revoke a sub-key, given as its id or in full, and all below it."""
    async with connected() as database:
        revoked = await sub_keys.revoke_sub_key(database, key_id, actor=actor())
    output.show(revoked, f"{revoked.key_id} of {revoked.agent} is revoked, with all below it.")
