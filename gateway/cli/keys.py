"""The `gateway key` commands."""

from datetime import timedelta

import click

from gateway.admin import keys
from gateway.cli import output
from gateway.cli.command import Duration, Group, actor, connected

KEY_COLUMNS = ["key_id", "agent", "status", "created_at", "expires_at"]


@click.group(cls=Group)
def key() -> None:
    """Issue, rotate and revoke agents' keys."""


@key.command()
@click.argument("agent")
@click.option("--expires", type=Duration(), help="Its lifetime, such as 30d.  [default: no expiry]")
async def create(agent: str, expires: timedelta | None) -> None:
    """Issue another key for an agent."""
    async with connected() as database:
        _show_issued(await keys.create_key(database, agent, lifetime=expires, actor=actor()))


@key.command("list")
@click.argument("agent", required=False)
async def list_(agent: str | None) -> None:
    """List keys by their ids. The keys themselves are not stored."""
    async with connected() as database:
        found = await keys.list_keys(database, agent)
    output.show_table(found, KEY_COLUMNS, empty="No keys yet. Run: gateway agent create NAME")


@key.command()
@click.argument("key_id")
@click.option("--grace", type=Duration(), default="1h", help="How long the old key lasts: 1h.")
@click.option("--expires", type=Duration(), help="The new key's lifetime.  [default: unchanged]")
async def rotate(key_id: str, grace: timedelta, expires: timedelta | None) -> None:
    """Issue a new key, and expire the old one after a grace period."""
    async with connected() as database:
        _show_issued(
            await keys.rotate_key(database, key_id, grace=grace, lifetime=expires, actor=actor())
        )


@key.command()
@click.argument("key_id")
async def revoke(key_id: str) -> None:
    """Revoke a key, given as its id or in full. Once this returns, no server accepts it."""
    async with connected() as database:
        revoked = await keys.revoke_key(database, key_id, actor=actor())
    output.show(revoked, f"{revoked.key_id} of {revoked.agent} is revoked.")


def _show_issued(issued: keys.IssuedKey) -> None:
    expiry = f", and expires {output.cell(issued.expires_at)}" if issued.expires_at else ""
    heading = f"The new key of {issued.agent} ({issued.key_id}) is shown only now{expiry}:"
    output.show(issued, heading, "", f"  {issued.key}")
