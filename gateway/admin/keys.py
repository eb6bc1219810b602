"""The use cases for agents' keys. Each is one function of `auth.keys`, exported here."""

from gateway.auth.keys import IssuedKey, StoredKey, create_key, list_keys, revoke_key, rotate_key
from gateway.errors import NotFound
from gateway.storage import Database

__all__ = [
    "IssuedKey",
    "StoredKey",
    "create_key",
    "list_keys",
    "require_key",
    "revoke_key",
    "rotate_key",
]


async def require_key(database: Database, agent: str, key_id: str) -> None:
    """Raise NotFound unless the key belongs to this agent."""
    if all(key.key_id != key_id for key in await list_keys(database, agent)):
        raise NotFound("This agent has no such key.")
