"""Many large bodies at once, bodies of many values, and batches with large answers."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway import jsontext
from gateway.core.memory_budget import MemoryBudget
from gateway.protocol.errors import Refusal
from tests.support import UNLIMITED, eventually
from tests.support.workshop import WORKSHOP, echo, message, post_call, refusal, row_of, rows

LOW_LIMITS = """
body_bytes = 1_000_000
bytes_in_flight = 2_000_000
values = 100_000
call_seconds = 1
"""
LARGE = {"text": "x" * 900_000}


@pytest.fixture(scope="module")
def limited(gateways):
    return gateways(UNLIMITED + LOW_LIMITS + WORKSHOP)


@contextmanager
def unfinished(gateway, key=None):
    """A large call that lacks its last byte. Yields the function that completes it."""
    body = json.dumps(message("echo", LARGE)).encode()
    head = f"POST /mcp/workshop HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
    head += f"X-Agent-Key: {key}\r\n\r\n" if key else "\r\n"
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port), 30) as connection:
        connection.sendall(head.encode() + body[:-1])

        def finish():
            connection.sendall(body[-1:])
            with HTTPResponse(connection) as response:
                response.begin()
                return json.load(response)

        yield finish


def large(gateway, key=None):
    return post_call(gateway, "workshop", "echo", LARGE, key=key)


def test_ten_agents_send_10_mb_at_once(workshop):
    keys = [workshop.agent().key for _ in range(10)]
    text = "x" * 10_000_000

    def is_echoed(key):
        result = workshop.call("workshop", "echo", {"text": text}, key=key)
        return result["content"][0]["text"] == text

    with ThreadPoolExecutor(10) as threads:
        assert all(threads.map(is_echoed, keys))


@pytest.mark.parametrize("has_key", [False, True])
def test_a_full_share_blocks_only_its_owners_large_calls(limited, has_key):
    key = limited.agent().key if has_key else None
    with unfinished(limited, key) as finish:
        [refused] = eventually(lambda: [r for r in [large(limited, key)] if r.status_code != 200])
        assert refusal(refused) == (429, 429)
        assert (refused.json()["id"], refused.headers["retry-after"]) == (1, "1")
        assert "limits.bytes_in_flight" in refused.text
        assert "result" in echo(limited, key=key).json()
        assert "result" in large(limited, limited.agent().key).json()
        assert "result" in finish()
    assert "result" in large(limited, key).json()


def test_a_disconnect_releases_the_reservation(limited):
    key = limited.agent().key
    for _ in range(3):
        with unfinished(limited, key):
            pass
    assert "result" in large(limited, key).json()


def test_a_chunked_body_is_served_up_to_the_limit(limited):
    body = json.dumps(message("echo", LARGE)).encode()
    assert "result" in limited.http.post("/mcp/workshop", content=iter([body])).json()
    response = limited.http.post("/mcp/workshop", content=iter([body, b" " * 200_000]))
    assert (refusal(response), response.json()["id"]) == ((413, 413), 1)


def test_the_owner_that_holds_the_least_is_served_next():
    async def scenario():
        budget, order = MemoryBudget(), []

        async def acquire(owner):
            reservation = await budget.acquire(owner, 1, 4, 30)
            order.append(owner)
            return reservation

        held = [await acquire(owner) for owner in "aabb"]
        waiting = [asyncio.create_task(acquire(owner)) for owner in "aacd"]
        await asyncio.sleep(0)
        waiting[2].cancel()
        await asyncio.wait(waiting[2:3])
        for reservation in held[:3]:
            budget.release(reservation)
        await asyncio.wait(waiting)
        return "".join(order[4:])

    assert asyncio.run(scenario()) == "daa"


def test_an_owners_queue_is_bounded():
    async def scenario():
        budget = MemoryBudget()
        with ExitStack() as cleanup:
            for _ in range(257):
                cleanup.callback(asyncio.create_task(budget.acquire("a", 2, 4, 600)).cancel)
            await asyncio.sleep(0)
            with pytest.raises(Refusal):
                await asyncio.wait_for(budget.acquire("a", 2, 4, 600), 5)
            assert (await budget.acquire("b", 2, 4, 5)).amount == 2

    asyncio.run(scenario())


@pytest.mark.parametrize(("has_key", "max_values"), [(True, 100_000), (False, 10_000)])
def test_too_many_values_are_refused(limited, has_key, max_values):
    key = limited.agent().key if has_key else None

    def send(value):
        return post_call(limited, "workshop", "mirror", {"value": {"a": value}}, key=key)

    assert "result" in send([0] * (max_values - 20)).json()
    assert "result" in send('",[{\\' * max_values).json()
    response = send([0] * max_values)
    assert (refusal(response), response.json()["id"]) == ((413, 413), 1)
    assert f"{max_values} values (limits.values)" in response.text
    assert row_of(limited, response)["outcome"] == "too_large"


def values_in(value):
    if not isinstance(value, list | dict):
        return 0
    members = list(value.values() if isinstance(value, dict) else value)
    return max(len(members), 1) + sum(map(values_in, members))


TEXTS = st.text('"\\,[{a', max_size=5)
VALUES = st.recursive(
    TEXTS | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, st.integers(65_500, 65_540))
def test_values_are_counted_whatever_strings_hold(value, padding):
    value = ["," * padding, value]
    assert jsontext.count_values(json.dumps(value).encode(), 10**6) == values_in(value)


def test_many_invalid_arguments_are_summarized(limited):
    arguments = {f"k{number}": 1 for number in range(20_000)}
    response = post_call(limited, "workshop", "echo", arguments, key=limited.agent().key)
    assert "20001 values do not fit" in response.text


@pytest.mark.parametrize("number", ["1." + "0" * 5000 + "1", "9" * 5000, "1e999"], ids=len)
def test_a_huge_number_is_refused(limited, number):
    body = json.dumps(message("move", {"point": {"x": "@"}})).replace('"@"', number)
    assert refusal(limited.http.post("/mcp/workshop", content=body)) == (400, -32700)


def test_a_batch_stops_running_once_its_answers_are_large(limited):
    agent = limited.agent()
    limited.call("workshop", "note", {"text": "x" * 400_000}, key=agent.key)
    batch = [message("read_notes", id=n) for n in range(4)] + [message("note", {"text": "late"})]
    answers = limited.http.post("/mcp/workshop", json=batch, headers={"X-Agent-Key": agent.key})
    codes = [answer.get("error", {}).get("code") for answer in answers.json()]
    assert codes == [None, None, None, 413, 413]
    assert len(rows(limited, agent=agent.name, outcome="too_large")) == 2
    assert len(limited.sql("SELECT 1 FROM workshop_notes")) == 1
