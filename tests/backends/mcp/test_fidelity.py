"""An upstream's messages reach the client unchanged, on every transport and in both eras."""

import json
from decimal import Decimal

import pytest

from tests.support import MODERN, UNLIMITED
from tests.support.messages import final_message
from tests.support.scripted import tool
from tests.support.upstreams import KINDS, Upstreams, error_code, report

LEGACY = "2025-11-25"
BIG = 2**80 + 1
UNKNOWN_FIELDS = {"_meta": {"vendor/x": [BIG, None]}, "unheardOf": {"deep": [{}, [], ""]}}
DETAILED = tool(
    "detailed",
    title="Detailed ✓",
    description="a | b <tag attr='1'> `code` ```\n</tag> &amp; \\ \u2028 \x00 😀",
    annotations={"readOnlyHint": True, "vendorHint": 3},
    icons=[{"src": "data:image/png;base64,AA==", "sizes": ["48x48"]}],
    outputSchema={"type": "object", "properties": {"n": {"maximum": BIG}}},
    **UNKNOWN_FIELDS,
)
LISTED = {
    "tools": [tool("act"), DETAILED, *(tool(f"t{n}") for n in range(5))],
    "prompts": [{"name": f"p{n}", **UNKNOWN_FIELDS} for n in range(5)],
    "resources": [{"uri": f"x://{n}", "name": "same", **UNKNOWN_FIELDS} for n in range(5)],
    "resourceTemplates": [{"uriTemplate": f"x://{n}/{{id}}", "name": "same"} for n in range(5)],
}
METHODS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")

every_kind = pytest.mark.parametrize("kind", KINDS)
both_eras = pytest.mark.parametrize("revision", [LEGACY, MODERN])


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        extras = {"vendor": BIG, "cacheScope": "public", "ttlMs": 5000}
        for kind in KINDS:
            script = LISTED | {"page_size": 2, "list_extras": extras}
            upstreams.add(kind, kind, script, public=True, timeout=20)
            upstreams.add(f"changing-{kind}", kind, public=True)
        upstreams.add("circular", "json", LISTED | {"page_size": 2}, public=True)
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    return gateways(UNLIMITED + upstreams.config)


def answer(gateway, name, method, params=None, revision=LEGACY):
    return final_message(gateway.rpc(name, method, params, revision=revision))


def act(gateway, name, steps, revision=LEGACY):
    return answer(gateway, name, "tools/call", {"name": "act", "arguments": steps}, revision)


def tool_names(gateway, name):
    return [tool["name"] for tool in answer(gateway, name, "tools/list")["result"]["tools"]]


@every_kind
@both_eras
def test_every_page_of_every_list_arrives_unchanged(gateway, kind, revision):
    for method, (field, items) in zip(METHODS, LISTED.items(), strict=True):
        result = answer(gateway, kind, method, revision=revision)["result"]
        assert result[field] == items
        assert result["vendor"] == BIG
        assert "nextCursor" not in result


@every_kind
@both_eras
def test_a_result_arrives_unchanged(gateway, kind, revision):
    sent = {
        "content": [
            {"type": "text", "text": DETAILED["description"], **UNKNOWN_FIELDS},
            {"type": "hologram"},
        ],
        "structuredContent": {"n": BIG, "negative": -BIG, "small": 1e-7},
        "isError": True,
        **UNKNOWN_FIELDS,
    }
    result = gateway.call(kind, "act", {"result": sent}, revision=revision)
    if revision == MODERN:
        assert result.pop("resultType") == "complete"
        del result["_meta"]["io.modelcontextprotocol/serverInfo"]
    assert result == sent


@every_kind
@both_eras
def test_a_request_arrives_unchanged(gateway, kind, revision):
    params = {
        "name": "act",
        "arguments": {"n": BIG, "text": DETAILED["description"]},
        **UNKNOWN_FIELDS,
    }
    result = answer(gateway, kind, "tools/call", params, revision)["result"]
    seen = result["structuredContent"]["request"]["params"]
    assert seen["_meta"]["vendor/x"] == [BIG, None]
    assert seen | {"_meta": UNKNOWN_FIELDS["_meta"]} == params


@every_kind
def test_a_long_decimal_is_not_rounded(gateway, kind):
    digits = "0.12345678901234567890123456789"
    raw = f'{{"jsonrpc":"2.0","id":$ID,"result":{{"content":[],"n":{digits}}}}}'
    response = gateway.rpc(kind, "tools/call", {"name": "act", "arguments": {"raw": raw}})
    assert json.loads(response.text, parse_float=Decimal)["result"]["n"] == Decimal(digits)


@every_kind
@both_eras
def test_an_error_keeps_its_code_and_data(gateway, kind, revision):
    error = {"code": 4711, "message": "no | <way>", "data": {"n": BIG}, "unheardOf": 1}
    assert act(gateway, kind, {"error": error}, revision)["error"] == error


@pytest.mark.parametrize(("retired", "current"), [(-32002, -32602), (-32042, -32603)])
def test_a_retired_code_is_translated_for_a_modern_client_only(gateway, retired, current):
    error = {"code": retired, "message": "gone", "data": {"uri": "x://9"}}
    assert act(gateway, "json", {"error": error})["error"] == error
    assert act(gateway, "json", {"error": error}, MODERN)["error"] == error | {"code": current}


@pytest.mark.parametrize("kind", ["json", "json-modern"])
def test_nothing_may_be_cached_for_other_callers(gateway, kind):
    for method in ("server/discover", *METHODS):
        assert answer(gateway, kind, method, revision=MODERN)["result"]["cacheScope"] == "private"
    read = {"uri": "x://1", "arguments": {"result": {"contents": [], "cacheScope": "public"}}}
    result = answer(gateway, kind, "resources/read", read, MODERN)["result"]
    assert result["cacheScope"] == "private"


@pytest.mark.parametrize("cursor", ["0", "2", "6"])
def test_a_cursor_that_repeats_ends_the_list(gateway, upstreams, cursor):
    upstreams.http["circular"].script["last_cursor"] = cursor
    assert answer(gateway, "circular", "tools/list")["result"]["tools"] == LISTED["tools"]


@every_kind
@pytest.mark.parametrize("notify", [[], [{"method": "notifications/tools/list_changed"}]])
def test_tools_come_and_go_with_or_without_a_notification(gateway, kind, notify):
    name = f"changing-{kind}"
    report(gateway, name, {"script": {"tools": [tool("act"), tool("new")]}, "notify": notify})
    assert error_code(gateway.call(name, "new")) is None
    assert tool_names(gateway, name) == ["act", "new"]
    report(gateway, name, {"script": {"tools": [tool("act")]}, "notify": notify})
    assert tool_names(gateway, name) == ["act"]
    assert answer(gateway, name, "tools/call", {"name": "new"})["error"]["code"] == -32602


@every_kind
def test_plain_http_carries_results_and_errors(gateway, kind):
    def post(name, arguments):
        body = {"name": name, "arguments": arguments}
        response = gateway.http.post(f"/mcp/{kind}/tools/call", json=body)
        return response.status_code, response.json()

    result = {"content": [{"type": "text", "text": "no"}], **UNKNOWN_FIELDS}
    assert post("act", {"result": result}) == (200, result)
    status, body = post("act", {"result": result | {"isError": True}})
    assert (status, body) == (200, result | {"isError": True})
    error = {"code": 7, "message": "broken", "data": BIG}
    status, body = post("act", {"error": error})
    assert (status, body["error"]["upstream"]) == (502, error)
    status, body = post("absent", {})
    assert (status, body["error"]["code"]) == (404, "unknown_tool")
    assert gateway.http.post(f"/mcp/{kind}/tools/list").json()["tools"] == LISTED["tools"]


def test_an_empty_cursor_that_the_server_then_refuses_ends_the_list(gateway, upstreams):
    upstreams.http["circular"].script["last_cursor"] = ""
    assert answer(gateway, "circular", "tools/list")["result"]["tools"] == LISTED["tools"]


@pytest.mark.parametrize("kind", ["stdio", "json", "stream"])
def test_half_of_a_character_is_replaced_and_the_rest_passes(gateway, kind):
    raw = r'{"jsonrpc":"2.0","id":$ID,"result":{"t":"\ud83d\ude00 \\ud83d \ud83d"}}'
    assert gateway.call(kind, "act", {"raw": raw}) == {"t": "😀 \\ud83d \ufffd"}


@pytest.mark.parametrize("kind", ["stdio", "json", "sse"])
@pytest.mark.parametrize(
    "value", ["NaN", "1e999", "[" * 500 + "]" * 500, "[" * 9000 + "]" * 9000], ids=len
)
def test_an_answer_that_json_cannot_carry_fails_without_a_wait(gateway, kind, value):
    raw = f'{{"jsonrpc":"2.0","id":$ID,"result":{{"n":{value}}}}}'
    assert error_code(gateway.call(kind, "act", {"raw": raw})) == "tool_unavailable"
