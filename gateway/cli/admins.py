"""The `gateway admin` commands."""

import click

from gateway.admin import admins
from gateway.cli import output
from gateway.cli.command import Group, actor, connected
from gateway.config.address import gateway_url
from gateway.config.public_url import check_public_url
from gateway.errors import OperatorError

_LINK_HEADING = f"This link signs a browser in once, within {admins.LINK_MINUTES} minutes:"

_url_option = click.option(
    "--url", help="Where browsers reach the gateway.  [default: public_url, or this machine]"
)


@click.group(cls=Group)
def admin() -> None:
    """Manage who may use the console, the admin API and the metrics."""


@admin.command()
@click.argument("name")
@click.option("--read-only", is_flag=True, help="May see everything, and change nothing.")
@click.option("--approver", is_flag=True, help="May decide approvals, and see nothing else.")
@_url_option
async def create(name: str, read_only: bool, approver: bool, url: str | None) -> None:
    """Create an admin, and print its token and a sign-in link."""
    base_url = _base_url(url)
    async with connected() as database:
        created = await admins.create_admin(
            database, name, base_url, read_only=read_only, approver=approver, actor=actor()
        )
    heading = f"Created the admin {name}. Its token is shown only now:"
    lines = heading, "", f"  {created.token}", "", _LINK_HEADING, "", f"  {created.link}"
    output.show(created, *lines)


@admin.command("link")
@click.argument("name")
@_url_option
async def link_(name: str, url: str | None) -> None:
    """Print a single-use link that signs a browser in."""
    base_url = _base_url(url)
    async with connected() as database:
        link = await admins.create_link(database, name, base_url, actor=actor())
    output.show({"admin": name, "link": link}, _LINK_HEADING, "", f"  {link}")


@admin.command("list")
async def list_() -> None:
    """List the admins. Their tokens are not stored."""
    async with connected() as database:
        found = await admins.list_admins(database)
    columns = ["admin", "read_only", "approver", "created_at", "revoked_at"]
    output.show_table(found, columns, empty="No admins yet. Run: gateway admin create NAME")


@admin.command()
@click.argument("name")
async def revoke(name: str) -> None:
    """Revoke an admin's token, links and sessions at once."""
    async with connected() as database:
        revoked = await admins.revoke_admin(database, name, actor=actor())
    output.show(revoked, f"The admin {name} is revoked.")


def _base_url(given: str | None) -> str:
    if given is None:
        return gateway_url()
    try:
        return check_public_url(given)
    except ValueError as error:
        raise OperatorError(f"--url {error}.") from None
