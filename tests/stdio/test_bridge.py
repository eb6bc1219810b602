"""`gateway stdio --url`, as a real child process in front of a real gateway."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from mcp import Client, StdioServerParameters, types

from gateway.errors import OperatorError
from gateway.stdio.remote import bridged_url
from tests.support import MODERN, eventually
from tests.support.messages import build_request
from tests.support.scripted import tool
from tests.support.upstreams import Upstreams
from tests.support.workshop import ONLY_WORKSHOP, message, rows

REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
HELLO = build_request("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})[0]
INITIALIZED = build_request("notifications/initialized", id=None)[0]


@pytest.fixture(scope="module")
def remote(gateways, tmp_path_factory, node_modules):
    program = node_modules / "@modelcontextprotocol/server-everything/dist/index.js"
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        upstreams.add("scripted")
        script = {"tools": [tool("act", inputSchema=REGION)], "listens": True}
        upstreams.add("routed", "stream-modern", script)
        upstreams.tables["all"] = {"command": "node", "args": [str(program)]}
        yield gateways(ONLY_WORKSHOP + upstreams.config)


@pytest.fixture
def laptop(remote, tmp_path):
    """A machine whose database and TOML file could not be opened."""
    (tmp_path / "broken.toml").write_text("[")
    env = {"GATEWAY_CONFIG": str(tmp_path / "broken.toml"), "GATEWAY_DATABASE_URL": "none://"}
    return SimpleNamespace(command=remote.command, env=remote.env | env, folder=tmp_path)


def call(name, arguments=None, *, id=1, revision=None):
    params = {"name": name, "arguments": arguments or {}, "_meta": {"progressToken": id}}
    return build_request("tools/call", params, id=id, revision=revision)[0]


@pytest.mark.parametrize(
    ("url", "category", "expected"),
    [
        ("http://h:1", None, "http://h:1/mcp"),
        ("https://h/gw/", "a", "https://h/gw/mcp/a"),
        ("http://h/mcp/", None, "http://h/mcp"),
        ("http://mcp/gw/mcp", "a?b", "http://mcp/gw/mcp/a%3Fb"),
        ("http://h/mcp/a", "a", "http://h/mcp/a"),
        ("http://h/mcp/mcp?wait=1#top", None, "http://h/mcp/mcp?wait=1"),
    ],
)
def test_the_url(url, category, expected):
    assert bridged_url(url, category, {}) == expected


@pytest.mark.parametrize("url", ["", "h:8080", "ftp://h", "http://h:x", "http://h/mcp/b"])
def test_a_bad_url(url):
    with pytest.raises(OperatorError, match="--url"):
        bridged_url(url, "a", {})


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client(remote, laptop, mode):
    agent, reports, changed = remote.agent("vault/count", "all", "scripted"), [], asyncio.Event()

    async def on_elicitation(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    async def on_progress(done, *_):
        reports.append(done)

    async def on_message(received):
        if isinstance(received, types.ToolListChangedNotification):
            changed.set()

    url = f"{remote.url}?refusals=error"
    program, *arguments = *laptop.command, "stdio", "--url", url, "--refusals=result", "--wait=3"
    env = laptop.env | {"GATEWAY_AGENT_KEY": agent.key}
    server = StdioServerParameters(command=program, args=arguments, env=env)
    callbacks = {"elicitation_callback": on_elicitation, "message_handler": on_message}
    async with Client(server, mode=mode, **callbacks) as client:
        assert (client.protocol_version == MODERN) == (mode == "auto")
        await client.call_tool("vault__count", {"to": 2}, progress_callback=on_progress)
        assert reports == [1, 2]
        assert (await client.call_tool("vault__greet")).is_error
        answered = await client.call_tool("all__trigger-elicitation-request")
        assert "Ada" in answered.content[1].text
        if mode == "legacy":
            changed.clear()
            change = {"notify": [{"method": "notifications/tools/list_changed"}]}
            await client.call_tool("scripted__act", change)
            await asyncio.wait_for(changed.wait(), 30)


@pytest.mark.parametrize("revision", [None, MODERN])
def test_calls_run_together_and_can_be_cancelled(remote, laptop, stdio, revision):
    agent = remote.agent("vault")
    child = stdio("vault", agent.key, "--url", remote.url, gateway=laptop)
    if revision is None:
        child.ask(HELLO)
        child.send(INITIALIZED)
    assert child.ask(call("block", revision=revision))["method"] == "notifications/progress"
    assert child.ask(call("echo", {"text": "hi"}, id=2, revision=revision))["id"] == 2
    child.send(build_request("notifications/cancelled", {"requestId": 1}, id=None)[0])
    [row] = eventually(lambda: rows(remote, agent=agent.name, tool="block"))
    assert row["outcome"] == "cancelled"
    assert child.finish() == []


def test_parameter_headers_and_a_subscription_of_the_modern_era(remote, laptop, stdio):
    child = stdio("routed", remote.agent("routed").key, "--url", remote.url, gateway=laptop)
    seen = child.ask(call("act", {"region": "sul"}, revision=MODERN))["result"]["structuredContent"]
    assert (seen["calls"], seen["headers"]["mcp-param-region"]) == (1, "sul")
    listen = build_request("subscriptions/listen", {"notifications": {}}, id=7, revision=MODERN)[0]
    assert child.ask(listen)["method"] == "notifications/subscriptions/acknowledged"
    assert [answer["id"] for answer in child.finish()] == [7]


def test_refusals_and_bad_lines_are_answered(remote, laptop, stdio):
    child = stdio("vault", "", "--url", remote.url, gateway=laptop)
    assert "GATEWAY_AGENT_KEY" in child.ask(HELLO)["error"]["message"]
    assert child.ask(b"{\n")["error"]["code"] == -32700
    child.send(INITIALIZED, json.dumps([message("echo", id=4), message("echo", id=5)]).encode())
    assert [[one["id"] for one in batch] for batch in child.finish()] == [[4, 5]]


def test_a_gateway_that_dies_and_returns_without_the_session(new_gateway, laptop, stdio, tmp_path):
    with Upstreams(tmp_path) as upstreams:
        upstreams.add("slow", "stream", public=True)
        remote = new_gateway(ONLY_WORKSHOP + upstreams.config)
        child = stdio("slow", "", "--url", remote.url, gateway=laptop)
        child.ask(HELLO)
        child.ask(call("act", {"progress": ["begun"], "wait_for": str(tmp_path / "go")}))
        remote.kill()
        (tmp_path / "go").touch()
        assert "may have run" in child.receive()["error"]["message"]
        unreachable = child.ask([call("act", id=2), call("act", id=3)])
        assert [answer["id"] for answer in unreachable] == [2, 3]
        assert "could not be reached" in unreachable[0]["error"]["message"]
        remote.env["GATEWAY_SECRET"] = "a secret that signed no earlier session"
        remote.restart()
        assert "result" in child.ask(call("act", id=4))
        assert len(upstreams.received("slow", "tools/call")) == 2
        assert child.finish() == []
