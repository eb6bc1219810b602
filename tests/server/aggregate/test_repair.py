"""One malformed definition must not make an official client reject every category."""

import pytest
from mcp import Client

from tests.support import UNLIMITED
from tests.support.node import run_typescript_client
from tests.support.scripted import tool


def returning(schema):
    return {"type": "object", "properties": {"value": schema}}


SOUND = tool(
    "sound",
    unknown=None,
    outputSchema={
        "type": "object",
        "$defs": {"id": {"type": "string", "pattern": r"^(?:[a-z\-]{2,3}|\p{L}\.)$"}},
        "properties": {"id": {"$ref": "#/$defs/id", "examples": [{"id": 1}]}},
    },
)
UNCOMPILABLE = [
    {"$ref": "#/$defs/absent"},
    {"type": "text"},
    {"enum": []},
    {"nullable": True},
    {"id": "old"},
    *({"type": "string", "pattern": one} for one in ("(?P<a>b)", r"a\-b", "(?i)a", "a{", "(")),
]
TOOLS = [
    SOUND,
    {"name": "empty", "inputSchema": {}},
    {"name": "absent"},
    tool("nulls", description=None, title=1, icons=[{}], _meta=[], outputSchema=None),
    tool("hints", annotations={"readOnlyHint": "yes", "destructiveHint": True}, execution=3),
    tool("loose", inputSchema={"type": ["object"], "properties": {"a": True}, "required": None}),
    tool("untyped", outputSchema={}),
    *(tool(f"out{n}", outputSchema=returning(one)) for n, one in enumerate(UNCOMPILABLE)),
    tool("array", inputSchema={"type": "array"}),
]
SCRIPT = {
    "tools": TOOLS,
    "prompts": [{"name": "p", "arguments": [{"name": "a", "required": "no"}, {}, None]}],
    "resources": [
        {"uri": "x://a", "size": "1", "annotations": {"priority": 2, "lastModified": "today"}},
        {"uri": "notes.txt", "name": "notes", "mimeType": None},
    ],
    "resourceTemplates": [{"uriTemplate": "x://{id}", "name": None}],
}
KEPT = [f"odd__{one['name']}" for one in TOOLS[:-1]]


@pytest.fixture(scope="module")
def gateway(gateways, upstreams):
    upstreams.add("odd", "json", SCRIPT, public=True)
    return gateways(UNLIMITED + upstreams.config)


@pytest.mark.parametrize("package", ["sdk", "client"])
def test_the_typescript_clients_accept_every_list(gateway, node_modules, package):
    steps = [["listTools"], ["listPrompts"], ["listResources"], ["listResourceTemplates"]]
    results = run_typescript_client(f"{gateway.url}/mcp", steps, package=package)
    assert [one for one in results if "error" in one] == []
    tools, prompts, resources, templates = results
    assert [one["name"] for one in tools["tools"] if one["name"].startswith("odd")] == KEPT
    assert prompts["prompts"] == [{"name": "odd__p", "arguments": [{"name": "a"}]}]
    assert [one["uri"] for one in resources["resources"]] == ["x://a", "gateway:odd/notes.txt"]
    assert templates["resourceTemplates"] == [{"uriTemplate": "x://{id}", "name": "x://{id}"}]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_accepts_every_list(gateway, mode):
    async with Client(f"{gateway.url}/mcp", mode=mode) as client:
        assert {one.name for one in (await client.list_tools()).tools} >= set(KEPT)
        assert len((await client.list_prompts()).prompts) == 1
        assert len((await client.list_resources()).resources) == 2
        assert len((await client.list_resource_templates()).resource_templates) == 1
        assert not (await client.call_tool("odd__empty", {})).is_error


def test_only_faults_are_changed_only_at_mcp_and_with_one_warning(gateway):
    for _ in range(2):
        tools = {
            one["name"]: one for one in gateway.rpc("", "tools/list").json()["result"]["tools"]
        }
    assert tools["odd__sound"] == SOUND | {"name": "odd__sound"}
    assert tools["odd__hints"]["annotations"] == {"destructiveHint": True}
    assert gateway.rpc("odd", "tools/list").json()["result"]["tools"] == TOOLS
    assert gateway.output.count("'empty' in the tools/list of odd is repaired") == 1
    assert gateway.output.count("'array' in the tools/list of odd is left out") == 1
    assert gateway.output.count("At /mcp") == gateway.output.count(" of odd ")
