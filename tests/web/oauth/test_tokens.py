"""What an access token opens, and how tokens are renewed and end."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from gateway.auth import tokens
from gateway.auth.agents import set_enabled
from gateway.auth.keys import revoke_key, rotate_key
from gateway.auth.oauth import store
from gateway.auth.sub_keys.store import list_sub_keys
from gateway.clock import utc_now
from tests.support import Agent, eventually
from tests.support.admin_api import Api
from tests.support.commands import succeeds
from tests.support.oauth import OAUTH, OAuthClient, bearer, set_token_time
from tests.support.snapshots import stored_rows
from tests.support.sub_keys import sub_key
from tests.support.workshop import ONLY_WORKSHOP, echo, post_call


def status(gateway, issued, category="vault"):
    return echo(gateway, category, headers=bearer(issued["access_token"])).status_code


def categories_at_mcp(gateway, token):
    tools = gateway.rpc("", "tools/list", headers=bearer(token)).json()["result"]["tools"]
    return {tool["name"].partition("__")[0] for tool in tools}


def test_a_token_for_a_category_opens_no_other_by_any_route(gateway, client, agent):
    whole = client.connect(agent.key, "/mcp")["access_token"]
    assert categories_at_mcp(gateway, whole) >= {"vault", "workshop"}
    token = client.connect(agent.key, "/mcp/vault")["access_token"]
    call = {"name": "echo", "arguments": {"text": "hi"}}
    run = {"context": {"triggered_by": "me", "agent_name": "ceo_agent", "payload": {}}}

    def post(path, body, token=token):
        return gateway.http.post(path, json=body, headers=bearer(token))

    refused = echo(gateway, "workshop", headers=bearer(token))
    assert refused.status_code == 401
    assert refused.headers["www-authenticate"].startswith('Bearer error="invalid_token", ')
    assert post("/mcp/vault/tools/call", call).status_code == 200
    assert post("/mcp/workshop/tools/call", call).status_code == 401
    assert (post("/run", run).status_code, post("/run", run, whole).status_code) == (401, 200)
    assert gateway.http.get("/mcp/workshop/sse", headers=bearer(token)).status_code == 401
    assert categories_at_mcp(gateway, token) == {"vault"}
    for category in ("vault", "workshop"):
        answer = post_call(gateway, "", f"{category}__echo", {"text": "hi"}, headers=bearer(token))
        assert answer.json()["result"].get("isError", False) is (category == "workshop")


def test_a_sub_key_opens_no_more_than_its_token_and_ends_with_it(gateway, other, client, agent):
    token = client.connect(agent.key, "/mcp/vault")["access_token"]
    child = sub_key(gateway, Agent(agent.name, token, ""), "*", expires="1d")
    grandchild = sub_key(other, child, "*")
    for helper in (child, grandchild):
        assert categories_at_mcp(other, helper.key) == {"vault"}
        assert echo(other, "workshop", key=helper.key).status_code == 401
    assert succeeds(gateway, "explain", grandchild.key_id, "vault/echo")["decision"] == "allow"
    live = gateway.with_database(lambda database: list_sub_keys(database, agent.name))
    assert max(one.expires_at for one in live) < utc_now() + store.ACCESS_TOKEN_LIFETIME

    client.revoke(token)

    assert echo(other, "vault", key=grandchild.key).status_code == 401
    assert gateway.with_database(lambda database: list_sub_keys(database, agent.name)) == []


def test_a_stream_ends_when_its_client_is_revoked(gateway, client, agent):
    token = client.connect(agent.key, "/mcp/vault/sse")["access_token"]
    with gateway.http.stream("GET", "/mcp/vault/sse", headers=bearer(token), timeout=10) as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: endpoint"
        client.revoke(token)
        assert [line for line in lines if line.startswith("event:")] == []


def test_a_later_agent_of_the_same_name_inherits_no_client(gateway, client):
    agent = gateway.agent("vault")
    issued = client.connect(agent.key)
    assert status(gateway, issued) == 200
    Api(gateway).delete_agent(agent=agent.name)
    gateway.agent("vault", name=agent.name)
    assert status(gateway, issued) == 401
    assert client.refresh(issued["refresh_token"]).json()["error"] == "invalid_grant"


def test_no_token_opens_the_admin_routes(gateway, client, agent):
    token = client.connect(agent.key)["access_token"]
    for path in ("/admin/api/agents", "/metrics"):
        assert gateway.http.get(path, headers=bearer(token)).status_code == 401


@pytest.mark.parametrize(
    ("path", "reach"),
    [
        ("/mcp/vault/", {"vault"}),
        ("/mcp/vault?refusals=error", {"vault"}),
        ("/mcp/vault/sse", {"vault"}),
        ("", {"vault", "workshop"}),
        (None, {"vault", "workshop"}),
    ],
)
def test_the_resource_is_normalised_and_binds_through_a_refresh(
    gateway, client, agent, path, reach
):
    issued = client.connect(agent.key, path)
    renewed = client.refresh(issued["refresh_token"], resource=f"{gateway.url}/mcp").json()
    assert categories_at_mcp(gateway, renewed["access_token"]) == reach


def test_a_token_gets_refusals_as_results_unless_the_client_chooses(gateway, client):
    key = gateway.agent("vault/echo").key
    headers = bearer(client.connect(key)["access_token"])
    assert post_call(gateway, "vault", "greet", headers=headers).json()["result"]["isError"]
    assert "error" in post_call(gateway, "vault?refusals=error", "greet", headers=headers).json()
    assert "error" in post_call(gateway, "vault", "greet", key=key).json()


def test_a_refresh_token_may_be_reused_for_two_minutes_and_then_ends_all(gateway, client, agent):
    first = client.connect(agent.key)["refresh_token"]
    second = client.refresh(first).json()
    set_token_time(gateway, first, used_at=utc_now() - timedelta(seconds=100))
    third = client.refresh(first).json()
    assert len({first, second["refresh_token"], third["refresh_token"]}) == 3
    assert (status(gateway, second), status(gateway, third)) == (200, 200)

    set_token_time(gateway, first, used_at=utc_now() - timedelta(seconds=121))

    assert client.refresh(first).json()["error"] == "invalid_grant"
    assert (status(gateway, second), status(gateway, third)) == (401, 401)
    assert client.refresh(third["refresh_token"]).json()["error"] == "invalid_grant"


def test_an_expired_token_is_refused_and_then_deleted(gateway, client, agent):
    issued = client.connect(agent.key)
    set_token_time(gateway, issued["access_token"], expires_at=utc_now())
    refused = echo(gateway, "vault", headers=bearer(issued["access_token"]))
    assert refused.status_code == 401
    assert refused.json()["error"]["message"] == "The access token has expired."

    gateway.with_database(store.delete_expired)

    left = {row["digest"] for row in gateway.sql("SELECT digest FROM gateway_oauth_tokens")}
    assert tokens.digest(issued["access_token"]) not in left
    assert status(gateway, client.refresh(issued["refresh_token"]).json()) == 200


def test_a_client_revokes_its_own_tokens_on_every_replica(gateway, client, agent):
    issued, kept = client.connect(agent.key), client.connect(agent.key)
    assert client.revoke(issued["refresh_token"], client_id="another").status_code == 400
    assert status(gateway, issued) == 200
    assert client.revoke(issued["refresh_token"]).status_code == 200
    assert (status(gateway, issued), status(gateway, kept)) == (401, 200)


def test_concurrent_revocations_of_one_token_empty_caches_once(gateway, client, agent):
    token, query = (
        client.connect(agent.key)["refresh_token"],
        "SELECT * FROM gateway_access_version",
    )
    before = gateway.sql(query)[0]["version"]
    with ThreadPoolExecutor(10) as pool:
        assert {answer.status_code for answer in pool.map(client.revoke, [token] * 10)} == {200}
    assert gateway.sql(query)[0]["version"] == before + 1


@pytest.mark.parametrize(
    "end",
    [
        lambda db, agent: revoke_key(db, agent.key_id, actor="test"),
        lambda db, agent: rotate_key(db, agent.key_id, grace=timedelta(), actor="test"),
        lambda db, agent: set_enabled(db, agent.name, False, actor="test"),
    ],
    ids=["revoked", "rotated", "disabled"],
)
def test_tokens_end_with_the_key_that_gave_consent(gateway, client, end):
    agent = gateway.agent("vault")
    issued = client.connect(agent.key)
    assert status(gateway, issued) == 200
    gateway.with_database(lambda database: end(database, agent))
    assert status(gateway, issued) == 401
    assert client.refresh(issued["refresh_token"]).json()["error"] == "invalid_grant"


def test_a_token_that_was_seen_is_not_read_again(gateway, client, agent):
    issued = client.connect(agent.key)
    assert status(gateway, issued) == 200
    set_token_time(gateway, issued["access_token"], expires_at=utc_now())  # unannounced
    assert status(gateway, issued) == 200


def test_neither_issuing_nor_a_stranger_empties_caches_or_adds_rows(gateway, client, agent):
    version = gateway.sql("SELECT version FROM gateway_access_version")
    client.refresh(client.connect(agent.key)["refresh_token"])
    before = stored_rows(gateway)
    for number in range(3):
        stranger = OAuthClient(gateway, client_name=f"Stranger {number}")
        assert stranger.authorize().status_code == 200
        assert stranger.redeem(tokens.new_token(tokens.CODE_PREFIX)).status_code == 400
        assert stranger.revoke(tokens.new_token(tokens.REFRESH_TOKEN_PREFIX)).status_code == 200
    after = stored_rows(gateway)
    assert after["gateway_access_version"][0]["version"] == version[0]["version"]
    for table in ("gateway_oauth_authorizations", "gateway_oauth_tokens", "gateway_changes"):
        assert after[table] == before[table]


def test_nothing_secret_is_stored_or_logged(gateway, other, agent):
    client = OAuthClient(gateway, via=other, token_endpoint_auth_method="client_secret_post")
    secret, code = client.registration["client_secret"], client.code(agent.key)
    issued = client.redeem(code, client_secret=secret).json()
    secrets = [agent.key, secret, code, issued["access_token"], issued["refresh_token"]]
    headers = bearer(issued["access_token"])
    answer = post_call(gateway, "vault", "echo", {"text": " ".join(secrets)}, headers=headers)

    [row] = gateway.sql(
        "SELECT * FROM gateway_calls WHERE id = :id", id=answer.headers["x-call-id"]
    )
    assert (row["agent"], row["key_id"][:6], row["outcome"]) == (agent.name, "oauth_", "ok")
    everything = json.dumps(stored_rows(gateway), default=str) + gateway.output + other.output
    assert [one for one in (*secrets, client.verifier) if one[4:] in everything] == []


def test_on_sqlite_with_no_public_url_until_oauth_is_switched_off(new_gateway):
    gateway = new_gateway(OAUTH + ONLY_WORKSHOP)
    client, key = OAuthClient(gateway), gateway.agent("vault").key
    issued = client.connect(key, "/mcp/vault")
    assert status(gateway, issued) == 200
    child = sub_key(gateway, Agent("", issued["access_token"], ""), "*")
    assert echo(gateway, "vault", key=child.key).status_code == 200
    for _ in range(store.MAX_LIVE_ACCESS_TOKENS - 1):
        assert client.refresh(issued["refresh_token"]).status_code == 200
    assert client.refresh(issued["refresh_token"]).status_code == 429

    # Unknown tokens cost a query, so they are limited. One that the worker has seen is not.
    unknown = {"access_token": tokens.new_token(tokens.ACCESS_TOKEN_PREFIX)}
    eventually(lambda: status(gateway, unknown) == 429, interval=0)
    assert status(gateway, issued) == 200
    unknown_refresh = tokens.new_token(tokens.REFRESH_TOKEN_PREFIX)
    eventually(lambda: client.refresh(unknown_refresh).status_code == 429, interval=0)

    headers = bearer(issued["access_token"])
    with gateway.http.stream("GET", "/mcp/vault/sse", headers=headers, timeout=10) as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: endpoint"

        gateway.config_path.write_text(ONLY_WORKSHOP)

        assert [line for line in lines if line.startswith("event:")] == []
    assert status(gateway, issued) == 401
    assert echo(gateway, "vault", key=child.key).status_code == 401
