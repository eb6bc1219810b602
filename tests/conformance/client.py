"""The program that each client scenario starts: it uses the scenario's server through a gateway.

It calls every tool, and reads every resource and prompt, so that the gateway sends each request.
"""

import json
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from gateway.protocol.param_headers import headers_for, read_annotations
from tests.support import MODERN, Gateway
from tests.support.messages import build_request

REVISION = os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
# Its server has no tools/call. One is sent anyway, since that makes the gateway compile the schema.
WITHOUT_CALLS = ("json-schema-ref-no-deref",)
CAPABILITIES = {"elicitation": {}, "sampling": {}, "roots": {}}
EXAMPLES = {"number": 2, "integer": 2, "string": "text", "boolean": True, "object": {}, "array": []}


class Client:
    """A client that accepts every elicitation. It filters no tool, which is the gateway's job."""

    def __init__(self, gateway):
        self.http = gateway.http
        self.headers = {"X-Agent-Key": gateway.agent("suite").key}

    def connect(self):
        """Return the server's capabilities."""
        if REVISION == MODERN:
            return self.request("server/discover")["capabilities"]
        hello = {"protocolVersion": REVISION, "capabilities": CAPABILITIES}
        return self.request("initialize", hello)["capabilities"]

    def call(self, tool, arguments):
        params = {"name": tool["name"], "arguments": arguments}
        headers = headers_for(read_annotations(tool["inputSchema"]) or {}, arguments)
        result = self.request("tools/call", params, headers)
        while result.get("resultType") == "input_required":
            responses = {key: accepted(one) for key, one in result["inputRequests"].items()}
            retry = {"inputResponses": responses, "requestState": result["requestState"]}
            result = self.request("tools/call", params | retry, headers)
        assert not result.get("isError"), result

    def request(self, method, params=None, headers=None):
        if REVISION == MODERN:
            meta = {"io.modelcontextprotocol/clientCapabilities": CAPABILITIES}
            params = (params or {}) | {"_meta": meta}
        body, usual = build_request(method, params, revision=REVISION)
        sent = usual | self.headers | (headers or {})
        with self.http.stream("POST", "/mcp/suite", json=body, headers=sent) as response:
            if session := response.headers.get("mcp-session-id"):
                self.headers["Mcp-Session-Id"] = session
            for message in messages_in(response):
                if "method" not in message:
                    if method == "tools/call" and SCENARIO in WITHOUT_CALLS:
                        assert message["error"]["code"] == -32601, message
                        return {}
                    assert "result" in message, message
                    return message["result"]
                if "id" in message:
                    answer = {"jsonrpc": "2.0", "id": message["id"], "result": accepted(message)}
                    self.http.post("/mcp/suite", json=answer, headers=sent).raise_for_status()
        raise AssertionError(f"{method} got no answer")


def messages_in(response):
    if not response.headers["content-type"].startswith("text/event-stream"):
        return [json.loads(response.read())]
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data: {"))


def accepted(elicitation):
    """Fill in a form's defaults, as the client that shows it to a user does."""
    fields = elicitation["params"]["requestedSchema"]["properties"]
    content = {name: one.get("default", EXAMPLES[one["type"]]) for name, one in fields.items()}
    return {"action": "accept", "content": content}


def example_call(tool):
    schema = tool["inputSchema"]
    types = {name: schema["properties"][name].get("type") for name in schema.get("required", ())}
    return {"name": tool["name"], "arguments": {name: EXAMPLES.get(types[name]) for name in types}}


def use_everything(client):
    capabilities = client.connect()
    tools = {tool["name"]: tool for tool in client.request("tools/list").get("tools", ())}
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    for call in context.get("toolCalls") or map(example_call, tools.values()):
        client.call(tools[call["name"]], call["arguments"])
    if "resources" in capabilities:
        for resource in client.request("resources/list")["resources"]:
            client.request("resources/read", {"uri": resource["uri"]})
    if "prompts" in capabilities:
        for prompt in client.request("prompts/list")["prompts"]:
            client.request("prompts/get", {"name": prompt["name"]})


def main():
    config = f'[upstreams.suite]\nurl = "{sys.argv[-1]}"\nroots = true\n'
    with tempfile.TemporaryDirectory() as name, closing(Gateway(Path(name), config)) as gateway:
        use_everything(Client(gateway.start()))
        assert "Traceback" not in gateway.output, gateway.output


if __name__ == "__main__":
    main()
