"""Progress, logging, cancellation and changes, between a client and a server of either era."""

import asyncio
import json
import secrets
from contextlib import contextmanager
from itertools import islice, takewhile

import pytest

from tests.backends.mcp.compat.clients import CALLBACKS, RawClient, read, sdk_client, until
from tests.support import MODERN, eventually

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

LISTS = {"toolsListChanged": True, "promptsListChanged": True, "resourcesListChanged": True}
TOOLS_CHANGED = "notifications/tools/list_changed"
UPDATED = "notifications/resources/updated"


@pytest.fixture
def control(gateway, key):
    """Return a second client, which triggers changes and reads the upstream's state."""
    return RawClient(gateway, "both", "modern", key)


@pytest.fixture
def uri():
    return f"note://{secrets.token_hex(4)}"


def state_of(control):
    return json.loads(control.call("get_state")["content"][0]["text"])


@contextmanager
def listening(client, uris=(), via=None):
    """Open a stream of changes. A legacy client's subscriptions do not go `via` the replica."""
    if client.revision == MODERN:
        wanted = {"notifications": LISTS | {"resourceSubscriptions": list(uris)}}
        with client.stream(client.message("subscriptions/listen", wanted), via) as messages:
            assert next(messages)["method"] == "notifications/subscriptions/acknowledged"
            yield messages
        return
    with client.stream(via=via) as messages:
        client.result("tools/list", via=via)
        for uri in uris:
            assert client.result("resources/subscribe", {"uri": uri}) == {}
        yield messages


def updates(messages):
    return (message["params"]["uri"] for message in messages if message["method"] == UPDATED)


@pytest.mark.parametrize("callbacks", [{}, CALLBACKS], ids=["plain", "can be asked"])
async def test_progress_and_the_wanted_logs_arrive(gateway, key, era, upstream, callbacks):
    reports, logs = [], []

    async def on_progress(*report):
        reports.append(report)

    async def on_log(params):
        logs.append(params.data)

    options = {"logging_callback": on_log, "log_level": "warning", **callbacks}
    async with sdk_client(gateway, upstream, era, key, **options) as client:
        if era == "legacy":
            await client.set_logging_level("warning")
        await client.call_tool("work", progress_callback=on_progress)
    assert reports == [(1, 3, "debug"), (2, 3, "warning"), (3, 3, "error")]
    assert logs == ["warning", "error"]


def test_a_modern_client_that_asks_for_no_logs_receives_none(gateway, key, upstream):
    client = RawClient(gateway, upstream, "modern", key)
    response = client.post(client.message("tools/call", {"name": "work"}))
    assert response.json()["result"]["content"][0]["text"] == "Done."


@pytest.mark.parametrize("callbacks", [{}, CALLBACKS], ids=["plain", "can be asked"])
async def test_cancellation_reaches_the_server(gateway, replica, key, era, upstream, callbacks):
    name, began = secrets.token_hex(4), asyncio.Event()

    def choose(message):
        return replica if message.get("method") == "notifications/cancelled" else gateway

    async def on_progress(*_):
        began.set()

    async def is_cancelled():
        return read(await client.call_tool("get_state"))["waits"][name] == "cancelled"

    async with sdk_client(gateway, upstream, era, key, choose, **callbacks) as client:
        waiting = client.call_tool("wait", {"name": name}, progress_callback=on_progress)
        call = asyncio.create_task(waiting)
        await began.wait()
        assert not await is_cancelled()
        call.cancel()
        await until(is_cancelled)


def test_changes_reach_a_stream_on_another_replica(
    gateway, replica, key, control, era, upstream, uri
):
    with listening(RawClient(gateway, upstream, era, key), [uri], via=replica) as messages:
        control.call("notify_changes", uris=["note://unwanted", uri])
        received = {message["method"]: message.get("params") for message in islice(messages, 4)}
    assert received.pop(UPDATED)["uri"] == uri
    assert set(received) == {
        f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources")
    }


def test_a_modern_client_receives_only_what_it_subscribed_to(gateway, key, control, upstream, uri):
    client = RawClient(gateway, upstream, "modern", key)
    wanted = {"notifications": {"resourceSubscriptions": [uri]}}
    tag = {"_meta": {"io.modelcontextprotocol/subscriptionId": "mine"}}
    with client.stream(client.message("subscriptions/listen", wanted, id="mine")) as messages:
        assert next(messages)["params"] == wanted | tag
        control.call("notify_changes", uris=[uri])
        assert next(messages)["params"] == {"uri": uri} | tag
    eventually(lambda: uri not in state_of(control)["subscribed"])


def test_unsubscribing_on_another_replica_ends_the_updates(
    gateway, replica, key, control, upstream, uri
):
    client, last = RawClient(gateway, upstream, "legacy", key), f"{uri}-last"

    def has_ended():
        control.call("notify_changes", uris=[uri, last])
        return not list(takewhile(last.__ne__, updates(messages)))

    with listening(client, [uri, last]) as messages:
        assert client.result("resources/unsubscribe", {"uri": uri}, via=replica) == {}
        eventually(has_ended, 5)
    eventually(lambda: uri not in state_of(control)["subscribed"], 5)


def test_a_legacy_clients_subscription_is_renewed_when_the_server_ends_it(
    gateway, key, control, uri
):
    with listening(RawClient(gateway, "modern", "legacy", key), [uri]) as messages:
        control.call("end_subscriptions")
        for _ in range(30):
            if next(messages)["method"] == UPDATED:
                return
            control.call("notify_changes", uris=[uri])
    pytest.fail("no update came")


def test_a_subscription_lasts_as_long_as_its_stream(gateway, replica, key, control, uri):
    client, streamless = RawClient(gateway, "brief-legacy", "legacy", key), f"{uri}-streamless"
    with listening(client, [uri], via=replica) as messages:
        RawClient(gateway, "brief-legacy", "legacy", key, {}).result(
            "resources/subscribe", {"uri": streamless}
        )
        eventually(lambda: streamless not in state_of(control)["subscribed"], 15)
        control.call("notify_changes", uris=[uri])
        assert next(updates(messages)) == uri


def test_a_grant_for_some_tools_opens_nothing_else(gateway, control, era, upstream, uri):
    client = RawClient(gateway, upstream, era, gateway.agent(f"{upstream}/w*").key)
    assert [tool["name"] for tool in client.result("tools/list")["tools"]] == ["work", "wait"]
    assert not {"prompts", "resources"} & set(client.handshake_result["capabilities"])
    methods = ["prompts/list", "prompts/get", "completion/complete", "resources/list"]
    methods += ["resources/templates/list", "resources/read"]
    methods += ["resources/subscribe"] if era == "legacy" else []
    for method in methods:
        assert client.request(method, {"name": "greeting", "uri": uri})["error"]["code"] == -32001
    with listening(client, [uri] if era == "modern" else []) as messages:
        for _ in range(2):
            control.call("notify_changes", uris=[uri])
            assert next(messages)["method"] == TOOLS_CHANGED


def test_updates_stop_when_the_grant_is_narrowed(gateway, control, uri):
    agent = gateway.agent("legacy", "legacy/work")
    client = RawClient(gateway, "legacy", "legacy", agent.key)
    with listening(client, [uri]) as messages:
        gateway.cli("grant", "remove", agent.name, "legacy")
        assert list(messages) == []
    with listening(client) as messages:
        for _ in range(3):
            control.call("notify_changes", uris=[uri])
            assert next(messages)["method"] == TOOLS_CHANGED


@contextmanager
def every_kind_of_stream(gateway, key, name):
    """Open, in each era, a stream of changes and the stream of a call that never ends."""
    legacy, modern = (RawClient(gateway, "legacy", era, key) for era in ("legacy", "modern"))
    calls = [
        {"name": "wait", "arguments": {"name": f"{name}{n}"}, "_meta": {"progressToken": 1}}
        for n in (1, 2)
    ]
    with (
        listening(legacy) as session,
        listening(modern) as subscription,
        legacy.stream(legacy.message("tools/call", calls[0])) as legacy_call,
        modern.stream(modern.message("tools/call", calls[1])) as modern_call,
    ):
        yield session, subscription, legacy_call, modern_call


def test_streams_end_when_their_key_is_revoked(gateway, control):
    agent = gateway.agent("legacy")
    with every_kind_of_stream(gateway, agent.key, agent.name) as (session, subscription, *calls):
        gateway.cli("key", "revoke", agent.key_id)
        control.call("notify_changes", uris=[])
        assert list(session) == []
        assert ["result" in message for message in subscription] == [True]
        assert [list(call)[-1]["error"]["code"] for call in calls] == [-32001, -32001]
    eventually(lambda: state_of(control)["waits"][f"{agent.name}1"] == "cancelled")
    eventually(lambda: state_of(control)["waits"][f"{agent.name}2"] == "cancelled")


def test_streams_end_on_sigterm(gateway, key, uri):
    stopping = gateway.replica()
    legacy, modern = (RawClient(stopping, "both", era, key) for era in ("legacy", "modern"))
    asking = {"name": "request_inputs", "arguments": {"kinds": ["elicitation"]}}
    assert RawClient(stopping, "legacy", "modern", key).result("tools/call", asking)[
        "inputRequests"
    ]
    with legacy.stream(legacy.message("tools/call", asking)) as abandoned:
        assert next(abandoned)["method"] == "elicitation/create"
    with listening(legacy, [uri]) as session, listening(modern, [uri]) as subscription:
        assert stopping.stop(timeout=15) == 0
        assert list(session) == []
        assert [message["result"]["resultType"] for message in subscription] == ["complete"]
    assert "Traceback" not in stopping.output
