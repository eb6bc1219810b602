"""The checked guarantees. Each check returns the cases that it examined and the violations."""

from typing import NamedTuple


class Verdict(NamedTuple):
    """The cases that a check examined, and those that violate its guarantee."""

    cases: list
    broken: list

    @property
    def passed(self):
        return bool(self.cases) and not self.broken  # a check with no cases proves nothing


def _verdict(cases, is_broken):
    cases = list(cases)
    return Verdict(cases, [case for case in cases if is_broken(case)])


def _writes(record, outcome=None):
    return [c for c in record.calls if c.kind == "write" and outcome in (None, c.outcome)]


def _during(spans, calls):
    return [call for call in calls if any(span.overlaps(call) for span in spans)]


def lost_writes(record):
    return _verdict(_writes(record, "ok"), lambda call: not record.written[call.token])


def duplicated_writes(record):
    return _verdict(_writes(record), lambda call: record.written[call.token] > 1)


def refused_writes(record):
    return _verdict(_writes(record, "503"), lambda call: record.written[call.token])


def unlogged_calls(record):
    # A call that ran must have an id. Floods of refusals are only counted, and have none.
    answered = (c for c in record.calls if not c.is_pending and (c.id or c.outcome == "ok"))
    return _verdict(answered, lambda call: call.id not in record.logged)


def died_with_replica(record, call):
    return call.id not in record.logged and any(
        call.replica == port and span.overlaps(call) for port, span in record.killed_in_outage
    )


def unlogged_pending_calls(record):
    return _verdict(
        (call for call in record.calls if call.is_pending),
        lambda call: call.id not in record.logged and not died_with_replica(record, call),
    )


def admitted_after_revocation(record):
    late = (c for c in record.calls if c.began > record.revoked_at.get(c.key, float("inf")))
    return _verdict(late, lambda call: call.outcome != "401")


def failed_in_restart(record):
    return _verdict(_during(record.restarts, record.calls), lambda call: call.outcome != "ok")


def not_refused_in_outage(record):
    """Expect 503, except for a call that needs no query and runs before the outage is noticed."""
    inside = (call for call in record.calls if any(span.contains(call) for span in record.outages))
    kill_spans = [span for _, span in record.killed_in_outage]
    return _verdict(
        inside,
        lambda call: (
            not (
                call.outcome == "503"
                or (call.is_pending and call.kind != "write")
                or (call.outcome == "502" and _during(kill_spans, [call]))
            )
        ),
    )


def slow_in_outage(record):
    return _verdict(
        _during(record.outages, record.calls),
        lambda call: call.ended - call.began > record.max_response_seconds,
    )


def failed_beside_greedy_agent(record):
    calls = (call for call in record.calls if call.key in record.bystander_keys)
    return _verdict(calls, lambda call: call.outcome != "ok")


def unrecovered(record):
    return _verdict(record.fault_windows, lambda window: window.recovered_in is None)


def unexplained_failures(record):
    return _verdict(
        record.calls,
        lambda call: (
            call.outcome != "ok" and not any(e.explains(call) for e in record.fault_windows)
        ),
    )


CHECKS = {
    lost_writes: "No acknowledged write is lost",
    duplicated_writes: "No write is duplicated",
    refused_writes: "No write that got 503 is saved",
    unlogged_calls: "No answered call is missing from the log",
    unlogged_pending_calls: "A call marked as not yet logged is logged later",
    admitted_after_revocation: "No call is admitted after its key's revocation",
    failed_in_restart: "A rolling restart fails no call",
    not_refused_in_outage: "A database outage gives 503",
    slow_in_outage: "An answer in an outage is prompt",
    failed_beside_greedy_agent: "A greedy agent fails no call of a bystander",
    unrecovered: "The cluster recovers from every fault by itself",
    unexplained_failures: "No call fails in a way that its fault does not explain",
}
