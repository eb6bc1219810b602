"""Show that each check can fail, by violating its guarantee on the cluster that just passed."""

from tests.faults import checks
from tests.faults.greedy import call_as_the_greedy_agent


def run_negative_controls(scenario):
    """Return the violation that was injected for each check. The cluster is unusable afterwards."""
    record, cluster, sql = scenario.record, scenario.cluster, scenario.cluster.operator.sql
    done = {}

    def first(check):
        return check(record).cases[0]

    sql("DELETE FROM gateway_proposals WHERE title = :t", t=first(checks.lost_writes).token)
    done[checks.lost_writes] = "a proposal is deleted"

    scenario.clients.call("write", cluster.key, token=checks.lost_writes(record).cases[-1].token)
    done[checks.duplicated_writes] = "a write is sent again"

    scenario.clients.call("write", cluster.key, token=first(checks.refused_writes).token)
    done[checks.refused_writes] = "a refused write is sent again"

    sql("DELETE FROM gateway_calls WHERE id = :id", id=first(checks.unlogged_calls).id)
    done[checks.unlogged_calls] = "a row is deleted"

    sql("DELETE FROM gateway_calls WHERE id = :id", id=first(checks.unlogged_pending_calls).id)
    done[checks.unlogged_pending_calls] = "a row is deleted"

    scenario.revoke(
        lambda id: sql("UPDATE gateway_keys SET revoked_at = now() WHERE id = :id", id=id)
    )
    done[checks.admitted_after_revocation] = "a revocation raises no version"

    call_as_the_greedy_agent(scenario)
    done[checks.failed_beside_greedy_agent] = "it uses the greedy agent's key"

    record.max_response_seconds = 1
    done[checks.slow_in_outage] = "the freeze is judged against 1 s"

    with (
        scenario.fault_window("Negative control", (), recovery_seconds=0),
        scenario.span(record.restarts),
    ):
        with scenario.span(record.outages):
            scenario.clients.call("read", cluster.key)
        done[checks.not_refused_in_outage] = "the database stays up"

        for replica in cluster.replicas.values():
            replica.kill()
        scenario.clients.call("echo", cluster.key)
    for check in (checks.failed_in_restart, checks.unrecovered, checks.unexplained_failures):
        done[check] = "both replicas are killed"

    record.read_database(cluster.operator)
    return done
