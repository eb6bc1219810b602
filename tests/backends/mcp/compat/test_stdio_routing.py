"""Routing on stdio, where calls share one stream and nothing says which a message is for."""

import json
import sys
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import pytest
from mcp import types

from tests.backends.mcp.compat.clients import ANSWERS, RawClient, answering, sdk_client, until
from tests.backends.mcp.compat.reference_servers import node_server, stdio_table
from tests.support import eventually

ELICITING = {"name": "trigger-elicitation-request", "arguments": {}}
FORMS = {"elicitation": {"form": {}}}


def long_call(seconds):
    arguments = {"duration": seconds, "steps": seconds * 10}
    meta = {"progressToken": 1}
    return {"name": "trigger-long-running-operation", "arguments": arguments, "_meta": meta}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: tmp_path_factory.mktemp(name) for name in ("configured", "offered", "later")}


@pytest.fixture(scope="module")
def gateway(gateways, node_modules, folders):
    files = node_server(node_modules, "filesystem", folders["configured"])
    everything = node_server(node_modules, "everything")
    gateway = gateways(
        stdio_table("files", files)
        + stdio_table("rooted", files, roots=True)
        + stdio_table("all", everything)
        + stdio_table("shared", everything, isolation="shared")
        + stdio_table(
            "cancelling", [sys.executable, str(Path(__file__).with_name("cancelling_server.py"))]
        )
    )
    yield gateway
    assert "Traceback" not in gateway.output


def roots(folder):
    return types.ListRootsResult(roots=[types.Root(uri=folder.as_uri())])


async def allowed(client):
    return (await client.call_tool("list_allowed_directories")).content[0].text.splitlines()[1:]


async def test_a_clients_roots_do_not_move_the_filesystem_server(gateway, folders, era):
    (secret := folders["offered"] / "secret.txt").write_text("hidden")
    asked = []

    async def on_roots(context):
        asked.append(context)
        return roots(folders["offered"])

    key = gateway.agent("files").key
    async with sdk_client(gateway, "files", era, key, list_roots_callback=on_roots) as client:
        assert await allowed(client) == [str(folders["configured"])]
        if era == "legacy":
            await client.session.send_notification(types.RootsListChangedNotification())
        denied = await client.call_tool("read_text_file", {"path": str(secret)})
    assert "Access denied" in denied.content[0].text
    assert not asked


async def test_with_roots_on_a_clients_roots_move_the_filesystem_server(gateway, folders, era):
    """The server asks just once, as its session begins, which is outside any call."""
    key, on_roots = gateway.agent("rooted").key, answering(roots(folders["offered"]))

    async def has_moved():
        return await allowed(client) == [str(folders["offered"])]

    async with sdk_client(gateway, "rooted", era, key, list_roots_callback=on_roots) as client:
        await client.list_tools()
        await until(has_moved)


def test_a_legacy_client_with_no_stream_is_asked_for_its_new_roots(gateway, folders):
    capabilities = {"roots": {"listChanged": True}}
    client = RawClient(gateway, "rooted", "legacy", gateway.agent("rooted").key, capabilities)

    def is_allowed(folder):
        with client.stream(client.message("tools/call", {"name": "list_allowed_directories"})) as s:
            while "method" in (message := next(s)):
                result = {"roots": [{"uri": folder.as_uri()}]}
                client.post({"jsonrpc": "2.0", "id": message["id"], "result": result})
        return str(folder) in message["result"]["content"][0]["text"]

    eventually(lambda: is_allowed(folders["offered"]), 10)
    client.post(client.message("notifications/roots/list_changed", id=None))
    eventually(lambda: is_allowed(folders["later"]), 10)


def test_a_request_that_could_be_for_two_clients_goes_to_neither(gateway, era):
    key = gateway.agent("all").key
    busy, asking = (RawClient(gateway, "all", era, key, FORMS) for _ in range(2))
    with busy.stream(busy.message("tools/call", long_call(2))) as bystander:
        next(bystander)
        refused = asking.result("tools/call", ELICITING)
        *received, last = bystander
    assert "cannot tell which client" in refused["content"][0]["text"]
    assert "completed" in last["result"]["content"][0]["text"]
    assert not [message for message in received if "id" in message]


def test_two_calls_of_one_session_are_one_client(gateway):
    client = RawClient(gateway, "all", "legacy", gateway.agent("all").key, FORMS)
    with ExitStack() as streams:
        calls, requests = [], []
        for number in (1, 2):
            message = client.message("tools/call", ELICITING, id=number)
            calls.append(streams.enter_context(client.stream(message)))
            requests.append(next(message for message in calls[-1] if "id" in message))
        for request in requests:
            client.post({"jsonrpc": "2.0", "id": request["id"], "result": ANSWERS["elicitation"]})
        assert ["Ada" in json.dumps(list(call)) for call in calls] == [True, True]


def test_a_task_on_a_shared_server_is_visible_to_its_agent_only(gateway):
    owner, other = (
        RawClient(gateway, "shared", "legacy", gateway.agent("shared").key, FORMS) for _ in range(2)
    )
    arguments = {"topic": "secrets", "ambiguous": True}
    research = {"name": "simulate-research-query", "arguments": arguments, "task": {}}
    task = {"taskId": owner.result("tools/call", research)["task"]["taskId"]}
    with other.stream(other.message("tools/call", long_call(3))) as messages:
        received = [m.get("method") for m in takewhile(lambda m: "result" not in m, messages)]
    assert set(received) == {"notifications/progress"}
    assert other.request("tasks/result", task)["error"]["code"] == -32602
    with owner.stream(owner.message("tasks/result", task)) as messages:
        request = next(message for message in messages if "id" in message)
        answer = {"action": "accept", "content": {"interpretation": "technical"}}
        owner.post({"jsonrpc": "2.0", "id": request["id"], "result": answer})
        assert "secrets (technical)" in list(messages)[-1]["result"]["content"][0]["text"]


def test_a_subscription_that_the_server_cancels_ends_for_the_client(gateway):
    client = RawClient(gateway, "cancelling", "modern", gateway.agent("cancelling").key)
    assert client.result("subscriptions/listen", {"notifications": {}})["resultType"] == "complete"
