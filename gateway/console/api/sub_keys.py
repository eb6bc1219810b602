"""API operations on the sub-keys that agents have issued."""

from gateway.admin import sub_keys
from gateway.admin.sub_keys import StoredSubKey
from gateway.console.api.agents import KeyParams, ListKeysParams
from gateway.console.api.operation import ApiContext, Page


async def list_sub_keys(context: ApiContext, params: ListKeysParams) -> Page[StoredSubKey]:
    """List the live sub-keys by their ids, each with its parent and its own scope."""
    found = await sub_keys.list_sub_keys(
        context.database, params.agent, after=params.cursor, limit=params.fetch_limit
    )
    return params.page(found, lambda one: one.key_id)


async def revoke_sub_key(context: ApiContext, params: KeyParams) -> StoredSubKey:
    """Revoke a sub-key and all below it. Once this responds, no server accepts them."""
    return await sub_keys.revoke_sub_key(context.database, params.key_id, actor=context.actor)
