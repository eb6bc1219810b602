"""Large answers share a budget, so an agent that does not read them harms only itself."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.core.memory_budget import MemoryBudget
from gateway.protocol.errors import Refusal
from tests.support import eventually
from tests.support.messages import build_request
from tests.support.unread import BULK, SlowClients, has_answer, read_json
from tests.support.upstreams import Upstreams
from tests.support.workshop import message, rows

SHARE = 8_000_000  # more than the kernel buffers for a socket
LARGE = 400_000
DROPPED = "The call ran, but its result was dropped"
KINDS = "json", "stream", "stdio", "sse"


@pytest.fixture(scope="module")
def gateway(gateways, tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        for kind in KINDS:
            upstreams.add(kind, kind)
        upstreams.add("hasty", "json", timeout=2)
        yield gateways(f"limits.answer_bytes_in_flight = {2 * SHARE}\n{BULK}{upstreams.config}")


@pytest.fixture(scope="module")
def bystander(gateway):
    return gateway.agent("*")


@pytest.fixture
def agent(gateway):
    return gateway.agent("*")


@pytest.fixture
def clients(gateway, agent):
    with SlowClients(gateway.http.base_url.port, agent.key) as clients:
        yield clients


@pytest.fixture
def unread(clients):
    """A connection whose answer takes the agent's whole share."""
    connection = clients.call("bulk", "fill", {"size": SHARE})
    assert has_answer(connection, 30)
    return connection


def fetch(gateway, agent, category, size):
    result = gateway.call(
        category, "fill" if category == "bulk" else "act", {"size": size}, key=agent.key
    )
    return result["content"][0]["text"]


@pytest.mark.parametrize("category", ["bulk", "stdio", "sse", "hasty"])
def test_a_result_with_no_room_is_dropped_and_logged_for_that_agent_alone(
    gateway, agent, bystander, unread, category
):
    assert DROPPED in fetch(gateway, agent, category, LARGE)
    assert rows(gateway, agent=agent.name)[0]["outcome"] == "tool_error"
    assert fetch(gateway, agent, category, 3) == "xxx"
    assert fetch(gateway, bystander, category, LARGE) == "x" * LARGE
    unread.close()
    eventually(lambda: fetch(gateway, agent, category, LARGE) == "x" * LARGE)


@pytest.mark.parametrize("category", ["json", "stream"])
def test_an_http_upstreams_answer_waits_until_the_earlier_one_is_read(
    gateway, bystander, clients, unread, category
):
    waiting = clients.call(category, "act", {"size": LARGE})
    assert fetch(gateway, bystander, category, LARGE) == "x" * LARGE
    assert not has_answer(waiting, 0.2)
    assert read_json(unread)["result"]["content"][0]["text"] == "x" * SHARE
    assert read_json(waiting)["result"]["content"][0]["text"] == "x" * LARGE


def test_an_agent_that_reads_gets_more_than_its_share_from_http_upstreams(gateway, agent):
    with ThreadPoolExecutor(8) as pool:
        texts = pool.map(lambda kind: fetch(gateway, agent, kind, 3_000_000), KINDS[:2] * 4)
        assert [len(text) for text in texts] == [3_000_000] * 8


def test_a_batch_that_is_alone_may_exceed_the_share(clients):
    batch = [message("act", {"size": 5_000_000}, id=id) for id in range(3)]
    answers = read_json(clients.post("/mcp/json", batch))
    assert [len(one["result"]["content"][0]["text"]) for one in answers] == [5_000_000] * 3


def test_a_batchs_small_results_count_together(clients, unread):
    batch = [message("fill", {"size": 100_000}, id=id) for id in range(2)]
    first, second = (one["result"] for one in read_json(clients.post("/mcp/bulk", batch)))
    assert "isError" not in first
    assert DROPPED in second["content"][0]["text"]


def test_plain_http_says_that_the_tool_ran(clients, unread):
    body = {"name": "fill", "arguments": {"size": LARGE}}
    response = clients.post("/mcp/bulk/tools/call", body).getresponse()
    assert (response.status, response.getheader("Retry-After")) == (200, None)
    assert DROPPED in json.loads(response.read())["error"]["message"]


def test_a_list_may_be_retried_unless_a_call_ran_beside_it(clients, unread):
    listing = build_request("tools/list", id=2)[0]
    alone = clients.post("/mcp/bulk", listing).getresponse()
    assert (alone.status, alone.getheader("Retry-After")) == (429, "1")
    mixed = clients.post("/mcp/bulk", [message("fill", {"size": 1}), listing]).getresponse()
    assert (mixed.status, mixed.getheader("Retry-After")) == (200, None)
    assert "The request ran" in json.loads(mixed.read())[0]["error"]["message"]


@pytest.mark.parametrize(
    "steps",
    [{"progress": ["a"], "size": SHARE}, {"progress": ["x" * SHARE]}],
    ids=["last", "first"],
)
def test_a_streams_unread_event_holds_the_share(gateway, agent, clients, steps):
    stream = clients.call("stdio", "act", steps, _meta={"progressToken": 1}).getresponse()
    assert stream.getheader("Content-Type") == "text/event-stream"
    assert len(stream.read(10_000)) == 10_000
    assert DROPPED in fetch(gateway, agent, "bulk", LARGE)
    assert len(stream.read()) > SHARE - 10_000
    eventually(lambda: fetch(gateway, agent, "bulk", LARGE) == "x" * LARGE)


async def test_requests_that_hold_a_part_never_wait_for_each_other():
    budget = MemoryBudget()
    first, second = budget.try_acquire("a", 45, 200), budget.try_acquire("a", 45, 200)
    waiting = asyncio.create_task(budget.acquire("a", 30, 200, 60, holding=first.amount))
    await asyncio.sleep(0)
    with pytest.raises(Refusal):
        await asyncio.wait_for(budget.acquire("a", 30, 200, 60, holding=second.amount), 5)
    budget.release(second)
    assert (await waiting).amount == 30
