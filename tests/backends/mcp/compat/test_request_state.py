"""Session ids, request states and task ids work only for the client that received them."""

import copy
import time

import pytest
from itsdangerous import TimestampSigner

from gateway.signing import Signer
from tests.backends.mcp.compat.clients import ANSWERS, SECRET, RawClient
from tests.support.messages import final_message
from tests.support.workshop import rows

ASKING = {"name": "request_inputs", "arguments": {"kinds": ["elicitation"]}}
TASKS = "io.modelcontextprotocol/tasks"
TASK_CAPABILITIES = {"tasks": {}, "extensions": {TASKS: {}}}


@pytest.fixture(scope="module")
def other_key(gateway):
    return gateway.agent("*").key


@pytest.fixture
def aged(monkeypatch):
    def sign_again(purpose, token, seconds):
        signer = Signer(SECRET)
        payload, _ = signer.verify(purpose, token)
        monkeypatch.setattr(TimestampSigner, "get_timestamp", lambda _: int(time.time() - seconds))
        return signer.sign(purpose, payload)

    return sign_again


def copy_with(client, **changes):
    changed = copy.copy(client)
    vars(changed).update(changes)
    return changed


def tampered(token):
    middle = len(token) // 2
    swapped = token[:middle] + ("A" if token[middle] != "A" else "B") + token[middle + 1 :]
    return [swapped, token[:-4], token + "AAAA", token.rpartition(".")[0], "x"]


def test_a_session_id_is_valid_for_one_agent_and_category_for_30_days(
    gateway, replica, key, other_key, aged
):
    client = RawClient(gateway, "legacy", "legacy", key)
    ping, day = client.message("ping"), 86400
    misuses = [
        copy_with(client, key=other_key),
        copy_with(client, category="modern"),
        copy_with(client, session=aged("session", client.session, 31 * day)),
        *(copy_with(client, session=token) for token in tampered(client.session)),
    ]
    assert [misuse.post(ping).status_code for misuse in misuses] == [404] * len(misuses)
    assert client.post(ping, via=replica).status_code == 200
    assert copy_with(client, session=aged("session", client.session, 29 * day)).result("ping") == {}


def test_a_request_state_is_valid_for_one_agent_category_and_request_for_ten_minutes(
    gateway, key, other_key, upstream, aged
):
    client = RawClient(gateway, upstream, "modern", key)
    asked = client.result("tools/call", ASKING)
    state = asked["requestState"]
    responses = dict.fromkeys(asked["inputRequests"], ANSWERS["elicitation"])

    def retry(client=client, **changes):
        params = ASKING | {"requestState": state, "inputResponses": responses}
        return client.request("tools/call", params | changes)

    misuses = [
        retry(copy_with(client, key=other_key)),
        retry(copy_with(client, category="both")),
        retry(name="work"),
        retry(arguments={"kinds": ["sampling"]}),
        retry(requestState=aged("requestState", state, 610)),
        retry(requestState=RawClient(gateway, upstream, "legacy", key).session),
        *(retry(requestState=token) for token in [*tampered(state), 7, {}, "é"]),
    ]
    assert [misuse["error"]["code"] for misuse in misuses] == [-32602] * len(misuses)
    assert "Ada" in str(retry(requestState=aged("requestState", state, 500))["result"])


def test_the_state_of_a_suspended_call_works_once(gateway, key):
    client = RawClient(gateway, "legacy", "modern", key)
    asked = client.result("tools/call", ASKING)
    responses = dict.fromkeys(asked["inputRequests"], ANSWERS["elicitation"])
    retry = ASKING | {"requestState": asked["requestState"], "inputResponses": responses}
    assert "Ada" in str(client.result("tools/call", retry))
    assert "was used" in client.request("tools/call", retry)["error"]["message"]


def test_only_the_session_that_was_asked_can_answer(gateway, key, other_key, upstream):
    client = RawClient(gateway, upstream, "legacy", key)
    with client.stream(client.message("tools/call", ASKING)) as messages:
        response = {"jsonrpc": "2.0", "id": next(messages)["id"]}
        for sender_key in (key, other_key):
            wrong = response | {"result": {"action": "decline"}}
            assert RawClient(gateway, upstream, "legacy", sender_key).post(wrong).status_code == 202
        client.post(response | {"result": ANSWERS["elicitation"]})
        assert "Ada" in str(next(messages)["result"])


def test_a_task_belongs_to_the_agent_that_began_it(gateway, replica, other_key, era):
    owner = RawClient(gateway, era, era, gateway.agent(f"{era}/begin_task").key, TASK_CAPABILITIES)
    other = RawClient(gateway, era, era, other_key, TASK_CAPABILITIES)
    created = owner.call("begin_task")
    task = {"taskId": created.get("task", created)["taskId"]}
    for verb in ("get", "cancel", "result" if era == "legacy" else "update"):
        assert other.request(f"tasks/{verb}", task)["error"]["code"] == -32602
        assert owner.result(f"tasks/{verb}", task, via=replica)["taskId"] == task["taskId"]
    if era == "legacy":
        assert other.result("tasks/list") == {"tasks": []}
        assert owner.result("tasks/list") == {"tasks": [created["task"]]}


def test_tasks_are_offered_only_within_an_era(gateway, key, era, upstream):
    client = RawClient(gateway, upstream, era, key, TASK_CAPABILITIES)
    offered = client.handshake_result["capabilities"]
    assert ("tasks" in offered or TASKS in offered.get("extensions", {})) == (era == upstream)
    assert client.handshake_result["instructions"] == "Use these tools."
    error = client.request("tasks/get", {"taskId": "none"})["error"]
    assert error["code"] == (-32602 if era == upstream else -32601)


def test_the_result_of_a_suspended_call_survives_a_failed_post(gateway, replica, key):
    client = RawClient(gateway, "legacy", "modern", key)
    asked = client.result("tools/call", ASKING)
    responses = dict.fromkeys(asked["inputRequests"], ANSWERS["elicitation"])
    retry = ASKING | {"requestState": asked["requestState"], "inputResponses": responses}
    mended_at = int(time.time()) + 2
    gateway.sql(
        "CREATE TRIGGER broken BEFORE INSERT ON gateway_mail WHEN NEW.message LIKE '{\"result%' "
        f"AND CAST(strftime('%s') AS INTEGER) < {mended_at} "
        "BEGIN SELECT RAISE(ABORT, 'disk I/O error'); END"
    )
    try:
        assert "Ada" in str(client.result("tools/call", retry, via=replica))
    finally:
        gateway.sql("DROP TRIGGER broken")


def test_a_call_ends_after_fifty_rounds_on_any_replica(gateway, replica, upstream):
    agent = gateway.agent("*")
    client = RawClient(gateway, upstream, "modern", agent.key)
    params = {"name": "request_inputs", "arguments": {"kinds": ["roots"] * 60}}
    for number in range(1, 51):
        message = client.message("tools/call", params)
        asked = final_message(client.post(message, via=replica if number == 25 else gateway))
        responses = dict.fromkeys(asked["result"]["inputRequests"], ANSWERS["roots"])
        params |= {"requestState": asked["result"]["requestState"], "inputResponses": responses}
    assert "after 50 rounds" in client.request("tools/call", params)["error"]["message"]
    last = rows(gateway, agent=agent.name)[0]
    assert (last["outcome"], last["tool"]) == ("bad_request", "request_inputs")
    assert "after 50 rounds" in last["reason"]
