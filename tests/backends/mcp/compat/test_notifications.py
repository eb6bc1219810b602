"""Progress, logging, cancellation and changes, between a client and a server of either era."""

import asyncio
import json
import secrets
from contextlib import contextmanager
from itertools import islice, takewhile

import pytest

from tests.backends.mcp.compat.clients import CALLBACKS, Wire, read, sdk_client, until
from tests.support import MODERN, eventually

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

LISTS = {"toolsListChanged": True, "promptsListChanged": True, "resourcesListChanged": True}
TOOLS_CHANGED = "notifications/tools/list_changed"
UPDATED = "notifications/resources/updated"


@pytest.fixture
def clerk(gateway, key):
    """Another client, which makes things happen and looks at the result."""
    return Wire(gateway, "both", "newer", key)


@pytest.fixture
def uri():
    return f"note://{secrets.token_hex(4)}"


def state_of(clerk):
    return json.loads(clerk.call("look")["content"][0]["text"])


@contextmanager
def listening(client, uris=(), via=None):
    """Open a stream of changes. An older client's subscriptions do not go `via` the replica."""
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
        if era == "older":
            await client.set_logging_level("warning")
        await client.call_tool("work", progress_callback=on_progress)
    assert reports == [(1, 3, "debug"), (2, 3, "warning"), (3, 3, "error")]
    assert logs == ["warning", "error"]


def test_a_newer_client_that_asks_for_nothing_is_told_nothing(gateway, key, upstream):
    client = Wire(gateway, upstream, "newer", key)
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
        return read(await client.call_tool("look"))["waits"][name] == "cancelled"

    async with sdk_client(gateway, upstream, era, key, choose, **callbacks) as client:
        waiting = client.call_tool("wait", {"name": name}, progress_callback=on_progress)
        call = asyncio.create_task(waiting)
        await began.wait()
        assert not await is_cancelled()
        call.cancel()
        await until(is_cancelled)


def test_changes_reach_a_stream_on_another_replica(
    gateway, replica, key, clerk, era, upstream, uri
):
    with listening(Wire(gateway, upstream, era, key), [uri], via=replica) as messages:
        clerk.call("announce", uris=["note://unwanted", uri])
        heard = {message["method"]: message.get("params") for message in islice(messages, 4)}
    assert heard.pop(UPDATED)["uri"] == uri
    assert set(heard) == {
        f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources")
    }


def test_a_newer_client_hears_only_what_it_asked_for(gateway, key, clerk, upstream, uri):
    client = Wire(gateway, upstream, "newer", key)
    wanted = {"notifications": {"resourceSubscriptions": [uri]}}
    tag = {"_meta": {"io.modelcontextprotocol/subscriptionId": "mine"}}
    with client.stream(client.message("subscriptions/listen", wanted, id="mine")) as messages:
        assert next(messages)["params"] == wanted | tag
        clerk.call("announce", uris=[uri])
        assert next(messages)["params"] == {"uri": uri} | tag
    eventually(lambda: uri not in state_of(clerk)["subscribed"])


def test_unsubscribing_on_another_replica_ends_the_updates(
    gateway, replica, key, clerk, upstream, uri
):
    client, last = Wire(gateway, upstream, "older", key), f"{uri}-last"

    def has_ended():
        clerk.call("announce", uris=[uri, last])
        return not list(takewhile(last.__ne__, updates(messages)))

    with listening(client, [uri, last]) as messages:
        assert client.result("resources/unsubscribe", {"uri": uri}, via=replica) == {}
        eventually(has_ended, 5)
    eventually(lambda: uri not in state_of(clerk)["subscribed"], 5)


def test_an_older_clients_subscription_is_renewed_when_the_server_ends_it(gateway, key, clerk, uri):
    with listening(Wire(gateway, "newer", "older", key), [uri]) as messages:
        clerk.call("hang_up")
        for _ in range(30):
            if next(messages)["method"] == UPDATED:
                return
            clerk.call("announce", uris=[uri])
    pytest.fail("no update came")


def test_a_subscription_lasts_as_long_as_its_stream(gateway, replica, key, clerk, uri):
    client, unheard = Wire(gateway, "brief-older", "older", key), f"{uri}-unheard"
    with listening(client, [uri], via=replica) as messages:
        Wire(gateway, "brief-older", "older", key, {}).result(
            "resources/subscribe", {"uri": unheard}
        )
        eventually(lambda: unheard not in state_of(clerk)["subscribed"], 15)
        clerk.call("announce", uris=[uri])
        assert next(updates(messages)) == uri


def test_a_grant_for_some_tools_opens_nothing_else(gateway, clerk, era, upstream, uri):
    client = Wire(gateway, upstream, era, gateway.agent(f"{upstream}/w*").key)
    assert [tool["name"] for tool in client.result("tools/list")["tools"]] == ["work", "wait"]
    assert not {"prompts", "resources"} & set(client.introduction["capabilities"])
    methods = ["prompts/list", "prompts/get", "completion/complete", "resources/list"]
    methods += ["resources/templates/list", "resources/read"]
    methods += ["resources/subscribe"] if era == "older" else []
    for method in methods:
        assert client.ask(method, {"name": "greeting", "uri": uri})["error"]["code"] == -32001
    with listening(client, [uri] if era == "newer" else []) as messages:
        for _ in range(2):
            clerk.call("announce", uris=[uri])
            assert next(messages)["method"] == TOOLS_CHANGED


def test_updates_stop_when_the_grant_is_narrowed(gateway, clerk, uri):
    agent = gateway.agent("older", "older/work")
    client = Wire(gateway, "older", "older", agent.key)
    with listening(client, [uri]) as messages:
        gateway.cli("grant", "remove", agent.name, "older")
        assert list(messages) == []
    with listening(client) as messages:
        for _ in range(3):
            clerk.call("announce", uris=[uri])
            assert next(messages)["method"] == TOOLS_CHANGED


@contextmanager
def every_kind_of_stream(gateway, key, name):
    """An older and a newer client's stream of changes, and of a call that never ends."""
    older, newer = (Wire(gateway, "older", era, key) for era in ("older", "newer"))
    calls = [
        {"name": "wait", "arguments": {"name": f"{name}{n}"}, "_meta": {"progressToken": 1}}
        for n in (1, 2)
    ]
    with (
        listening(older) as session,
        listening(newer) as subscription,
        older.stream(older.message("tools/call", calls[0])) as older_call,
        newer.stream(newer.message("tools/call", calls[1])) as newer_call,
    ):
        yield session, subscription, older_call, newer_call


def test_streams_end_when_their_key_is_revoked(gateway, clerk):
    agent = gateway.agent("older")
    with every_kind_of_stream(gateway, agent.key, agent.name) as (session, subscription, *calls):
        gateway.cli("key", "revoke", agent.key_id)
        clerk.call("announce", uris=[])
        assert list(session) == []
        assert ["result" in message for message in subscription] == [True]
        assert [list(call)[-1]["error"]["code"] for call in calls] == [-32001, -32001]
    eventually(lambda: state_of(clerk)["waits"][f"{agent.name}1"] == "cancelled")
    eventually(lambda: state_of(clerk)["waits"][f"{agent.name}2"] == "cancelled")


def test_streams_end_on_sigterm(gateway, key, uri):
    leaving = gateway.replica()
    older, newer = (Wire(leaving, "both", era, key) for era in ("older", "newer"))
    asking = {"name": "ask_in_turn", "arguments": {"kinds": ["elicitation"]}}
    assert Wire(leaving, "older", "newer", key).result("tools/call", asking)["inputRequests"]
    with older.stream(older.message("tools/call", asking)) as abandoned:
        assert next(abandoned)["method"] == "elicitation/create"
    with listening(older, [uri]) as session, listening(newer, [uri]) as subscription:
        assert leaving.stop(timeout=15) == 0
        assert list(session) == []
        assert [message["result"]["resultType"] for message in subscription] == ["complete"]
    assert "Traceback" not in leaving.output
