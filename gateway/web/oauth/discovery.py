"""Protected resource metadata (RFC 9728) and authorization server metadata (RFC 8414)."""

from urllib.parse import urlsplit

from starlette.responses import JSONResponse, Response

from gateway.auth.oauth.clients import GRANT_TYPES, SECRET_METHODS
from gateway.auth.oauth.errors import OAuthError
from gateway.auth.oauth.resources import MCP_PATH
from gateway.jsontext import JsonObject
from gateway.web.oauth.endpoint import OAuthRequest


async def resource_metadata(request: OAuthRequest) -> Response:
    path = _mcp_path(request)
    return JSONResponse(
        {
            "resource": request.issuer + path,
            "resource_name": request.runtime.settings.name,
            "authorization_servers": [request.issuer],
            "bearer_methods_supported": ["header"],
        }
    )


async def server_metadata(request: OAuthRequest) -> Response:
    return JSONResponse(_server_metadata(request))


async def openid_configuration(request: OAuthRequest) -> Response:
    """Serve the same metadata at the only place that clients try under an issuer's own path.

    They require OpenID's fields there, although the gateway signs no ID tokens.
    """
    if not urlsplit(request.issuer).path:
        raise _not_found()
    required = {
        "jwks_uri": f"{request.issuer}/oauth/jwks",
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": [],
    }
    return JSONResponse(_server_metadata(request) | required)


async def empty_key_set(request: OAuthRequest) -> Response:
    return JSONResponse({"keys": []})


def _server_metadata(request: OAuthRequest) -> JsonObject:
    issuer = request.issuer
    if request.path_params["path"] not in ("", urlsplit(issuer).path):
        raise _not_found()
    return {
        "issuer": issuer,
        "authorization_endpoint": f"{issuer}/oauth/authorize",
        "token_endpoint": f"{issuer}/oauth/token",
        "registration_endpoint": f"{issuer}/oauth/register",
        "revocation_endpoint": f"{issuer}/oauth/revoke",
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none", *SECRET_METHODS],
        "revocation_endpoint_auth_methods_supported": ["none", *SECRET_METHODS],
        "authorization_response_iss_parameter_supported": True,
        "client_id_metadata_document_supported": request.runtime.settings.oauth.client_documents,
    }


def _mcp_path(request: OAuthRequest) -> str:
    """At the host's root, the issuer's own path comes between the well-known and the MCP path."""
    given: str = request.path_params["path"]
    categories = request.runtime.catalog.categories
    for path in (given, given.removeprefix(urlsplit(request.issuer).path)):
        found = MCP_PATH.fullmatch(path)
        if found and (found["category"] is None or found["category"] in categories):
            return path
    raise _not_found()


def _not_found() -> OAuthError:
    return OAuthError("invalid_request", "There is no metadata for this path.", 404)
