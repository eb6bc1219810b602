"""The authorization endpoint, the consent page, and redeeming a code."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from gateway.auth import tokens
from gateway.clock import utc_now
from tests.support.oauth import OAuthClient, bearer, redirected, set_token_time, submit_consent
from tests.support.workshop import echo

SITE = "https://app.example.com/callback"


def test_a_code_comes_back_with_state_and_issuer_and_buys_tokens(gateway, other, client, agent):
    answer = submit_consent(client.authorize("/mcp/vault"), other, key=f" {agent.key}\n")
    fields = redirected(answer)
    assert answer.headers["location"].startswith("http://localhost/callback?")
    assert fields == {"code": fields["code"], "state": "a b&c", "iss": gateway.url}

    response = client.redeem(fields["code"])

    assert response.headers["cache-control"] == "no-store"
    issued = response.json()
    assert (issued["token_type"], issued["expires_in"]) == ("Bearer", 3600)
    for replica in (gateway, other):
        assert "result" in echo(replica, "vault", headers=bearer(issued["access_token"])).json()


def test_consent_is_asked_every_time_and_says_who_where_and_what(gateway, agent):
    client = OAuthClient(gateway, client_name="<b>Notes</b>\u202e", redirect_uris=[SITE])
    client.connect(agent.key, "/mcp/vault")

    page = client.authorize("/mcp/vault")

    assert page.status_code == 200
    for text in (r"&lt;b&gt;Notes&lt;/b&gt;\u202e", "<b>app.example.com</b>", "Only vault"):
        assert text in page.text
    assert "Every category" in client.authorize("/mcp").text
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert page.headers["x-frame-options"] == "DENY"


def test_consent_needs_the_browser_and_the_origin_that_began_it(gateway, client, agent):
    page = client.authorize()
    another = f"gateway_oauth={'0' * 64}"
    foreign = {"origin": "https://elsewhere.example"}
    for how in ({"cookies": another}, {"cookies": ""}, {"headers": foreign}):
        assert submit_consent(page, gateway, key=agent.key, **how).status_code == 403
    assert submit_consent(page, gateway, key=agent.key, request="forged").status_code == 400
    assert "code" in redirected(submit_consent(page, gateway, key=agent.key))


def test_denying_tells_the_client(gateway, client):
    fields = redirected(submit_consent(client.authorize(), gateway, decision="deny"))
    assert (fields["error"], fields["state"], fields["iss"]) == (
        "access_denied",
        "a b&c",
        gateway.url,
    )


def test_only_a_live_agent_key_with_a_grant_gives_consent(gateway, client, agent):
    expired = gateway.agent("vault")
    gateway.sql("UPDATE gateway_keys SET expires_at = created_at WHERE id = :id", id=expired.key_id)
    causes = {
        "": "not an agent key",
        client.connect(agent.key)["access_token"]: "not an agent key",
        tokens.new_token("gwd_"): "not an agent key",
        tokens.new_token("gwk_"): "not valid",
        expired.key: "has expired",
        gateway.agent("workshop").key: "has no grant in vault",
    }
    for key, cause in causes.items():
        again = submit_consent(client.authorize("/mcp/vault"), gateway, key=key)
        assert again.status_code == 403
        assert cause in again.text
        assert not key or key not in again.text


@pytest.mark.parametrize(
    ("params", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://elsewhere.example/mcp"}, "invalid_target"),
        ({"path": "/mcp/nothing"}, "invalid_target"),
        ({"path": "/admin"}, "invalid_target"),
    ],
)
def test_a_bad_request_goes_back_to_a_local_client(client, params, error):
    assert redirected(client.authorize(**params))["error"] == error


def test_no_error_redirects_to_a_site_or_to_an_unchecked_uri(gateway):
    client = OAuthClient(gateway, redirect_uris=[SITE])
    for params in (
        {"code_challenge": None},
        {"redirect_uri": "http://localhost/callback", "code_challenge": None},
        {"redirect_uri": f"{SITE}/more"},
        {"redirect_uri": [SITE, f"{SITE}/more"]},
        {"client_id": "x" + client.id},
        {"client_id": "é"},
        {"client_id": None},
    ):
        page = client.authorize(**params)
        assert page.status_code == 400
        assert "location" not in page.headers


@pytest.mark.parametrize(
    ("registered", "used"),
    [
        ("http://localhost/callback", "http://localhost:49152/callback"),
        ("cursor://anysphere.cursor-mcp/oauth/callback",) * 2,
    ],
)
def test_a_local_client_may_choose_its_port_or_have_a_scheme(gateway, agent, registered, used):
    client = OAuthClient(gateway, redirect_uris=[registered], application_type="web")
    answer = submit_consent(client.authorize(redirect_uri=used), gateway, key=agent.key)
    assert answer.headers["location"].startswith(f"{used}?code=")
    assert client.redeem(redirected(answer)["code"], redirect_uri=used).status_code == 200


def test_a_code_needs_its_own_verifier_client_redirect_and_resource(gateway, client, agent):
    code = client.code(agent.key, "/mcp/vault")
    for params, error in [
        ({"code_verifier": None}, "invalid_request"),
        ({"code_verifier": "x" * 43}, "invalid_grant"),
        ({"client_id": OAuthClient(gateway, client_name="Another").id}, "invalid_grant"),
        ({"client_id": None}, "invalid_request"),
        ({"redirect_uri": "http://localhost:1/callback"}, "invalid_grant"),
        ({"resource": f"{gateway.url}/mcp/workshop"}, "invalid_target"),
    ]:
        refused = client.redeem(code, **params)
        assert (refused.status_code, refused.json()["error"]) == (400, error)
    assert client.refresh(code).json()["error"] == "invalid_grant"
    assert echo(gateway, "vault", headers=bearer(code)).status_code == 401
    assert client.redeem(code).status_code == 200


def test_a_code_expires(gateway, client, agent):
    code = client.code(agent.key)
    set_token_time(gateway, code, expires_at=utc_now() - timedelta(seconds=1))
    assert client.redeem(code).json()["error"] == "invalid_grant"


def test_a_code_works_once_and_a_second_use_revokes_its_tokens(other, client, agent):
    code = client.code(agent.key)
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(client.redeem, [code] * 4))
    [issued] = [answer.json() for answer in answers if answer.status_code == 200]
    assert echo(other, "vault", headers=bearer(issued["access_token"])).status_code == 401
    assert client.refresh(issued["refresh_token"]).json()["error"] == "invalid_grant"


def test_a_client_that_asked_for_a_secret_must_send_it(gateway, agent):
    client = OAuthClient(gateway, token_endpoint_auth_method="client_secret_post")
    secret, code = client.registration["client_secret"], client.code(agent.key)
    assert client.redeem(code).status_code == 401
    assert client.redeem(code, client_secret="wrong").json()["error"] == "invalid_client"
    refresh_token = client.redeem(code, client_secret=secret).json()["refresh_token"]
    assert client.refresh(refresh_token).status_code == 401
    assert (
        client.refresh(refresh_token, client_id=None, auth=(client.id, secret)).status_code == 200
    )
