"""Finding a client by its id, and dynamic registration (RFC 7591).

A registration is not stored: the client's id is its metadata, signed. So registrations neither
pile up nor expire, and a public client that registers twice gets the same id.
"""

import base64
import hmac
from collections.abc import Callable

import msgspec

from gateway.auth import tokens
from gateway.auth.oauth.client_documents import ClientDocuments
from gateway.auth.oauth.client_metadata import Client, parse_metadata
from gateway.auth.oauth.errors import OAuthError
from gateway.auth.oauth.redirect_uris import check_redirect_uri
from gateway.config import Settings
from gateway.jsontext import JsonObject
from gateway.signing import Signer

SECRET_METHODS = ("client_secret_basic", "client_secret_post")
GRANT_TYPES = ("authorization_code", "refresh_token")

_PURPOSE = "OAuth client id"
_MAX_ID_LENGTH = 2000  # it must fit in a URL


class Clients:
    """Registers clients, and resolves both kinds of client id."""

    def __init__(self, settings: Callable[[], Settings], signer: Signer) -> None:
        self._settings = settings
        self._signer = signer
        self._documents = ClientDocuments(settings)

    def register(self, body: bytes) -> JsonObject:
        """Return the registration response. A client gets a secret only if it asks for one."""
        metadata = parse_metadata(body)
        for uri in metadata.redirect_uris:
            check_redirect_uri(uri)
        response: JsonObject = {
            "client_name": metadata.name,
            "redirect_uris": metadata.redirect_uris,
            "grant_types": GRANT_TYPES,
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        }
        secret_digest = None
        if metadata.token_endpoint_auth_method in SECRET_METHODS:
            secret = tokens.new_token(tokens.CLIENT_SECRET_PREFIX)
            secret_digest = tokens.digest(secret)
            response["token_endpoint_auth_method"] = metadata.token_endpoint_auth_method
            response |= {"client_secret": secret, "client_secret_expires_at": 0}
        fields = msgspec.json.encode([metadata.name, metadata.redirect_uris, secret_digest])
        client_id = self._signed(base64.urlsafe_b64encode(fields).decode().rstrip("="))
        if len(client_id) > _MAX_ID_LENGTH:
            raise OAuthError("invalid_redirect_uri", "The redirect URIs are too long together.")
        return {"client_id": client_id, **response}

    async def find(self, client_id: str, address: str) -> Client:
        if client_id.startswith("https://") and self._settings().oauth.client_documents:
            return await self._documents.client_at(client_id, address)
        encoded = client_id.partition(".")[0]
        if not client_id.isascii() or not hmac.compare_digest(client_id, self._signed(encoded)):
            message = "This client is not registered. Remove the server from it, and add it again."
            raise OAuthError("invalid_client", message)
        name, uris, secret_digest = msgspec.json.decode(base64.urlsafe_b64decode(encoded + "=="))
        return Client(client_id, name, tuple(uris), secret_digest)

    def _signed(self, encoded: str) -> str:
        return f"{encoded}.{self._signer.digest(_PURPOSE, encoded.encode())[:32]}"
