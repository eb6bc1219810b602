"""What the gateway hands a client to bring back is of use to that client alone."""

import copy
import time

import pytest
from itsdangerous import TimestampSigner

from gateway.signing import Signer
from tests.backends.mcp.compat.clients import ANSWERS, SECRET, Wire

ASKING = {"name": "ask_in_turn", "arguments": {"kinds": ["elicitation"]}}
TASKS = "io.modelcontextprotocol/tasks"
TAKES_TASKS = {"tasks": {}, "extensions": {TASKS: {}}}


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


def but(client, **changes):
    changed = copy.copy(client)
    vars(changed).update(changes)
    return changed


def altered(token):
    middle = len(token) // 2
    swapped = token[:middle] + ("A" if token[middle] != "A" else "B") + token[middle + 1 :]
    return [swapped, token[:-4], token + "AAAA", token.rpartition(".")[0], "x"]


def test_a_session_id_fits_one_agent_and_category_for_30_days(
    gateway, replica, key, other_key, aged
):
    client = Wire(gateway, "older", "older", key)
    ping, day = client.message("ping"), 86400
    misuses = [
        but(client, key=other_key),
        but(client, category="newer"),
        but(client, session=aged("session", client.session, 31 * day)),
        *(but(client, session=token) for token in altered(client.session)),
    ]
    assert [misuse.post(ping).status_code for misuse in misuses] == [404] * len(misuses)
    assert client.post(ping, via=replica).status_code == 200
    assert but(client, session=aged("session", client.session, 29 * day)).result("ping") == {}


def test_a_request_state_fits_one_agent_category_and_request_for_ten_minutes(
    gateway, key, other_key, upstream, aged
):
    client = Wire(gateway, upstream, "newer", key)
    asked = client.result("tools/call", ASKING)
    state = asked["requestState"]
    responses = dict.fromkeys(asked["inputRequests"], ANSWERS["elicitation"])

    def retry(client=client, **changes):
        params = ASKING | {"requestState": state, "inputResponses": responses}
        return client.ask("tools/call", params | changes)

    misuses = [
        retry(but(client, key=other_key)),
        retry(but(client, category="both")),
        retry(name="work"),
        retry(arguments={"kinds": ["sampling"]}),
        retry(requestState=aged("requestState", state, 610)),
        retry(requestState=Wire(gateway, upstream, "older", key).session),
        *(retry(requestState=token) for token in [*altered(state), 7, {}, "é"]),
    ]
    assert [misuse["error"]["code"] for misuse in misuses] == [-32602] * len(misuses)
    assert "Ada" in str(retry(requestState=aged("requestState", state, 500))["result"])


def test_the_state_of_a_call_that_an_older_server_holds_open_works_once(gateway, key):
    client = Wire(gateway, "older", "newer", key)
    asked = client.result("tools/call", ASKING)
    responses = dict.fromkeys(asked["inputRequests"], ANSWERS["elicitation"])
    retry = ASKING | {"requestState": asked["requestState"], "inputResponses": responses}
    assert "Ada" in str(client.result("tools/call", retry))
    assert "was used" in client.ask("tools/call", retry)["error"]["message"]


def test_only_the_session_that_was_asked_can_answer(gateway, key, other_key, upstream):
    client = Wire(gateway, upstream, "older", key)
    with client.stream(client.message("tools/call", ASKING)) as messages:
        response = {"jsonrpc": "2.0", "id": next(messages)["id"]}
        for stranger in (key, other_key):
            wrong = response | {"result": {"action": "decline"}}
            assert Wire(gateway, upstream, "older", stranger).post(wrong).status_code == 202
        client.post(response | {"result": ANSWERS["elicitation"]})
        assert "Ada" in str(next(messages)["result"])


def test_a_task_belongs_to_the_agent_that_began_it(gateway, replica, other_key, era):
    owner = Wire(gateway, era, era, gateway.agent(f"{era}/begin_task").key, TAKES_TASKS)
    stranger = Wire(gateway, era, era, other_key, TAKES_TASKS)
    begun = owner.call("begin_task")
    task = {"taskId": begun.get("task", begun)["taskId"]}
    for verb in ("get", "cancel", "result" if era == "older" else "update"):
        assert stranger.ask(f"tasks/{verb}", task)["error"]["code"] == -32602
        assert owner.result(f"tasks/{verb}", task, via=replica)["taskId"] == task["taskId"]
    if era == "older":
        assert stranger.result("tasks/list") == {"tasks": []}
        assert owner.result("tasks/list") == {"tasks": [begun["task"]]}


def test_tasks_are_offered_only_within_an_era(gateway, key, era, upstream):
    client = Wire(gateway, upstream, era, key, TAKES_TASKS)
    offered = client.introduction["capabilities"]
    assert ("tasks" in offered or TASKS in offered.get("extensions", {})) == (era == upstream)
    assert client.introduction["instructions"] == "Ask the clerk."
    error = client.ask("tasks/get", {"taskId": "none"})["error"]
    assert error["code"] == (-32602 if era == upstream else -32601)
