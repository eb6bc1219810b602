"""A key that folds onto a protocol field is refused at every entry point."""

import json

import pytest

from tests.support import MODERN, UNLIMITED
from tests.support.messages import build_request
from tests.support.runs import body_for, post_run
from tests.support.scripted_http import HttpUpstream
from tests.support.upstreams import Upstreams

CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
TASKS = "io.modelcontextprotocol/tasks"
ACT = {"name": "act"}
TWO_NAMES = {"name": "act", "Name": "delete"}
ADVICE = "a server could read the key 'Name' as 'name'. Write 'name', once."
LONG_S = "\N{LATIN SMALL LETTER LONG S}"


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        upstreams.add("up", "json-modern", public=True)
        upstreams.remote = upstreams.enter_context(HttpUpstream(status=200))
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    agent = f'[agents.far]\nurl = "{upstreams.remote.url}"\npublic = true\n'
    return gateways(UNLIMITED + upstreams.config + agent)


@pytest.mark.parametrize(
    ("method", "params", "key", "name"),
    [
        ("tools/call", TWO_NAMES, "Name", "name"),
        ("tools/call", ACT | {"name\0": "delete"}, "name\0", "name"),
        ("tools/call", ACT | {f"argument{LONG_S}": {}}, f"argument{LONG_S}", "arguments"),
        ("tools/call", ACT | {"tas\N{KELVIN SIGN}": {}}, "tas\N{KELVIN SIGN}", "task"),
        ("tools/call", ACT | {"task": {"TTL": 1}}, "TTL", "ttl"),
        ("tools/call", ACT | {"requeststate": "forged"}, "requeststate", "requestState"),
        ("tools/call", ACT | {"_META": {"gateway/agent": "root"}}, "_META", "_meta"),
        ("tools/call", ACT | {"_meta": {"Gateway/Agent": "a"}}, "Gateway/Agent", "gateway/agent"),
        ("tools/call", ACT | {"_meta": {"ProgressToken": 1}}, "ProgressToken", "progressToken"),
        ("tools/call", ACT | {"_meta": {CAPABILITIES: {"Roots": {}}}}, "Roots", "roots"),
        ("tools/call", ACT | {"InputResponses": {}}, "InputResponses", "inputResponses"),
        ("tools/call", ACT | {"inputResponses": {"a": {"Roots": []}}}, "Roots", "roots"),
        ("prompts/get", TWO_NAMES, "Name", "name"),
        ("prompts/list", {"Cursor": "1"}, "Cursor", "cursor"),
        ("resources/read", {"uri": "a://b", "URI": "a://c"}, "URI", "uri"),
        ("resources/subscribe", {"uri": "a://b", "Uri": "a://c"}, "Uri", "uri"),
        ("completion/complete", {"ref": {"type": "ref/prompt", **TWO_NAMES}}, "Name", "name"),
        ("tasks/get", {"taskId": "mine", "TaskID": "yours"}, "TaskID", "taskId"),
        ("logging/setLevel", {"level": "error", "Level": "debug"}, "Level", "level"),
        ("initialize", {"capabilities": {"Roots": {}}}, "Roots", "roots"),
        ("initialize", {"capabilities": {"extensions": {TASKS.upper(): {}}}}, TASKS.upper(), TASKS),
    ],
)
@pytest.mark.parametrize("revision", [None, MODERN])
def test_params(gateway, upstreams, revision, method, params, key, name):
    before = len(upstreams.received("up", method))
    error = gateway.rpc("up", method, params, revision=revision).json()["error"]
    assert error["code"] == -32602
    assert f"the key {key!r} as {name!r}. Write {name!r}" in error["message"]
    assert len(upstreams.received("up", method)) == before


def test_every_entry_point(gateway, upstreams):
    before = len(upstreams.received("up", "tools/call"))
    request = build_request("tools/call", TWO_NAMES)[0]
    refused, pong = gateway.http.post("/mcp/up", json=[request, build_request("ping")[0]]).json()
    assert pong["result"] == {}
    plain = gateway.http.post("/mcp/up/tools/call", json=TWO_NAMES)
    assert plain.status_code == 422
    aggregate = gateway.rpc("", "tools/call", TWO_NAMES | {"name": "up__act"})
    stdio = gateway.run("stdio", "up", input=json.dumps(request))
    for answer in (refused, plain.json(), aggregate.json(), json.loads(stdio.stdout)):
        assert answer["error"]["message"] == f"Invalid params: {ADVICE}"
    assert len(upstreams.received("up", "tools/call")) == before


@pytest.mark.parametrize(
    ("members", "key"),
    [
        ({"method": "ping", "Method": "tools/call"}, "Method"),
        ({"result": {}, "ID": 2}, "ID"),
        ({"result": {}, "Method": "tools/call", "Params": ACT}, "Method"),
        ({"result": {"action": "decline", "Action": "accept"}}, "Action"),
        ({"result": {"roots": [{"uri": "file:///a", "URI": "file:///"}]}}, "URI"),
    ],
)
def test_a_message_or_a_clients_response(gateway, members, key):
    response = gateway.http.post("/mcp/up", json={"jsonrpc": "2.0", "id": 1, **members})
    assert (response.status_code, response.json()["error"]["code"]) == (400, -32600)
    assert repr(key) in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("outer", "inner", "name"),
    [
        ({"Context": {"payload": {"force": True}}}, {}, "context"),
        ({"dry_run": True, "dry_run\0": False}, {}, "dry_run"),
        ({}, {"Payload": {"force": True}}, "payload"),
        ({}, {"AGENT_NAME": "other"}, "agent_name"),
    ],
)
def test_a_run(gateway, upstreams, outer, inner, name):
    body = {"context": body_for("far")["context"] | inner, **outer}
    assert f"Write {name!r}" in post_run(gateway, None, body, status=422)["reasoning"]
    assert upstreams.remote.seen == []


def test_other_keys_are_forwarded_in_any_case(gateway):
    own = {"Name": 1, "name": 2, "_META": 3}
    params = ACT | {"arguments": own, "Extra": own, "_meta": {"Vendor/Key": own}}
    result = gateway.rpc("up", "tools/call", params).json()["result"]
    received = result["structuredContent"]["request"]["params"]
    assert received["arguments"] == received["Extra"] == received["_meta"]["Vendor/Key"] == own
