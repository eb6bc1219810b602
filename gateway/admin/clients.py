"""The use cases for connected OAuth clients. Each is one function of `auth.oauth.connected`."""

from gateway.auth.oauth.connected import ConnectedClient, list_clients, revoke_client

__all__ = ["ConnectedClient", "list_clients", "revoke_client"]
