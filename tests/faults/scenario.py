"""The steps that faults share. Each waits for events rather than for a fixed time."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tests.faults.clients import Clients
from tests.faults.record import MAX_OUTAGE_RESPONSE_SECONDS, FaultWindow, Record, Span
from tests.support import eventually

_RECOVERY_SECONDS = 45
_HELD_CALLS = 6


class Scenario:
    """A cluster under load, with its clients and the record of what happened."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.clients = Clients(cluster.port)
        self.record = Record(self.clients.calls)
        kinds = "write", "read", "report", "echo", "child", "remote"
        self.load = [(kind, cluster.key) for kind in kinds] + [("write", cluster.limited_key)]

    def served_by_all_replicas(self, load, seconds=_RECOVERY_SECONDS):
        """Return whether each client gets a successful response from each replica from now on."""
        wanted = {(*client, port) for client in load for port in self.cluster.replicas}
        return self.wait_for(
            lambda calls: (
                wanted <= {(c.kind, c.key, c.replica) for c in calls if c.outcome == "ok"}
            ),
            seconds,
        )

    def wait_for(self, is_enough, seconds=_RECOVERY_SECONDS):
        """Return whether the calls that start from now on eventually satisfy `is_enough`."""
        now = time.monotonic()
        with suppress(AssertionError):
            return eventually(lambda: is_enough(self.clients.since(now)), seconds, interval=0.1)
        return False

    @contextmanager
    def fault_window(self, name, expected_failures, recovery_seconds=_RECOVERY_SECONDS):
        fault_window = FaultWindow(
            time.monotonic(), name=name, expected_failures=frozenset(expected_failures)
        )
        self.record.fault_windows.append(fault_window)
        yield fault_window
        over = time.monotonic()
        if self.served_by_all_replicas(self.load, recovery_seconds):
            fault_window.recovered_in = time.monotonic() - over
        fault_window.ended = time.monotonic()

    def wait_out_outage(self):
        """Wait until every client has been refused, so that none is still waiting."""
        with self.span(self.record.outages):
            self.wait_for(
                lambda calls: (
                    set(self.load) <= {(c.kind, c.key) for c in calls if c.outcome == "503"}
                ),
                MAX_OUTAGE_RESPONSE_SECONDS + 5,
            )

    @contextmanager
    def span(self, spans):
        spans.append(span := Span(time.monotonic()))
        yield span
        span.ended = time.monotonic()

    @contextmanager
    def calls_in_flight(self, *, abandoned=False):
        """Start calls that reach an upstream, which holds them until the block ends."""
        cluster = self.cluster
        gate = cluster.upstreams.folder / f"gate-{secrets.token_hex(4)}"
        arguments = {"wait_for": str(gate)}

        def have_arrived():
            received = cluster.upstreams.received("gate", "tools/call")
            return sum(m["params"]["arguments"] == arguments for m in received) == _HELD_CALLS

        disconnect_after = (lambda: eventually(have_arrived)) if abandoned else None
        options = {"arguments": arguments, "disconnect_after": disconnect_after}
        with ThreadPoolExecutor(_HELD_CALLS) as callers:
            try:
                calls = [
                    callers.submit(self.clients.call, "gate", cluster.key, **options)
                    for _ in range(_HELD_CALLS)
                ]
                eventually(lambda: have_arrived() or any(call.done() for call in calls))
                yield calls
            finally:
                gate.touch()

    def revoke(self, revoke_key_id):
        """Revoke a key that both replicas have cached, while clients use it without a pause."""
        agent = self.cluster.operator.agent("office")
        client = "echo", agent.key
        with self.clients.calling(client, client, pause=0):
            assert self.served_by_all_replicas([client]), "a new key was not admitted"
            revoke_key_id(agent.key_id)
            self.record.revoked_at[agent.key] = time.monotonic()
            self.wait_for(lambda calls: sum(call.key == agent.key for call in calls) >= 20)
