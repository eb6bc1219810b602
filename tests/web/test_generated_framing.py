"""Generated HTTP/1.1 traffic over real sockets, with h11 as the independent parser of both sides.

The server shares the client's event loop, so it reads each piece before the next is sent and the
kernel cannot join them. Its app reports each request exactly as the connection delivered it.
"""

import asyncio
import json
import socket
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import h11
import pytest
import uvicorn
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.web.asgi_request import WHOLE_BODY
from gateway.web.connection import Connection

TIMEOUT = 5
EARLY = b"/early"  # answered without reading the body, as a refusal is
LAST = b"GET /last HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
SMUGGLED = b"GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n"
ONE_CHUNK = b"1\r\na\r\n0\r\n\r\n"


def describe(method, target, version, headers, body):
    """Allow for two differences: h11 lowercases the coding, and we drop a declined Upgrade."""
    fields = [
        [name.hex(), (value.lower() if name == b"transfer-encoding" else value).hex()]
        for name, value in headers
        if name != b"upgrade"
    ]
    return [method, target.decode(), version, fields, "" if target == EARLY else body.hex()]


async def run_until(condition):
    while not condition():  # noqa: ASYNC110 - uvicorn has no event for these
        await asyncio.sleep(0)


class Server:
    """Runs the connection class in uvicorn, and records the requests that reach the app whole."""

    def __init__(self, listener):
        self.address = listener.getsockname()
        self.received = []
        self.config = uvicorn.Config(
            self.app, http=Connection, interface="asgi3", lifespan="off", log_config=None
        )
        self.uvicorn = uvicorn.Server(self.config)
        self.state = self.uvicorn.server_state

    async def app(self, scope, receive, send):
        body, more_body = b"", scope["raw_path"] != EARLY
        while more_body:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body, more_body = body + message["body"], message["more_body"]
        assert scope["raw_path"] == EARLY or scope.get(WHOLE_BODY, body) == body
        target = scope["raw_path"] + (b"?" + scope["query_string"]).rstrip(b"?")
        request = describe(scope["method"], target, scope["http_version"], scope["headers"], body)
        self.received.append(request)
        report = json.dumps(request).encode()
        is_streamed = scope["path"] == "/stream"
        headers = [] if is_streamed else [(b"content-length", b"%d" % len(report))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for piece in (report[:20], b"") if is_streamed else ():
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)
        await send({"type": "http.response.body", "body": report[20:] if is_streamed else report})

    async def exchange(self, pieces):
        """Send the pieces, and return all that comes back before the connection closes.

        A piece of None waits for the server to send something.
        """
        self.received.clear()
        loop, reply = asyncio.get_running_loop(), bytearray()
        with socket.create_connection(self.address) as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.setblocking(False)
            async with asyncio.timeout(TIMEOUT):
                await run_until(lambda: self.state.connections)
                with suppress(ConnectionError):  # the server may close before all is sent
                    for piece in pieces:
                        if piece is None:
                            reply += await loop.sock_recv(client, 2**16)
                            continue
                        with suppress(BlockingIOError):
                            reply += client.recv(2**16)
                        await loop.sock_sendall(client, piece)
                        await asyncio.sleep(0)
                with suppress(ConnectionError):
                    while data := await loop.sock_recv(client, 2**16):
                        reply += data
                client.close()
                await run_until(lambda: not self.state.connections and not self.state.tasks)
        return bytes(reply)


@pytest.fixture(scope="module")
def exchange():
    """Yield a function from pieces to the app's requests and the bytes that came back."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(listener)
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            server.uvicorn.capture_signals = suppress  # leave pytest's signal handlers alone
            serving = runner.get_loop().create_task(server.uvicorn.serve([listener]))
            yield lambda pieces: (server.received, runner.run(server.exchange(pieces)))
            server.uvicorn.should_exit = True
            runner.get_loop().run_until_complete(serving)


def parse_requests(stream):
    """Return the requests that an h11 server would serve before it closes the connection."""
    parser, requests = h11.Connection(h11.SERVER, max_incomplete_event_size=2**16), []
    parser.receive_data(stream)
    while isinstance(head := parser.next_event(), h11.Request):
        body = b"".join(event.data for event in iter_data(parser))
        method, version = head.method.decode(), head.http_version.decode()
        requests.append(describe(method, head.target, version, head.headers, body))
        parser.send(h11.Response(status_code=204, headers=[]))
        parser.send(h11.EndOfMessage())
        if parser.our_state is h11.MUST_CLOSE:
            break
        parser.start_next_cycle()
    return requests


def iter_data(parser):
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        assert isinstance(event, h11.Data), event
        yield event


def check_responses(reply, requests):
    """Check that each request has its own response, in order, and return the bytes left over."""
    for request in requests:
        method, _, version, *_ = request
        parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method=method, target="/", headers=[("Host", "a")]))
        parser.send(h11.EndOfMessage())
        parser.receive_data(reply)
        parser.receive_data(b"")
        if isinstance(head := parser.next_event(), h11.InformationalResponse):
            assert (head.status_code, version) == (100, "1.1")
            head = parser.next_event()
        assert head.status_code == 200
        assert version == "1.1" or b"transfer-encoding" not in dict(head.headers)
        body = b"".join(event.data for event in iter_data(parser))
        assert body == (b"" if method == "HEAD" else json.dumps(request).encode())
        reply = parser.trailing_data[0]
    return reply


def check_served(exchange, pieces, expected):
    received, reply = exchange(pieces)
    assert received == expected
    assert check_responses(reply, expected) == b""


@dataclass
class Request:
    method: bytes
    target: bytes
    version: bytes
    headers: list[bytes]
    body: bytes  # as it is sent, with any chunk framing

    @property
    def head(self):
        line = b"%b %b HTTP/%b\r\n" % (self.method, self.target, self.version)
        return line + b"Host: a\r\n" + b"".join(self.headers) + b"\r\n"

    def __bytes__(self):
        return self.head + self.body


def header(name, values):
    names = st.sampled_from([name, name.lower(), name.upper()])
    spaces = st.sampled_from([b" ", b"", b"  "])
    return st.tuples(names, spaces, values, spaces).map(lambda parts: b"%b:%b%b%b\r\n" % parts)


# Bodies hold what would look like framing to a parser that had lost its place.
payloads = st.lists(
    st.sampled_from([b"\r\n", b"0\r\n\r\n", SMUGGLED]) | st.binary(min_size=1, max_size=20),
    max_size=3,
)
other_headers = header(b"X-Any", st.sampled_from([b"", b"a", b"a:\tb c", b"\xe9", b"chunked"]))
trailers = st.lists(other_headers | st.just(b"X-Agent-Key: trailer\r\n"), max_size=2)
extensions = st.sampled_from([b"", b";a", b";a=b;c", b';a="b;\\" c"'])
OPTIONS = [
    b"Expect: 100-continue\r\n",
    b"Connection: keep-alive\r\n",
    b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n",
    b"Upgrade: websocket\r\nConnection: upgrade\r\n",
]


@st.composite
def requests(draw, version=b"1.1", options=OPTIONS, framings=("length", "chunked", "none")):
    headers = draw(st.lists(other_headers | st.sampled_from(options), max_size=3, unique=True))
    framing, pieces, body = draw(st.sampled_from(framings)), draw(payloads), b""
    if framing == "length":
        body = b"".join(pieces)
        length = draw(st.sampled_from([b"%d", b"%04d"])) % len(body)
        headers.append(draw(header(b"Content-Length", st.just(length))))
    elif framing == "chunked":
        headers.append(
            draw(header(b"Transfer-Encoding", st.sampled_from([b"chunked", b"Chunked"])))
        )
        for piece in pieces:
            size = draw(st.sampled_from([b"%x", b"%03X"])) % len(piece)
            body += b"%b%b\r\n%b\r\n" % (size, draw(extensions), piece)
        body += b"0%b\r\n%b\r\n" % (draw(extensions), b"".join(draw(trailers)))
    method = draw(st.sampled_from([b"POST", b"GET", b"HEAD", b"DELETE"]))
    target = draw(st.sampled_from([b"/", b"/stream", b"/a%20b?c=d?e"]))
    return Request(method, target, version, draw(st.permutations(headers)), body)


def with_header(line):
    return lambda request: replace(request, headers=[*request.headers, line])


pipelines = st.lists(requests(), max_size=3).map(lambda some: b"".join(map(bytes, some)))
last_requests = st.one_of(
    requests().map(with_header(b"Connection: close\r\n")),
    requests(version=b"1.0", framings=("length", "none")),
)
cuts = st.lists(st.floats(0, 1), min_size=1, max_size=8)


def ways_to_split(stream, fractions):
    edges = sorted({0, len(stream), *(int(len(stream) * fraction) for fraction in fractions)})
    yield [stream]
    yield [stream[start:end] for start, end in pairwise(edges)]
    yield [bytes([byte]) for byte in stream]


@settings(max_examples=200)
@given(pipelines, last_requests, st.sampled_from([b"", SMUGGLED]) | st.binary(max_size=9), cuts)
def test_valid_requests_are_parsed_as_h11_parses_them(exchange, first, last, trailing, fractions):
    stream = first + bytes(last) + trailing
    expected = parse_requests(stream)
    for pieces in ways_to_split(stream, fractions):
        check_served(exchange, pieces, expected)


@settings(max_examples=40)
@given(requests(options=OPTIONS[1:]), pipelines, cuts)
def test_an_unread_body_is_skipped_exactly(exchange, request, others, fractions):
    stream = bytes(replace(request, target=EARLY)) + others + LAST
    for pieces in ways_to_split(stream, fractions):
        check_served(exchange, pieces, parse_requests(stream))


@settings(max_examples=30)
@given(requests(options=OPTIONS[1:], framings=("length", "chunked")).filter(lambda r: r.body))
def test_a_client_that_waits_for_100_continue_gets_it(exchange, request):
    request = with_header(b"Expect: 100-continue\r\n")(request)
    expected = parse_requests(bytes(request) + LAST)
    received, reply = exchange([request.head, None, request.body + LAST])
    assert reply.startswith(b"HTTP/1.1 100 ")
    assert received == expected
    assert check_responses(reply, expected) == b""


@settings(max_examples=10)
@given(st.lists(st.integers(60_000, 300_000), min_size=1, max_size=2), pipelines, cuts)
def test_bodies_larger_than_the_read_buffer_arrive_whole(exchange, sizes, others, fractions):
    # HEAD, so that no large response can block this client, which sends before it reads.
    large = [
        Request(b"HEAD", b"/", b"1.1", [b"Content-Length: %d\r\n" % size], b"x" * size)
        for size in sizes
    ]
    stream = others.join(map(bytes, large)) + others + LAST
    expected = parse_requests(stream)
    whole, split, _ = ways_to_split(stream, fractions)
    for pieces in (whole, split):
        check_served(exchange, pieces, expected)


# RFC 9112 forbids each of these, or lets a server refuse it. h11 tolerates a few.
BAD_FRAMING = {
    "length then chunked": (b"Content-Length: 11\r\n" + CHUNKED, ONE_CHUNK),
    "chunked then length": (CHUNKED + b"Content-Length: 11\r\n", ONE_CHUNK),
    "two lengths": (b"Content-Length: 0\r\nContent-Length: 1\r\n", b"a"),
    "two equal lengths": (b"Content-Length: 1\r\nContent-Length: 1\r\n", b"a"),
    "list of lengths": (b"Content-Length: 1, 1\r\n", b"a"),
    "signed length": (b"Content-Length: +1\r\n", b"a"),
    "negative length": (b"Content-Length: -1\r\n", b""),
    "hexadecimal length": (b"Content-Length: 0x1\r\n", b"a"),
    "empty length": (b"Content-Length:\r\n", b""),
    "overflowing length": (b"Content-Length: %d\r\n" % 2**64, b""),
    "chunked twice": (CHUNKED + CHUNKED, ONE_CHUNK),
    "chunked not last": (b"Transfer-Encoding: chunked, gzip\r\n", ONE_CHUNK),
    "undecoded coding": (b"Transfer-Encoding: gzip, chunked\r\n", ONE_CHUNK),
    "unknown coding": (b"Transfer-Encoding: identity\r\n", b""),
    "empty coding": (b"Transfer-Encoding:\r\n", b""),
    "empty coding and length": (b"Transfer-Encoding:\r\nContent-Length: 1\r\n", b"a"),
    "space before colon": (b"Transfer-Encoding : chunked\r\n", ONE_CHUNK),
    "folded header": (b"Transfer-Encoding:\r\n chunked\r\n", ONE_CHUNK),
    "bare LF in headers": (b"X-Any: a\nContent-Length: 1\r\n", b"a"),
    "bare CR in headers": (b"X-Any: a\rContent-Length: 1\r\n", b"a"),
    "NUL in a header": (b"X-Any: a\0\r\n", b""),
    "chunk size not a number": (CHUNKED, b"zz\r\n"),
    "prefixed chunk size": (CHUNKED, b"0x" + ONE_CHUNK),
    "overflowing chunk size": (CHUNKED, b"1" + b"0" * 16 + b"\r\n\r\n"),
    "chunk too long": (CHUNKED, b"1\r\nab\r\n0\r\n\r\n"),
    "bare LF after chunk size": (CHUNKED, b"1\na\r\n0\r\n\r\n"),
    "bare LF after chunk": (CHUNKED, b"1\r\na\n0\r\n\r\n"),
    "bare LF in extension": (CHUNKED, b"1;a\nb\r\na\r\n0\r\n\r\n"),
    "request as trailer": (CHUNKED, b"0\r\n"),
}


@pytest.mark.parametrize("case", BAD_FRAMING)
@settings(max_examples=6)
@given(pipelines, requests(framings=("none",)), cuts)
def test_bad_framing_ends_the_connection_after_the_requests_before_it(
    exchange, case, first, request, fractions
):
    line, body = BAD_FRAMING[case]
    stream = first + bytes(replace(with_header(line)(request), body=body)) + SMUGGLED + LAST
    expected = parse_requests(first) if first else []
    for pieces in ways_to_split(stream, fractions):
        received, reply = exchange(pieces)
        assert received == expected
        rest = check_responses(reply, expected).removeprefix(b"HTTP/1.1 100 Continue\r\n\r\n")
        # Behind an unanswered request, closing the connection takes the place of the 400.
        assert (expected and not rest) or rest.startswith(b"HTTP/1.1 400 ")
        assert rest.count(b"HTTP/1.1 ") <= 1
