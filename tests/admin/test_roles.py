"""Roles through the commands, the admin API and the console, and their effect on real calls."""

import pytest

from tests.support.admin_api import Api
from tests.support.admins import new_admin, signed_in
from tests.support.commands import fails, succeeds
from tests.support.controls import clear_of_midnight  # noqa: F401


@pytest.fixture(scope="module")
def gateway(gateways, dialect):
    return gateways(dialect=dialect)


@pytest.fixture(scope="module")
def api(gateway):
    return Api(gateway)


def add(api, key, a=1):
    """Make a call, and return its outcome and its role as they are logged."""
    params = {"name": "add", "arguments": {"a": a, "b": 1}}
    response = api.gateway.rpc("office", "tools/call", params, key=key)
    row = api.show_call(id=response.headers["x-call-id"])
    return row["outcome"], row["role"]


def test_a_role_decides_calls_from_its_assignment_to_its_deletion(gateway, api):
    succeeds(gateway, "role", "create", "small")
    succeeds(gateway, "role", "create", "wide")
    succeeds(gateway, "grant", "add", "role:small", "office/add", "--when", "args.a < 10")
    api.add_grant(agent="role:wide", pattern="office")
    key = succeeds(gateway, "agent", "create", "ann", "--role", "small")["key"]
    assert [add(api, key), add(api, key, 50)] == [("ok", "small"), ("not_permitted", "small")]

    [warning] = succeeds(gateway, "role", "assign", "wide", "ann")["warnings"]
    assert "in the role small does not restrict office/add" in warning
    assert add(api, key, 50) == ("ok", "wide")
    explained = succeeds(gateway, "explain", "ann", "office/add", "--args", '{"a": 50, "b": 1}')
    assert (explained["decision"], explained["role"]) == ("allow", "wide")
    assert api.show_agent(agent="ann")["roles"] == ["small", "wide"]
    assert {one["role"] for one in api.review_agent(agent="ann")["grants"]} == {"small", "wide"}

    [lost] = api.dry_run_remove_grants(agent="role:wide", pattern="office")["differences"]
    assert (lost["before"], lost["after"], lost["calls"]) == ("allow", "deny", 2)
    own = api.dry_run_add_grant(agent="ann", pattern="office/add", condition="args.a < 0")
    assert own["differences"] == []
    assert any("does not restrict" in warning for warning in own["warnings"])

    assert api.delete_role(role="wide")["members"] == ["ann"]
    assert add(api, key, 50) == ("not_permitted", "small")
    assert api.create_role(role="wide")["grants"] == []
    api.remove_grants(agent="role:small", pattern="office/add")
    assert api.show_role(role="small")["grants"] == []


def test_a_roles_limit_counts_each_member_separately(gateway, api):
    api.create_role(role="metered")
    api.set_limit(agent="role:metered", rate="2/day")
    one, two = (
        api.create_agent(agent=name, allow=["office"], roles=["metered"])["key"]
        for name in ("one", "two")
    )
    api.set_limit(agent="one", rate="50/day")
    assert [add(api, one) for _ in range(3)] == [*[("ok", None)] * 2, ("rate_limited", "metered")]
    assert add(api, two) == ("ok", None)
    assert api.show_agent(agent="two")["role_limits"][0]["used"] == 1
    used = {row["agent"]: row["used"] for row in succeeds(gateway, "limit", "list")}
    assert (used["one"], used["role:metered"]) == (2, 2)
    assert succeeds(gateway, "explain", "one", "office/add")["role"] == "metered"
    api.remove_limits(agent="role:metered")
    assert add(api, one) == ("ok", None)


def test_mistakes_are_named_and_change_nothing(gateway, api):
    api.create_role(role="support")
    assert api.refusal("create_role", role="support")[0] == 409
    assert "cannot be a name" in api.refusal("create_role", role="a:b")[1]
    assert "support" in fails(gateway, "agent", "create", "typo", "--role", "suport")
    assert api.refusal("show_agent", agent="typo")[0] == 404
    assert api.refusal("add_grant", agent="role:nobody", pattern="*")[0] == 404
    assert api.refusal("assign_role", role="support", agent="role:support")[0] == 404
    assert api.refusal("unassign_role", role="support", agent=gateway.agent().name)[0] == 404
    assert "support" in [one["role"] for one in api.everything("list_roles", limit=1)]


def test_the_console_manages_a_role(gateway, api):
    agent = gateway.agent()
    with signed_in(gateway, new_admin(gateway).token) as browser:

        def submit(path, **fields):
            data = fields | {"csrf": browser.csrf}
            response = browser.post(f"/admin{path}", data=data, follow_redirects=True)
            assert response.status_code == 200, response.text
            return response.text

        submit("/roles", name="desk")
        assert "office/add" in submit(
            "/agents/role:desk/add-grant", pattern="office/add", effect="allow"
        )
        assert "office/add" in submit(f"/agents/{agent.name}/assign-role", role="desk")
        assert "role desk" in browser.get("/admin/agents", params={"name": agent.name}).text
        assert add(api, agent.key) == ("ok", "desk")
        submit("/roles/desk/unassign", member=agent.name)
        assert add(api, agent.key) == ("ok", None)  # as the tool is public
        assert "/roles/desk" not in submit("/roles/desk/delete")
