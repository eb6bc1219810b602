"""What a sub-key may ask for, what it may then do, and what of its agent's it cannot use."""

import pytest

from tests.support import MODERN, UNLIMITED
from tests.support.admin_api import Api
from tests.support.admins import MARKUP, new_admin, signed_in
from tests.support.controls import approve, asked, clear_of_midnight, limit, supervised  # noqa: F401
from tests.support.listening import session_of
from tests.support.messages import build_request, final_message
from tests.support.runs import handyman, run
from tests.support.scripted import tool
from tests.support.sse_client import sse_stream
from tests.support.sub_keys import delete_key, post_keys, sub_key
from tests.support.upstreams import Upstreams, report
from tests.support.workshop import WORKSHOP, echo, post_call, row_of

SCHEMA = {"type": "object", "properties": {"force": {"type": "boolean"}}}
TOOLS = [tool("act"), tool("write", inputSchema=SCHEMA), {"name": "unchecked"}]


@pytest.fixture(scope="module")
def gateway(gateways, tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        upstreams.add("remote", "json", {"tools": TOOLS})
        upstreams.add("modern", "json-modern")
        agents = handyman("first") + handyman("second")
        yield gateways(
            f"[approvals]\nwait_seconds = 0\n{UNLIMITED}{WORKSHOP}{upstreams.config}{agents}"
        )


@pytest.fixture(scope="module")
def agent(gateway):
    return gateway.agent("*")


def outcome(gateway, caller, category, name, arguments=None):
    return row_of(gateway, post_call(gateway, category, name, arguments, key=caller.key))["outcome"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ([], 422, "Expected `object`"),
        ({"name": "x"}, 422, "`allow`"),
        ({"allow": []}, 422, "$.allow"),
        ({"allow": "vault"}, 422, "$.allow"),
        ({"allow": ["*"], "When": "false"}, 422, "unknown field `When`"),
        ({"allow": ["no such/"]}, 422, "not a pattern"),
        ({"allow": ["a/" + "b" * 190] * 20}, 422, "2000 characters"),
        ({"allow": ["*"], "name": "a\0b"}, 422, "one line"),
        ({"allow": ["*"], "name": "gwk_" + "0" * 40}, 422, "cannot hold a key"),
        ({"allow": ["*"], "expires": "25h"}, 422, "1s to 1d"),
        ({"allow": ["*"], "expires": "0"}, 422, "1s to 1d"),
        ({"allow": ["*"], "expires": "soon"}, 422, "not a duration"),
        ({"allow": ["*"], "when": ""}, 422, "1 to 500"),
        ({"allow": ["*"], "when": "true || " * 70 + "true"}, 422, "1 to 500"),
        ({"allow": ["*"], "when": "args.a =="}, 422, "not valid CEL"),
        ({"allow": ["*"], "when": "args.a.matches('a')"}, 422, "cannot use matches"),
        ({"allow": ["*"], "when": "[1,2,3,4].all(x," * 7 + "true" + ")" * 7}, 422, "too long"),
        ({"allow": ["*"], "name": "x" * 20_000}, 413, "16384"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause_and_logged(gateway, agent, body, status, cause):
    response = post_keys(gateway, agent, body)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    row = row_of(gateway, response)
    assert (row["entrance"], row["method"], row["agent"]) == ("keys", "keys/create", agent.name)


def test_issuing_needs_a_key(gateway):
    for response in (gateway.http.post("/keys", json={}), gateway.http.delete("/keys/sub_1")):
        assert response.status_code == 401
        assert row_of(gateway, response)["outcome"] == "unauthenticated"


def test_a_scope_limits_public_tools_and_the_aggregate_list(gateway, agent):
    helper = sub_key(gateway, agent, "vault/echo", "workshop/m*")
    listed = final_message(gateway.rpc("", "tools/list", key=helper.key))["result"]["tools"]
    expected = ["vault__echo", *(f"workshop__{one}" for one in ("mirror", "misbehave", "move"))]
    assert sorted(one["name"] for one in listed) == expected
    assert outcome(gateway, helper, "workshop", "echo", {"text": "hi"}) == "not_permitted"
    assert echo(gateway, "hasty", key=helper.key).status_code == 403


def test_resources_and_prompts_need_the_whole_category_and_no_rule_in_each_link(gateway, agent):
    whole, some = sub_key(gateway, agent, "remote"), sub_key(gateway, agent, "remote/*")
    ruled = sub_key(gateway, agent, "remote", when="true")
    for method in ("prompts/list", "resources/list"):
        callers = whole, some, ruled, sub_key(gateway, some, "*")
        answers = [final_message(gateway.rpc("remote", method, key=one.key)) for one in callers]
        assert ["result" in one for one in answers] == [True, False, False, False]


def test_a_scopes_rule_sees_what_the_server_will(gateway, agent):
    parent = sub_key(gateway, agent, "remote", when="!has(args.force) || args.force != true")
    helper = sub_key(gateway, parent, "remote")
    for name, arguments in [
        ("write", {"force": True}),
        ("write", {"force": "true"}),
        ("write", {"Force": True}),
        ("act", {"FORCE": True}),
        ("unchecked", {"force": "true"}),
    ]:
        assert outcome(gateway, agent, "remote", name, arguments) == "ok"
        assert outcome(gateway, helper, "remote", name, arguments) == "not_permitted"
    seen = gateway.call("remote", "write", {"force": "false"}, key=helper.key)["structuredContent"]
    assert seen["request"]["params"]["arguments"] == {"force": False}


@pytest.mark.parametrize(
    ("effect", "expected"), [("deny", "not_permitted"), ("approval", "approval_required")]
)
def test_one_roles_allow_hides_no_spelling_from_anothers_rule(gateway, effect, expected):
    api, agent, rule = Api(gateway), gateway.agent(), "has(args.force) && args.force == true"
    api.apply_policy(
        text=f"""
        roles.wide.grants = [{{ allow = "remote" }}]
        roles.{effect}.grants = [{{ {effect} = "remote/*", when = "{rule}" }}]
        agents."{agent.name}".roles = ["wide", "{effect}"]
        """
    )
    for caller in (agent, sub_key(gateway, agent, "*"), sub_key(gateway, agent, "*", when="true")):
        assert outcome(gateway, caller, "remote", "write", {"force": "false"}) == "ok"
        assert outcome(gateway, caller, "remote", "write", {"force": "true"}) == expected
        assert outcome(gateway, caller, "remote", "write", {"Force": True}) == "not_permitted"
        assert outcome(gateway, caller, "remote", "act", {"FORCE": True}) == "not_permitted"


def test_an_sse_stream_is_its_own_and_ends_with_it(gateway, agent):
    helper = sub_key(gateway, agent, "vault/echo")
    listing = build_request("tools/list", {})[0]
    with sse_stream(gateway, "/mcp/vault/sse", agent.key) as stream:
        assert stream.post(listing, headers={"x-agent-key": helper.key}).status_code == 404
    with sse_stream(gateway, "/mcp/vault/sse", helper.key) as stream:
        assert [one["name"] for one in stream.ask(listing)["result"]["tools"]] == ["echo"]
        assert delete_key(gateway, agent, helper).status_code == 204
        assert stream.post(listing).status_code == 401


def test_a_scopes_rule_has_a_small_budget(gateway, agent):
    helper = sub_key(gateway, agent, "vault", when="args.value.ids.all(id, id >= 0)")
    for count, expected in [(50, "ok"), (1000, "not_permitted")]:
        arguments = {"value": {"ids": [*range(count)]}}
        assert outcome(gateway, helper, "vault", "mirror", arguments) == expected


def test_it_spends_its_agents_limits(gateway):
    agent = gateway.agent("vault")
    limit(gateway, agent, "2/day")
    callers = sub_key(gateway, agent, "*"), agent, sub_key(gateway, agent, "*")
    assert [echo(gateway, "vault", key=one.key).status_code for one in callers] == [200, 200, 429]


def test_an_approval_is_of_no_use_outside_the_scope(gateway):
    agent, call = supervised(gateway, "vault/echo", "vault"), ("vault", "echo", {"text": "hi"})
    assert outcome(gateway, agent, *call) == "approval_required"
    approve(gateway, asked(gateway, agent).id)
    assert outcome(gateway, sub_key(gateway, agent, "vault/move"), *call) == "not_permitted"
    assert outcome(gateway, sub_key(gateway, agent, "*", when="false"), *call) == "not_permitted"
    within = sub_key(gateway, agent, "vault/echo", when="args.text == 'hi'")
    assert [outcome(gateway, within, *call) for _ in "12"] == ["ok", "approval_required"]


def test_a_stored_run_answer_is_of_no_use_outside_the_scope(gateway, agent):
    first = run(gateway, agent, "first", once="same")
    run(gateway, sub_key(gateway, agent, "run/second"), "first", once="same", status=403)
    run(gateway, sub_key(gateway, agent, "vault"), "first", once="same", status=403)
    assert run(gateway, sub_key(gateway, agent, "run/first"), "first", once="same") == first


def test_it_shares_no_session_task_or_request_state(gateway, agent):
    helper = sub_key(gateway, agent, "*")
    session = session_of(gateway, "remote", agent.key)
    pings = [gateway.rpc("remote", "ping", key=one.key, headers=session) for one in (agent, helper)]
    assert [one.status_code for one in pings] == [200, 404]
    first, second, again = (
        report(gateway, "remote", key=one.key) for one in (agent, helper, agent)
    )
    assert first["conversation"] == again["conversation"] != second["conversation"]

    task = {"taskId": "first"}
    gateway.call("remote", "act", {"result": {"task": task}}, key=agent.key)
    gets = [gateway.rpc("remote", "tasks/get", task, key=one.key) for one in (agent, helper)]
    assert ["no such task" in one.text for one in gets] == [False, True]

    asking = {"result": {"resultType": "input_required", "requestState": "s"}}
    state = gateway.call("modern", "act", asking, key=agent.key, revision=MODERN)["requestState"]
    params = {"name": "act", "arguments": asking, "requestState": state}
    rounds = [
        gateway.rpc("modern", "tools/call", params, key=one.key, revision=MODERN)
        for one in (helper, agent)
    ]
    assert ["does not belong" in one.text for one in rounds] == [True, False]


def test_a_replay_runs_under_the_sub_key_or_not_at_all(gateway, agent):
    api, helper = Api(gateway), sub_key(gateway, agent, "vault/echo", when="args.text == 'yes'")
    ids = [
        post_call(gateway, "vault", "echo", {"text": text}, key=helper.key).headers["x-call-id"]
        for text in ("yes", "no")
    ]
    assert [api.replay_call(id=one)["outcome"] for one in ids] == ["ok", "not_permitted"]
    gateway.cli("sub-key", "revoke", helper.key)
    assert api.replay_call(id=ids[0])["outcome"] == "unauthenticated"
    gateway.sql("DELETE FROM gateway_sub_keys WHERE id = :id", id=helper.key_id)
    assert api.refusal("replay_call", id=ids[0])[0] == 409


def test_previews_leave_out_the_calls_that_a_scope_refused(gateway):
    api, agent = Api(gateway), gateway.agent("vault")
    helper = sub_key(gateway, agent, "vault/echo", when="args.text == 'yes'")
    allowed = post_call(gateway, "vault", "echo", {"text": "yes"}, key=helper.key)
    assert outcome(gateway, helper, "vault", "echo", {"text": "no"}) == "not_permitted"
    assert outcome(gateway, helper, "vault", "mirror", {"value": 1}) == "not_permitted"
    deny = {"agent": agent.name, "pattern": "vault", "effect": "deny"}
    for preview in (
        api.dry_run_add_grant(**deny),
        api.dry_run_add_grant(**deny, condition="true"),
        *api.diff_policy(text=f'[agents."{agent.name}"]')["logged_calls"],
    ):
        found = [(one["tool"], one["calls"], one["ids"]) for one in preview["differences"]]
        assert found == [("echo", 1, [allowed.headers["x-call-id"]])]


def test_operators_list_explain_and_revoke(gateway):
    agent = gateway.agent("vault")
    helper = sub_key(gateway, agent, "vault/move", name=MARKUP)
    [listed] = gateway.cli("sub-key", "list", agent.name)
    assert (listed["key_id"], listed["allow"]) == (helper.key_id, ["vault/move"])
    explained = gateway.cli("explain", helper.key_id, "vault/echo")
    assert (explained["agent"], explained["decision"]) == (agent.name, "deny")
    assert explained["reason"] == f"outside the scope of {helper.key_id}"

    with signed_in(gateway, new_admin(gateway).token) as console:
        page = console.get(f"/admin/agents/{agent.name}").text
        assert helper.key_id in page
        assert "<img id=injected" not in page
        form = {"csrf": console.csrf, "key_id": helper.key_id}
        done = console.post(f"/admin/agents/{agent.name}/revoke-sub-key", data=form)
        assert done.status_code == 303
    assert echo(gateway, "vault", key=helper.key).status_code == 401
