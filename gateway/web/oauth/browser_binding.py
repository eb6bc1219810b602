"""Tying the steps of one authorization to one browser, with nothing stored on the server.

Between steps a value travels signed, together with the digest of a cookie. So a form or a link
that was begun in one browser cannot be completed in another.
"""

import hmac
import re
import secrets
import time
from typing import Any

from starlette.responses import Response

from gateway.auth import tokens
from gateway.auth.oauth.errors import OAuthError
from gateway.web.oauth.endpoint import OAuthRequest

LIFETIME_SECONDS = 30 * 60


class BrowserBinding:
    """Signs and verifies values for the browser that sent a request."""

    def __init__(self, request: OAuthRequest) -> None:
        self._signer = request.runtime.signer
        self._is_secure = request.issuer.startswith("https:")
        # With this prefix, no other host of the same site can set the cookie.
        self._name = "__Host-gateway_oauth" if self._is_secure else "gateway_oauth"
        # An existing one is kept, since another tab may be using it.
        self._cookie = request.cookies.get(self._name, "")
        if not re.fullmatch("[0-9a-f]{64}", self._cookie):
            self._cookie = secrets.token_hex(32)

    def sign(self, purpose: str, value: object) -> str:
        """Return a token for `verify`. The response that carries it needs `with_cookie`."""
        return self._signer.sign(purpose, [tokens.digest(self._cookie), value])

    def verify(self, purpose: str, token: str) -> Any:
        verified = self._signer.verify(purpose, token)
        if verified is None or time.time() - verified[1] > LIFETIME_SECONDS:
            raise OAuthError("invalid_request", "This page has expired. Start again in your app.")
        digest, value = verified[0]
        if not hmac.compare_digest(digest, tokens.digest(self._cookie)):
            message = "This was begun in another browser, or cookies are blocked. "
            raise OAuthError("access_denied", message + "Start again in your app.", 403)
        return value

    def with_cookie(self, response: Response) -> Response:
        response.set_cookie(
            self._name,
            self._cookie,
            max_age=LIFETIME_SECONDS,
            secure=self._is_secure,
            httponly=True,
            samesite="lax",  # it must come back with a redirect from an identity provider
        )
        return response
