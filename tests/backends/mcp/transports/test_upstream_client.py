"""An upstream's HTTP client, against a server that sends exactly the bytes that a test chooses."""

import asyncio
import gzip
import random
import re
import time
from contextlib import asynccontextmanager, suppress

import pytest

from gateway.backends.mcp.errors import UpstreamError
from gateway.backends.mcp.transports.upstream_client import UpstreamClient
from gateway.config.upstream import UpstreamSection

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
DISCONNECT = object()


def gzip_response(body):
    return OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


class RawServer:
    """A server whose responses are lists of bytes to write and of Events to wait for."""

    def __init__(self, answers):
        self.answers = list(answers)
        self.requests = []  # each as its connection's number, its head and its body
        self.ended = asyncio.Queue()
        self._connections = 0

    async def serve(self, reader, writer):
        self._connections += 1
        number = self._connections
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                length = re.search(r"Content-Length: (\d+)", head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                self.requests.append((number, head, body))
                await self._answer(writer, self.answers.pop(0))
        writer.close()
        self.ended.put_nowait(number)

    async def _answer(self, writer, pieces):
        for piece in pieces:
            if piece is DISCONNECT:
                writer.close()
            elif isinstance(piece, asyncio.Event):
                await piece.wait()
            else:
                writer.write(piece)
                await writer.drain()
                await asyncio.sleep(0)

    @property
    def connections(self):
        return [number for number, _, _ in self.requests]


@asynccontextmanager
async def client_and_server(*answers, login="", host="127.0.0.1", path="/mcp", **keys):
    server = RawServer(answers)
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        client = UpstreamClient(UpstreamSection(url=f"http://{login}{host}:{port}{path}", **keys))
        try:
            yield client, server
        finally:
            await client.close()


async def post(client, headers=None, body=b"{}"):
    response = await client.request("POST", headers or {}, body)
    try:
        return await client.read(response)
    finally:
        response.close()


FRAMINGS = {
    "a length": (HELLO, True),
    "chunks": (CHUNKED + b"2;a=b\r\nhe\r\n3 \r\nllo\r\n0\r\nContent-Encoding: gzip\r\n\r\n", True),
    "gzip": (gzip_response(gzip.compress(b"hello")), True),
    "gzip in members": (gzip_response(b"".join(map(gzip.compress, [b"he", b"", b"llo"]))), True),
    "identity": (HELLO.replace(OK, OK + b"Content-Encoding: Identity\r\n"), True),
    "early hints": (b"HTTP/1.1 103 Hints\r\nContent-Encoding: gzip\r\n\r\n" + HELLO, True),
    "bare line feeds": (HELLO.replace(b"\r", b""), True),
    "connection: close": (HELLO.replace(OK, OK + b"Connection: close\r\n"), False),
    "HTTP/1.0": (HELLO.replace(b"1.1", b"1.0"), False),
}


@pytest.mark.parametrize("bytewise", [False, True])
@pytest.mark.parametrize("framing", FRAMINGS)
async def test_each_framing_is_read_and_its_connection_kept_if_it_may_be(framing, bytewise):
    answer, is_kept = FRAMINGS[framing]
    pieces = [bytes([byte]) for byte in answer] if bytewise else [answer]
    async with client_and_server(pieces, pieces) as (client, server):
        assert [await post(client), await post(client)] == [b"hello", b"hello"]
        assert server.connections == ([1, 1] if is_kept else [1, 2])


async def test_an_answer_with_no_length_ends_with_its_connection():
    async with client_and_server([OK + b"\r\nhel", b"lo", DISCONNECT]) as (client, _):
        assert await post(client) == b"hello"


@pytest.mark.parametrize(
    "answer",
    [HELLO[:-1], CHUNKED + b"5\r\nhello\r\n", CHUNKED + b"zz\r\n", gzip_response(b"not gzip")],
    ids=["short", "no last chunk", "bad chunk", "bad gzip"],
)
@pytest.mark.parametrize("bytewise", [False, True])
async def test_a_damaged_body_never_passes_for_a_whole_one(answer, bytewise):
    pieces = [bytes([byte]) for byte in answer] if bytewise else [answer]
    async with client_and_server([*pieces, DISCONNECT]) as (client, _):
        with pytest.raises(UpstreamError, match="broke the connection"):
            await post(client)


@pytest.mark.parametrize(
    "pieces",
    [
        [DISCONNECT],
        [OK, DISCONNECT],
        [b"SSH-2.0-OpenSSH\r\n"],
        [b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n"],
        [OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"],
        [OK, *[b"A: a\r\n" * 10_000] * 100],
        [b"HTTP/1.1 100 Continue\r\n\r\n" * 2000] * 100,
    ],
    ids=["nothing", "half a head", "not HTTP", "upgrade", "two lengths", "headers", "continues"],
)
async def test_a_request_with_no_valid_response_head_fails_and_is_not_repeated(pieces):
    async with client_and_server([HELLO], pieces, [HELLO]) as (client, server):
        await post(client)
        with pytest.raises(UpstreamError, match="broke the connection"):
            await post(client)
        assert len(server.requests) == 2


@pytest.mark.parametrize("is_late", [False, True])
async def test_an_unsolicited_response_never_reaches_the_next_caller(is_late):
    answered, stray = asyncio.Event(), HELLO.replace(b"hello", b"stray")
    first = [HELLO, answered, stray] if is_late else [HELLO + stray]
    async with client_and_server(first, [HELLO]) as (client, server):
        assert await post(client) == b"hello"
        answered.set()
        assert await server.ended.get() == 1
        assert await post(client) == b"hello"


async def test_a_connection_that_the_server_closed_while_idle_is_not_used():
    async with client_and_server([HELLO, DISCONNECT], [HELLO]) as (client, server):
        await post(client)
        await server.ended.get()
        await asyncio.sleep(0)  # the loop's next poll finds the socket closed
        await asyncio.sleep(0)
        assert await post(client) == b"hello"


async def test_an_idle_connection_is_eventually_closed():
    async with client_and_server([HELLO]) as (client, server):
        await post(client)
        assert await server.ended.get() == 1


@pytest.mark.parametrize(
    ("announced", "connections"),
    [(b"timeout=1", [1, 2]), (b"max=5, Timeout=1", [1, 2]), (b"timeout=9", [1, 1]), (b"x", [1, 1])],
)
async def test_a_connection_is_not_used_close_to_its_announced_end(announced, connections):
    answer = HELLO.replace(OK, OK + b"Keep-Alive: %b\r\n" % announced)
    async with client_and_server([answer], [answer]) as (client, server):
        await post(client)
        await asyncio.sleep(0.55)  # the idle time is what is tested
        assert await post(client) == b"hello"
        assert server.connections == connections


@pytest.mark.parametrize("method", ["GET", "DELETE"])
async def test_an_idempotent_request_is_not_repeated_either(method):
    async with client_and_server([HELLO], [DISCONNECT], [HELLO]) as (client, server):
        await post(client)
        with pytest.raises(UpstreamError, match="broke the connection"):
            await client.request(method, {})
        assert len(server.requests) == 2


async def test_a_cookie_is_not_sent_back():
    cookie = HELLO.replace(OK, OK + b"Set-Cookie: user=first\r\n")
    async with client_and_server([cookie], [HELLO], host="localhost") as (client, server):
        assert [await post(client), await post(client)] == [b"hello", b"hello"]
        assert "cookie" not in server.requests[1][1].lower()


async def test_what_arrived_before_a_disconnection_is_still_read():
    async with client_and_server([CHUNKED + b"5\r\nhello\r\n", DISCONNECT]) as (client, server):
        response = await client.request("GET", {})
        await server.ended.get()
        for _ in range(3):  # the loop's next poll finds the socket closed
            await asyncio.sleep(0)
        assert await response.read_some(100) == b"hello"
        with pytest.raises(ConnectionError):
            await response.read_some(100)


@pytest.mark.parametrize("rest", [b"zz\r\n", b"1;" + b"a" * 500_000], ids=["bad", "endless"])
async def test_a_broken_chunk_fails_a_reader_that_is_waiting(rest):
    is_reading = asyncio.Event()
    async with client_and_server([CHUNKED, is_reading, rest]) as (client, _):
        response = await client.request("GET", {})
        is_reading.set()
        with pytest.raises(UpstreamError, match="broke the connection"):
            await client.read(response)


async def test_closing_the_client_fails_a_reader_that_is_waiting():
    async with client_and_server([CHUNKED]) as (client, _):
        reader = asyncio.create_task(client.read(await client.request("GET", {})))
        await asyncio.sleep(0)
        await client.close()
        with pytest.raises(UpstreamError, match="broke the connection"):
            await reader


async def test_a_cancelled_request_closes_its_connection():
    async with client_and_server([], [HELLO]) as (client, server):
        request = asyncio.create_task(post(client))
        while not server.requests:  # noqa: ASYNC110
            await asyncio.sleep(0)
        request.cancel()
        assert await server.ended.get() == 1
        assert await post(client) == b"hello"


async def test_large_bodies_pass_both_ways_and_leave_the_connection_reusable():
    large = bytes(range(256)) * 20_000
    answer = OK + b"Content-Length: %d\r\n\r\n%b" % (len(large), large)
    async with client_and_server([answer], [HELLO]) as (client, server):
        assert await post(client, body=large) == large == server.requests[0][2]
        assert await post(client) == b"hello"
        assert server.connections == [1, 1]


@pytest.mark.parametrize("answer", [HELLO, gzip_response(gzip.compress(bytes(5_000_000)))], ids=len)
async def test_the_size_limit_counts_decompressed_bytes(answer):
    limit = 4 if answer is HELLO else len(answer)
    async with client_and_server([answer], max_answer_bytes=limit) as (client, _):
        with pytest.raises(UpstreamError, match="max_answer_bytes"):
            await post(client)


async def test_a_large_gzipped_body_is_read_whole():
    large = random.Random(0).randbytes(500_000) + bytes(5_000_000)
    async with client_and_server([gzip_response(gzip.compress(large, 1) * 2)]) as (client, _):
        assert await post(client) == large * 2


async def test_another_compression_is_named_as_the_cause():
    async with client_and_server([gzip_response(b"x").replace(b"gzip", b"br")]) as (client, _):
        with pytest.raises(UpstreamError, match="other than gzip"):
            await post(client)


def tiny_chunks():
    return CHUNKED + b"1\r\n \r\n" * 80_000 + b"0\r\n\r\n"


def empty_gzip_blocks():
    nothing = gzip.compress(b"")
    return gzip_response(nothing[:10] + b"\0\0\0\xff\xff" * 8_000_000 + nothing[10:])


@pytest.mark.parametrize("flood", [tiny_chunks, empty_gzip_blocks])
async def test_a_flood_with_little_content_is_throttled(flood):
    async with client_and_server([flood()]) as (client, _):
        began = time.monotonic()
        assert not (await post(client)).strip()
        assert time.monotonic() - began > 0.8  # the minimum that the throttle allows


async def test_an_operator_may_ask_for_a_connection_to_each_request():
    async with client_and_server([HELLO], [HELLO], headers={"Connection": "Close"}) as (
        client,
        server,
    ):
        assert [await post(client), await post(client)] == [b"hello", b"hello"]
        assert server.connections == [1, 2]


async def test_the_request_line_and_headers():
    headers = {"X-Key": "configured", "accept": "overruled", "Content-Length": "99"}
    headers["accept-encoding"] = "br"
    place = {"login": "me:p%40ss@", "path": "/a b?q=1#part"}
    async with client_and_server([HELLO], headers=headers, **place) as (client, server):
        await post(client, {"Accept": "ours", "Content-Type": "a/b"})
        first, host, agent, *rest = server.requests[0][1].split("\r\n")
    assert (first, host) == ("POST /a%20b?q=1 HTTP/1.1", f"Host: 127.0.0.1:{client.url.port}")
    assert agent.startswith("User-Agent: mcp-category-gateway/")
    assert rest == [
        *("Accept-Encoding: gzip", "X-Key: configured", "Authorization: Basic bWU6cEBzcw=="),
        *("Accept: ours", "Content-Type: a/b", "Content-Length: 2", "", ""),
    ]


@pytest.mark.parametrize("value", ["a\r\nB: b", "a\nb", "a\rb", "a\0b", "a\ud800"])
async def test_a_header_cannot_become_two(value):
    async with client_and_server() as (client, server):
        with pytest.raises(UpstreamError, match="not valid"):
            await post(client, {"A": value})
        assert not server.requests
