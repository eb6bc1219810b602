"""An agent that takes all it can from every replica, beside a bystander that must not notice."""

import json
import secrets
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from gateway.limits.store import set_limit
from tests.faults.clients import Call
from tests.faults.cluster import ANSWER_SHARE_BYTES
from tests.support import eventually
from tests.support.messages import build_request
from tests.support.unread import SlowClients, has_answer
from tests.support.upstreams import report
from tests.support.workshop import message, post_call

_THREADS = 8
# Each count is for one replica.
_REFUSED_CALLS = 50
_DOCUMENTS = 3
_SESSIONS = 33  # more than a stdio upstream's max_sessions
_UNKNOWN_BATCHES = 1
_UNREAD_ANSWERS = 3


def run_greedy_agent(scenario):
    operator = scenario.cluster.operator
    greedy, bystander = operator.agent("*"), operator.agent("*")
    operator.with_database(lambda db: set_limit(db, greedy.name, "1/day", "office", actor="test"))
    load = [(kind, bystander.key) for kind in ("write", "echo", "child", "remote", "large")]
    record, replicas = scenario.record, scenario.cluster.replicas.values()
    record.bystander_keys.add(bystander.key)
    with scenario.clients.calling(*load, pause=0.3):
        assert scenario.served_by_all_replicas(load), "the bystander was not served to begin with"
        children = _children(replicas, bystander.key)
        with _unread_answers(scenario, greedy.key), ThreadPoolExecutor(_THREADS) as pool:
            floods = _refused_calls, _large_writes, _many_sessions, _unknown_tools
            work = [pool.submit(flood, one, greedy.key) for flood in floods for one in replicas]
            for future in work:
                future.result()
            scenario.served_by_all_replicas(load, 10)
    if _children(replicas, bystander.key) != children:
        now = time.monotonic()
        record.calls.append(Call("child", bystander.key, "", now, now, "lost its session"))


def call_as_the_greedy_agent(scenario):
    """The negative control: a bystander that shares the greedy agent's key does notice."""
    key = scenario.cluster.operator.agent("*").key
    scenario.record.bystander_keys.add(key)
    with (
        scenario.clients.calling(*scenario.load),
        scenario.fault_window("Negative control", ("large:tool_error",)),
        _unread_answers(scenario, key),
    ):
        scenario.clients.call("large", key)


@contextmanager
def _unread_answers(scenario, key):
    """Fill the agent's share on each replica. This bypasses nginx, which would read for it."""
    with ExitStack() as stack:
        unread = []
        for port in scenario.cluster.replicas:
            clients = stack.enter_context(SlowClients(port, key))
            for _ in range(_UNREAD_ANSWERS):
                unread.append(clients.call("child", "act", {"size": ANSWER_SHARE_BYTES}))
                eventually(lambda: has_answer(unread[-1], 1), 30)
        yield


def _children(replicas, key):
    return [report(replica, "child", key=key)["pid"] for replica in replicas]


def _refused_calls(replica, key):
    arguments = {"text": "x" * 100_000}
    statuses = Counter(
        post_call(replica, "office", "echo", arguments, key=key).status_code
        for _ in range(_REFUSED_CALLS)
    )
    assert statuses[429] >= _REFUSED_CALLS - 1, statuses


def _large_writes(replica, key):
    def write(_):
        text = " ".join(secrets.token_hex(4) for _ in range(50_000))
        arguments = {"source": secrets.token_hex(8), "text": text}
        return replica.call("context", "add_document", arguments, key=key)

    with ThreadPoolExecutor(_DOCUMENTS) as pool:
        results = list(pool.map(write, range(_DOCUMENTS)))
    assert any(not result.get("isError") for result in results), results


def _many_sessions(replica, key):
    for number in range(_SESSIONS):
        params = {"protocolVersion": "2025-11-25", "capabilities": {"experimental": {number: {}}}}
        assert replica.rpc("child", "initialize", params, key=key).status_code == 200


def _unknown_tools(replica, key):
    headers = build_request("tools/call", key=key)[1]
    for _ in range(_UNKNOWN_BATCHES):
        batch = [message(secrets.token_hex(4), id=id) for id in range(100)]
        answers = replica.http.post("/mcp/remote", content=json.dumps(batch), headers=headers)
        assert all("error" in answer for answer in answers.json())
