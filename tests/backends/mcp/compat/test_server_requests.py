"""Elicitation, sampling and roots, between a client and a server of either era."""

import json

import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.backends.mcp.compat.clients import (
    ANSWERS,
    CALLBACKS,
    LEGACY,
    MODES,
    RawClient,
    read,
    sdk_client,
)
from tests.support import MODERN

EVERY_KIND = {"kinds": list(ANSWERS)}
EVERY_ANSWER = list(ANSWERS.values())


@pytest.fixture(scope="module")
def two_workers(gateways, config):
    gateway = gateways(config, workers=2)
    return gateway, gateway.agent("*").key


@pytest.fixture(scope="module")
def replicas(request, gateways, config, dialect):
    if dialect == "sqlite":
        return tuple(map(request.getfixturevalue, ("gateway", "replica", "key")))
    gateway = gateways(config, dialect=dialect)
    return gateway, gateway.replica(), gateway.agent("*").key


async def test_every_kind_is_answered_on_two_workers(two_workers, era, upstream):
    gateway, key = two_workers
    async with sdk_client(gateway, upstream, era, key, **CALLBACKS) as client:
        revision = read(await client.call_tool("describe_client"))["revision"]
        answers = read(await client.call_tool("request_inputs", EVERY_KIND))
    assert revision == (LEGACY if upstream == "legacy" else MODERN)
    assert answers == EVERY_ANSWER


async def test_answers_reach_the_replica_that_waits(replicas, era, upstream):
    waiting, other, key = replicas
    diverted = []

    def choose(message):
        if "result" in message or "requestState" in message.get("params", {}):
            diverted.append(message)
            return other
        return waiting

    async with sdk_client(waiting, upstream, era, key, choose, **CALLBACKS) as client:
        assert read(await client.call_tool("request_inputs", EVERY_KIND)) == EVERY_ANSWER
    assert len(diverted) == 3


async def test_prompts_and_resources_may_ask_too(gateway, key, era, upstream):
    async with sdk_client(gateway, upstream, era, key, **CALLBACKS) as client:
        prompt = await client.get_prompt("greeting")
        resource = await client.read_resource("note://a")
    assert json.loads(prompt.messages[0].content.text) == [ANSWERS["elicitation"]]
    assert json.loads(resource.contents[0].text) == [ANSWERS["elicitation"]]


@pytest.mark.parametrize(("era", "upstream"), [("legacy", "modern"), ("modern", "legacy")])
async def test_server_requests_pass_through_gateway_stdio(gateway, key, era, upstream):
    program = StdioServerParameters(
        command=gateway.command[0],
        args=[*gateway.command[1:], "stdio", upstream],
        env=gateway.env | {"GATEWAY_AGENT_KEY": key},
    )
    async with Client(program, mode=MODES[era], **CALLBACKS) as client:
        assert read(await client.call_tool("request_inputs", EVERY_KIND)) == EVERY_ANSWER


def test_a_server_of_both_eras_is_used_in_the_clients_era(gateway, key):
    for era, revision in [("legacy", LEGACY), ("modern", MODERN), ("legacy", LEGACY)]:
        described = RawClient(gateway, "both", era, key).call("describe_client")["content"][0][
            "text"
        ]
        assert json.loads(described)["revision"] == revision


async def refused(call):
    try:
        return (await call).is_error
    except MCPError:
        return True


async def test_roots_are_neither_offered_nor_asked_for_by_default(gateway, key, era, upstream):
    asked = []

    async def on_roots(context):
        asked.append(context)

    options = CALLBACKS | {"list_roots_callback": on_roots}
    async with sdk_client(gateway, f"rootless-{upstream}", era, key, **options) as client:
        offers = read(await client.call_tool("describe_client"))["offers"]
        assert await refused(client.call_tool("request_inputs", {"kinds": ["roots"]}))
    assert offers == ["elicitation", "sampling"]
    assert not asked


def test_roots_that_nobody_asked_for_do_not_pass_either(gateway, key):
    params = {
        "name": "request_inputs",
        "arguments": {"kinds": ["roots"]},
        "inputResponses": {"next": ANSWERS["roots"]},
    }
    assert "/srv/notes" in str(
        RawClient(gateway, "modern", "modern", key).result("tools/call", params)
    )
    assert RawClient(gateway, "rootless-modern", "modern", key).result("tools/call", params)[
        "isError"
    ]


async def test_a_client_that_cannot_be_asked_gets_an_error(gateway, key, era, upstream):
    async with sdk_client(gateway, upstream, era, key) as client:
        assert await refused(client.call_tool("request_inputs", {"kinds": ["elicitation"]}))


def test_a_retry_that_lacks_its_answer_is_asked_again(gateway, key):
    client = RawClient(gateway, "legacy", "modern", key)
    params = {"name": "request_inputs", "arguments": {"kinds": ["elicitation"]}}
    first = client.result("tools/call", params)
    second = client.result("tools/call", params | {"requestState": first["requestState"]})
    assert second["inputRequests"] == first["inputRequests"]
    responses = dict.fromkeys(second["inputRequests"], ANSWERS["elicitation"])
    retry = {"requestState": second["requestState"], "inputResponses": responses}
    assert "Ada" in client.result("tools/call", params | retry)["content"][0]["text"]


def test_the_error_that_names_a_url_becomes_an_input_request(gateway, key):
    client = RawClient(gateway, "legacy", "modern", key, {"elicitation": {"url": {}}})
    (request,) = client.call("sign_in")["inputRequests"].values()
    params = {"mode": "url", "message": "Sign in.", "url": "https://example.com/"}
    assert request == {"method": "elicitation/create", "params": params}


def test_a_client_that_only_fills_forms_is_sent_to_no_url(gateway, key):
    answer = RawClient(gateway, "legacy", "modern", key).request("tools/call", {"name": "sign_in"})
    assert answer["error"]["code"] == -32603
    assert answer["error"]["data"]["elicitations"][0]["url"] == "https://example.com/"


def test_a_legacy_client_gets_a_url_with_the_id_that_it_needs(gateway, key):
    client = RawClient(gateway, "modern", "legacy", key, {"elicitation": {"url": {}}})
    with client.stream(client.message("tools/call", {"name": "sign_in"})) as messages:
        request = next(messages)
        client.post({"jsonrpc": "2.0", "id": request["id"], "result": {"action": "accept"}})
        assert next(messages)["result"] == {"content": [{"type": "text", "text": "Signed in."}]}
    assert request["params"]["elicitationId"]


@pytest.mark.parametrize(("era", "code"), [("legacy", -32002), ("modern", -32602)])
def test_a_missing_resource_has_the_code_of_the_clients_era(gateway, key, era, code):
    error = RawClient(gateway, "legacy", era, key).request("resources/read", {"uri": "no://a"})[
        "error"
    ]
    assert error == {"code": code, "message": "No such note.", "data": {"uri": "no://a"}}
