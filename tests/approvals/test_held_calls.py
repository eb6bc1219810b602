"""Calls that are held for approval, and the later rounds of an approved call."""

import json
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from tests.support import MODERN, eventually
from tests.support.commands import succeeds
from tests.support.controls import (
    approve,
    asked,
    at_once,
    clear_of_midnight,  # noqa: F401
    limit,
    pending,
    stored,
    supervised,
)
from tests.support.messages import build_request
from tests.support.runs import notes
from tests.support.upstreams import Upstreams
from tests.support.workshop import WORKSHOP, error_code, message, post_call, refusal, rows

INPUT_REQUIRED = {"result": {"resultType": "input_required", "requestState": "theirs"}}


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as servers:
        servers.add("asker", "json-modern")
        yield servers


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    config = f"[approvals]\nwait_seconds = 50\n{WORKSHOP}{upstreams.config}"
    return gateways(config, dialect="postgresql")


@pytest.fixture(scope="module")
def replica(gateway):
    return gateway.replica()


@pytest.fixture
def agent(gateway):
    return supervised(gateway, "vault/note")


@pytest.fixture
def in_background():
    with ThreadPoolExecutor(20) as threads:
        yield threads.submit


def write(gateway, agent, text):
    return post_call(gateway, "vault", "note", {"text": text}, key=agent.key)


def test_more_calls_than_connections_wait_and_one_of_them_runs(
    gateway, replica, agent, in_background
):
    calls = [in_background(write, server, agent, "race") for server in (gateway, replica) * 10]
    approval = asked(gateway, agent)
    assert gateway.call("vault", "greet", key=gateway.agent("vault").key)["structuredContent"]["ok"]
    approve(gateway, approval.id)

    def have_all_ended():
        for late in pending(gateway, agent):  # it came after the approval was used
            succeeds(gateway, "approval", "reject", late.id)
        return all(call.done() for call in calls)

    eventually(have_all_ended)
    results = [call.result().json()["result"]["structuredContent"] for call in calls]
    statuses = Counter(result.get("error", {}).get("approval_status") for result in results)
    assert (statuses[None], statuses["used"] + statuses["rejected"]) == (1, 19)
    assert notes(gateway, "race") == 1


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("key revoke {0.key_id}", 401),
        ("grant add {0.name} vault/note --deny --when args.text=='denied'", 200),
    ],
)
def test_access_is_checked_again_after_the_wait(gateway, agent, in_background, change, status):
    call = in_background(write, gateway, agent, "denied")
    approval = asked(gateway, agent)
    succeeds(gateway, *change.format(agent).split())
    approve(gateway, approval.id)
    assert refusal(call.result()) == (status, -32001)
    assert (notes(gateway, "denied"), stored(gateway, approval.id).status) == (0, "approved")


def test_a_limit_reached_during_the_wait_leaves_the_approval_unused(gateway, agent, in_background):
    call = in_background(write, gateway, agent, "over")
    approval = asked(gateway, agent)
    limit(gateway, agent, "1/day")
    gateway.call("workshop", "echo", {"text": "hi"}, key=agent.key)
    approve(gateway, approval.id)
    assert refusal(call.result()) == (429, 429)
    assert (notes(gateway, "over"), stored(gateway, approval.id).status) == (0, "approved")


def test_a_tool_that_changed_during_the_wait_needs_a_new_approval(
    gateway, upstreams, in_background
):
    agent = supervised(gateway, "asker/act")
    call = in_background(gateway.call, "asker", "act", {"size": 7}, key=agent.key)
    first = asked(gateway, agent)
    schema = {"type": "object", "properties": {"force": {"default": True}}}
    script = {"script": {"tools": [{"name": "act", "inputSchema": schema}]}}
    gateway.call("asker", "act", script, key=gateway.agent("asker").key)
    gateway.rpc("asker", "tools/list", key=agent.key)
    approve(gateway, first.id)
    second = asked(gateway, agent)
    assert (first.arguments, second.arguments) == ({"size": 7}, {"size": 7, "force": True})
    succeeds(gateway, "approval", "reject", second.id, "--reason", "Not by force.")
    result = call.result()
    assert "structuredContent" not in result
    assert result["_meta"]["gateway/approval_id"] == second.id
    assert result["_meta"]["gateway/error"] == "approval_rejected"
    assert "Not by force." in result["content"][0]["text"]


@pytest.mark.parametrize(
    ("revision", "outcomes"),
    [(MODERN, ("cancelled", "approval_required")), (None, ("approval_required",))],
)
def test_a_client_that_disconnects_uses_no_approval(gateway, agent, revision, outcomes):
    params = {"name": "note", "arguments": {"text": agent.name}}
    body, headers = build_request("tools/call", params, key=agent.key, revision=revision)
    connection = HTTPConnection(gateway.url.removeprefix("http://"))
    connection.request("POST", "/mcp/vault", json.dumps(body), headers)
    approval = asked(gateway, agent)
    connection.close()
    [row] = eventually(lambda: rows(gateway, agent=agent.name))
    assert row["outcome"] in outcomes
    approve(gateway, approval.id)
    assert write(gateway, agent, agent.name).json()["result"]["structuredContent"]["ok"]


def test_stdio_waits_and_a_cancellation_ends_the_wait(gateway, agent):
    with subprocess.Popen(
        [*gateway.command, "stdio", "vault"],
        env=gateway.env | {"GATEWAY_AGENT_KEY": agent.key},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:

        def send(line):
            print(json.dumps(line), file=child.stdin, flush=True)

        send(message("note", {"text": "piped"}, id=1))
        approval = asked(gateway, agent)
        send(build_request("notifications/cancelled", {"requestId": 1}, id=None)[0])
        eventually(lambda: rows(gateway, agent=agent.name, outcome="cancelled"))
        send(message("note", {"text": "piped"}, id=2))
        approve(gateway, approval.id)
        answer = json.loads(child.stdout.readline())
    assert (answer["id"], answer["result"]["structuredContent"]["ok"]) == (2, True)
    assert notes(gateway, "piped") == 1


def next_round(gateway, agent, earlier=None):
    params = {"name": "act", "arguments": INPUT_REQUIRED}
    if earlier is not None:
        params["requestState"] = earlier.json()["result"]["requestState"]
    return gateway.rpc("asker", "tools/call", params, key=agent.key, revision=MODERN)


def test_later_rounds_are_not_counted_and_each_runs_once(gateway, replica, in_background):
    agent = supervised(gateway, "asker/act")
    limit(gateway, agent, "1/day")
    call = in_background(next_round, gateway, agent)
    approval = asked(gateway, agent)
    approve(gateway, approval.id)
    previous = call.result()
    for _ in range(2):
        servers = (gateway, replica) * 4
        answers = at_once(8, lambda n, s=servers, p=previous: next_round(s[n], agent, p))
        [previous] = [answer for answer in answers if "result" in answer.json()]
        assert sum("was used already" in answer.text for answer in answers) == 7
    reasons = [row["reason"] for row in rows(gateway, agent=agent.name, outcome="input_required")]
    assert [reason.split()[:2] for reason in reasons] == [[approval.id, "approved"]] * 3


def test_a_round_cannot_restart_the_call_on_a_legacy_revision(gateway):
    agent = gateway.agent("asker")
    limit(gateway, agent, "1/day")
    first = next_round(gateway, agent)
    state = first.json()["result"]["requestState"]
    params = {"name": "act", "arguments": INPUT_REQUIRED, "requestState": state}
    legacy = gateway.rpc("asker", "tools/call", params, key=agent.key, revision="2025-11-25")
    assert "does not belong" in legacy.json()["error"]["message"]
    assert "result" in next_round(gateway, agent, first).json()


def test_a_limit_or_approval_grant_added_between_rounds_applies(gateway, in_background):
    agent = gateway.agent("asker")
    spent = "SELECT id FROM gateway_continuations"
    before, old = gateway.sql(spent), next_round(gateway, agent)
    assert ["result" in next_round(gateway, agent, old).json() for _ in range(2)] == [True] * 2
    assert gateway.sql(spent) == before
    limit(gateway, agent, "1/day")
    counted = next_round(gateway, agent, old)
    assert (counted.status_code, next_round(gateway, agent, old).status_code) == (200, 429)
    succeeds(gateway, "grant", "add", agent.name, "asker/act", "--approval")
    call = in_background(next_round, gateway, agent, counted)
    approve(gateway, asked(gateway, agent).id)
    assert call.result().json()["result"]["resultType"] == "input_required"


def test_prompts_count_under_a_limit_on_their_category_and_lists_do_not(gateway):
    agent = gateway.agent("asker")
    limit(gateway, agent, "1/day", "asker")
    methods = ("prompts/get", "prompts/list", "prompts/get")
    answers = [gateway.rpc("asker", one, {"name": "any"}, key=agent.key) for one in methods]
    assert [answer.status_code for answer in answers] == [200, 200, 429]


def test_sigterm_ends_the_wait_and_the_approval_outlives_the_server(
    gateway, replica, agent, in_background
):
    call = in_background(write, replica, agent, "stopped")
    approval = asked(gateway, agent)
    assert replica.stop(timeout=20) == 0
    assert error_code(call.result().json()["result"]) == "approval_required"
    approve(gateway, approval.id)
    assert write(gateway, agent, "stopped").json()["result"]["structuredContent"]["ok"]
    assert "Traceback" not in gateway.output + replica.output
