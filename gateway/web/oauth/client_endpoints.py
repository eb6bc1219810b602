"""The endpoints that a client calls itself: registration, tokens and revocation."""

from starlette.responses import JSONResponse, Response

from gateway.web.oauth.endpoint import OAuthRequest


async def register(request: OAuthRequest) -> Response:
    return JSONResponse(request.runtime.oauth.clients.register(await request.bounded_body()), 201)


async def token(request: OAuthRequest) -> Response:
    params = await request.form_fields() | request.basic_credentials()
    grants = request.runtime.oauth.token_grants
    issued = await grants.exchange(params, request.issuer, request.address)
    return JSONResponse(
        {
            "access_token": issued.access_token,
            "token_type": "Bearer",
            "expires_in": int(issued.lifetime.total_seconds()),
            "refresh_token": issued.refresh_token,
        }
    )


async def revoke(request: OAuthRequest) -> Response:
    params = await request.form_fields() | request.basic_credentials()
    await request.runtime.oauth.token_grants.revoke(params, request.address)
    return JSONResponse({})
