"""No caller is shown the tools that an upstream listed for another."""

import pytest

from gateway.server.aggregate.names import aggregate_name
from tests.support import UNLIMITED, eventually
from tests.support.scripted import tool
from tests.support.upstreams import Upstreams, report

PRIVATE = [tool("act"), tool("payroll"), tool("payroll.export")]


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        script = {"tools_by_agent": {"ada": PRIVATE, "bob": [tool("act")]}}
        upstreams.add("named", "json", script, send_agent_name=True)
        upstreams.add("held", "json", script, send_agent_name=True, on_change="hold")
        upstreams.add("stateful", "json")
        upstreams.add("plain", "json", {"tools": [tool("act"), tool("weather")]})
        yield upstreams


@pytest.fixture(scope="module", params=["in memory", "after a restart", "stored by 0.1.0"])
def seen(request, gateways, upstreams):
    """Return a gateway on which Ada has listed every upstream, and the agents' keys."""
    for name in ("stateful", "plain"):
        upstreams.http[name].script.pop("status", None)
    upstreams.http["stateful"].script["tools"] = [tool("act")]
    gateway = gateways(UNLIMITED + upstreams.config)
    keys = {name: gateway.agent("*", name=name).key for name in ("ada", "bob")}
    if request.param != "stored by 0.1.0":  # which did not record whether a session had state
        report(gateway, "stateful", {"script": {"tools": PRIVATE}}, key=keys["ada"])
    for name in upstreams.tables:
        assert gateway.rpc(name, "tools/list", key=keys["ada"]).json()["result"]["tools"]
    for name in ("stateful", "plain"):
        upstreams.http[name].script["status"] = 500
    if request.param != "in memory":
        gateway.stop()
        if request.param == "stored by 0.1.0":
            gateway.sql("UPDATE gateway_pin_lists SET is_common = NULL")
        gateway.start()
    return gateway, keys


def error_of(gateway, category, name, key):
    return gateway.rpc(category, "tools/call", {"name": name}, key=key).json()["error"]["message"]


def test_metadata_shows_only_a_list_that_could_not_depend_on_its_caller(seen):
    gateway, _ = seen
    counts = {
        one["name"]: one["tools_count"] for one in gateway.http.get("/mcp").json()["categories"]
    }
    assert (counts["named"], counts["held"], counts["plain"]) == (0, 0, 2)
    assert counts["stateful"] <= 1
    for name in ("named", "held", "stateful"):
        assert "payroll" not in gateway.http.get(f"/mcp/{name}").text
    shown = gateway.http.get("/mcp/plain").json()["tools"]
    assert [one["name"] for one in shown] == ["act", "weather"]


def test_a_hint_names_only_the_callers_own_tools_or_common_ones(seen):
    gateway, keys = seen
    assert "payroll" not in error_of(gateway, "", "payrol", keys["bob"])
    assert "Did you mean 'plain__weather'" in error_of(gateway, "", "weather", keys["bob"])
    for category, typed in (("named", "payrol"), ("", "named__payrol"), ("held", "payrol")):
        error_of(gateway, category, typed, keys["bob"])
        assert "payroll" in error_of(gateway, category, typed, keys["ada"])
        assert "payroll" not in error_of(gateway, category, typed, keys["bob"])


def test_a_hashed_name_resolves_only_for_a_caller_that_has_the_tool(seen):
    gateway, keys = seen
    hashed = aggregate_name("named", "payroll.export")
    assert not gateway.call("", hashed, key=keys["ada"]).get("isError")
    outsider = gateway.agent("named/act", name="cy").key
    for key in (keys["bob"], outsider):
        assert "payroll.export" not in gateway.rpc("", "tools/call", {"name": hashed}, key=key).text
    logged = "SELECT agent FROM gateway_calls WHERE tool = 'payroll.export'"
    assert gateway.sql(logged) == [{"agent": "ada"}]


def test_an_operator_still_knows_every_tool(seen):
    gateway, _ = seen
    assert gateway.cli("explain", "ada", "named/payroll")["decision"] == "allow"
    created = gateway.cli("agent", "create", "typist", "--allow", "named/payrol")
    assert "Did you mean 'payroll'?" in created["warnings"][0]


def test_analytics_confirms_no_guess_at_anothers_tool(new_gateway, upstreams):
    upstreams.http["plain"].script.pop("status", None)
    gateway = new_gateway(UNLIMITED + upstreams.config)
    ada, analyst = gateway.agent("*", name="ada").key, gateway.agent("analytics").key
    for name in ("named", "plain"):
        gateway.rpc(name, "tools/list", key=ada)
    gateway.restart()
    eventually(lambda: gateway.sql("SELECT 1 FROM gateway_usage_names WHERE tool = 'weather'"))
    for category, name in (("named", "payroll"), ("plain", "weather")):
        assert gateway.rpc(category, "tools/call", {"name": name}, key=analyst).status_code == 403
    top = str(gateway.call("analytics", "get_top_tools", key=analyst))
    assert "weather" in top
    assert "payroll" not in top
