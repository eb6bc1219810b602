"""Servers that bend the protocol, or use its rarer parts, work through the gateway."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from gateway.config import Settings
from tests.support import MODERN, UNLIMITED, eventually
from tests.support.messages import final_message
from tests.support.scripted import failure, tool
from tests.support.upstreams import Upstreams, error_code, report

STREAM = {"Content-Type": "text/event-stream"}
BEFORE = tool("act", inputSchema={"type": "object", "properties": {"region": {"type": "string"}}})
MIRRORED = {"region": {"type": "string", "x-mcp-header": "Region"}}
AFTER = tool("act", inputSchema={"type": "object", "properties": MIRRORED})
STICKY = 'lb="a/b=="'


def sticky(seen):
    """Set one cookie as a session begins, and others when a call asks for them."""
    if seen.message.get("method") in ("initialize", "server/discover") or seen.verb == "GET":
        return f"{STICKY}; Path=/"
    return seen.message.get("params", {}).get("arguments", {}).get("cookie")


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        for name in ("json", "older", "busy-at-first"):
            upstreams.add(name, "json")
        upstreams.add("stdio")
        for name in ("modern", "hesitant", "changing"):
            upstreams.add(name, "json-modern")
        upstreams.add("holding", "json-modern", {"tools": [BEFORE]}, on_change="hold")
        for name in ("listened", "retrying"):
            upstreams.add(name, "json", {"get_stream": True})
        upstreams.add("accepting", "json", {"get_stream": True, "answers_on_get": True})
        upstreams.add("fixed", "json", {"get_stream": True}, timeout=1)
        upstreams.add("extended", "json", {"get_stream": True}, timeout=1, max_timeout=30)
        upstreams.add("capped", "json", {"get_stream": True}, timeout=1, max_timeout=1.5)
        for kind in ("json", "json-modern", "sse"):
            upstreams.add(f"sticky-{kind}", kind, {"cookies": sticky})
        upstreams.add("sticky-shared", "json", {"cookies": sticky}, isolation="shared")
        upstreams.add("sticky-login", "json", {"cookies": sticky}, headers={"Cookie": "id=ours"})
        for table in upstreams.tables.values():
            table["public"] = True
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    gateway = gateways(UNLIMITED + "[approvals]\nwait_seconds = 0\n" + upstreams.config)
    yield gateway
    assert "Traceback" not in gateway.output


@pytest.fixture(scope="module")
def keys(gateway):
    return [gateway.agent("*").key for _ in range(2)]


@pytest.fixture
def intercept(upstreams):
    """Return a function that puts a function in front of a server for this test."""

    def install(name, function):
        upstreams.http[name].script["intercept"] = function
        return upstreams.http[name]

    yield install
    for server in upstreams.http.values():
        server.script.pop("intercept", None)


def response_to(seen, outcome):
    return json.dumps({"jsonrpc": "2.0", "id": seen.message.get("id"), **outcome})


def is_call(seen):
    return seen.message.get("method") == "tools/call"


def act(gateway, name, steps=None, **options):
    params = {"name": "act", "arguments": steps or {}}
    return final_message(gateway.rpc(name, "tools/call", params, **options))


def lose_sessions(intercept, upstreams, name, status, body):
    lost = set(upstreams.http[name].sessions)

    def refuse(seen):
        return (status, body, {}) if seen.headers.get("mcp-session-id") in lost else None

    return intercept(name, refuse)


@pytest.mark.parametrize("status", [400, 401, 403, 410, 422])
def test_a_call_that_is_refused_with_its_session_runs_in_a_new_one(
    gateway, upstreams, intercept, status
):
    old = report(gateway, "json")["conversation"]
    lose_sessions(intercept, upstreams, "json", status, "No.")
    with ThreadPoolExecutor(4) as threads:
        seen = list(threads.map(lambda _: report(gateway, "json"), range(4)))
    (new,) = {one["conversation"] for one in seen}
    assert new != old
    assert upstreams.http["json"].sessions[new].calls == 4


@pytest.mark.parametrize("status", [200, 302, 408, 500, 502, 503])
def test_a_call_that_may_have_run_is_not_sent_again_but_the_next_one_works(
    gateway, upstreams, intercept, status
):
    old = report(gateway, "json")["conversation"]
    body = json.dumps({"jsonrpc": "2.0", "id": None, **failure(-32001, "Unknown session")})
    server = lose_sessions(intercept, upstreams, "json", status, body)
    before = len(server.received("tools/call"))
    assert act(gateway, "json")["error"]["message"] == "Unknown session"
    assert len(server.received("tools/call")) == before + 1
    assert report(gateway, "json")["conversation"] != old


def test_a_list_is_asked_for_again_whatever_the_status(gateway, upstreams, intercept):
    report(gateway, "json")
    lose_sessions(intercept, upstreams, "json", 500, "")
    assert gateway.rpc("json", "tools/list").json()["result"]["tools"] == [tool("act")]


@pytest.mark.parametrize("status", [401, 503])
def test_a_session_outlasts_an_outage(gateway, intercept, status):
    old = report(gateway, "json")["conversation"]
    intercept("json", lambda _: (status, "", {}))
    assert f"HTTP {status}" in gateway.call("json", "act")["content"][0]["text"]
    intercept("json", lambda _: None)
    assert report(gateway, "json")["conversation"] == old


@pytest.mark.parametrize("status", [401, 404])
def test_a_tools_own_refusal_is_not_a_lost_session(gateway, upstreams, status):
    before = report(gateway, "json")
    raw = '{"jsonrpc": "2.0", "id": "$ID", "error": {"code": 1, "message": "No session"}}'
    act(gateway, "json", {"status": status, "raw": raw})
    after = report(gateway, "json")
    assert (after["conversation"], after["calls"]) == (before["conversation"], before["calls"] + 2)


def test_a_stream_that_is_refused_with_its_session_is_opened_in_a_new_one(
    gateway, upstreams, intercept
):
    old = report(gateway, "listened")["conversation"]
    eventually(lambda: old in upstreams.http["listened"].streams)
    server = lose_sessions(intercept, upstreams, "listened", 401, "")
    server.end_streams()
    assert old not in eventually(lambda: server.streams, 10)


def test_an_answer_may_follow_a_202_on_the_get_stream(gateway):
    assert report(gateway, "accepting")["calls"] == 1


def test_a_202_fails_at_once_if_there_is_no_get_stream(gateway, intercept):
    intercept("json", lambda seen: is_call(seen) and (202, "", {}))
    assert error_code(gateway.call("json", "act")) == "tool_unavailable"


@pytest.mark.parametrize("name", ["json", "stdio"])
@pytest.mark.parametrize(("start", "request_id"), [("", '"$ID"'), ("\ufeff", "$ID")])
def test_an_id_may_be_a_string_and_json_may_have_a_byte_order_mark(
    gateway, name, start, request_id
):
    raw = f'{start}{{"jsonrpc": "2.0", "id": {request_id}, "result": {{"content": []}}}}'
    assert gateway.call(name, "act", {"raw": raw}) == {"content": []}


def test_a_progress_token_may_be_a_string(gateway, intercept):
    def answer(seen):
        params = {"progressToken": str(seen.message["id"]), "progress": 1}
        notice = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        result = response_to(seen, {"result": {"content": []}})
        return 200, f"data: {json.dumps(notice)}\n\ndata: {result}\n\n", STREAM

    intercept("json", lambda seen: is_call(seen) and answer(seen))
    params = {"name": "act", "_meta": {"progressToken": "mine"}}
    assert '"progressToken":"mine"' in gateway.rpc("json", "tools/call", params).text


def unsupported(seen, code, supported):
    error = {"code": code, "message": "Unsupported", "data": {"supported": supported}}
    return 400, response_to(seen, {"error": error}), {}


@pytest.mark.parametrize(("code", "agent"), [(-32602, 0), (-32022, 1)])
def test_a_refused_handshake_is_repeated_in_a_supported_revision(
    gateway, intercept, keys, code, agent
):
    def refuse(seen):
        asked = seen.message.get("params", {}).get("protocolVersion")
        return asked == "2025-11-25" and unsupported(seen, code, ["2024-11-05", "2025-03-26", 7])

    server = intercept("older", refuse)
    report(gateway, "older", key=keys[agent])
    asked = [one.message["params"]["protocolVersion"] for one in server.received("initialize")]
    assert asked[-2:] == ["2025-11-25", "2025-03-26"]


def test_a_refused_discovery_is_repeated_if_its_revision_is_supported(gateway, intercept):
    server = intercept(
        "hesitant", lambda seen: len(server.seen) == 1 and unsupported(seen, -32022, [MODERN])
    )
    report(gateway, "hesitant", revision=MODERN)
    assert [one.message["method"] for one in server.seen[:2]] == ["server/discover"] * 2


def cookies_seen(gateway, name, key=None, **steps):
    header = report(gateway, name, steps, key=key)["headers"].get("cookie")
    return set(header.split("; ")) if header else set()


@pytest.mark.parametrize("name", ["sticky-json", "sticky-json-modern", "sticky-sse"])
def test_cookies_stay_within_one_callers_session(gateway, keys, name):
    assert cookies_seen(gateway, name, keys[0], cookie="user=a+b/c=; Path=/") == {STICKY}
    assert cookies_seen(gateway, name, keys[1]) == {STICKY}
    removal = "user=; Path=/; Max-Age=0"
    assert cookies_seen(gateway, name, keys[0], cookie=removal) == {STICKY, "user=a+b/c="}
    assert cookies_seen(gateway, name, keys[0]) == {STICKY}


@pytest.mark.parametrize(
    ("name", "kept"),
    [("json", {STICKY}), ("sse", {STICKY}), ("shared", {STICKY}), ("json-modern", set())],
)
def test_a_call_sets_no_cookie_in_a_shared_session(gateway, keys, name, kept):
    first, second = keys if name == "shared" else (None, None)
    cookies_seen(gateway, f"sticky-{name}", first, cookie="user=first; Path=/")
    assert cookies_seen(gateway, f"sticky-{name}", second) == kept


def test_a_configured_cookie_is_kept_and_cannot_be_replaced(gateway, keys):
    cookies_seen(gateway, "sticky-login", keys[0], cookie="id=theirs")
    assert cookies_seen(gateway, "sticky-login", keys[0]) == {"id=ours", STICKY}


@pytest.mark.parametrize("name", ["sticky-json", "sticky-json-modern"])
def test_a_cookie_that_the_server_refuses_is_given_up(gateway, intercept, keys, name):
    cookies_seen(gateway, name, keys[1], cookie="node=dead")
    intercept(name, lambda seen: "dead" in seen.headers.get("cookie", "") and (502, "", {}))
    assert error_code(gateway.call(name, "act", key=keys[1])) == "tool_unavailable"
    assert "node=dead" not in cookies_seen(gateway, name, keys[1])


def test_the_get_stream_is_reopened_no_sooner_than_its_retry_field_says(gateway, intercept):
    opened = []

    def end_at_once(seen):
        opened.append((time.monotonic(), seen.headers.get("last-event-id")))
        return len(opened) == 1 and (200, "id: 7\nretry: 1500\ndata:\n\n", STREAM)

    intercept("retrying", lambda seen: seen.verb == "GET" and end_at_once(seen))
    report(gateway, "retrying")
    eventually(lambda: len(opened) == 2)
    assert opened[1][0] - opened[0][0] >= 1.45
    assert opened[1][1] == "7"


@pytest.mark.parametrize(("status", "outcome"), [(503, None), (404, "tool_unavailable")])
def test_resuming_an_answer_survives_a_temporary_failure(gateway, intercept, status, outcome):
    calls, failures = [], [(status, "", {})] * 2

    def serve(seen):
        if is_call(seen):
            calls.append(seen)
            return 200, "id: 1\ndata:\n\n", STREAM
        if seen.headers.get("last-event-id") != "1":
            return None
        answer = response_to(calls[0], {"result": {"content": []}})
        return failures.pop() if failures else (200, f"data: {answer}\n\n", STREAM)

    intercept("json", serve)
    assert error_code(gateway.call("json", "act")) == outcome
    assert len(calls) == 1


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_passed_on(gateway, intercept, status, revision):
    report(gateway, "json", revision=revision)
    intercept("json", lambda _: (status, "", {"Retry-After": "17"}))
    result = gateway.call("json", "act", revision=revision)
    assert result["_meta"]["gateway/retry_after"] == 17
    assert result["content"][0]["text"].endswith("Try again in 17 s.")
    listed = gateway.rpc("json", "prompts/list", revision=revision)
    assert listed.headers["retry-after"] == "17"
    assert listed.json()["error"]["data"]["gateway/retry_after"] == 17


def test_retry_after_may_be_a_date_and_is_added_to_an_upstreams_own_error(gateway, intercept):
    error = {"code": 5, "message": "Slow down", "data": {"plan": "free"}}
    headers = {"Retry-After": formatdate(time.time() + 600, usegmt=True)}
    intercept("json", lambda s: is_call(s) and (429, response_to(s, {"error": error}), headers))
    relayed = act(gateway, "json")["error"]
    assert 500 < relayed["data"].pop("gateway/retry_after") <= 600
    assert relayed == error


@pytest.mark.parametrize(
    "value", ["soon", "nan", "inf", "9" * 400, "1 Jan 99999999999 0:0"], ids=len
)
def test_an_unreadable_retry_after_is_ignored(gateway, intercept, value):
    intercept("json", lambda seen: is_call(seen) and (429, "", {"Retry-After": value}))
    assert gateway.call("json", "act")["_meta"] == {"gateway/error": "tool_unavailable"}


def test_retry_after_is_passed_on_from_a_handshake_and_during_the_backoff(gateway, intercept):
    intercept("busy-at-first", lambda _: (429, "", {"Retry-After": "600"}))
    for _ in range(3):
        assert 500 < gateway.call("busy-at-first", "act")["_meta"]["gateway/retry_after"] <= 600


def change_tool(gateway, upstreams, intercept, name, definition, **options):
    """Change a tool that the gateway has listed. Return the calls that arrive from then on."""
    server, calls = upstreams.http[name], []
    server.script["tools"] = [BEFORE]
    assert gateway.rpc(name, "tools/list", **options).json()["result"]["tools"] == [BEFORE]

    def require_header(seen):
        calls.append(seen)
        server.script["tools"] = [definition]
        mismatch = response_to(seen, failure(-32020, "Header mismatch"))
        return "mcp-param-region" not in seen.headers and (400, mismatch, {})

    intercept(name, lambda seen: is_call(seen) and require_header(seen))
    return calls


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_a_header_mismatch_is_retried_and_counted_once(gateway, upstreams, intercept, revision):
    agent = gateway.agent("changing")
    gateway.cli("limit", "set", agent.name, "2/day")
    options = {"key": agent.key, "revision": revision}
    calls = change_tool(gateway, upstreams, intercept, "changing", AFTER, **options)
    seen = report(gateway, "changing", {"region": "eu"}, **options)
    assert (seen["headers"]["mcp-param-region"], len(calls)) == ("eu", 2)
    assert len(gateway.cli("calls", "list", "--agent", agent.name)) == 1
    report(gateway, "changing", {"region": "eu"}, key=agent.key)
    assert act(gateway, "changing", {"region": "eu"}, key=agent.key)["error"]["code"] == 429


def test_a_retry_is_validated_against_the_new_definition(gateway, upstreams, intercept):
    stricter = AFTER | {"inputSchema": AFTER["inputSchema"] | {"required": ["zone"]}}
    calls = change_tool(gateway, upstreams, intercept, "changing", stricter)
    result = gateway.call("changing", "act", {"region": "eu"})
    assert (error_code(result), len(calls)) == ("invalid_arguments", 1)


@pytest.mark.parametrize(("definition", "sent"), [(AFTER, 1), (BEFORE, 2)])
def test_an_approval_covers_a_retry_only_if_the_tool_is_unchanged(
    gateway, upstreams, intercept, definition, sent
):
    agent = gateway.agent()
    gateway.cli("grant", "add", agent.name, "changing", "--approval")
    calls = change_tool(gateway, upstreams, intercept, "changing", definition, key=agent.key)
    first = gateway.call("changing", "act", key=agent.key)["_meta"]["gateway/approval_id"]
    gateway.cli("approval", "approve", first)
    answer = act(gateway, "changing", key=agent.key)
    assert len(calls) == sent
    if definition is AFTER:
        assert answer["result"]["_meta"]["gateway/approval_id"] != first
    else:
        (last,) = gateway.cli("calls", "list", "--agent", agent.name, "--limit", 1)
        assert last["reason"].startswith(f"{first} approved by ")


def test_a_suspended_call_passes_on_retry_after(gateway, intercept):
    intercept("json", lambda seen: is_call(seen) and (429, "", {"Retry-After": "17"}))
    meta = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
    response = gateway.rpc("json", "tools/call", {"name": "act", "_meta": meta}, revision=MODERN)
    assert final_message(response)["result"]["_meta"]["gateway/retry_after"] == 17


def test_a_tool_whose_change_is_held_is_not_retried(gateway, upstreams, intercept):
    calls = change_tool(gateway, upstreams, intercept, "holding", AFTER)
    assert "is held" in act(gateway, "holding", {"region": "eu"})["error"]["message"]
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("name", "status", "times"),
    [("modern", 400, 2), ("modern", 200, 1), ("json", 400, 1), ("stdio", 400, 1)],
)
def test_a_mismatch_is_retried_once_and_only_where_headers_were_refused(
    gateway, upstreams, name, status, times
):
    before = len(upstreams.received(name, "tools/call"))
    steps = failure(-32020, "Mismatch") | {"status": status}
    assert act(gateway, name, steps)["error"]["code"] == -32020
    assert len(upstreams.received(name, "tools/call")) == before + times


def test_a_mismatch_after_the_first_round_is_not_retried(gateway, intercept):
    statuses, outcomes = (
        [400, 200],
        [failure(-32020, "No"), {"result": {"resultType": "input_required"}}],
    )

    def answer_in_turn(seen):
        return (
            is_call(seen) and outcomes and (statuses.pop(), response_to(seen, outcomes.pop()), {})
        )

    intercept("modern", answer_in_turn)
    assert act(gateway, "modern")["error"]["code"] == -32020


def test_progress_extends_a_timeout_only_as_far_as_max_timeout(gateway, upstreams, tmp_path):
    gate = tmp_path / "gate"

    def call(name, meta):
        params = {"name": "act", "arguments": {"wait_for": str(gate)}, "_meta": meta}
        return final_message(gateway.rpc(name, "tools/call", params))["result"]

    def send_progress():
        for name in calls:
            for seen in upstreams.http[name].received("tools/call"):
                token = seen.message["params"]["_meta"]["progressToken"]
                params = {"progressToken": token, "progress": time.monotonic()}
                notice = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
                for stream in upstreams.http[name].streams.values():
                    stream.put(json.dumps(notice))

    with ThreadPoolExecutor() as threads:
        metas = {"extended": {}, "fixed": {"progressToken": 1}, "capped": {}}
        calls = {name: threads.submit(call, name, meta) for name, meta in metas.items()}
        eventually(lambda: send_progress() or (calls["fixed"].done() and calls["capped"].done()))
        gate.touch()
    assert "in 1 s." in calls["fixed"].result()["content"][0]["text"]
    assert "in 1.5 s (max_timeout)" in calls["capped"].result()["content"][0]["text"]
    assert not calls["extended"].result().get("isError")


def test_a_stopping_server_waits_for_max_timeout():
    settings = Settings(upstreams={"slow": {"command": "slow", "max_timeout": 900}})
    assert settings.longest_timeout == 900
