"""The log's size cap, on both databases and with two replicas."""

import pytest

from gateway.audit.size_cap import fair_share
from tests.support import eventually
from tests.support.workshop import ONLY_WORKSHOP, echo, post_call, row_of, rows

CAP = 500_000
CALLS = 40


def test_the_largest_agent_loses_its_oldest_rows_and_totals_keep_them(new_gateway, dialect):
    gateway = new_gateway(f"{ONLY_WORKSHOP}[log]\nmax_bytes = {CAP}\n", dialect=dialect)
    replicas = [gateway, gateway.replica()]
    quiet, greedy = gateway.agent("vault"), gateway.agent("vault")
    oldest = [echo(gateway, "vault", key=quiet.key), echo(gateway)]
    ids = [
        post_call(replicas[n % 2], "vault", "echo", {"text": "é" * 5000}, key=greedy.key).headers[
            "x-call-id"
        ]
        for n in range(CALLS)
    ]
    # A row has its 10,000 bytes three times: in the arguments, and twice in the result.
    eventually(lambda: len(rows(gateway, agent=greedy.name)) <= CAP // 30_000, interval=0.2)
    kept = [row["id"] for row in rows(gateway, agent=greedy.name)][::-1]
    assert len(kept) >= 14
    assert kept == ids[-len(kept) :]
    assert [row_of(gateway, response)["outcome"] for response in oldest] == ["ok", "ok"]
    said = f"rows of the agent {greedy.name}"
    eventually(lambda: any(said in replica.output for replica in replicas))
    total = "SELECT sum(calls) AS calls FROM gateway_usage WHERE facet = 'agents' AND span = 3600"
    [counted] = gateway.sql(f"{total} AND agent = :agent", agent=greedy.name)
    [waiting] = gateway.sql(
        "SELECT count(*) AS calls FROM gateway_calls "
        "WHERE seq > (SELECT seq FROM gateway_usage_mark)"
    )
    assert CALLS - waiting["calls"] <= counted["calls"] <= CALLS


@pytest.mark.parametrize(
    ("sizes", "total", "share"),
    [([1000], 90, 90), ([5, 10, 1000], 90, 75), ([5, 500, 1000], 95, 45), ([50, 50, 50], 90, 30)],
)
def test_what_small_agents_leave_is_shared_equally(sizes, total, share):
    assert fair_share(sizes, total) == share
