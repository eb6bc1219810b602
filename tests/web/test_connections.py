"""Connections that never make a request, never end one, or never read their response."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import psutil
import pytest

from tests.support import UNLIMITED, eventually
from tests.support.system import kill_group
from tests.support.workshop import WORKSHOP, message

HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
CHUNKED = b"POST /mcp/%s HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module")
def short_timeout(gateways):
    """Yield the port and the process of a gateway whose keep-alive timeout is one second."""
    gateway = gateways(UNLIMITED + WORKSHOP, start=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        command = [sys.executable, "-m", "uvicorn", "gateway.asgi:app", "--no-access-log"]
        command += ["--http", "gateway.web.connection:Connection"]
        command += ["--timeout-keep-alive", "1", "--fd", str(listener.fileno())]
        server = subprocess.Popen(
            command, env=gateway.env, pass_fds=[listener.fileno()], start_new_session=True
        )
    try:
        with connect(port) as connection:
            connection.sendall(HEALTH)
            assert read_response(connection)[0] == 200
        yield port, psutil.Process(server.pid)
    finally:
        kill_group(server)


@pytest.fixture(scope="module", autouse=True)
def stalled(workshop):
    """This starts first and is read last, so that its ten seconds pass during the other tests."""
    with connect(workshop.http.base_url.port) as connection:
        connection.sendall(b'POST /mcp/workshop HTTP/1.1\r\nContent-Length: 99\r\n\r\n{"id":7,')
        yield connection


def connect(port):
    return socket.create_connection(("127.0.0.1", port), 60)


def read_response(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


def send_until_closed(port, start, more, pause=0.0, times=400):
    with connect(port) as connection, pytest.raises(ConnectionError):  # noqa: PT012
        connection.sendall(start)
        for _ in range(times):
            connection.sendall(more)
            time.sleep(pause)


@pytest.mark.parametrize(
    ("start", "more"),
    [
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\nA: ", b"a"),
        (b"GET / HTTP/1.1\r\n", b"A: a\r\n"),
        (CHUNKED % b"workshop" + b"0\r\n", b"A: a\r\n"),
        (CHUNKED % b"workshop" + b"1;", b"a"),
        (b"", HEALTH),
        (b"", b"GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n"),
    ],
    ids=["path", "header", "headers", "trailers", "chunk extension", "pipelined", "upgrades"],
)
def test_an_endless_request_is_disconnected(workshop, start, more):
    send_until_closed(workshop.http.base_url.port, start, more * (100_000 // len(more)))
    assert workshop.http.get("/health").status_code == 200


def test_oversized_headers_get_400_with_the_reason(workshop):
    assert workshop.http.get("/health", headers={"A": "a" * 60_000}).status_code == 200
    with connect(workshop.http.base_url.port) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nA: ".ljust(65_537, b"a"))
        assert read_response(connection) == (400, b"The request's headers are larger than 64 KiB.")


def test_a_trickling_request_is_disconnected(short_timeout):
    trickles = [
        (b"GET / HTTP/1.1\r\nA: ", b"a"),
        (HEALTH + b"GET / HTTP/1.1\r\nA: ", b"a"),
        (HEALTH, b"\r\n"),
        (CHUNKED % b"vault", b"1\r\n \r\n"),  # refused, since it has no key
    ]
    with ThreadPoolExecutor(len(trickles)) as threads:
        list(threads.map(lambda one: send_until_closed(short_timeout[0], *one, 0.05), trickles))


def test_a_silent_connection_is_closed(short_timeout):
    with connect(short_timeout[0]) as connection:
        assert connection.recv(1) == b""


def test_a_call_may_outlast_the_idle_time(short_timeout):
    def post(connection, tool):
        body = json.dumps(message(tool)).encode()
        head = b"POST /mcp/workshop HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
        connection.sendall(head + body)

    with connect(short_timeout[0]) as waiting:
        post(waiting, "block")
        send_until_closed(short_timeout[0], b"GET /", b"a", 0.05)  # so that time has passed
        with connect(short_timeout[0]) as other:
            post(other, "release")
            assert b"released" in read_response(waiting)[1]


def test_a_response_that_is_never_read_is_dropped(short_timeout):
    port, server = short_timeout
    body = json.dumps(message("echo", {"text": "x" * 10_000_000})).encode()
    with connect(port) as connection:
        head = b"POST /mcp/workshop HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
        connection.sendall(head + body)
        assert connection.recv(12) == b"HTTP/1.1 200"
        mine = connection.getsockname()
        eventually(lambda: mine not in [held.raddr for held in server.net_connections()])


def test_a_low_limit_on_open_files_is_raised(new_gateway):
    gateway = new_gateway(start=False)
    gateway.command[:0] = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh"]
    port = gateway.start().http.base_url.port
    with ExitStack() as stack:
        for connection in [stack.enter_context(connect(port)) for _ in range(100)]:
            connection.sendall(HEALTH)
            assert read_response(connection)[0] == 200


def test_connections_leave_files_for_the_gateways_own_use(new_gateway):
    gateway = new_gateway(start=False)
    gateway.command[:0] = ["sh", "-c", 'ulimit -n 200 && exec "$@"', "sh"]
    assert gateway.start().http.get("/health").status_code == 200
    with ExitStack() as stack:
        silent = [stack.enter_context(connect(gateway.http.base_url.port)) for _ in range(250)]
        with suppress(ConnectionError):
            assert silent[-1].recv(1) == b""
        assert gateway.http.get("/admin/api/agents").status_code == 401  # it imports the console
        assert "isError" not in gateway.call("events", "list_events")
    assert "only 200 files may be open" in gateway.output


def test_a_stalled_body_gets_408_with_its_id(stalled):
    status, body = read_response(stalled)
    assert (status, json.loads(body)["id"]) == (408, 7)
    assert stalled.recv(1) == b""
