"""Manage the admins, who may use the console, the admin API and the metrics."""

from dataclasses import asdict, dataclass

from gateway.auth import admins
from gateway.auth.admin_sessions import LINK_MINUTES, create_link
from gateway.auth.admins import Admin, IssuedToken, list_admins, revoke_admin
from gateway.storage import Database

__all__ = [
    "LINK_MINUTES",
    "Admin",
    "CreatedAdmin",
    "create_admin",
    "create_link",
    "list_admins",
    "revoke_admin",
]


@dataclass(frozen=True, slots=True)
class CreatedAdmin(IssuedToken):
    """A new admin's token and first sign-in link."""

    link: str


async def create_admin(
    database: Database, name: str, base_url: str, *, read_only: bool, approver: bool, actor: str
) -> CreatedAdmin:
    issued = await admins.create_admin(
        database, name, read_only=read_only, approver=approver, actor=actor
    )
    link = await create_link(database, name, base_url, actor=actor)
    return CreatedAdmin(**asdict(issued), link=link)
