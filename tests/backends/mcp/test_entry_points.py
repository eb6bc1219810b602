"""An upstream behind plain HTTP, and behind `gateway stdio`."""

import json

import pytest
from mcp import Client, StdioServerParameters, types

from tests.support import MODERN
from tests.support.messages import build_request


@pytest.fixture(scope="module")
def gateway(gateways, node_modules):
    program = node_modules / "@modelcontextprotocol/server-everything/dist/index.js"
    return gateways(f"""
        upstreams.all = {{command = "node", args = [{json.dumps(str(program))}], public = true}}
        upstreams.gone = {{command = "false", public = true}}
    """)


def test_plain_http(gateway):
    def call(category, **arguments):
        body = {"name": "echo", "arguments": arguments}
        response = gateway.http.post(f"/mcp/{category}/tools/call", json=body)
        return response.status_code, response.json()

    result = {"content": [{"type": "text", "text": "Echo: hi"}]}
    assert call("all", message="hi") == (200, result)
    status, answer = call("all")
    assert (status, answer["error"]["code"]) == (422, "invalid_arguments")
    status, answer = call("gone")
    assert (status, answer["_meta"]["gateway/error"]) == (200, "tool_unavailable")


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_an_elicitation_reaches_a_stdio_client(gateway, mode):
    async def on_elicitation(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    program, *arguments = *gateway.command, "stdio", "all"
    server = StdioServerParameters(command=program, args=arguments, env=gateway.env)
    async with Client(server, mode=mode, elicitation_callback=on_elicitation) as client:
        answered = await client.call_tool("trigger-elicitation-request")
    assert "Ada" in answered.content[1].text


def test_the_end_of_input_ends_streams_but_not_calls(gateway):
    slow = {"name": "trigger-long-running-operation", "arguments": {"duration": 0.3, "steps": 1}}
    listen = {"notifications": {"toolsListChanged": True}}
    requests = [
        build_request("subscriptions/listen", listen, id=1, revision=MODERN)[0],
        build_request("tools/call", slow, id=2, revision=MODERN)[0],
    ]
    done = gateway.run("stdio", "all", input="\n".join(map(json.dumps, requests)))
    answers = {line.get("id"): line for line in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == 0
    assert "result" in answers[1]
    assert "completed" in answers[2]["result"]["content"][0]["text"]
