"""When an upstream's tools are read again."""

import time

import pytest

from tests.support import MODERN, UNLIMITED, eventually
from tests.support.controls import limit
from tests.support.scripted import tool
from tests.support.upstreams import Upstreams, report

FRESH_SECONDS = 5
SILENT = {"introduction": {"capabilities": {"tools": {}}}}
TRUSTED = {
    "child": ("stdio", {}),
    "streaming": ("json", {"get_stream": True}),
    "old": ("sse", {}),
    "lasting": ("json-modern", {"list_extras": {"ttlMs": 60_000}}),
}
DISTRUSTED = {
    "silent": ("stdio", SILENT),
    "streamless": ("json", {}),
    "interrupted": ("json", {"get_stream": True}),
    "fleeting": ("json-modern", {"list_extras": {"ttlMs": 0}}),
    "held": ("stdio", {}),
    "held-lasting": TRUSTED["lasting"],
}
CHANGED = '{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}'


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        for name, (kind, script) in (TRUSTED | DISTRUSTED).items():
            upstreams.add(name, kind, script, on_change="hold" if "held" in name else "follow")
        upstreams.add("subscribed", "stdio-modern", {"listens": True})
        upstreams.add("missed", "json")
        upstreams.add("withheld", "json", on_change="hold")
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    return gateways(UNLIMITED + upstreams.config)


def reads(upstreams, name):
    return len(upstreams.received(name, "tools/list"))


def batch(gateway, path, key, requests):
    body = [
        {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        for number, (method, params) in enumerate(requests)
    ]
    return gateway.http.post(path, json=body, headers={"X-Agent-Key": key}).json()


def calls(*names):
    return [("tools/call", {"name": name}) for name in names]


@pytest.mark.parametrize(
    ("path", "requests"),
    [
        ("/mcp/missed", calls(*(f"unknown{number}" for number in range(100)))),
        ("/mcp", calls(*(f"missed__unknown--{number:08}" for number in range(100)))),
        ("/mcp/missed", [("tools/list", {})] * 100),
        ("/mcp", [("tools/list", {})] * 20),
    ],
    ids=["unknown names", "hashed names", "lists", "aggregate lists"],
)
def test_a_batch_reads_the_list_once(gateway, upstreams, path, requests):
    key, before = gateway.agent("missed").key, reads(upstreams, "missed")
    assert len(batch(gateway, path, key, requests)) == len(requests)
    assert reads(upstreams, "missed") == before + 1


def test_a_batch_of_calls_to_a_held_tool_reads_the_list_once(gateway, upstreams):
    key = gateway.agent("withheld").key
    report(gateway, "withheld", {"script": {"tools": [tool("act"), tool("new")]}}, key=key)
    answers = batch(gateway, "/mcp/withheld", key, calls("new") * 20)
    assert all("held" in one["error"]["message"] for one in answers)
    assert reads(upstreams, "withheld") == 2


def test_a_tool_that_a_batch_adds_is_found_later_in_it(gateway):
    adding = {"name": "act", "arguments": {"script": {"tools": [tool("act"), tool("added")]}}}
    requests = [*calls("added"), ("tools/call", adding), *calls("added")]
    answers = batch(gateway, "/mcp/missed", gateway.agent("missed").key, requests)
    assert ["result" in one for one in answers] == [False, True, True]


def test_separate_misses_are_rate_limited_and_a_new_tool_is_still_found(gateway, upstreams):
    key, before, began = gateway.agent("missed").key, reads(upstreams, "missed"), time.monotonic()
    for number in range(40):
        batch(gateway, "/mcp/missed", key, calls(f"unknown{number}"))
    assert reads(upstreams, "missed") - before <= 1 + 5 + (time.monotonic() - began)
    upstreams.http["missed"].script["tools"] = [tool("act"), tool("late")]
    eventually(lambda: "result" in batch(gateway, "/mcp/missed", key, calls("late"))[0])


def test_a_caller_whose_limit_is_spent_causes_no_read(gateway, upstreams):
    agent = gateway.agent("missed")
    limit(gateway, agent, "1/day")
    report(gateway, "missed", key=agent.key)
    before = reads(upstreams, "missed")
    for path, name in (("/mcp/missed", "unknown"), ("/mcp", "missed__unknown--00000000")):
        assert batch(gateway, path, agent.key, calls(name))[0]["error"]["code"] == -32602
    # This revision needs a new session, which has no list yet.
    other = gateway.rpc("missed", "tools/call", {"name": "act"}, key=agent.key, revision=MODERN)
    assert other.status_code == 429
    assert reads(upstreams, "missed") == before


def test_an_old_list_is_read_again_only_if_a_change_could_go_unannounced(gateway, upstreams):
    key = gateway.agent("*").key

    def call_each_later(names):
        time.sleep(FRESH_SECONDS + 0.1)  # the passing of time is what is tested
        for name in names:
            report(gateway, name, key=key)

    everyone = [*TRUSTED, *DISTRUSTED, "subscribed"]
    for name in everyone:
        report(gateway, name, key=key)
    upstreams.http["interrupted"].end_streams()
    call_each_later(everyone)
    eventually(lambda: all(reads(upstreams, name) == 2 for name in [*DISTRUSTED, "subscribed"]))
    call_each_later([*TRUSTED, "subscribed", "silent"])
    eventually(lambda: reads(upstreams, "silent") == 3)
    assert {name: reads(upstreams, name) for name in TRUSTED} == dict.fromkeys(TRUSTED, 1)
    assert reads(upstreams, "subscribed") == 2
    assert len(upstreams.received("subscribed", "subscriptions/listen")) == 1

    for name in ("child", "subscribed"):
        steps = {"script": {"tools": [tool("other")]}, "stdout": CHANGED + "\n"}
        report(gateway, name, steps, key=key)
        assert batch(gateway, f"/mcp/{name}", key, calls("act"))[0]["error"]["code"] == -32602
