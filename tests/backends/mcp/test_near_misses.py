"""Near misses through a gateway: forwarded untouched, or converted once for all who judge them."""

import json
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.support import MODERN, UNLIMITED
from tests.support.controls import approve, asked
from tests.support.grants import agent_with
from tests.support.scripted import tool
from tests.support.upstreams import Upstreams, error_code

SDK_SERVER = str(Path(__file__).with_name("pydantic_server.py"))
SCHEMA = {
    "type": "object",
    "properties": {
        "count": {"type": "integer", "x-mcp-header": "Count"},
        "force": {"type": "boolean", "x-mcp-header": "Force"},
        "format": {"type": "string", "default": "png", "x-mcp-header": "Format"},
        "note": {"type": "string"},
        "options": {"type": "object", "properties": {"deep": {"type": "boolean"}}},
    },
    "required": ["format"],
}
SENT = {"count": "07", "force": "no", "note": None, "options": '{"deep": 1}'}
CONVERTED = {"count": 7, "force": False, "format": "png", "options": {"deep": True}}


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        script = {"tools": [tool("act", inputSchema=SCHEMA)]}
        upstreams.add("up", "json-modern", script)
        for mode in ("strict", "off"):
            upstreams.add(mode, "json-modern", script, validate=mode)
        upstreams.tables["sdk"] = {
            "command": sys.executable,
            "args": [SDK_SERVER],
            "isolation": "shared",
        }
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    return gateways(UNLIMITED + upstreams.config + "[approvals]\nwait_seconds = 0\n")


def received(result):
    return result["structuredContent"]["request"]["params"]["arguments"]


def call(gateway, agent, arguments, category="up", headers=None, **params):
    params |= {"name": "act", "arguments": arguments}
    revision = MODERN if headers else "2025-11-25"
    options = {"key": agent.key, "revision": revision, "headers": headers}
    return gateway.rpc(category, "tools/call", params, **options)


def logged(gateway, response):
    return gateway.cli("calls", "show", response.headers["X-Call-Id"])


async def test_what_an_sdk_server_accepts_directly_works_with_and_without_a_rule(gateway):
    keys = [agent_with(gateway, one).key for one in ("sdk", "sdk/* when args.limit < 50")]
    async with Client(StdioServerParameters(command=sys.executable, args=[SDK_SERVER])) as client:
        for arguments in [
            {"word": "ação"},
            {"limit": "7", "exact": "yes"},
            {"limit": " 1_0 ", "exact": 1},
            {"tags": '["a"]', "options": '{"depth": "3"}'},
            {"tags": "null", "ids": [2, "2", 1]},
        ]:
            direct = await client.call_tool("find", arguments)
            assert not direct.is_error
            for key in keys:
                result = gateway.call("sdk", "find", arguments, key=key)
                assert result["content"][0]["text"] == direct.content[0].text


def test_each_mode_with_no_rule(gateway):
    key, wrong = gateway.agent("*").key, {"count": "many"}
    assert received(gateway.call("up", "act", SENT, key=key)) == SENT
    assert error_code(gateway.call("up", "act", wrong, key=key)) == "invalid_arguments"
    assert error_code(gateway.call("strict", "act", SENT, key=key)) == "invalid_arguments"
    assert received(gateway.call("off", "act", wrong, key=key)) == wrong


@pytest.mark.parametrize("category", ["up", "off"])
def test_a_rule_judges_the_value_that_is_logged_and_sent(gateway, category):
    agent = agent_with(gateway, category, f"!{category}/act when args.force == true")
    allowed = call(gateway, agent, SENT, category)
    assert received(allowed.json()["result"]) == logged(gateway, allowed)["arguments"] == CONVERTED
    denied = call(gateway, agent, SENT | {"force": "yes"}, category)
    assert denied.json()["error"]["code"] == -32001
    assert logged(gateway, denied)["arguments"] == CONVERTED | {"force": True}
    wrong = call(gateway, agent, SENT | {"force": "sure"}, category)
    assert error_code(wrong.json()["result"]) == "invalid_arguments"


def test_a_key_inside_a_json_string_is_checked_too(gateway):
    agent = agent_with(gateway, "up/act when args.format == 'png'")
    answer = call(gateway, agent, {"options": '{"Deep": true}'}).json()
    assert answer["error"]["code"] == -32001


def test_explain_dry_run_and_replay_agree_with_a_call(gateway, upstreams):
    agent, rule = agent_with(gateway, "up", "strict"), "args.count == 7"
    first = call(gateway, agent, SENT)
    assert logged(gateway, first)["arguments"] == SENT
    preview = gateway.cli("grant", "add", agent.name, "up/act", "--when", rule, "--dry-run")
    assert (preview["judged"], preview["differences"]) == (1, [])
    gateway.cli("grant", "add", agent.name, "up/act", "--when", rule)
    explained = gateway.cli("explain", agent.name, "up/act", "--args", json.dumps(SENT))
    assert (explained["decision"], explained["args"]) == ("allow", CONVERTED)
    gateway.cli("calls", "replay", first.headers["X-Call-Id"], "--yes")
    assert upstreams.received("up", "tools/call")[-1]["params"]["arguments"] == CONVERTED
    call(gateway, agent, CONVERTED, "strict")
    explained = gateway.cli("explain", agent.name, "strict/act", "--args", json.dumps(SENT))
    assert explained["outcome"] == "invalid_arguments"


@pytest.mark.parametrize("retry", [SENT, CONVERTED])
def test_an_approval_is_for_the_converted_value(gateway, retry):
    agent = agent_with(gateway, "?up/act")
    assert error_code(call(gateway, agent, SENT).json()["result"]) == "approval_required"
    approval = asked(gateway, agent)
    assert approval.arguments == CONVERTED
    approve(gateway, approval.id)
    other = call(gateway, agent, SENT | {"count": "8"})
    assert error_code(other.json()["result"]) == "approval_required"
    assert received(call(gateway, agent, retry).json()["result"]) == CONVERTED


def test_headers_repeat_the_arguments_on_each_side(gateway):
    agent = agent_with(gateway, "up/act when args.count == 7")
    headers = {"Mcp-Param-Count": "07", "Mcp-Param-Force": "no"}
    seen = call(gateway, agent, SENT, headers=headers).json()["result"]["structuredContent"]
    names = (f"mcp-param-{name}" for name in ("count", "force", "format"))
    assert [seen["headers"][name] for name in names] == ["7", "false", "png"]
    differing = call(gateway, agent, SENT, headers=headers | {"Mcp-Param-Count": "8"})
    assert differing.json()["error"]["code"] == -32020


def test_request_state_is_bound_to_the_converted_value(gateway):
    agent = agent_with(gateway, "up/act when args.count > 0")
    steps = {"result": {"resultType": "input_required", "requestState": "theirs"}}

    def round_of(count, **params):
        headers = {"Mcp-Param-Count": str(count)}
        return call(gateway, agent, steps | {"count": count}, headers=headers, **params).json()

    state = round_of("7")["result"]["requestState"]
    for same in ("7", 7):
        state = round_of(same, requestState=state)["result"]["requestState"]
    assert "does not belong" in round_of("8", requestState=state)["error"]["message"]
