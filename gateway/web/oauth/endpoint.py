"""What the OAuth routes share: rate limits, reading parameters, and answering errors."""

import base64
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, unquote_plus

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from gateway.auth.oauth.errors import OAuthError, too_many
from gateway.core.address_limiter import AddressLimiter
from gateway.protocol.errors import Refusal, database_unavailable
from gateway.runtime import Runtime
from gateway.storage import DATABASE_ERRORS
from gateway.web.addresses import client_address
from gateway.web.exchange import HttpExchange
from gateway.web.oauth.paths import issuer_of

_MAX_BODY_BYTES = 32 * 1024
_MAX_FIELDS = 50


class OAuthRequest(Request):
    """A request to an OAuth route."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__(scope, receive, send)
        self.runtime: Runtime = scope["state"]["runtime"]
        self.address = client_address(scope, self.runtime.settings.http.trusted_proxies)
        self._exchange = HttpExchange(scope, receive, send)

    @property
    def issuer(self) -> str:
        try:
            return issuer_of(self)
        except ValueError:
            raise OAuthError("invalid_request", "The Host header is not valid.") from None

    def query_fields(self) -> dict[str, str]:
        return _parse_fields(self.scope["query_string"])

    async def bounded_body(self) -> bytes:
        return await self._exchange.read_body(_MAX_BODY_BYTES)

    async def form_fields(self) -> dict[str, str]:
        return _parse_fields(await self.bounded_body())

    def basic_credentials(self) -> dict[str, str]:
        """Return a client's id and secret, as the fields that a form would have."""
        scheme, _, encoded = self.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "basic":
            return {}
        try:
            client_id, _, secret = base64.b64decode(encoded).decode().rpartition(":")
        except ValueError:
            raise OAuthError(
                "invalid_client", "The Basic credentials are not valid.", 401
            ) from None
        return {"client_id": unquote_plus(client_id), "client_secret": unquote_plus(secret)}


Handler = Callable[[OAuthRequest], Awaitable[Response]]
ErrorRenderer = Callable[[OAuthRequest, OAuthError], Response]


def json_error(request: OAuthRequest, error: OAuthError) -> Response:
    headers = {"www-authenticate": 'Basic realm="OAuth clients"'} if error.status == 401 else {}
    return JSONResponse(error.as_fields(), error.status, headers)


class Endpoint:
    """An ASGI app for one OAuth route, under the limits for callers with no key."""

    def __init__(
        self, handler: Handler, on_error: ErrorRenderer = json_error, *, is_write: bool = False
    ) -> None:
        self._handler = handler
        self._on_error = on_error
        self._is_write = is_write
        self._requests = AddressLimiter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = OAuthRequest(scope, receive, send)
        try:
            self._rate_limit(request)
            response = await self._handler(request)
        except ClientDisconnect:
            return
        except (OAuthError, Refusal, *DATABASE_ERRORS) as error:
            response = self._on_error(request, _as_oauth_error(error))
        if response.status_code in (429, 503):
            response.headers["retry-after"] = "1"
        response.headers["cache-control"] = "no-store"
        response.headers["x-content-type-options"] = "nosniff"
        await response(scope, receive, send)

    def _rate_limit(self, request: OAuthRequest) -> None:
        limits = request.runtime.settings.limits
        rate = limits.anonymous_requests_per_second, 1
        if self._is_write:
            rate = limits.anonymous_writes_per_minute, 60
        if self._requests.take(request.address, *rate):
            raise too_many("requests from this address")


def _as_oauth_error(error: Exception) -> OAuthError:
    if isinstance(error, OAuthError):
        return error
    refusal = error if isinstance(error, Refusal) else database_unavailable()
    status = refusal.reason.plain_status
    if status == 413:
        return OAuthError("invalid_request", f"The body is over {_MAX_BODY_BYTES} bytes.", status)
    if refusal.retry_after:
        return OAuthError("temporarily_unavailable", refusal.message, status)
    return OAuthError("invalid_request", refusal.message, status)


def _parse_fields(encoded: bytes) -> dict[str, str]:
    """Parse a query or a form. OAuth treats an empty field as absent, and forbids repeats."""
    try:
        pairs = parse_qsl(encoded.decode(), max_num_fields=_MAX_FIELDS, errors="strict")
    except ValueError:
        raise OAuthError("invalid_request", "The parameters are not a URL-encoded form.") from None
    fields = dict(pairs)
    if len(fields) != len(set(pairs)):
        raise OAuthError("invalid_request", "A parameter is given twice, with different values.")
    return fields
