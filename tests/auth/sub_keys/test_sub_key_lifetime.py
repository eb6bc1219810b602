"""Issuing sub-keys, and every way in which one ends, on two replicas."""

from datetime import UTC, datetime, timedelta

import pytest

from gateway.auth import keys
from gateway.auth.agents import create_agent, set_enabled
from gateway.auth.identity_cache import IdentityCache
from gateway.auth.sub_keys import store
from gateway.auth.tokens import digest
from gateway.storage.lease import Lease
from tests.support import MODERN, eventually
from tests.support.admin_api import Api
from tests.support.controls import at_once
from tests.support.gateway import Agent
from tests.support.messages import build_request
from tests.support.sub_keys import delete_key, post_keys, sub_key
from tests.support.workshop import ONLY_WORKSHOP, echo, row_of, rows

MAX_LIVE = 8
CONFIG = f"{ONLY_WORKSHOP}\n[sub_keys]\nmax_live = {MAX_LIVE}\n"


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    return gateways(CONFIG, dialect=dialect)


@pytest.fixture(scope="module")
def replica(gateway):
    return gateway.replica()


def statuses(gateway, *callers):
    return [echo(gateway, "vault", key=caller.key).status_code for caller in callers]


def listening(gateway, caller):
    params = {"notifications": {"toolsListChanged": True}}
    body, headers = build_request("subscriptions/listen", params, key=caller.key, revision=MODERN)
    return gateway.http.stream("POST", "/mcp/vault", json=body, headers=headers, timeout=10)


def test_a_new_sub_key_works_at_once_on_any_replica_and_is_logged(gateway, replica):
    agent = gateway.agent("vault")
    body = {"name": "researcher", "allow": ["vault/ec*"], "expires": "10m"}
    response = post_keys(gateway, agent, body)
    issued = response.json()
    assert (response.status_code, set(issued)) == (201, {"key", "key_id", "expires_at"})
    assert response.headers["cache-control"] == "no-store"
    left = datetime.fromisoformat(issued["expires_at"]) - datetime.now(UTC)
    assert timedelta(minutes=9) < left <= timedelta(minutes=10)

    call = row_of(gateway, replica.rpc("vault", "tools/call", *_leaking(issued), key=issued["key"]))
    logged = [call[name] for name in ("outcome", "agent", "key_id", "key_name", "parent_key_id")]
    assert logged == ["ok", agent.name, issued["key_id"], "researcher", agent.key_id]
    issue = row_of(gateway, response)
    assert (issue["method"], issue["tool"], issue["arguments"]) == ("keys/create", None, body)
    assert issue["result"]["key_id"] == issued["key_id"]
    tables = ("gateway_calls", "gateway_sub_keys", "gateway_keys")
    assert issued["key"][4:] not in str([gateway.sql(f"SELECT * FROM {one}") for one in tables])
    assert not gateway.sql("SELECT 1 FROM gateway_keys WHERE digest = :d", d=digest(issued["key"]))


def _leaking(issued):
    return [{"name": "echo", "arguments": {"text": f"I have {issued['key']}"}}]


def test_a_chain_is_five_deep_and_never_outlasts_its_parent(gateway):
    parent, expiries = gateway.agent("vault"), []
    for asked in (None, "1d", "30m", "1h", "1d"):
        parent = sub_key(gateway, parent, "*", expires=asked)
    for one in gateway.with_database(lambda db: store.list_sub_keys(db, parent.name)):
        expiries.append(round((one.expires_at - datetime.now(UTC)) / timedelta(minutes=10)))
    assert expiries == [6, 6, 3, 3, 3]
    assert statuses(gateway, parent) == [200]
    refused = post_keys(gateway, parent, {"allow": ["*"]})
    assert (refused.status_code, row_of(gateway, refused)["key_id"]) == (403, parent.key_id)


def test_deleting_ends_the_keys_below_and_their_streams_and_nothing_else(gateway, replica):
    agent, stranger = gateway.agent("vault"), gateway.agent("vault")
    [version] = gateway.sql("SELECT version FROM gateway_access_version")
    first, sibling = sub_key(gateway, agent, "*"), sub_key(gateway, agent, "*")
    second = sub_key(gateway, first, "*")
    third = sub_key(gateway, second, "*")
    for caller in (stranger, sibling, third):
        assert delete_key(gateway, caller, second).status_code == 404
    assert delete_key(gateway, first, agent).status_code == 404

    with listening(replica, third) as stream:
        assert statuses(replica, second, third) == [200, 200]
        assert delete_key(gateway, agent, second).status_code == 204
        assert statuses(replica, second, third, first, sibling) == [401, 401, 200, 200]
        assert b"acknowledged" in stream.read()  # which returns at its end
    assert post_keys(replica, third, {"allow": ["*"]}).status_code == 401
    assert gateway.sql("SELECT version FROM gateway_access_version") == [version]


def test_a_revocation_drops_no_other_entry_of_a_cache(gateway):
    agent = gateway.agent("vault")
    kept, ended = sub_key(gateway, agent, "*"), sub_key(gateway, agent, "*")

    async def still_current(database):
        identities = IdentityCache(database, Lease(database))
        cached = [await identities.by_sub_key(digest(one.key), None) for one in (kept, ended)]
        assert await identities.by_sub_key(digest(kept.key), None) is cached[0]
        cached.append(await identities.by_key(agent.key, None))
        await store.revoke_sub_key(database, ended.key, actor="test")
        for lease in (identities.lease, identities.sub_keys):
            await lease.refresh()
        current = list(map(identities.is_current, cached))
        assert [identities.cached(one.key) for one in (kept, ended)] == [cached[0], None]
        for lease in (identities.lease, identities.sub_keys):
            await lease.close()
        return current

    assert gateway.with_database(still_current) == [True, False, True]


def test_it_dies_with_its_parent(gateway, replica):
    api = Api(gateway)

    async def delete_and_create_again(database, agent):
        api.delete_agent(agent=agent.name)
        await create_agent(database, agent.name, ["vault"], actor="test")

    endings = [
        lambda db, agent: keys.revoke_key(db, agent.key_id, actor="test"),
        lambda db, agent: keys.rotate_key(db, agent.key_id, grace=timedelta(), actor="test"),
        lambda db, agent: set_enabled(db, agent.name, False, actor="test"),
        delete_and_create_again,
    ]
    agents = [gateway.agent("vault") for _ in endings[:-1]]
    api.create_role(role="helpers")
    api.add_grant(agent="role:helpers", pattern="vault")
    member = api.create_agent(agent="member", roles=["helpers"])
    agents.append(Agent("member", member["key"], member["key_id"]))

    def end(number):
        helper = sub_key(gateway, sub_key(gateway, agents[number], "*"), "*")
        with listening(replica, helper) as stream:
            assert stream.status_code == 200
            gateway.with_database(lambda db: endings[number](db, agents[number]))
            status = statuses(replica, helper)
            stream.read()
        return status

    assert at_once(len(endings), end) == [[401]] * len(endings)
    assert api.show_agent(agent="member")["roles"] == []
    assert api.list_sub_keys(agent="member")["items"] == []


def test_it_expires_and_is_then_removed(gateway):
    agent = gateway.agent("vault")
    brief, lasting = sub_key(gateway, agent, "*", expires="1s"), sub_key(gateway, agent, "*")
    with listening(gateway, brief) as stream:
        stream.read()
    assert "expired" in echo(gateway, key=brief.key).text

    async def age_and_remove(database):
        async with database.engine.begin() as connection:
            aged = store.sub_keys.update().filter_by(id=brief.key_id)
            await connection.execute(aged.values(expires_at=datetime.now(UTC) - timedelta(hours=1)))
        await store.delete_ended(database)

    gateway.with_database(age_and_remove)
    left = gateway.sql("SELECT id FROM gateway_sub_keys WHERE agent = :a", a=agent.name)
    assert left == [{"id": lasting.key_id}]


def test_the_cap_holds_across_replicas_and_costs_only_that_agent(gateway, replica):
    agent, other = gateway.agent("vault"), gateway.agent("vault")
    answers = at_once(24, lambda n: post_keys((gateway, replica)[n % 2], agent, {"allow": ["*"]}))
    assert sorted(one.status_code for one in answers) == [201] * MAX_LIVE + [429] * (24 - MAX_LIVE)
    assert len(rows(gateway, agent=agent.name, outcome="rate_limited")) == 24 - MAX_LIVE
    sub_key(gateway, other, "*")

    api = Api(gateway)
    live = api.everything("list_sub_keys", agent=agent.name, limit=3)
    assert [one["parent_key_id"] for one in live] == [agent.key_id] * MAX_LIVE
    assert api.revoke_sub_key(key_id=live[0]["key_id"])["allow"] == ["*"]
    assert api.list_changes(agent=agent.name)["items"][0]["action"] == "sub_key.revoke"
    sub_key(replica, agent, "*")


def test_the_switch_stops_existing_ones(gateway):
    agent = gateway.agent("vault")
    helper = sub_key(gateway, agent, "*")
    try:
        with listening(gateway, helper) as stream:
            gateway.config_path.write_text(f"{CONFIG}enabled = false\n")
            stream.read()
        assert statuses(gateway, helper, agent) == [401, 200]
        refused = post_keys(gateway, agent, {"allow": ["*"]})
        assert (refused.status_code, "sub_keys.enabled" in refused.text) == (403, True)
    finally:
        gateway.config_path.write_text(CONFIG)
    eventually(lambda: statuses(gateway, helper) == [200])
