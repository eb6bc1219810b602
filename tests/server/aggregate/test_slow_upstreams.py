"""No upstream delays /mcp. Each timeout is an hour, so any answer at all proves a bound."""

import pytest

from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern
from gateway.policy.store import add_grant
from tests.support import MODERN, UNLIMITED, eventually, free_port
from tests.support.listening import session_of, session_stream, subscription
from tests.support.relay import Relay
from tests.support.scripted import tool
from tests.support.upstreams import error_code

CHANGED = "notifications/tools/list_changed"


@pytest.fixture(scope="module")
def slow_relay(upstreams):
    script = {"eras": ["legacy", "modern"], "tools": [tool("act"), tool("spare")]}
    upstreams.add("slow", "json", script, timeout=3600)
    with Relay(upstreams.http["slow"].url) as relay:
        upstreams.tables["slow"]["url"] = relay.url
        yield relay


@pytest.fixture(scope="module")
def gateway(gateways, upstreams, slow_relay):
    upstreams.add("child", script={"prompts": [{"name": "p"}]})
    upstreams.add("hung", script={"ignore": ["initialize"]}, timeout=3600)
    upstreams.tables["dead"] = {"url": f"http://127.0.0.1:{free_port()}/mcp"}
    return gateways(UNLIMITED + upstreams.config)


def tools(gateway, key, **options):
    listed = gateway.rpc("", "tools/list", key=key, **options).json()["result"]["tools"]
    return [tool["name"] for tool in listed if not tool["name"].startswith(("events", "office"))]


def test_the_first_list_includes_a_cold_child_despite_hung_and_dead_upstreams(gateway):
    key = gateway.agent("child", "hung", "dead").key
    session = session_of(gateway, "", key)
    assert tools(gateway, key, headers=session) == ["child__act"]
    prompts = gateway.rpc("", "prompts/list", key=key, headers=session).json()["result"]
    assert prompts == {
        "prompts": [{"name": "child__p"}],
        "_meta": {"gateway/missing": ["dead", "hung"]},
    }
    assert error_code(gateway.call("", "dead__act", key=key)) == "tool_unavailable"


def test_a_late_list_is_served_from_cache_and_then_notified_on_any_worker(
    gateway, upstreams, slow_relay
):
    agent = gateway.agent("slow")
    key, session = agent.key, session_of(gateway, "", agent.key)
    modern = {"revision": MODERN}
    assert tools(gateway, key) == tools(gateway, key, **modern) == ["slow__act", "slow__spare"]
    deny = Grant(parse_pattern("slow/spare"), "deny")
    gateway.with_database(lambda database: add_grant(database, agent.name, deny, actor="test"))
    with (
        session_stream(gateway.replica(), "", session, key) as legacy_stream,
        subscription(gateway, "", {"toolsListChanged": True}, key) as modern_stream,
    ):
        slow_relay.freeze()
        upstreams.http["slow"].script["tools"] = [tool("new")]
        assert tools(gateway, key, headers=session) == ["slow__act"]
        assert tools(gateway, key, **modern) == ["slow__act"]
        assert legacy_stream.of(CHANGED) == modern_stream.of(CHANGED) == []
        slow_relay.restore()
        eventually(lambda: legacy_stream.of(CHANGED) and modern_stream.of(CHANGED))
    assert tools(gateway, key) == ["slow__new"]
    slow_relay.cut()
    assert tools(gateway, key) == ["slow__new"]
    assert tools(gateway, gateway.agent("slow").key) == []


def test_a_subscriber_is_notified_of_an_upstream_added_to_the_file(gateway, upstreams):
    key = gateway.agent("added").key
    with subscription(gateway, "", {"toolsListChanged": True}, key) as received:
        upstreams.add("added", "json")
        gateway.config_path.write_text(UNLIMITED + upstreams.config)
        eventually(lambda: received.of(CHANGED))
    assert tools(gateway, key) == ["added__act"]
    assert "Traceback" not in gateway.output
