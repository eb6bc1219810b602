"""The HTTP+SSE transport, with the stream on one replica and the messages posted to another."""

import asyncio
import base64
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from mcp import Client, types
from mcp.client.sse import sse_client

from gateway.auth.keys import revoke_key
from gateway.server.pending import MAX_RUNNING
from gateway.web.sse_stream import MAX_PENDING
from tests.support import eventually
from tests.support.messages import build_request
from tests.support.sse_client import sse_stream
from tests.support.upstreams import Upstreams
from tests.support.workshop import ONLY_WORKSHOP, message, rows

PING = build_request("ping")[0]
HANG = {"how": "hang"}


@pytest.fixture(scope="module")
def gateway(gateways, tmp_path_factory, node_modules):
    program = node_modules / "@modelcontextprotocol/server-everything/dist/index.js"
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        upstreams.add("remote")
        upstreams.tables["all"] = {"command": "node", "args": [str(program)]}
        config = f"{ONLY_WORKSHOP}body_bytes = 3000000\n{upstreams.config}"
        yield gateways(config, dialect="postgresql")


@pytest.fixture(scope="module")
def other(gateway):
    return gateway.replica()


@pytest.fixture(scope="module")
def proxy(gateway, other):
    """The URL of a proxy that strips /gw, and sends GETs to one replica and POSTs to the other."""

    def copy(source, target):
        with suppress(OSError):
            while chunk := source.recv(65536):
                target.sendall(chunk.replace(b" /gw/", b" /"))
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def relay(client):
        chosen = gateway if client.recv(1, socket.MSG_PEEK) == b"G" else other
        with client, socket.create_connection(("127.0.0.1", urlsplit(chosen.url).port)) as server:
            threading.Thread(target=copy, args=(server, client), daemon=True).start()
            copy(client, server)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/gw"
        listener.shutdown(socket.SHUT_RDWR)


def connect(url, agent, **options):
    return Client(sse_client(url, {"Authorization": f"Bearer {agent.key}"}), **options)


def blocking_call(id=1):
    call = message("block", id=id)
    call["params"]["_meta"] = {"progressToken": id}
    return call


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_python_client_calls_with_progress(gateway, proxy, mode):
    agent, reports = gateway.agent("vault"), []

    async def on_progress(done, *_):
        reports.append(done)

    async with connect(f"{proxy}/sse", agent, mode=mode) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        result = await client.call_tool("vault__count", {"to": 2}, progress_callback=on_progress)
    assert {"vault__echo", "workshop__echo"} <= names
    assert (result.structured_content["result"], reports) == (2, [1, 2])
    [row] = rows(gateway, agent=agent.name)
    assert (row["entrance"], row["tool"], row["address"]) == ("sse", "count", "127.0.0.1")


async def test_the_python_client_answers_an_elicitation(gateway, proxy):
    async def on_elicitation(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    url, agent = f"{proxy}/mcp/all/sse", gateway.agent("all")
    async with connect(url, agent, mode="legacy", elicitation_callback=on_elicitation) as client:
        answered = await client.call_tool("trigger-elicitation-request")
    assert "Ada" in answered.content[1].text


async def test_the_python_client_hears_of_a_list_change(gateway, proxy):
    changed = asyncio.Event()

    async def on_message(received):
        if isinstance(received, types.ToolListChangedNotification):
            changed.set()

    url, agent = f"{proxy}/mcp/remote/sse/", gateway.agent("remote")
    async with connect(url, agent, mode="legacy", message_handler=on_message) as client:
        await client.call_tool("act", {"notify": [{"method": "notifications/tools/list_changed"}]})
        await asyncio.wait_for(changed.wait(), 30)


@pytest.mark.parametrize("package", ["sdk", "client"])
def test_the_typescript_client_with_an_option(gateway, proxy, typescript_client, package):
    steps = [
        ["callTool", {"name": "echo", "arguments": {"text": "ação"}}],
        ["callTool", {"name": "greet", "arguments": {}}],
    ]
    url, key = f"{proxy}/mcp/vault/sse?refusals=result", gateway.agent("vault/echo").key
    echoed, refused = typescript_client(url, steps, key, package, "legacy")
    assert echoed["structuredContent"]["result"] == "ação"
    assert refused["isError"]


def test_opening_needs_a_grant_and_a_get(gateway):
    for path, key, status in [
        ("/mcp/vault/sse", None, 401),
        ("/mcp/vault/sse", gateway.agent("remote").key, 403),
        ("/mcp/nowhere/sse", None, 404),
        ("/sse?wait=soon", None, 400),
    ]:
        with sse_stream(gateway, path, key) as stream:
            assert stream.status == status
    assert gateway.http.post("/sse", json=PING).status_code == 405
    assert gateway.http.head("/sse").status_code == 405


def test_the_message_url_works_only_for_its_owner(gateway, other):
    owner, stranger = gateway.agent("vault"), gateway.agent("vault")
    with sse_stream(gateway, "/sse", owner.key) as stream:
        for via in (gateway, other):
            for headers in ({}, {"X-Agent-Key": stranger.key}):
                assert stream.post(PING | {"id": "foreign"}, via, headers).status_code == 404
        assert stream.ask(PING, other)["id"] == 1
        stream.url = stream.url.replace("/sse", "/mcp/vault/sse", 1)
        assert stream.post(PING).status_code == 404


def test_large_bodies_have_the_usual_limit_and_leave_nothing_behind(gateway, other):
    text = "ã" * 200_000
    with sse_stream(gateway, "/mcp/workshop/sse") as stream:
        for via in (gateway, other):
            answer = stream.ask(message("echo", {"text": text * 3}), via)
            assert answer["result"]["structuredContent"]["result"] == text * 3
            assert stream.post(message("echo", {"text": text * 8}), via).status_code == 413
    assert gateway.sql("SELECT id FROM gateway_mail") == []


def test_a_message_for_an_ended_stream_is_unreadable_and_then_withdrawn(gateway, other):
    agent = gateway.agent("vault")
    with sse_stream(gateway, "/mcp/vault/sse", agent.key) as stream:
        assert "progress" in stream.ask(blocking_call())["method"]
    assert eventually(lambda: rows(gateway, agent=agent.name))[0]["outcome"] == "cancelled"
    with ThreadPoolExecutor() as pool:
        posted = pool.submit(stream.post, message("echo", {"text": "hunter2" * 100_000}), other)
        [row] = eventually(lambda: gateway.sql("SELECT * FROM gateway_mail"))
        assert posted.result().status_code == 404
    piece = base64.b64decode(json.loads(row["message"])["piece"])
    assert len(piece) < 20_000
    assert b"hunter2" not in piece
    assert agent.key not in str(row)
    assert gateway.sql("SELECT id FROM gateway_mail") == []


def test_a_full_stream_refuses_requests_but_takes_a_cancellation(gateway, other):
    agent = gateway.agent("vault")
    with sse_stream(gateway, "/mcp/vault/sse", agent.key) as stream:
        for number in range(MAX_PENDING):
            request = message("misbehave", HANG, id=number)
            request = PING | {"id": number} if number == MAX_RUNNING else request
            assert stream.post(request).status_code == 202
        refused = stream.post(PING, other)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        cancellation = build_request("notifications/cancelled", {"requestId": 0}, id=None)[0]
        assert stream.ask(cancellation, other)["id"] == MAX_RUNNING
        outcomes = {row["outcome"] for row in rows(gateway, agent=agent.name)}
        assert outcomes == {"rate_limited", "cancelled"}


def test_a_revocation_ends_the_stream(gateway, other):
    agent = gateway.agent("vault")
    with sse_stream(gateway, "/sse", agent.key) as stream:
        gateway.with_database(lambda database: revoke_key(database, agent.key_id, actor="test"))
        assert stream.receive() is None
        assert stream.post(PING, other).status_code == 401


def test_a_shutdown_answers_calls_and_ends_the_stream_on_sqlite(new_gateway, tmp_path):
    with Upstreams(tmp_path) as upstreams:
        upstreams.add("remote", public=True)
        gateway = new_gateway(ONLY_WORKSHOP + upstreams.config)
        call = message("act", {"progress": ["begun"], "wait_for": str(tmp_path / "go")})
        call["params"]["_meta"] = {"progressToken": 1}
        with sse_stream(gateway, "/mcp/remote/sse") as busy, sse_stream(gateway, "/sse") as idle:
            assert busy.ask(call, gateway.replica())["params"]["message"] == "begun"
            gateway.process.terminate()
            assert idle.receive() is None
            (tmp_path / "go").touch()
            assert busy.receive()["result"]["structuredContent"]["calls"] == 1
            assert busy.receive() is None
        gateway.process.wait(30)
    assert "Traceback" not in gateway.output
