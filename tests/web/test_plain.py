"""The root, and tools over plain HTTP."""

import json

import pytest
from mcp import Client

from gateway.protocol.errors import RemoteError
from gateway.web.plain import upstream_error
from tests.support import ROOT, UNLIMITED

WORKSHOP = json.dumps(str(ROOT / "tests" / "fixtures" / "workshop.py"))
CONFIG = f"""
name = "acme"
{UNLIMITED}body_bytes = 100000
[categories.workshop]
path = {WORKSHOP}
[categories.lobby]
path = {WORKSHOP}
public = true
"""
SUM = {"name": "add", "arguments": {"a": 4, "b": 5}}


@pytest.fixture(scope="module")
def gateway(gateways):
    return gateways(CONFIG)


def logged(gateway, response):
    columns = "agent, category, method, tool, outcome, entrance"
    statement = f"SELECT {columns} FROM gateway_calls WHERE id = :id"
    (row,) = gateway.sql(statement, id=response.headers["x-call-id"])
    return list(row.values())


def test_the_root_returns_its_status_but_opens_no_stream(gateway):
    assert gateway.http.get("/").json() == {"status": "ok", "server": "acme"}
    assert gateway.http.get("/", headers={"Accept": "text/event-stream"}).status_code == 405


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_root_is_the_default_category_under_the_bare_name(gateway, mode):
    async with Client(gateway.url + "/", mode=mode) as client:
        assert client.server_info.name == "acme"
        assert (await client.call_tool("add", SUM["arguments"])).content[0].text == "9"


@pytest.mark.parametrize("path", ["/tools/list", "/tools/list/", "/mcp/office/tools/list"])
@pytest.mark.parametrize("body", [None, "{}"])
def test_the_list_is_that_of_mcp_and_needs_no_body(gateway, path, body):
    over_mcp = gateway.rpc("office", "tools/list").json()["result"]
    assert gateway.http.post(path, content=body).json() == over_mcp


def test_the_list_holds_what_the_caller_may_use(gateway):
    headers = {"Authorization": f"Bearer {gateway.agent('workshop/echo').key}"}
    listed = gateway.http.post("/mcp/workshop/tools/list", headers=headers).json()
    assert [tool["name"] for tool in listed["tools"]] == ["echo"]
    refused = gateway.http.post("/mcp/workshop/tools/list")
    assert (refused.status_code, refused.json()["error"]["code"]) == (401, "not_permitted")


@pytest.mark.parametrize("path", ["/tools/call", "/mcp/office/tools/call/"])
def test_a_call_returns_the_unwrapped_result_and_is_logged(gateway, path):
    response = gateway.http.post(path, content=json.dumps(SUM))
    structured = {"ok": True, "tool": "add", "result": {"a": 4, "b": 5, "value": 9}}
    assert response.json() == {
        **structured,
        "content": [{"type": "text", "text": "9"}],
        "structuredContent": structured,
    }
    assert logged(gateway, response) == [None, "office", "tools/call", "add", "ok", "plain"]


def test_a_tool_that_fails_has_still_run(gateway):
    body = {"name": "calculate", "arguments": {"expression": "1/0"}}
    response = gateway.http.post("/tools/call", json=body, headers={"Accept-Language": "pt-BR"})
    answer = response.json()
    assert (response.status_code, answer["ok"], answer["isError"]) == (200, False, True)
    assert answer["error"] == {
        "code": "tool_error",
        "message": "Expressão inválida: divisão por zero não é permitida.",
    }


def test_progress_never_turns_the_answer_into_a_stream(gateway):
    body = {"name": "count", "arguments": {"to": 3}, "_meta": {"progressToken": 1}}
    headers = {"Accept": "application/json, text/event-stream"}
    assert gateway.http.post("/mcp/lobby/tools/call", json=body, headers=headers).json()["ok"]


@pytest.mark.parametrize(
    ("category", "grant", "body", "status", "code", "words"),
    [
        ("office", None, {"name": "ad"}, 404, "unknown_tool", "Did you mean 'add'"),
        ("office", None, {"name": "add"}, 422, "invalid_arguments", "'a' is required"),
        ("office", None, SUM | {"arguments": [4]}, 422, "invalid_arguments", "an object"),
        ("office", None, {"name": 7}, 422, "invalid_arguments", '"name"'),
        ("office", None, [SUM], 422, "invalid_arguments", '"name"'),
        ("office", None, '{"name": ', 400, "bad_request", "not valid JSON"),
        ("office", None, SUM | {"x": "x" * 100_000}, 413, "too_large", "body_bytes"),
        ("ofice", None, SUM, 404, "unknown_category", "Did you mean 'office'"),
        ("workshop", None, {"name": "echo"}, 401, "not_permitted", "key is required"),
        ("lobby", None, {"name": "greet"}, 401, "not_permitted", "key is required"),
        ("workshop", "lobby", {"name": "echo"}, 403, "not_permitted", "category: workshop"),
        ("workshop", "workshop/echo", {"name": "greet"}, 403, "not_permitted", "workshop/greet"),
    ],
)
def test_every_refusal_has_the_shape_of_a_failure(
    gateway, category, grant, body, status, code, words
):
    response = gateway.http.post(
        f"/mcp/{category}/tools/call",
        content=body if isinstance(body, str) else json.dumps(body),
        headers={"X-Agent-Key": gateway.agent(grant).key} if grant else {},
    )
    answer = response.json()
    assert (response.status_code, answer["ok"], answer["error"]["code"]) == (status, False, code)
    assert words in answer["error"]["message"]
    assert words in answer["content"][0]["text"]
    assert answer["structuredContent"] == {name: answer[name] for name in ("ok", "tool", "error")}
    assert logged(gateway, response)[-1] == "plain"


@pytest.mark.parametrize("path", ["/", "/tools/list", "/tools/call"])
def test_a_bad_key_is_refused_even_where_none_is_needed(gateway, path):
    assert gateway.http.post(path, json=SUM, headers={"X-Agent-Key": "no"}).status_code == 401


def test_a_request_that_reaches_no_route_is_refused_in_the_same_shape(gateway):
    foreign = gateway.http.post("/tools/call", json=SUM, headers={"Origin": "https://example.com"})
    assert (foreign.status_code, foreign.json()["error"]["code"]) == (403, "not_permitted")
    fetched = gateway.http.get("/mcp/office/tools/call")
    assert (fetched.status_code, fetched.json()["ok"]) == (405, False)


def test_the_root_has_the_access_and_the_limits_of_its_category(new_gateway):
    gateway = new_gateway(f"""
        default_category = "workshop"
        limits.anonymous_writes_per_minute = 1
        categories.workshop.path = {WORKSHOP}
    """)
    agent, greet = gateway.agent("workshop"), {"name": "greet"}
    for path in ("/", "/tools/list", "/tools/call"):
        assert gateway.http.post(path, json=greet).status_code == 401
    greeted = gateway.http.post("/tools/call", json=greet, headers={"X-Agent-Key": agent.key})
    assert greeted.json()["result"] == f"Hello, {agent.name} (en)"

    write = {"name": "calendar_delete_event", "arguments": {"event_id": "evt_1"}}
    first, second = (gateway.http.post("/mcp/office/tools/call", json=write) for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 429)
    assert second.json()["error"]["code"] == "rate_limited"
    assert int(second.headers["retry-after"]) > 0


@pytest.mark.parametrize(
    ("number", "status", "code"), [(-32602, 422, "invalid_arguments"), (-1, 502, "upstream_error")]
)
def test_an_upstreams_protocol_error(number, status, code):
    sent = {"code": number, "message": "No.", "data": [1]}
    error = {"code": code, "message": "No.", "upstream": sent}
    answered, body = upstream_error("find", RemoteError(sent))
    assert (answered, body["isError"], body["error"]) == (status, True, error)
