"""The faults, each with the failures that a client may see while it lasts."""

import random
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import NamedTuple

import psutil

from gateway.auth.keys import revoke_key
from tests.faults.greedy import run_greedy_agent
from tests.faults.record import Span
from tests.faults.servers import frozen
from tests.support import eventually, scripted
from tests.support.scripted_http import HttpUpstream
from tests.support.system import children_with, is_listening

# A write that loses its connection during COMMIT has an unknown outcome.
NO_DATABASE = "503", "write:tool_unavailable"
NO_UPSTREAM = tuple(
    f"{kind}:{code}" for kind in ("child", "remote") for code in ("tool_unavailable", "timeout")
)


class Fault(NamedTuple):
    """A named fault, the function that injects it, and the failures that it may cause."""

    name: str
    inject: Callable
    expected_failures: tuple[str, ...] = ()


def kill_replica(scenario):
    port, replica = random.choice(list(scenario.cluster.replicas.items()))
    with scenario.calls_in_flight():
        replica.kill()
    replica.start(port=port)


def rolling_restart(scenario):
    with scenario.span(scenario.record.restarts):
        for port, replica in scenario.cluster.replicas.items():
            with scenario.calls_in_flight():
                replica.process.terminate()
                eventually(lambda port=port: not is_listening(port))
            assert replica.process.wait(60) == 0, replica.output
            replica.start(port=port)
            assert replica.http.get("/ready").is_success


def stop_postgres(scenario, mode="fast"):
    scenario.cluster.postgres.stop(mode)
    scenario.wait_out_outage()
    scenario.cluster.postgres.start()


def crash_postgres(scenario):
    stop_postgres(scenario, "immediate")


def freeze_postgres(scenario):
    with frozen(psutil.Process(scenario.cluster.postgres.pid)):
        scenario.wait_out_outage()


def kill_replica_in_outage(scenario):
    port, replica = random.choice(list(scenario.cluster.replicas.items()))
    before_kill = Span(time.monotonic())
    with scenario.calls_in_flight():  # these end with no database, and so are not yet logged
        scenario.cluster.postgres.stop("immediate")
    scenario.wait_out_outage()
    replica.kill()
    before_kill.ended = time.monotonic()
    scenario.record.killed_in_outage.append((port, before_kill))
    scenario.cluster.postgres.start()
    # A gateway does not start without its database, which PgBouncer is slow to find again.
    eventually(lambda: replica.run("migrate").returncode == 0)
    replica.start(port=port)


def cut_connections(scenario):
    for _ in range(3):
        cut = scenario.cluster.operator.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        assert cut, "there was no connection to cut"
        scenario.wait_for(lambda calls: any(call.outcome == "ok" for call in calls))


def kill_upstreams(scenario):
    upstreams = scenario.cluster.upstreams
    for child in _children(scenario.cluster):
        child.kill()
    upstreams.http["remote"].close()
    assert scenario.wait_for(lambda calls: any(c.outcome == "tool_unavailable" for c in calls))
    port = upstreams.http["remote"].server_port
    upstreams.http["remote"] = upstreams.enter_context(HttpUpstream(port=port))


def hang_upstreams(scenario):
    script, began = scenario.cluster.upstreams.http["remote"].script, len(scenario.clients.calls)
    script["ignore"] = ["tools/call"]
    with frozen(*_children(scenario.cluster)):
        eventually(
            lambda: (
                {c.kind for c in scenario.clients.calls[began:] if c.outcome == "timeout"}
                >= {"child", "remote"}
            )
        )
        del script["ignore"]


def drop_clients(scenario):
    with scenario.calls_in_flight(abandoned=True) as calls:
        wait(calls)
    for milliseconds in range(20):  # some disconnect before their write commits, and some after
        scenario.clients.call(
            "write",
            scenario.cluster.key,
            disconnect_after=lambda ms=milliseconds: time.sleep(ms / 1000),
        )


def revoke_key_in_use(scenario):
    operator = scenario.cluster.operator
    scenario.revoke(lambda id: operator.with_database(lambda db: revoke_key(db, id, actor="test")))


def _children(cluster):
    replicas = cluster.replicas.values()
    found = [child for one in replicas for child in children_with(one.pid, scripted.__file__)]
    assert found, "no replica has a stdio upstream"
    return found


SHORT = [
    Fault("Kill a replica", kill_replica, ("502",)),
    Fault("Restart both replicas in turn", rolling_restart),
    Fault("Stop PostgreSQL", stop_postgres, NO_DATABASE),
    Fault("Freeze PostgreSQL", freeze_postgres, NO_DATABASE),
    Fault("Cut its connections", cut_connections, NO_DATABASE),
    Fault("Kill upstreams", kill_upstreams, NO_UPSTREAM),
    Fault("Hang upstreams", hang_upstreams, NO_UPSTREAM),
    Fault("Drop clients in mid-call", drop_clients, ("dropped",)),
    Fault("Revoke a key", revoke_key_in_use, ("echo:401",)),
    Fault("Run a greedy agent", run_greedy_agent),
]
ALL = [
    *SHORT,
    Fault("Crash PostgreSQL", crash_postgres, NO_DATABASE),
    Fault("Kill a replica in an outage", kill_replica_in_outage, (*NO_DATABASE, "502")),
]
