"""The authorization endpoint: ask for consent, authenticate the owner, and send back a code.

Consent is asked every time, since any program can use another's client id.
"""

from urllib.parse import urlsplit

import msgspec
from starlette.responses import RedirectResponse, Response

from gateway.auth.oauth import redirect_uris, store
from gateway.auth.oauth.errors import OAuthError
from gateway.auth.oauth.owners import ResourceOwner, principal_of_key
from gateway.auth.oauth.requests import AuthorizationRequest, begin_request, complete_request
from gateway.core.principal import Principal
from gateway.policy.decision import decide_admission
from gateway.web.oauth import sign_in
from gateway.web.oauth.browser_binding import BrowserBinding
from gateway.web.oauth.endpoint import OAuthRequest
from gateway.web.oauth.pages import error_page, render

PURPOSE = "OAuth consent"


async def authorize(request: OAuthRequest) -> Response:
    """Serve GET /oauth/authorize."""
    params, runtime = request.query_fields(), request.runtime
    client = await runtime.oauth.clients.find(params.get("client_id", ""), request.address)
    asked = begin_request(client, params, request.issuer)
    try:
        asked = complete_request(asked, params, runtime.catalog.categories)
    except OAuthError as error:
        return refuse(request, asked, error)
    return _consent_page(request, asked)


async def decide(request: OAuthRequest) -> Response:
    """Serve POST /oauth/consent."""
    form = await request.form_fields()
    signed = BrowserBinding(request).verify(PURPOSE, form.get("request", ""))
    asked = msgspec.convert(signed, AuthorizationRequest)
    if form.get("decision") == "deny":
        denial = OAuthError("access_denied", "The request was denied.")
        return RedirectResponse(asked.response_url(denial.as_fields()), 303)
    try:
        return await _authenticate_owner(request, asked, form)
    except OAuthError as error:
        return _consent_page(request, asked, error)


async def _authenticate_owner(
    request: OAuthRequest, asked: AuthorizationRequest, form: dict[str, str]
) -> Response:
    """Find out who has just consented. Every way of doing so ends in `approve`."""
    if request.runtime.settings.sign_in:
        return await sign_in.begin(request, PURPOSE, asked, offline=True)
    key = form.get("key", "").strip()
    principal = await principal_of_key(request.runtime.oauth.identities, key, request.address)
    assert principal.agent is not None
    if problem := _missing_grant(request, asked, principal):
        raise OAuthError("access_denied", f"{problem} Ask the gateway's operator.", 403)
    return await approve(request, asked, ResourceOwner(principal.agent, key_id=principal.key_id))


async def finish_sign_in(
    request: OAuthRequest, person: sign_in.SignedIn, value: object
) -> Response:
    """Go on with a consent, now that the provider has said who gave it."""
    asked, oauth = msgspec.convert(value, AuthorizationRequest), request.runtime.oauth
    registry, sign_ins = oauth.identities.providers, oauth.sign_ins()
    agent = await registry.admit(person.identity)
    principal = await registry.principal(person.identity, None, None)
    if principal is None or sign_ins is None:
        raise OAuthError("access_denied", "Access changed meanwhile. Start again in your app.", 403)
    if problem := principal.rejection or _missing_grant(request, asked, principal):
        raise sign_in.failure(f"{problem} Ask the gateway's operator.", f"{agent}: {problem}")
    return await approve(
        request, asked, await sign_ins.create(agent, person.identity, person.tokens)
    )


def _missing_grant(
    request: OAuthRequest, asked: AuthorizationRequest, owner: Principal
) -> str | None:
    backend = request.runtime.catalog.categories.get(asked.category or "")
    if backend and decide_admission(owner.grants, backend.name, backend.public).denied:
        return f"The agent {owner.agent} has no grant in {backend.name}."
    return None


async def approve(
    request: OAuthRequest, asked: AuthorizationRequest, owner: ResourceOwner
) -> Response:
    """Send the browser back to the client with a code."""
    code = await store.authorize(request.runtime.database, asked, owner)
    return RedirectResponse(asked.response_url({"code": code}), 303)


def refuse(request: OAuthRequest, asked: AuthorizationRequest, error: OAuthError) -> Response:
    """Report an error to the client. Anyone can register a site, so going there takes a click."""
    url = asked.response_url(error.as_fields())
    if redirect_uris.is_loopback(asked.redirect_uri):
        return RedirectResponse(url, 303)
    return error_page(request, error, back=(url, redirect_uris.destination(asked.redirect_uri)))


def _consent_page(
    request: OAuthRequest, asked: AuthorizationRequest, error: OAuthError | None = None
) -> Response:
    browser, uri = BrowserBinding(request), asked.redirect_uri
    provider = request.runtime.settings.sign_in
    is_document = asked.client_id.startswith("https://")
    page = render(
        request,
        "consent.html",
        error.status if error else 200,
        asked=asked,
        error=error,
        provider=provider and urlsplit(provider.issuer).netloc,
        signed=browser.sign(PURPOSE, msgspec.to_builtins(asked)),
        action=f"{urlsplit(asked.issuer).path}/oauth/consent",
        publisher=urlsplit(asked.client_id).netloc if is_document else None,
        destination=redirect_uris.destination(uri),
        is_local=redirect_uris.is_loopback(uri) or not uri.startswith("https:"),
        is_encrypted=asked.issuer.startswith("https:") or redirect_uris.is_loopback(asked.issuer),
    )
    return browser.with_cookie(page)
