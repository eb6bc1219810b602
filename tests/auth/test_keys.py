"""Agents and keys, on both databases."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from gateway.auth import tokens
from tests.support import eventually
from tests.support.commands import fails, succeeds
from tests.support.workshop import echo, refusal


@pytest.fixture
def gateway(each_workshop):
    return each_workshop


def accepts(gateway, key):
    return "result" in echo(gateway, "vault", key=key).json()


def lifetime_of(gateway, key_id):
    [key] = [key for key in succeeds(gateway, "key", "list") if key["key_id"] == key_id]
    return datetime.fromisoformat(key["expires_at"]) - datetime.fromisoformat(key["created_at"])


def test_a_key_that_is_not_valid_is_refused_even_on_a_public_category(gateway):
    real = gateway.agent().key
    for key in ("", "nonsense", real[:-1], real.upper(), tokens.new_token("gwk_")):
        assert refusal(echo(gateway, key=key)) == (401, -32001)


def test_a_key_is_stored_and_printed_nowhere(gateway):
    agent = gateway.agent("vault")
    gateway.call("vault", "echo", {"text": agent.key}, key=agent.key)
    gateway.call("vault", "misbehave", {"how": "raise", "password": agent.key}, key=agent.key)
    gateway.rpc(agent.key, agent.key, {"name": agent.key}, key=agent.key)
    tables = ("gateway_keys", "gateway_changes", "gateway_calls")
    stored = str([gateway.sql(f"SELECT * FROM {table}") for table in tables])
    assert agent.key_id in stored
    assert agent.key[4:40] not in stored + gateway.output


def test_a_key_expires_although_it_is_cached(gateway):
    key = succeeds(gateway, "key", "create", gateway.agent("vault").name, "--expires", "2s")["key"]
    assert accepts(gateway, key)
    eventually(lambda: not accepts(gateway, key), interval=0.2)
    response = echo(gateway, "vault", key=key)
    assert refusal(response) == (401, -32001)
    assert "expired" in response.text


def test_rotation_keeps_the_old_key_for_the_grace_period_only(gateway):
    agent = gateway.agent("vault")
    second = succeeds(gateway, "key", "rotate", agent.key_id, "--expires", "30d")
    assert accepts(gateway, agent.key)
    assert accepts(gateway, second["key"])
    assert timedelta(hours=1) < lifetime_of(gateway, agent.key_id) < timedelta(hours=1.1)
    third = succeeds(gateway, "key", "rotate", second["key_id"], "--grace", "0")
    assert not accepts(gateway, second["key"])
    assert accepts(gateway, third["key"])
    assert lifetime_of(gateway, third["key_id"]) == timedelta(days=30)
    # Its successor would inherit the grace period as its lifetime.
    assert "rotated already" in fails(gateway, "key", "rotate", agent.key_id)


def test_a_leaked_key_is_revoked_by_its_value_and_other_keys_stay_valid(gateway):
    agent = gateway.agent("vault")
    other_key = succeeds(gateway, "key", "create", agent.name)["key"]
    assert accepts(gateway, agent.key)
    assert succeeds(gateway, "key", "revoke", agent.key)["status"] == "revoked"
    assert refusal(echo(gateway, "vault", key=agent.key)) == (401, -32001)
    assert accepts(gateway, other_key)
    assert "is revoked" in fails(gateway, "key", "rotate", agent.key_id)


def test_each_change_takes_effect_at_once_and_is_recorded(gateway):
    name = f"agent-{secrets.token_hex(4)}"
    key = succeeds(gateway, "agent", "create", name, "--allow", "vault")["key"]
    for change, status in [
        (("agent", "disable", name), 401),
        (("agent", "enable", name), 200),
        (("grant", "add", name, "vault", "--deny"), 403),
        (("grant", "remove", name, "vault", "--deny"), 200),
    ]:
        succeeds(gateway, *change)
        assert echo(gateway, "vault", key=key).status_code == status, change
    changes = succeeds(gateway, "changes", "list", "--agent", name)
    assert [change["action"] for change in reversed(changes)] == [
        *("agent.create", "grant.add", "key.create"),
        *("agent.disable", "agent.enable", "grant.add", "grant.remove"),
    ]
    assert changes[0]["detail"] == {"pattern": "vault", "effect": "deny"}
    assert changes[0]["actor"].startswith("cli")


def test_two_processes_refuse_the_first_request_after_a_revocation(workshop_on_postgres):
    first = workshop_on_postgres
    servers = [first, first.replica()]
    agent = first.agent("vault")
    session = first.rpc("vault", "initialize", {}, key=agent.key).headers["mcp-session-id"]
    resumed = echo(servers[1], "vault", key=agent.key, headers={"Mcp-Session-Id": session})
    assert "result" in resumed.json()
    for _ in range(2):
        agent = first.agent("vault")
        # Each has just renewed its lease, which is the hardest case.
        assert all(accepts(server, agent.key) for server in servers)
        succeeds(first, "key", "revoke", agent.key_id)
        for server in servers:
            assert refusal(server.rpc("vault", "ping", key=agent.key)) == (401, -32001)
    servers[1].stop()


def test_keys_that_arrive_together_each_get_their_own_grants(gateway):
    cases = [(("vault",), 200), ((), 403), (("office", "vault/echo"), 200), (("office",), 403)]
    expected = {gateway.agent(*patterns).key: status for patterns, status in cases * 3}
    expected[tokens.new_token("gwk_")] = 401
    with ThreadPoolExecutor(len(expected)) as threads:
        answers = threads.map(lambda key: echo(gateway, "vault", key=key), expected)
        assert [answer.status_code for answer in answers] == list(expected.values())
