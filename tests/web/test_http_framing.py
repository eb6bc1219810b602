"""HTTP/1.1 as odd clients and proxies write it, byte for byte."""

import json
import socket

import pytest

from tests.support.workshop import message

HEALTH = b"GET /health HTTP/1.1\r\n\r\n"


def echo(text):
    return json.dumps(message("echo", {"text": text})).encode()


def post(body, *headers, target=b"/mcp/workshop", version=b"1.1"):
    lines = b"POST %b HTTP/%b" % (target, version), b"Content-Length: %d" % len(body), *headers
    return b"\r\n".join([*lines, b"", body])


class Client:
    def __init__(self, gateway):
        self.socket = socket.create_connection(("127.0.0.1", gateway.http.base_url.port), 60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self.stream = self.socket.makefile("rb")

    def head(self):
        status = int(self.stream.readline().split()[1])
        lines = iter(lambda: self.stream.readline().strip().decode(), "")
        return status, dict(line.split(": ", 1) for line in lines)

    def response(self):
        status, headers = self.head()
        return status, self.stream.read(int(headers["content-length"]))

    def echoed(self):
        status, body = self.response()
        assert status == 200, body
        return json.loads(body)["result"]["content"][0]["text"]


@pytest.fixture
def client(workshop):
    client = Client(workshop)
    with client.socket, client.stream:
        yield client


def test_a_request_may_come_a_byte_at_a_time(client):
    for text in ("first", "second"):
        for byte in post(echo(text)):
            client.send(bytes([byte]))
        assert client.echoed() == text


def test_pipelined_requests_are_answered_in_order(client):
    texts = ["a", "b" * 300_000, "c", "d"]
    client.send(b"".join(post(echo(text)) for text in texts[:2]))
    assert client.echoed() == texts[0]
    client.send(b"".join(post(echo(text)) for text in texts[2:]))
    assert [client.echoed() for _ in texts[1:]] == texts[1:]


def test_a_trailer_is_not_a_header_of_this_request_or_the_next(client):
    start = b"POST /mcp/workshop HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunks = b"%x\r\n%b\r\n0\r\nX-Agent-Key: wrong\r\n\r\n" % (len(echo("a")), echo("a"))
    client.send(start + chunks + post(echo("b")))
    assert [client.echoed(), client.echoed()] == ["a", "b"]


def test_expect_100_continue_gets_an_interim_response(client):
    head, _, body = post(echo("a"), b"Expect: 100-Continue").partition(b"\r\n\r\n")
    client.send(head + b"\r\n\r\n")
    assert client.head() == (100, {})
    client.send(body)
    assert client.echoed() == "a"


def test_a_response_without_100_continue_closes_the_connection(client):
    client.send(post(b"{}", b"Expect: 100-continue", target=b"/nowhere")[:-2])
    status, headers = client.head()
    assert (status, headers["connection"]) == (404, "close")


def test_a_refusal_reaches_a_client_that_sends_all_before_it_reads(client):
    client.send(post(b" " * 10_000_000, b"X-Agent-Key: wrong", b"Connection: close"))
    assert client.response()[0] == 401
    assert client.stream.read() == b""


def test_an_upgrade_offer_is_ignored_and_its_body_read(client):
    offer = b"Connection: Upgrade, HTTP2-Settings", b"Upgrade: h2c", b"HTTP2-Settings: AAEAAEAA"
    client.send(post(echo("a"), *offer) + post(echo("b"), *offer))
    assert [client.echoed(), client.echoed()] == ["a", "b"]


@pytest.mark.parametrize(
    "target", [b"/mcp/work%73hop", b"/mcp/workshop/?a=b", b"http://localhost/mcp/workshop?a"]
)
def test_each_way_to_write_a_path(client, target):
    client.send(post(echo("a"), target=target))
    assert client.echoed() == "a"


def test_head_has_a_length_and_no_body(client):
    client.send(HEALTH.replace(b"GET", b"HEAD") + HEALTH)
    status, headers = client.head()
    assert (status, int(headers["content-length"])) == (200, len(client.response()[1]))
    assert "date" in headers


@pytest.mark.parametrize(("version", "header"), [(b"1.1", b"close"), (b"1.0", b"keep-alive")])
def test_a_last_request_ends_the_connection(client, version, header):
    client.send(post(echo("a"), b"Connection: " + header, version=version) + HEALTH)
    status, headers = client.head()
    assert (status, headers["connection"]) == (200, "close")
    assert len(client.stream.read()) == int(headers["content-length"])


def test_a_stream_to_an_http_1_0_client_has_no_chunks(client):
    call = message("count", {"to": 2})
    call["params"]["_meta"] = {"progressToken": 1}
    client.send(post(json.dumps(call).encode(), b"Accept: text/event-stream", version=b"1.0"))
    status, headers = client.head()
    assert (status, headers["content-type"]) == (200, "text/event-stream")
    lines = [line for line in client.stream.read().splitlines() if line]
    assert all(line.startswith((b"event:", b"data:")) for line in lines)
    assert b'"result"' in lines[-1]


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 a TLS greeting",
        b"CONNECT localhost:1 HTTP/1.1\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\n\r\n",
        b"GET / HTTP/1.1\r\nA : a\r\n\r\n",
        b"GET / HTTP/1.1\r\nA: a\r\n b\r\n\r\n",
        b"GET / HTTP/1.1\r\nA: a\nB: b\r\n\r\n",
        post(b"{}", b"Content-Length: 1"),
        post(b"{}", b"Transfer-Encoding: chunked"),
        b"POST /mcp/workshop HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
    ids=repr,
)
def test_malformed_or_ambiguous_framing_is_refused(workshop, client, sent):
    client.send(sent + HEALTH)
    assert client.response()[0] == 400
    assert client.stream.read() == b""
    assert "Traceback" not in workshop.output


def test_requests_before_a_broken_one_are_answered_first(client):
    client.send(post(echo("a")) + post(echo("b")) + b"nonsense\r\n")
    assert [client.echoed(), client.echoed()] == ["a", "b"]
    assert client.stream.read() == b""
