"""Operators list and revoke connected clients, by command, API and console."""

from datetime import timedelta

from sqlalchemy import insert, select, update

from gateway.auth.oauth.store import MAX_AUTHORIZATIONS
from gateway.clock import utc_now
from gateway.storage.tables import oauth_authorizations
from tests.support.admin_api import Api
from tests.support.admins import MARKUP, new_admin, signed_in
from tests.support.commands import fails, succeeds
from tests.support.oauth import OAuthClient, bearer, submit_consent
from tests.support.workshop import echo


def test_each_way_lists_and_revokes_one_client_on_every_replica(oauth_replicas):
    gateway, other = oauth_replicas
    agent, api = gateway.agent("vault"), Api(gateway)
    client = OAuthClient(gateway, client_name=MARKUP)
    tokens = [client.connect(agent.key, "/mcp/vault")["access_token"] for _ in range(4)]

    def statuses():
        return [echo(other, "vault", headers=bearer(token)).status_code for token in tokens]

    listed = succeeds(gateway, "client", "list", agent.name)
    ids = [one["authorization_id"] for one in listed]
    assert {(one["redirects_to"], one["category"], one["key_id"]) for one in listed} == {
        ("localhost", "vault", agent.key_id)
    }
    assert len(api.everything("list_clients", agent=agent.name, limit=3)) == 4
    assert statuses() == [200] * 4

    assert succeeds(gateway, "client", "revoke", tokens[0])["authorization_id"] == ids[0]
    api.revoke_client(authorization_id=ids[1])
    with signed_in(gateway, new_admin(gateway).token) as browser:
        page = browser.get(f"/admin/agents/{agent.name}").text
        assert ids[2] in page
        assert ids[1] not in page
        assert MARKUP not in page
        form = {"authorization_id": ids[2], "csrf": browser.csrf}
        stranger = gateway.agent().name
        assert browser.post(f"/admin/agents/{stranger}/revoke-client", data=form).is_error
        browser.post(f"/admin/agents/{agent.name}/revoke-client", data=form)

    assert statuses() == [401, 401, 401, 200]
    actions = [one["action"] for one in api.list_changes(agent=agent.name)["items"]]
    assert (actions.count("client.authorize"), actions.count("client.revoke")) == (4, 3)
    assert "no such connected client" in fails(gateway, "client", "revoke", "oauth_0")


def test_at_an_agents_limit_only_an_idle_client_makes_room(oauth_replicas):
    gateway, table = oauth_replicas[0], oauth_authorizations
    agent, client = gateway.agent("vault"), OAuthClient(gateway)
    client.connect(agent.key)

    async def fill(database):
        async with database.engine.begin() as connection:
            row = (await connection.execute(select(table).filter_by(agent=agent.name))).one()
            copies = [row._asdict() | {"id": f"{row.id}_{n}"} for n in range(1, MAX_AUTHORIZATIONS)]
            await connection.execute(insert(table), copies)
            return copies[0]["id"]

    async def leave_idle(database):
        async with database.engine.begin() as connection:
            earlier = utc_now() - timedelta(hours=2)
            await connection.execute(update(table).filter_by(id=idle).values(refreshed_at=earlier))

    idle = gateway.with_database(fill)
    assert "clients in use" in submit_consent(client.authorize(), gateway, key=agent.key).text
    gateway.with_database(leave_idle)
    client.connect(agent.key)
    ids = [one["authorization_id"] for one in succeeds(gateway, "client", "list", agent.name)]
    assert (len(ids), idle in ids) == (MAX_AUTHORIZATIONS, False)
