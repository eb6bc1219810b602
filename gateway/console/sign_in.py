"""Exchange a token or a sign-in link for a session cookie, and end that session."""

from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from gateway.auth import admin_sessions, person_sessions, tokens
from gateway.auth.admins import has_admins
from gateway.console.credentials import AdminAuthenticator, request_address
from gateway.console.forms import parse_form, read_body
from gateway.console.guard import check_csrf, session_prefix
from gateway.console.rendering import render
from gateway.console.urls import console_path
from gateway.web.addresses import path_prefix
from gateway.web.console_session import SESSION_COOKIE, enter_console, set_session_cookie
from gateway.web.oauth.paths import CONSOLE_SIGN_IN

_MAX_FORM_BYTES = 16 * 1024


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
        return enter_console(request, session, destination)


async def sign_out(request: Request) -> Response:
    response = RedirectResponse(f"{console_path(request)}/sign-in", 303)
    session = request.cookies.get(SESSION_COOKIE, "")
    prefix = session_prefix(session)
    if digest := tokens.digest_of(session, prefix):
        check_csrf(request, await read_body(request, _MAX_FORM_BYTES), session)
        database = request.state.runtime.database
        if prefix == tokens.PERSON_SESSION_PREFIX:
            await person_sessions.end_session(database, digest)
        elif await admin_sessions.admin_of_session(database, digest):
            await admin_sessions.end_session(database, digest)
        set_session_cookie(request, response, "")
    return response


async def ask_to_sign_in(request: Request) -> Response:
    """Answer a browser that has no valid session. A person's is renewed through the provider."""
    if request.method != "GET":
        return await sign_in_page(request, 401)
    destination = f"{request.url.path}?{request.url.query}".rstrip("?")
    response = await sign_in_page(request, 401, destination)
    was_person = request.cookies.get(SESSION_COOKIE, "").startswith(tokens.PERSON_SESSION_PREFIX)
    if was_person and (url := _provider_url(request, destination)):
        # After a filter's form, the form-action policy would stop a redirect to the provider.
        response.headers["refresh"] = f"0; url={url}"
        set_session_cookie(request, response, "")  # so that a failed renewal is not repeated
    return response


async def sign_in_page(
    request: Request, status: int = 200, destination: str = "", error: str = ""
) -> Response:
    return render(
        request,
        "sign_in.html",
        status,
        has_admins=await has_admins(request.state.runtime.database),
        provider_url=_provider_url(request, destination),
        next=destination,
        error=error,
    )


def _provider_url(request: Request, destination: str) -> str | None:
    settings = request.state.runtime.settings
    if settings.sign_in is None:
        return None
    base = settings.public_url or path_prefix(request)  # the host that the provider returns to
    return f"{base}{CONSOLE_SIGN_IN}?{urlencode({'next': destination})}"


def _failure_message(secret: str) -> str:
    if secret.startswith(tokens.SIGN_IN_LINK_PREFIX):
        return "This link was used or has expired. For a new one, run: gateway admin link NAME"
    if secret.startswith(tokens.AGENT_PREFIXES):
        return "That is an agent's key. An admin token starts with gwa_."
    return "This token is unknown or revoked."
