"""MCP Apps: reading a tool's view, and the tool calls that a view makes."""

import pytest

from tests.support import UNLIMITED
from tests.support.listening import session_of
from tests.support.messages import final_message
from tests.support.scripted import CAPABILITIES, tool

VIEW, OTHER_VIEW, UNLISTED = "ui://app/view.html", "ui://app/other.html", "ui://app/unlisted.html"
APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
NOT_PERMITTED, UNKNOWN = -32001, -32602


def script(*more_tools):
    return {
        "tools": [
            tool("show", _meta={"ui": {"resourceUri": VIEW}, "ui/resourceUri": VIEW}),
            tool("other", _meta={"ui": {"resourceUri": OTHER_VIEW, "visibility": ["model"]}}),
            tool("refresh", _meta={"ui": {"visibility": ["app"]}}),
            *more_tools,
        ],
        "resources": [{"uri": uri, "name": "r"} for uri in (VIEW, OTHER_VIEW, "x://secret")],
        "resourceTemplates": [{"uriTemplate": "x://{id}", "name": "t"}],
        "introduction": {"capabilities": CAPABILITIES | APPS},
    }


@pytest.fixture(scope="module")
def gateway(gateways, upstreams):
    upstreams.add("one", "json", script(tool("poll", _meta={"ui": {"resourceUri": UNLISTED}})))
    upstreams.add("two", "json", script())
    upstreams.add("plain", "json", {"tools": [tool("act"), tool("refresh")]})
    return gateways(UNLIMITED + upstreams.config)


def host(gateway, *grants, category=""):
    """Return a function that sends a request as a new agent's client that shows views."""
    key = gateway.agent(*grants).key
    session = session_of(gateway, category, key, APPS)

    def send(method, **params):
        answer = final_message(gateway.rpc(category, method, params, key=key, headers=session))
        return answer.get("result") or answer["error"]

    return send


def views(send):
    return {one["name"]: one["_meta"] for one in send("tools/list")["tools"] if "_meta" in one}


def test_equal_view_uris_stay_apart_and_keep_their_scheme(gateway, upstreams):
    send = host(gateway, "one", "two/show")
    listed = views(send)
    for category in ("one", "two"):
        uri = f"ui://gateway-category/{category}/{VIEW}"
        assert listed[f"{category}__show"] == {"ui": {"resourceUri": uri}, "ui/resourceUri": uri}
        assert uri in [one["uri"] for one in send("resources/list")["resources"]]
        upstreams.http[category].seen.clear()
        result = {"contents": [{"uri": VIEW, "text": category}]}
        read = send("resources/read", uri=uri, arguments={"result": result})
        assert read == {"contents": [{"uri": uri, "text": category}]}
        assert upstreams.received(category, "resources/read")[0]["params"]["uri"] == VIEW
    assert listed["one__poll"] == {"ui": {"resourceUri": UNLISTED}}
    assert "more than one category" in send("resources/read", uri=VIEW)["message"]


def test_an_unlisted_view_is_found_with_no_earlier_list(gateway):
    read = host(gateway, "one/poll", "plain")("resources/read", uri=UNLISTED)
    assert read["structuredContent"]["request"]["params"]["uri"] == UNLISTED


@pytest.mark.parametrize("category", ["", "one"])
def test_a_grant_for_a_tool_opens_its_view_and_nothing_else(gateway, category):
    send = host(gateway, "one/show", category=category)
    assert "content" in send("resources/read", uri=VIEW)
    for uri in (OTHER_VIEW, "x://secret", VIEW + "/../other.html", [VIEW]):
        assert send("resources/read", uri=uri)["code"] in (NOT_PERMITTED, UNKNOWN)
    assert send("resources/subscribe", uri=VIEW)["code"] == NOT_PERMITTED
    assert [one["uri"] for one in send("resources/list")["resources"]] == [VIEW]
    assert send("resources/templates/list")["resourceTemplates"] == []
    declared = send("initialize", protocolVersion="2025-11-25", capabilities=APPS)["capabilities"]
    assert declared["extensions"] == APPS["extensions"]
    assert "subscribe" not in declared["resources"]
    assert "prompts" not in declared


def test_a_view_calls_its_servers_tools_by_their_own_names(gateway, upstreams):
    send = host(gateway, "one", "plain")
    upstreams.http["one"].seen.clear()
    assert "content" in send("tools/call", name="refresh")
    assert [one["params"]["name"] for one in upstreams.received("one", "tools/call")] == ["refresh"]
    for name in ("other", "act"):  # only for the model, and in a category with no view
        assert send("tools/call", name=name)["code"] == UNKNOWN
    assert host(gateway, "one/show")("tools/call", name="refresh")["code"] == UNKNOWN


@pytest.mark.parametrize("second", ["two", "two/show"])
def test_a_name_that_two_views_could_mean_is_refused(gateway, second):
    refusal = host(gateway, "one", second)("tools/call", name="refresh")
    assert "Call one__refresh" in refusal["message"]
    assert ("two__refresh" in refusal["message"]) == (second == "two")
