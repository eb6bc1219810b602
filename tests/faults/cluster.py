"""The cluster under test: nginx, two replicas, PostgreSQL, PgBouncer and three upstreams."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from gateway.limits.store import set_limit
from tests.faults.servers import nginx, pgbouncer
from tests.support import Gateway
from tests.support.postgres import Postgres
from tests.support.system import is_listening
from tests.support.upstreams import Upstreams

ANSWER_SHARE_BYTES = 8_000_000  # small, so that a greedy agent fills it quickly
_UPSTREAM_SECONDS = 3
# Below the ephemeral range, where an outgoing connection could take a port during a restart.
_REPLICA_PORTS = range(20000, 30000)


@dataclass
class Cluster:
    """The running servers, and the keys that the clients use."""

    port: int  # nginx's
    replicas: dict[int, Gateway]  # by port
    postgres: Postgres
    upstreams: Upstreams
    operator: Gateway  # serves nothing, and reaches the database directly
    key: str
    limited_key: str


@contextmanager
def running_cluster(folder, pooled):
    """Start the cluster. `pooled` has one flag per replica: whether it uses PgBouncer."""
    with ExitStack() as parts:
        postgres = parts.enter_context(Postgres())
        pooler_url = parts.enter_context(pgbouncer(folder, postgres.url)) if any(pooled) else None
        upstreams = parts.enter_context(Upstreams(folder))
        upstreams.add("child", "stdio", timeout=_UPSTREAM_SECONDS)
        upstreams.add("remote", "json", timeout=_UPSTREAM_SECONDS)
        upstreams.add("gate", "json-modern")
        config = f"limits.answer_bytes_in_flight = {2 * ANSWER_SHARE_BYTES}\n"
        config += 'http.trusted_proxies = ["127.0.0.1"]\n' + upstreams.config
        operator = Gateway(folder, config, database_url=postgres.url)
        ports = [port for port in random.sample(_REPLICA_PORTS, 8) if not is_listening(port)]
        replicas = {}
        for port, is_pooled in zip(ports, pooled, strict=False):
            replica = replicas[port] = operator.replica(start=False)
            replica.env["GATEWAY_DATABASE_URL"] = pooler_url if is_pooled else postgres.url
            parts.callback(replica.close)
        with ThreadPoolExecutor() as executor:  # both migrate the empty database at once
            list(executor.map(lambda port: replicas[port].start(port=port), replicas))
        agent, limited = operator.agent("*"), operator.agent("*")
        operator.with_database(lambda db: set_limit(db, limited.name, "5000/second", actor="test"))
        port = parts.enter_context(nginx(folder, replicas))
        yield Cluster(port, replicas, postgres, upstreams, operator, agent.key, limited.key)
