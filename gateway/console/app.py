"""The admin app and its two route tables. Every route but the open ones is behind the guard."""

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.console import api, assets, errors, pages
from gateway.console.credentials import AdminAuthenticator
from gateway.console.guard import AdminGuard
from gateway.console.metrics import metrics
from gateway.console.sign_in import SignIn, sign_out

_SECURITY_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # with no-referrer, forms would send Origin: null
    "x-content-type-options": "nosniff",
}


def guarded_routes() -> list[BaseRoute]:
    """Handlers can read `request.state.admin` and `.runtime`, and may raise OperatorError."""
    return [
        Route("/metrics", metrics),
        *api.routes(),
        *pages.routes(),
    ]


def open_routes(authenticator: AdminAuthenticator) -> list[BaseRoute]:
    sign_in = SignIn(authenticator)
    return [
        Route("/admin/sign-in", sign_in.handle, methods=["GET", "POST"]),
        Route("/admin/sign-out", sign_out, methods=["POST"]),
        Route("/admin/static/{name}", assets.serve),
    ]


def create_admin_app() -> ASGIApp:
    authenticator = AdminAuthenticator()
    app = Starlette(routes=open_routes(authenticator), exception_handlers=errors.HANDLERS)
    app.router.redirect_slashes = False
    app.router.default = AdminGuard(Router(guarded_routes(), redirect_slashes=False), authenticator)
    return _with_security_headers(app)


def _with_security_headers(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def add_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, add_headers)

    return serve
