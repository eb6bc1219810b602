"""Exchange a token or a sign-in link for a session cookie, and end that session."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from gateway.auth import admin_sessions, tokens
from gateway.auth.admins import has_admins
from gateway.console.credentials import AdminAuthenticator, request_address
from gateway.console.forms import parse_form, read_body
from gateway.console.guard import SESSION_COOKIE, check_csrf
from gateway.console.rendering import render
from gateway.console.urls import console_path
from gateway.web.addresses import public_url

_MAX_FORM_BYTES = 16 * 1024
_CONSOLE_PATH = re.compile(r"/admin(?:[/?][!-~]*)?")


class SignIn:
    """The sign-in page and its form."""

    def __init__(self, authenticator: AdminAuthenticator) -> None:
        self._authenticator = authenticator

    async def handle(self, request: Request) -> Response:
        if request.method != "POST":
            return await sign_in_page(request)
        form = parse_form(await read_body(request, _MAX_FORM_BYTES))
        secret = form.get("token", "").strip().rpartition("#")[2]  # a whole link may be pasted
        is_link = secret.startswith(tokens.SIGN_IN_LINK_PREFIX)
        prefix = tokens.SIGN_IN_LINK_PREFIX if is_link else tokens.ADMIN_TOKEN_PREFIX
        admin = await self._authenticator.authenticate(request, secret, prefix)
        destination = form.get("next", "")
        if admin is None:
            return await sign_in_page(request, 401, destination, _failure_message(secret))
        database = request.state.runtime.database
        session = await admin_sessions.open_session(database, admin, request_address(request))
        page = destination.removeprefix("/admin") if _CONSOLE_PATH.fullmatch(destination) else ""
        response = RedirectResponse(console_path(request) + page, 303)
        _set_cookie(request, response, session, admin_sessions.SESSION_LIFETIME.total_seconds())
        return response


async def sign_out(request: Request) -> Response:
    response = RedirectResponse(f"{console_path(request)}/sign-in", 303)
    session = request.cookies.get(SESSION_COOKIE, "")
    if digest := tokens.digest_of(session, tokens.SESSION_PREFIX):
        check_csrf(request, await read_body(request, _MAX_FORM_BYTES), session)
        database = request.state.runtime.database
        if await admin_sessions.admin_of_session(database, digest):
            await admin_sessions.end_session(database, digest)
        _set_cookie(request, response, "", 0)
    return response


async def sign_in_page(
    request: Request, status: int = 200, destination: str = "", error: str = ""
) -> Response:
    admins_exist = await has_admins(request.state.runtime.database)
    return render(
        request, "sign_in.html", status, has_admins=admins_exist, next=destination, error=error
    )


def _set_cookie(request: Request, response: Response, session: str, seconds: float) -> None:
    response.set_cookie(
        SESSION_COOKIE,
        session,
        max_age=int(seconds),
        path=console_path(request),
        secure=(request.headers.get("origin") or public_url(request)).startswith("https"),
        httponly=True,
        samesite="lax",  # a link to an approval must open from a chat; no GET changes anything
    )


def _failure_message(secret: str) -> str:
    if secret.startswith(tokens.SIGN_IN_LINK_PREFIX):
        return "This link was used or has expired. For a new one, run: gateway admin link NAME"
    if secret.startswith(tokens.AGENT_PREFIXES):
        return "That is an agent's key. An admin token starts with gwa_."
    return "This token is unknown or revoked."
