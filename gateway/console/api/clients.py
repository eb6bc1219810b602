"""API operations on the clients that were connected with OAuth."""

from gateway.admin import clients
from gateway.admin.clients import ConnectedClient
from gateway.console.api.agents import ListKeysParams
from gateway.console.api.operation import ApiContext, Page, Params, ShortText


class ClientParams(Params):
    authorization_id: ShortText


async def list_clients(context: ApiContext, params: ListKeysParams) -> Page[ConnectedClient]:
    """List the connected OAuth clients by their ids."""
    found = await clients.list_clients(
        context.database, params.agent, after=params.cursor, limit=params.fetch_limit
    )
    return params.page(found, lambda one: one.authorization_id)


async def revoke_client(context: ApiContext, params: ClientParams) -> ConnectedClient:
    """Revoke a connected client. Once this responds, no server accepts its tokens."""
    return await clients.revoke_client(
        context.database, params.authorization_id, actor=context.actor
    )
