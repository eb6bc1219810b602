"""What the gateway keeps of a client's metadata, whether it is registered or in a document."""

from dataclasses import dataclass

import msgspec

from gateway.auth.oauth.errors import OAuthError
from gateway.terminal import printable

_MAX_NAME_LENGTH = 80


class ClientMetadata(msgspec.Struct):
    """The fields of RFC 7591 that the gateway reads."""

    redirect_uris: list[str]
    client_id: str | None = None
    client_name: str | None = None
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None

    @property
    def name(self) -> str:
        """The name, with nothing in it that could hide or reorder the text around it."""
        words = " ".join((self.client_name or "").split())
        return printable(words)[:_MAX_NAME_LENGTH] or "An unnamed client"


@dataclass(frozen=True, slots=True)
class Client:
    """An OAuth client. Its name is its own claim, which nobody has verified."""

    id: str
    name: str
    redirect_uris: tuple[str, ...]
    secret_digest: str | None = None


def parse_metadata(body: bytes) -> ClientMetadata:
    try:
        metadata = msgspec.json.decode(body, type=ClientMetadata)
    except (ValueError, RecursionError) as error:
        message = f"The client's metadata is not valid: {error}."
        raise OAuthError("invalid_client_metadata", message) from None
    if not metadata.redirect_uris:
        raise OAuthError("invalid_redirect_uri", "The client's metadata has no redirect URI.")
    return metadata
