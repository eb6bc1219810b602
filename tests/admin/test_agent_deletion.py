"""Deleting an agent, and what a later agent of its name does not inherit."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.core.principal import Principal
from tests.support import ROOT, UNLIMITED, eventually
from tests.support.admin_api import Api
from tests.support.controls import approve, asked, clear_of_midnight, supervised  # noqa: F401
from tests.support.listening import session_of
from tests.support.messages import MODERN
from tests.support.runs import handyman, note, run
from tests.support.upstreams import Upstreams, is_running, report
from tests.support.workshop import WORKSHOP, echo, post_call, rows

LIBRARY = f"[categories.library]\npath = '{ROOT}/examples/custom-category/library.py'\n"
FUSSY = """
from gateway import Caller, Category

category = Category("fussy")

@category.tool
def unique_name(caller: Caller) -> str:
    '''Say who calls.'''
    return caller.unique_name

@category.on_agent_deleted
async def refuse(db, agent):
    if agent.name == "stuck":
        raise RuntimeError("not today")
"""
DAY = "2099-01-05"


@pytest.fixture(scope="module")
def gateway(gateways, dialect, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstreams")
    (folder / "fussy.py").write_text(FUSSY)
    with Upstreams(folder) as upstreams:
        upstreams.add("old", "stdio")
        upstreams.add("new", "json-modern")
        config = UNLIMITED + WORKSHOP + LIBRARY + upstreams.config
        config += f"[categories.fussy]\npath = '{folder}/fussy.py'\n"
        config += handyman("helper")
        gateway = gateways(config, dialect=dialect)
        gateway.upstreams, gateway.api = upstreams, Api(gateway)
        yield gateway
        gateway.stop()


def replace(gateway, agent):
    """Delete the agent from another process, and return a new one of its name."""
    assert gateway.cli("agent", "delete", agent.name) == {"agent": agent.name, "deleted": True}
    return gateway.agent("*", name=agent.name)


def result(gateway, agent, category, tool, /, **arguments):
    answer = gateway.call(category, tool, arguments, key=agent.key)["structuredContent"]
    return answer.get("result", answer.get("error"))


def test_a_namesake_inherits_no_session_token_task_or_history(gateway):
    first, bystander, api = gateway.agent("*"), gateway.agent("*"), gateway.api
    session, legacy = session_of(gateway, "old", first.key), {"revision": "2025-11-25"}
    child, kept = (report(gateway, "old", key=one.key)["pid"] for one in (first, bystander))
    task = {"result": {"task": {"taskId": "t1", "status": "working"}}}
    post_call(gateway, "old", "act", task, key=first.key, **legacy)
    asks = {"result": {"resultType": "input_required", "requestState": "theirs"}}
    params = {"name": "act", "arguments": asks}

    def resume(agent, **state):
        return gateway.rpc("new", "tools/call", params | state, key=agent.key, revision=MODERN)

    def reachable(agent):
        polls = len(gateway.upstreams.received("old", "tasks/get"))
        gateway.rpc("old", "tasks/get", {"taskId": "t1"}, key=agent.key, **legacy)
        return {
            "task": len(gateway.upstreams.received("old", "tasks/get")) > polls,
            "session": gateway.rpc("old", "ping", key=agent.key, headers=session).is_success,
            "state": "result" in resume(agent, requestState=state).json(),
            "run": run(gateway, agent, "helper", note("a"), once="k")["run_id"] == run_id,
            "review": "vault" in str(api.review_agent(agent=agent.name)["uses"]),
            "replay": api.send("replay_call", {"id": call_id}).is_success,
            "unique_name": result(gateway, agent, "fussy", "unique_name") == first.name,
        }

    state = resume(first).json()["result"]["requestState"]
    run_id = run(gateway, first, "helper", note("a"), once="k")["run_id"]
    call_id = echo(gateway, "vault", key=first.key).headers["x-call-id"]
    before = reachable(first)
    assert before == dict.fromkeys(before, True)
    scope = {"name": "helper", "allow": ["old"]}
    sub_key = gateway.http.post("/keys", json=scope, headers={"x-agent-key": first.key}).json()
    helpers_child = report(gateway, "old", key=sub_key["key"])["pid"]
    logged = rows(gateway, agent=first.name)

    second = replace(gateway, first)
    assert echo(gateway, key=first.key).status_code == 401
    assert echo(gateway, key=sub_key["key"]).status_code == 401
    assert gateway.sql("SELECT 1 FROM gateway_sub_keys") == []
    eventually(lambda: not is_running(child) and not is_running(helpers_child))
    assert rows(gateway, agent=first.name) == logged
    assert reachable(second) == dict.fromkeys(before, False)
    assert report(gateway, "old", key=bystander.key)["pid"] == kept
    assert report(gateway, "old", key=second.key)["pid"] not in (child, kept)


def test_approvals_roles_and_counts_end_with_the_agent(gateway):
    agent, role = supervised(gateway, "vault/note", "vault"), f"r{secrets.token_hex(4)}"
    now = "'2027-01-01 00:00:00'"
    gateway.sql(f"INSERT INTO gateway_roles (name, created_at) VALUES ('{role}', {now})")
    gateway.sql(
        "INSERT INTO gateway_role_limits (role, pattern, period, calls, created_at) "
        f"VALUES ('{role}', 'vault/echo', 'day', 1, {now})"
    )
    assign = f"INSERT INTO gateway_role_members (role, agent) VALUES ('{role}', '{agent.name}')"
    gateway.sql(assign)
    assert [echo(gateway, "vault", key=agent.key).status_code for _ in range(2)] == [200, 429]
    post_call(gateway, "vault?wait=0", "note", {"text": "approved"}, key=agent.key)
    approve(gateway, asked(gateway, agent).id)
    with ThreadPoolExecutor() as threads:
        held = threads.submit(post_call, gateway, "vault", "note", {"text": "held"}, key=agent.key)
        asked(gateway, agent)
        gateway.api.delete_agent(agent=agent.name, reason="left")
        assert held.result(timeout=10).status_code == 401
    assert "It was deleted at" in gateway.api.refusal("delete_agent", agent=agent.name)[1]
    [change] = gateway.api.list_changes(agent=agent.name, limit=1)["items"]
    assert (change["action"], change["reason"]) == ("agent.delete", "left")

    second = gateway.agent("vault", name=agent.name)
    assert gateway.api.list_approvals(agent=agent.name, all=True)["items"] == []
    gateway.sql(assign)  # it would fail if the membership had stayed
    assert echo(gateway, "vault", key=second.key).status_code == 200


def test_categories_keep_what_others_rely_on_and_hand_nothing_over(gateway):
    first = gateway.agent("*")
    meeting = {"title": "Private", "date": DAY, "time": "10:00", "duration_minutes": 30}
    result(gateway, first, "office", "calendar_create_event", **meeting)
    talk = {"title": "Talk", "starts_at": f"{DAY}T10:00:00Z", "capacity": 1}
    event = {"event_id": result(gateway, first, "events", "create_event", **talk)["event_id"]}
    assert result(gateway, first, "events", "rsvp_event", **event)["attendees"] == 1
    filed = result(gateway, first, "events", "create_proposal", title="Tea", description="More")
    proposal = {"proposal_id": filed["proposal_id"]}
    result(gateway, first, "events", "vote_on_proposal", choice="for", **proposal)
    result(gateway, first, "context", "add_document", source="notes", text="The kettle.")
    result(gateway, first, "library", "borrow", title="Emma")

    second, alias = replace(gateway, first), f"{first.name} (deleted)"
    assert result(gateway, second, "office", "calendar_list_events", date=DAY)["events"] == []
    found = result(gateway, second, "events", "get_event", **event)
    assert (found["created_by"], found["attendees"], found["attending"]) == (alias, 0, False)
    found = result(gateway, second, "events", "get_proposal", **proposal)
    assert (found["created_by"], found["your_vote"]) == (alias, None)
    assert gateway.sql("SELECT added_by FROM gateway_context_documents") == [{"added_by": alias}]
    assert (
        "not borrowed" in result(gateway, second, "library", "give_back", title="Emma")["message"]
    )

    # The namesake's vote is another, and its deletion does not collide with the first.
    result(gateway, second, "events", "vote_on_proposal", choice="for", **proposal)
    url = f"/admin/agents/{second.name}/delete"
    response = gateway.http.post(url, data={"confirmed": "yes"}, headers=gateway.api.headers)
    assert response.status_code == 303
    voters = {row["agent"] for row in gateway.sql("SELECT agent FROM gateway_proposal_votes")}
    assert voters == {alias, f"{first.name} (deleted #2)"}
    assert gateway.sql("SELECT votes_for FROM gateway_proposals") == [{"votes_for": 2}]


def test_a_failing_handler_deletes_nothing(gateway):
    agent = gateway.agent("*", name="stuck")
    meeting = {"title": "Kept", "date": DAY, "time": "10:00", "duration_minutes": 30}
    result(gateway, agent, "office", "calendar_create_event", **meeting)
    result(gateway, agent, "events", "create_event", title="Kept", starts_at=f"{DAY}T10:00:00Z")
    status, message = gateway.api.refusal("delete_agent", agent="stuck")
    assert (status, "fussy" in message, "not today" in message) == (409, True, True)
    shown = gateway.api.show_agent(agent="stuck")
    assert (shown["enabled"], len(shown["keys"]), len(shown["grants"])) == (False, 1, 1)
    assert gateway.sql("SELECT 1 FROM gateway_events WHERE created_by = 'stuck'")
    assert gateway.sql("SELECT 1 FROM gateway_office_events WHERE owner = 'stuck'")


def test_the_account_of_a_served_runnable_agent_is_not_deleted(gateway):
    run(gateway, gateway.agent("run"), "helper", note("b"))
    assert "Disable it instead" in gateway.api.refusal("delete_agent", agent="run:helper")[1]
    assert gateway.api.show_agent(agent="run:helper")["enabled"]


def test_a_disabled_category_is_told_and_one_never_served_is_passed_over(new_gateway):
    gateway = new_gateway(f"[categories.office]\nenabled = false\n{LIBRARY}", start=False)
    agent = gateway.agent()
    gateway.sql("INSERT INTO gateway_office_calendars VALUES (:name, 1)", name=agent.name)
    gateway.cli("agent", "delete", agent.name)
    assert gateway.sql("SELECT 1 FROM gateway_office_calendars") == []


def test_the_first_agent_of_a_name_is_stored_as_it_was_released():
    owner = Principal("ana").owner()
    assert (owner.name, str(owner)) == ("ana", "agent:ana")


def test_a_description_and_an_owner_are_set_changed_and_cleared(gateway):
    api, profile = gateway.api, ("description", "owner")
    gateway.cli("agent", "create", "described", "--description", " Triage ", "--owner", "ops")
    assert [api.show_agent(agent="described")[field] for field in profile] == ["Triage", "ops"]
    updated = gateway.cli("agent", "update", "described", "--owner", "")
    assert [updated[field] for field in profile] == ["Triage", None]
    form = {"description": "Triage", "owner": "<sre>"}
    gateway.http.post("/admin/agents/described/update", data=form, headers=api.headers)
    assert "&lt;sre&gt;" in gateway.http.get("/admin/agents/described", headers=api.headers).text
    changes = api.list_changes(agent="described", limit=2)["items"]
    assert [change["detail"] for change in changes] == [{"owner": "<sre>"}, {"owner": ""}]
    assert "200 characters" in api.refusal("update_agent", agent="described", owner="x" * 201)[1]
    assert "nothing to change" in api.refusal("update_agent", agent="described")[1]
    assert api.refusal("update_agent", agent="absent", owner="ops")[0] == 404
