"""What one caller sends or leaves behind reaches neither an upstream nor another caller."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import MODERN, UNLIMITED, eventually
from tests.support.messages import build_request, final_message
from tests.support.scripted_http import HttpUpstream
from tests.support.upstreams import KINDS, Upstreams, error_code, is_running, report

LEGACY = "2025-11-25"
OWN_HEADERS = {"Authorization": "Bearer ${UPSTREAM_TOKEN}", "X-Tenant": "acme"}
STATEFUL = ["stdio", "json", "sse"]
HTTP_KINDS = [kind for kind in KINDS if not kind.startswith("stdio")]
WINDOWS_VARIABLES = {"HOMEDRIVE", "PROGRAMFILES(X86)", "SYSTEMROOT", "USERNAME", "WINDIR"}


def cookie_from_arguments(seen):
    return seen.message.get("params", {}).get("arguments", {}).get("cookie")


@pytest.fixture(scope="module")
def elsewhere():
    with HttpUpstream() as other_origin:
        yield other_origin


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory, elsewhere):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        for kind in KINDS:
            keys = {"headers": OWN_HEADERS} if kind in HTTP_KINDS else {"env": {"LEVEL": "warn"}}
            upstreams.add(kind, kind, public=True, **keys)
        for kind in ("stdio", "json"):
            upstreams.add(f"named-{kind}", kind, public=True, send_agent_name=True)
            upstreams.add(f"shared-{kind}", kind, public=True, isolation="shared")
            upstreams.add(f"idle-{kind}", kind, public=True, idle_seconds=0.3)
        upstreams.add("asking", "stdio-modern", public=True, idle_seconds=0.3)
        upstreams.add("bare", "json")
        for kind in HTTP_KINDS:
            upstreams.add(f"cookies-{kind}", kind, {"cookies": cookie_from_arguments})
        upstreams.add("capped", public=True, max_sessions=2)
        upstreams.add("redirecting", "json", public=True, headers=OWN_HEADERS)
        script = {"redirect": [307, "/moved"]}
        upstreams.add("moved", "json", script, public=True, headers=OWN_HEADERS)
        for number, origin in enumerate([elsewhere.url, elsewhere.url.removeprefix("http:")]):
            script = {"endpoint": origin}
            upstreams.add(f"pointing-{number}", "sse", script, transport="sse", public=True)
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    env = {"UPSTREAM_TOKEN": "token-of-the-operator", "GATEWAY_SECRET": "s" * 32}
    env |= dict.fromkeys(WINDOWS_VARIABLES, "x")
    return gateways(UNLIMITED + upstreams.config, env=env)


@pytest.fixture(scope="module")
def keys(gateway):
    return {name: gateway.agent("*", name=name).key for name in ("ada", "bob", "cy")}


def act(gateway, name, steps=None, meta=None, **options):
    params = {"name": "act", "arguments": steps or {}, "_meta": meta or {}}
    return gateway.rpc(name, "tools/call", params, **options)


def seen_by(response):
    return final_message(response)["result"]["structuredContent"]


def session(gateway, name, key=None, **capabilities):
    """Return the options of a request in a new session."""
    hello = {"protocolVersion": LEGACY, "capabilities": capabilities}
    session_id = gateway.rpc(name, "initialize", hello, key=key).headers["mcp-session-id"]
    return {"key": key, "headers": {"Mcp-Session-Id": session_id}}


def upstream_session(gateway, name, **options):
    return seen_by(act(gateway, name, **options))["conversation"]


@pytest.mark.parametrize("name", [*KINDS, "bare"])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_a_callers_credentials_stay_at_the_gateway(gateway, upstreams, keys, name, revision):
    private = {"Cookie": "login=private", "X-Agent-Name": "private", "X-Other": "private"}
    requests = upstreams.http[name].seen if name in upstreams.http else []
    for sent in ({"X-Agent-Key": keys["ada"]}, {"Authorization": f"Bearer {keys['ada']}"}):
        response = act(gateway, name, headers=sent | private, revision=revision)
        assert "set-cookie" not in response.headers
        everything = json.dumps([seen_by(response), requests])
        for secret in (keys["ada"], "private", '"ada"'):
            assert secret not in everything


@pytest.mark.parametrize("kind", HTTP_KINDS)
def test_a_cookie_goes_back_only_for_its_caller_and_its_path(gateway, keys, kind):
    name = f"cookies-{kind}"
    for cookie in ("upstream=crumb; Path=/", "elsewhere=1; Path=/other"):
        response = act(gateway, name, {"cookie": cookie}, key=keys["ada"])
        assert "set-cookie" not in response.headers
    sent = {one: report(gateway, name, key=keys[one])["headers"].get("cookie") for one in keys}
    assert sent == {"ada": "upstream=crumb", "bob": None, "cy": None}


@pytest.mark.parametrize("kind", HTTP_KINDS)
def test_every_request_has_the_configured_headers(gateway, upstreams, keys, kind):
    report(gateway, kind, key=keys["ada"])
    sent = {
        (one.headers["authorization"], one.headers["x-tenant"]) for one in upstreams.http[kind].seen
    }
    assert sent == {("Bearer token-of-the-operator", "acme")}


@pytest.mark.parametrize("kind", ["stdio", "json"])
@pytest.mark.parametrize("agent", ["ada", None])
def test_the_agents_name_is_sent_if_wanted_and_cannot_be_forged(gateway, keys, kind, agent):
    options = {"key": keys.get(agent), "headers": {"X-Agent-Name": "bob"}}
    seen = seen_by(act(gateway, f"named-{kind}", meta={"gateway/agent": "bob"}, **options))
    assert seen["request"]["params"].get("_meta", {}).get("gateway/agent") == agent
    if kind == "json":
        assert seen["headers"].get("x-agent-name") == agent


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_no_redirect_leads_to_another_origin(gateway, upstreams, elsewhere, status):
    server = upstreams.http["redirecting"]
    server.script["redirect"] = [status, elsewhere.url]
    before = len(server.seen)

    def is_refused_when_tried():
        assert error_code(gateway.call("redirecting", "act")) == "tool_unavailable"
        return len(server.seen) > before

    eventually(is_refused_when_tried)
    assert elsewhere.seen == []
    del server.script["redirect"]
    eventually(lambda: report(gateway, "redirecting"))


def test_a_redirect_within_the_origin_is_followed(gateway):
    assert report(gateway, "moved")["headers"]["x-tenant"] == "acme"


@pytest.mark.parametrize("name", ["pointing-0", "pointing-1"])
def test_no_sse_endpoint_leads_to_another_origin(gateway, elsewhere, name):
    assert "another origin" in gateway.call(name, "act")["content"][0]["text"]
    assert elsewhere.seen == []


@pytest.mark.parametrize("kind", KINDS)
def test_calls_with_one_id_and_one_token_get_their_own_answers(
    gateway, upstreams, keys, kind, tmp_path
):
    gate, before = tmp_path / "gate", len(upstreams.received(kind, "tools/call"))

    def call(number):
        steps = {"progress": [f"of {number}"], "wait_for": str(gate), "number": number}
        return act(gateway, kind, steps, {"progressToken": "same"}, key=keys["ada"], id=1)

    with ThreadPoolExecutor(8) as threads:
        responses = threads.map(call, range(8))
        eventually(lambda: len(upstreams.received(kind, "tools/call")) == before + 8)
        gate.touch()
    for number, response in enumerate(responses):
        assert final_message(response)["id"] == 1
        assert seen_by(response)["request"]["params"]["arguments"]["number"] == number
        if not kind.startswith("json"):
            events = [line[5:] for line in response.text.split("\n") if line.startswith("data:")]
            reports = [json.loads(event)["params"] for event in events[:-1]]
            assert reports == [{"progressToken": "same", "progress": 1, "message": f"of {number}"}]
    sent = upstreams.received(kind, "tools/call")[before:]
    assert len({message["id"] for message in sent}) == 8
    assert len({message["params"]["_meta"]["progressToken"] for message in sent}) == 8


@pytest.mark.parametrize("kind", STATEFUL)
def test_each_caller_has_its_own_upstream_session_and_keeps_it(gateway, keys, kind):
    callers = [
        {"key": keys["ada"]},
        {"key": keys["bob"]},
        session(gateway, kind, keys["ada"], elicitation={}),
        {},
        session(gateway, kind),
        session(gateway, kind),
    ]
    first = [upstream_session(gateway, kind, **options) for options in callers]
    assert len(set(first)) == len(callers)
    assert [upstream_session(gateway, kind, **options) for options in callers] == first
    again = seen_by(act(gateway, kind, **session(gateway, kind, keys["ada"], elicitation={})))
    assert (again["conversation"], again["capabilities"]) == (first[2], {"elicitation": {}})


@pytest.mark.parametrize("name", ["shared-stdio", "shared-json"])
def test_shared_isolation_joins_agents_but_no_anonymous_caller(gateway, keys, name):
    ada, bob = (upstream_session(gateway, name, key=keys[agent]) for agent in ("ada", "bob"))
    assert ada == bob != upstream_session(gateway, name)
    assert upstream_session(gateway, name, **session(gateway, name)) != ada


def test_an_anonymous_sessions_child_ends_with_it(gateway):
    options = session(gateway, "stdio")
    pid = seen_by(act(gateway, "stdio", **options))["pid"]
    gateway.http.delete("/mcp/stdio", headers=options["headers"])
    eventually(lambda: not is_running(pid))


def test_at_the_cap_the_least_recently_used_is_evicted_and_never_a_busy_one(
    gateway, upstreams, keys, tmp_path
):
    ada, bob, _ = (report(gateway, "capped", key=key)["pid"] for key in keys.values())
    eventually(lambda: not is_running(ada))
    assert "max_sessions" in gateway.call("capped", "act")["content"][0]["text"]
    steps = {"wait_for": str(tmp_path / "gate")}
    with ThreadPoolExecutor() as threads:
        held = [
            threads.submit(report, gateway, "capped", steps, key=keys[n]) for n in ("bob", "cy")
        ]
        eventually(lambda: len(upstreams.received("capped", "tools/call")) == 5)
        refused = gateway.call("capped", "act", key=keys["ada"])
        (tmp_path / "gate").touch()
    assert error_code(refused) == "tool_unavailable"
    assert held[0].result()["pid"] == bob
    assert held[1].result()["calls"] == 2


def test_idle_upstream_sessions_end(gateway, upstreams):
    pid, name = report(gateway, "idle-stdio")["pid"], upstream_session(gateway, "idle-json")
    eventually(lambda: not is_running(pid) and name not in upstreams.http["idle-json"].sessions)
    assert report(gateway, "idle-stdio")["calls"] == report(gateway, "idle-json")["calls"] == 1


def test_a_child_is_not_idle_while_its_call_waits_for_a_person(gateway):
    headers = session(gateway, "asking", elicitation={})["headers"]
    headers["Accept"] = "application/json, text/event-stream"
    request = {"method": "elicitation/create", "params": {"message": "Sure?"}}
    asks = {"resultType": "input_required", "inputRequests": {"q": request}}
    body, _ = build_request("tools/call", {"name": "act", "arguments": {"result": asks}})
    with gateway.http.stream("POST", "/mcp/asking", json=body, headers=headers) as response:
        sent = (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
        answer = {"jsonrpc": "2.0", "id": next(sent)["id"], "result": {"action": "accept"}}
        used_later = report(gateway, "asking")["pid"]
        eventually(lambda: not is_running(used_later))
        gateway.http.post("/mcp/asking", json=answer, headers=headers)
        second_round = next(sent)
        assert second_round.get("method") == "elicitation/create"
        refusal = {"jsonrpc": "2.0", "id": second_round["id"], "error": {"code": 1, "message": ""}}
        gateway.http.post("/mcp/asking", json=refusal, headers=headers)


def test_a_child_gets_a_minimal_environment_and_its_own(gateway):
    env = report(gateway, "stdio", {"env": True})["env"]
    assert (env["LEVEL"], env["PATH"]) == ("warn", gateway.env["PATH"])
    usual = {
        "HOME",
        "LANG",
        "LC_ALL",
        "LC_CTYPE",
        "LOGNAME",
        *("NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR", "SSL_CERT_FILE"),
        "SHELL",
        "TERM",
        "TMPDIR",
        "TZ",
        "USER",
    }
    assert env.keys() - usual == {"LEVEL", "MCP_SERVER_FAMILY", "PATH", *WINDOWS_VARIABLES}
