"""Origin and Host, proxies, and the limits on anonymous callers."""

import itertools

import pytest

from tests.support import eventually
from tests.support.messages import build_request
from tests.support.workshop import WORKSHOP, echo, message, post_call, refusal, row_of, rows

PROXIED = """
[http]
allowed_origins = ["https://App.example/"]
allowed_hosts = ["Gateway.example"]
trusted_proxies = ["127.0.0.1", "10.0.0.0/8"]

[limits]
anonymous_requests_per_second = 10
anonymous_writes_per_minute = 2
batch = 300
"""
_addresses = itertools.count(1)


@pytest.fixture(scope="module")
def proxied(gateways):
    return gateways(PROXIED + WORKSHOP)


def new_address():
    """Return the header of a caller whose address has made no requests."""
    return {"X-Forwarded-For": f"192.0.2.{next(_addresses)}"}


def write(gateway, **options):
    return post_call(gateway, "workshop", "note", {"text": "x"}, **options)


@pytest.mark.parametrize(
    ("header", "value", "setting"),
    [
        ("Origin", "https://other.example", "http.allowed_origins"),
        ("Origin", "null", "http.allowed_origins"),
        ("Origin", "http://localhost.other.example", "http.allowed_origins"),
        ("Origin", "https://app.example:444", "http.allowed_origins"),
        ("Host", "other.example", "http.allowed_hosts"),
        ("Host", "127.0.0.1.other.example:8080", "http.allowed_hosts"),
    ],
)
def test_the_refusal_of_a_foreign_origin_or_host_names_the_setting(
    workshop, proxied, header, value, setting
):
    headers = {header: value}
    for gateway in (workshop, proxied):
        for response in (echo(gateway, headers=headers), gateway.http.get("/mcp", headers=headers)):
            assert refusal(response) == (403, 403)
            assert setting in response.text


@pytest.mark.parametrize("header", ["Origin", "Host"])
def test_the_refusal_of_a_foreign_site_has_the_request_id(workshop, header):
    ping = {"jsonrpc": "2.0", "id": "mine", "method": "ping"}
    response = workshop.http.post("/mcp/workshop", json=ping, headers={header: "other.example"})
    assert (response.status_code, response.json()["id"]) == (403, "mine")


def test_a_foreign_origin_is_logged(proxied):
    response = echo(proxied, headers={"Origin": "https://other.example"})
    row = row_of(proxied, response)
    assert row["outcome"] == "not_permitted"
    assert "https://other.example" in row["reason"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "localhost:9"},
        {"Host": "[::1]:9"},
        {"Origin": "http://localhost:6274"},
        {"Host": "gateway.example:8443", "Origin": "https://gateway.example:8443"},
    ],
    ids=str,
)
def test_the_gateways_own_names_pass(proxied, headers):
    assert "result" in echo(proxied, headers=headers | new_address()).json()


def test_an_allowed_origin_gets_cors(proxied):
    origin = {"Origin": "https://app.example"}
    requested = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "a-b"}
    preflight = proxied.http.options("/mcp/vault", headers=origin | requested)
    assert preflight.headers["access-control-allow-headers"] == "a-b"
    response = echo(proxied, headers=origin | new_address())
    assert response.headers["access-control-allow-origin"] == "https://app.example"
    assert "Mcp-Session-Id" in response.headers["access-control-expose-headers"]


@pytest.mark.parametrize(
    ("forwarded", "address"),
    [
        ("198.51.100.1", "198.51.100.1"),
        ("203.0.113.9, 198.51.100.2, 10.1.2.3", "198.51.100.2"),
        ("198.51.100.3:4711", "198.51.100.3"),
        ("[2001:db8::1]:4711", "2001:db8::1"),
        ("::ffff:198.51.100.4", "198.51.100.4"),
        ("198.51.100.5, nonsense", "127.0.0.1"),
    ],
)
def test_a_forwarded_address_counts_only_from_a_proxy(workshop, proxied, forwarded, address):
    for gateway, expected in ((proxied, address), (workshop, "127.0.0.1")):
        key = gateway.agent().key
        response = echo(gateway, key=key, headers={"X-Forwarded-For": forwarded})
        assert row_of(gateway, response)["address"] == expected


def test_anonymous_writes_are_limited_by_address(proxied):
    caller = new_address()
    assert [write(proxied, headers=caller).status_code for _ in range(2)] == [200, 200]
    response = write(proxied, headers=caller)
    assert refusal(response) == (429, 429)
    assert 1 <= int(response.headers["retry-after"]) <= 30
    assert row_of(proxied, response)["outcome"] == "rate_limited"
    assert echo(proxied, headers=caller).status_code == 200
    assert write(proxied, headers=new_address()).status_code == 200
    assert write(proxied, headers=caller, key=proxied.agent().key).status_code == 200


def test_one_ipv6_subnet_shares_one_rate_limit(proxied):
    callers = [{"X-Forwarded-For": f"2001:db8:0:7::{n}"} for n in (1, 2, 3)]
    assert [write(proxied, headers=caller).status_code for caller in callers] == [200, 200, 429]


def test_a_batch_does_not_escape_the_limits(proxied):
    writes = [message("note", {"text": "x"}, id=n) for n in range(4)]
    answers = proxied.http.post("/mcp/workshop", json=writes, headers=new_address()).json()
    assert [answer.get("error", {}).get("code") for answer in answers] == [None, None, 429, 429]
    pings = [build_request("ping", id=n)[0] for n in range(12)]
    answers = proxied.http.post("/mcp/workshop", json=pings, headers=new_address()).json()
    assert all("result" in answer for answer in answers[:10])
    assert 429 in [answer.get("error", {}).get("code") for answer in answers[10:]]


def test_the_rate_limit_on_anonymous_requests_refills(proxied):
    caller = new_address()

    def status():
        return proxied.rpc("workshop", "ping", headers=caller).status_code

    eventually(lambda: status() == 429, interval=0)
    eventually(lambda: status() == 200)


def test_the_call_ids_of_a_long_batch_fit_in_a_header(proxied):
    agent = proxied.agent()
    batch = [message("echo", {"text": "x"}, id=n) for n in range(200)]
    response = proxied.http.post("/mcp/workshop", json=batch, headers={"X-Agent-Key": agent.key})
    assert len(rows(proxied, agent=agent.name)) == 200
    assert len(response.headers["x-call-id"].split(",")) == 100
