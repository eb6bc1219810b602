"""Batches and notifications."""

import pytest

from tests.support import MODERN
from tests.support.messages import build_request
from tests.support.workshop import message, refusal, rows

URL = "/mcp/workshop"
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}


@pytest.mark.parametrize(
    "body",
    [
        INITIALIZED,
        INITIALIZED | {"method": "initialized"},
        INITIALIZED | {"method": "anything", "params": 5},
        {"jsonrpc": "2.0", "id": 4, "result": {}},
        [INITIALIZED, INITIALIZED],
    ],
    ids=str,
)
def test_notifications_and_responses_get_202(workshop, body):
    response = workshop.http.post(URL, json=body)
    assert (response.status_code, response.content) == (202, b"")


def test_a_call_sent_as_a_notification_does_not_run(workshop):
    assert workshop.http.post(URL, json=message("note", {"text": "unseen"}, id=None)).is_success
    assert "unseen" not in workshop.call("workshop", "read_notes")["structuredContent"]["result"]


def test_a_notification_needs_the_key_too(workshop):
    assert refusal(workshop.http.post("/mcp/vault", json=INITIALIZED)) == (401, -32001)


def test_each_element_is_authorized_answered_and_logged_separately(workshop):
    agent = workshop.agent("vault/echo")
    batch = [
        message("echo", {"text": "one"}, id="z"),
        INITIALIZED,
        message("greet", id=2),
        17,
        message("echo", {"text": "two"}, id=1),
    ]
    response = workshop.http.post("/mcp/vault", json=batch, headers={"X-Agent-Key": agent.key})
    assert response.status_code == 200
    answers = [(one["id"], one.get("error", {}).get("code")) for one in response.json()]
    assert answers == [("z", None), (2, -32001), (None, -32600), (1, None)]
    logged = {row["id"]: row["outcome"] for row in rows(workshop, agent=agent.name)}
    outcomes = [logged[call_id] for call_id in response.headers["x-call-id"].split(",")]
    assert outcomes == ["ok", "not_permitted", "bad_request", "ok"]


def test_a_batch_that_is_refused_whole_answers_each_id(workshop):
    response = workshop.http.post("/mcp/vault", json=[message("echo", id=n) for n in (5, 6)])
    assert response.status_code == 401
    answers = [(one["id"], one["error"]["code"]) for one in response.json()]
    assert answers == [(5, -32001), (6, -32001)]


def test_a_batch_holds_up_to_a_hundred(workshop):
    pings = [build_request("ping", id=n)[0] for n in range(101)]
    answers = workshop.http.post(URL, json=pings[:100]).json()
    assert answers == [{"jsonrpc": "2.0", "id": n, "result": {}} for n in range(100)]
    response = workshop.http.post(URL, json=pings)
    assert refusal(response) == (413, 413)
    assert "limits.batch" in response.text


def test_an_unknown_revision_is_refused_as_it_is_outside_a_batch(workshop):
    ping, headers = {"jsonrpc": "2.0", "id": 1, "method": "ping"}, {"MCP-Protocol-Version": "1999"}
    alone, batch = (
        workshop.http.post("/mcp/workshop", json=body, headers=headers) for body in (ping, [ping])
    )
    assert (batch.status_code, batch.json()["error"]) == (400, alone.json()["error"])


def test_the_modern_revision_has_no_batches(workshop):
    body, headers = build_request("tools/list", revision=MODERN)
    assert refusal(workshop.http.post(URL, json=[body])) == (400, -32600)
    legacy = build_request("tools/list")[0]
    assert refusal(workshop.http.post(URL, json=[legacy], headers=headers)) == (400, -32600)
