"""Metadata, the challenge that leads to it, CORS and registration."""

import re

import pytest

from tests.support.oauth import OAUTH, OAuthClient, redirected, submit_consent
from tests.support.workshop import ONLY_WORKSHOP, echo

RESOURCE = "/.well-known/oauth-protected-resource"
SERVER = "/.well-known/oauth-authorization-server"
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
PUBLIC = "https://example.com/gw"


@pytest.fixture(scope="module")
def under_path(gateways):
    settings = f'public_url = "{PUBLIC}"\ndefault_category = "vault"\n{OAUTH}{ONLY_WORKSHOP}'
    return gateways(settings.replace("per_minute = 1000000", "per_minute = 5"))


@pytest.mark.parametrize("path", ["", "/mcp", "/mcp/vault", "/sse", "/mcp/vault/sse"])
def test_a_keyless_request_is_led_to_its_paths_metadata(under_path, path):
    method = "GET" if path.endswith("sse") else "POST"
    refused = under_path.http.request(method, f"/gw{path}", json=PING)
    assert refused.status_code == 401
    url = f"{PUBLIC}{RESOURCE}{path}"
    assert refused.headers["www-authenticate"] == f'Bearer resource_metadata="{url}"'
    # As the challenge names it, as a proxy shortens that, and where RFC 9728 puts it.
    for place in (f"/gw{RESOURCE}{path}", f"{RESOURCE}{path}", f"{RESOURCE}/gw{path}"):
        metadata = under_path.http.get(place).json()
        assert (metadata["resource"], metadata["authorization_servers"]) == (
            PUBLIC + path,
            [PUBLIC],
        )


def test_server_metadata_is_wherever_clients_look_under_a_path(under_path):
    for place in (f"{SERVER}/gw", f"/gw{SERVER}", "/gw/.well-known/openid-configuration"):
        metadata = under_path.http.get(place).json()
        assert (metadata["issuer"], metadata["token_endpoint"]) == (PUBLIC, f"{PUBLIC}/oauth/token")
        assert metadata["code_challenge_methods_supported"] == ["S256"]
    for place in (f"{SERVER}/other", f"{RESOURCE}/admin", f"{RESOURCE}/mcp/nothing"):
        assert under_path.http.get(place).status_code == 404


def test_the_flow_under_a_path_and_the_limit_on_registrations(under_path):
    client = OAuthClient(under_path)
    page = client.authorize(resource="https://EXAMPLE.com:443/gw/mcp/vault")
    assert 'action="/gw/oauth/consent"' in page.text
    assert re.match("__Host-.*HttpOnly.*Secure", page.headers["set-cookie"])
    fields = redirected(submit_consent(page, under_path, key=under_path.agent("vault").key))
    assert fields["iss"] == PUBLIC

    statuses = [under_path.http.post("/oauth/register", json={}).status_code for _ in range(8)]

    assert (statuses[0], statuses[-1]) == (400, 429)
    assert client.redeem(fields["code"]).status_code == 200


@pytest.mark.parametrize("path", ["/oauth/console", "/oauth/callback"])
def test_routes_that_call_the_provider_have_the_lower_limit(under_path, path):
    statuses = [under_path.http.get(path).status_code for _ in range(8)]
    assert (statuses[0] == 429, statuses[-1]) == (False, 429)


def test_registering_twice_gives_one_client(gateway, other):
    assert OAuthClient(gateway).id == OAuthClient(other).id


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (b"[", "invalid_client_metadata"),
        (b'{"redirect_uris": "https://a.example"}', "invalid_client_metadata"),
        (
            b'{"redirect_uris": ["https://a.example"], "client_name": "\xff"}',
            "invalid_client_metadata",
        ),
        (b'{"redirect_uris": []}', "invalid_redirect_uri"),
        (b'{"redirect_uris": ["https://a.example", "javascript:/x"]}', "invalid_redirect_uri"),
        (b'{"redirect_uris": [%b"a:/b"]}' % (b'"a:/b",' * 1000), "invalid_redirect_uri"),
        (b" " * 40_000, "invalid_request"),
    ],
    ids=range(7),
)
def test_a_bad_registration_is_refused(gateway, body, error):
    assert gateway.http.post("/oauth/register", content=body).json()["error"] == error


def test_public_categories_and_get_metadata_stay_keyless(gateway):
    assert "result" in echo(gateway, "workshop").json()
    for path in ("/", "/mcp", "/mcp/vault", "/run"):
        assert gateway.http.get(path).status_code == 200


def test_while_oauth_is_off_nothing_diverts_a_client(workshop):
    for path in (RESOURCE, f"{RESOURCE}/mcp", SERVER, "/oauth/authorize"):
        assert workshop.http.get(path).status_code == 404
    assert workshop.http.post("/mcp", json=PING).status_code == 200
    assert echo(workshop, "vault").headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("method", "path"),
    [("GET", RESOURCE), ("GET", SERVER), *(("POST", f"/oauth/{n}") for n in ("register", "token"))],
)
def test_any_page_may_call_the_clients_endpoints_without_cookies(gateway, method, path):
    origin = {"origin": "https://app.example.com"}
    asks = {"access-control-request-method": method, "access-control-request-headers": "mcp-x"}
    preflight = gateway.http.options(path, headers=origin | asks)
    assert preflight.status_code == 200
    for response in (preflight, gateway.http.request(method, path, headers=origin)):
        assert response.headers["access-control-allow-origin"] == origin["origin"]
        assert "access-control-allow-credentials" not in response.headers


def test_an_allowed_origin_can_read_the_challenge(new_gateway):
    gateway = new_gateway(f'[http]\nallowed_origins = ["*"]\n{OAUTH}{ONLY_WORKSHOP}')
    origin = {"origin": "https://app.example.com"}
    refused = gateway.http.post("/mcp", json=PING, headers=origin)
    assert "WWW-Authenticate" in refused.headers["access-control-expose-headers"]
    assert f'"{gateway.url}{RESOURCE}/mcp"' in refused.headers["www-authenticate"]
    assert gateway.http.get("/oauth/authorize", headers=origin).status_code == 403
