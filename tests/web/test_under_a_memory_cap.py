"""Floods and endless input, against one gateway that may not grow, while an agent is served."""

import json
import select
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from gateway.auth.tokens import AGENT_KEY_PREFIX, new_token
from tests.support import MODERN, UNLIMITED, eventually
from tests.support.unread import BULK, SlowClients, has_answer
from tests.support.workshop import WORKSHOP, message, post_call

HEADROOM_BYTES = 768 * 1024 * 1024  # beyond what the gateway has once it serves
LARGE_TEXT = b"x" * 30_000_000
ENDLESS = {
    "one_line": ("text/event-stream", b"x" * 65536),
    "one_event": ("text/event-stream", b"data: " + b"x" * 65536 + b"\n"),
    "one_body": ("application/json", b" " * 65536),
    "comments": ("text/event-stream", b": still here\n\n" * 100),
    "logs": (
        "text/event-stream",
        b'data: {"jsonrpc":"2.0","method":"notifications/message","params":{}}\n\n' * 100,
    ),
}


class EndlessUpstream(BaseHTTPRequestHandler):
    """Each of its tools answers for as long as anyone reads, except `large`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kind, chunk = ENDLESS.get(request["params"].get("name"), ("application/json", None))
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        with suppress(OSError):
            if request["params"].get("name") == "large":
                self.wfile.write(b'{"jsonrpc":"2.0","id":%d,"result":{"text":"' % request["id"])
                self.wfile.write(LARGE_TEXT)
                self.wfile.write(b'"}}')
                return
            while chunk:
                self.wfile.write(chunk)
            names = *ENDLESS, "large"
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
            result = {"supportedVersions": [MODERN], "capabilities": {}, "tools": tools}
            answer = {"jsonrpc": "2.0", "id": request["id"], "result": result}
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture(scope="module")
def gateway(gateways):
    with Server(("127.0.0.1", 0), EndlessUpstream) as upstream:
        threading.Thread(target=upstream.serve_forever, args=[0.02], daemon=True).start()
        table = (
            f'[upstreams.endless]\nurl = "http://127.0.0.1:{upstream.server_port}/mcp"\n'
            "timeout = 3\nmax_answer_bytes = 4_000_000\n"
            f'[upstreams.large]\nurl = "http://127.0.0.1:{upstream.server_port}/mcp"\n'
        )
        gateway = gateways(UNLIMITED + WORKSHOP + "\n" + BULK + table)
        if sys.platform == "linux":
            process = psutil.Process(gateway.pid)
            process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + HEADROOM_BYTES,) * 2)
        yield gateway
        assert "MemoryError" not in gateway.output
        upstream.shutdown()


@pytest.fixture(scope="module")
def key(gateway):
    return gateway.agent("workshop", "endless").key


def while_serving(gateway, key, work, inputs, threads):
    """Return the results of the work, and check that small calls succeed meanwhile."""
    gateway.call("workshop", "echo", {"text": "hi"}, key=key)
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(work, one) for one in inputs]
        for future in futures:
            assert "isError" not in gateway.call("workshop", "echo", {"text": "hi"}, key=key)
            future.result()
    return [future.result() for future in futures]


def test_an_upstream_that_streams_for_ever_fails_its_own_call(gateway, key):
    def call(tool):
        return gateway.call("endless", tool, key=key, revision=MODERN)["_meta"]["gateway/error"]

    codes = while_serving(gateway, key, call, ENDLESS, len(ENDLESS))
    assert set(codes[:3]) <= {"tool_unavailable", "timeout"}
    assert codes[3:] == ["timeout", "timeout"]


def test_unread_results_of_a_python_tool_are_dropped_beyond_the_agents_share(gateway, key):
    with SlowClients(gateway.http.base_url.port, gateway.agent("bulk").key) as clients:
        unread = [clients.call("bulk", "fill", {"size": 15_000_000}) for _ in range(40)]
        responses = while_serving(gateway, key, lambda one: one.getresponse(), unread, 1)
        dropped = [one.read() for one in responses if one.length < 30_000_000]
    assert len(dropped) == 36
    assert all(b"limits.answer_bytes_in_flight" in text for text in dropped)


def test_unread_answers_of_an_upstream_wait_there(gateway):
    other = gateway.agent("large").key
    with SlowClients(gateway.http.base_url.port, gateway.agent("large").key) as clients:
        unread = [clients.call("large", "large", {}, revision=MODERN) for _ in range(40)]
        eventually(lambda: sum(map(has_answer, unread)) >= 4, 30)
        result = gateway.call("large", "large", key=other, revision=MODERN)
        assert len(result["text"]) == len(LARGE_TEXT)
        assert sum(map(has_answer, unread)) == 4


def test_bodies_that_are_too_large_or_too_many_values_are_refused(gateway, key):
    def post(body):
        headers = {"X-Agent-Key": key}
        return gateway.http.post("/mcp/workshop", content=body, headers=headers).status_code

    too_many_values = b"[" + b"[]," * 5_000_000 + b"[]]"
    too_large = b" " * 17_000_000
    assert set(while_serving(gateway, key, post, [too_many_values, too_large] * 12, 12)) == {413}


def test_many_large_bodies_at_once_are_all_served(gateway, key):
    def echo(letter):
        result = gateway.call("workshop", "echo", {"text": letter * 10_000_000}, key=key)
        return result["content"][0]["text"] == letter * 10_000_000

    assert all(while_serving(gateway, key, echo, "abcdefghijklmnop", 16))


def test_endless_bodies_are_refused_beside_senders_that_stall(gateway, key):
    head = b"POST /mcp/workshop HTTP/1.1\r\nX-Agent-Key: %b\r\n" % key.encode()
    address = "127.0.0.1", gateway.http.base_url.port

    def send_until_answered(_):
        with socket.create_connection(address, 60) as connection:
            connection.sendall(head + b"Transfer-Encoding: chunked\r\n\r\n")
            while not select.select([connection], [], [], 0)[0]:
                connection.sendall(b"10000\r\n%b\r\n" % (b" " * 0x10000))
            return connection.recv(12)

    with ExitStack() as stalled:
        for _ in range(200):
            connection = stalled.enter_context(socket.create_connection(address))
            connection.sendall(head + b"Content-Length: 16000000\r\n\r\n" + b" " * 30_000)
        answers = while_serving(gateway, key, send_until_answered, range(12), 12)
    assert set(answers) == {b"HTTP/1.1 413"}


def test_json_that_cannot_be_passed_on_is_refused(gateway, key):
    def post(value):
        body = json.dumps(message("echo", {"text": "@"})).encode().replace(b'"@"', value)
        headers = {"X-Agent-Key": key}
        return gateway.http.post("/mcp/workshop", content=body, headers=headers).status_code

    values = [
        *(b"[" * 200 + b"]" * 200, b"[" * 5_000_000, b"9" * 5_000_000, b"0." + b"9" * 5_000_000),
        *(b"1e999999999", b'"\0"', b'"%b\xff"' % (b"a" * 5_000_000)),
    ]
    assert set(while_serving(gateway, key, post, values * 4, 14)) == {400}


def test_a_flood_of_well_formed_wrong_keys_stops_costing_queries(gateway, key):
    def post_ten(_):
        wrong = (new_token(AGENT_KEY_PREFIX) for _ in range(10))
        return {post_call(gateway, "workshop", "echo", {}, key=one).status_code for one in wrong}

    assert set().union(*while_serving(gateway, key, post_ten, range(32), 16)) == {401, 429}
