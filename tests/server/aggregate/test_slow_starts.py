"""A new agent gets the tools of a child that is slow to start: stored ones, or a warm child's."""

import json

import pytest

from tests.support import MODERN, UNLIMITED, eventually
from tests.support.scripted import tool
from tests.support.upstreams import Upstreams, is_running, report

SLOW = {"stored": {}, "named": {"send_agent_name": True}, "held": {"on_change": "hold"}, "new": {}}


@pytest.fixture(scope="module")
def gate(upstreams):
    """A file without which the slow children do not start."""
    file = upstreams.folder / "gate"
    file.touch()
    return file


@pytest.fixture(scope="module")
def gateway(gateways, upstreams, gate):
    for name, keys in SLOW.items():
        script = {"tools": [tool("act"), tool("denied")], "starts_after": str(gate)}
        upstreams.add(name, script=script, **keys)
    upstreams.add("warm", warm=True)
    upstreams.add("single", warm=True, isolation="shared")
    upstreams.add("remote", "json", warm=True)
    return gateways(UNLIMITED + upstreams.config)


def test_stored_tools_stand_in_only_where_they_are_common_accepted_and_granted(gateway, gate):
    gateway.cli("upstream", "list", "stored", "named", "held")
    gateway.sql(
        "UPDATE gateway_pins SET accepted_at = NULL WHERE upstream = 'held' AND tool = 'denied'"
    )
    key = gateway.agent("stored/act", "named", "held", "new").key
    gate.unlink()
    result = gateway.rpc("", "tools/list", key=key).json()["result"]
    gate.touch()
    listed = [one["name"] for one in result["tools"] if one["name"].split("__")[0] in SLOW]
    assert listed == ["held__act", "stored__act"]
    assert result["_meta"] == {
        "gateway/missing": ["named", "new"],
        "gateway/stale": ["held", "stored"],
    }
    assert not gateway.call("", "stored__act", key=key).get("isError")


def spare_child(upstreams, name):
    """Return the running child that has been sent nothing, once the trial one has ended."""
    tried = {one["pid"] for one in upstreams.journal(name, "server/discover")}
    used = tried | {one["pid"] for one in upstreams.journal(name, "initialize")}
    unused = {one["pid"] for one in upstreams.journal(name, "start")} - used
    return tried and not any(map(is_running, tried)) and unused and unused.pop()


def test_each_new_agent_takes_a_child_that_was_started_before_it_came(gateway, upstreams):
    for revision in (MODERN, "2025-11-25"):
        spare = eventually(lambda: spare_child(upstreams, "warm"))
        key = gateway.agent("warm").key
        assert report(gateway, "warm", key=key, revision=revision)["pid"] == spare


def test_a_shared_child_gets_no_spare_beside_it(gateway, upstreams):
    spare = eventually(lambda: spare_child(upstreams, "single"))
    for _ in range(2):
        assert report(gateway, "single", key=gateway.agent("single").key)["pid"] == spare
    assert not spare_child(upstreams, "single")


def test_a_warm_url_is_listed_at_the_start_and_no_child_outlives_the_gateway(gateway, upstreams):
    eventually(lambda: upstreams.received("remote", "tools/list"))
    spare = eventually(lambda: spare_child(upstreams, "warm"))
    gateway.stop()
    assert not is_running(spare)
    assert "Traceback" not in gateway.output


def test_stopping_during_a_start_does_not_call_the_upstream_down(new_gateway, tmp_path):
    with Upstreams(tmp_path) as upstreams:
        upstreams.add("starting", script={"starts_after": str(tmp_path / "never")}, public=True)
        gateway = new_gateway(upstreams.config, start=False)
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
        messages = [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/list"},
        ]
        lines = "".join(json.dumps({"jsonrpc": "2.0", **one}) + "\n" for one in messages)
        done = gateway.run("stdio", input=lines)
    answers = {one["id"]: one["result"] for one in map(json.loads, done.stdout.splitlines())}
    assert answers[2]["_meta"] == {"gateway/missing": ["starting"]}
    assert "did not answer" not in done.stderr
