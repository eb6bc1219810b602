"""Run the fault-injection test (`make faults`) and print its results."""

import argparse
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.faults import checks, faults
from tests.faults.cluster import running_cluster
from tests.faults.full_disk import run_full_disk
from tests.faults.negative_controls import run_negative_controls
from tests.faults.scenario import Scenario
from tests.faults.servers import find_program
from tests.support.postgres import find_binaries

# Whether each of the two replicas goes through PgBouncer.
SETUPS = {"direct": (False, False), "pgbouncer": (True, True), "mixed": (False, True)}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults")
    parser.add_argument("--short", action="store_true", help="one round of the mixed setup")
    parser.add_argument("--setup", choices=SETUPS, action="append", help="default: the first two")
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=2, metavar="1-20")
    options = parser.parse_args()
    if not (find_binaries() and find_program("nginx") and find_program("pgbouncer")):
        sys.exit("The fault run needs PostgreSQL, nginx and PgBouncer installed.")
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that servers are resumed and stopped
        signal.signal(number, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)
    plan = faults.SHORT if options.short else faults.ALL * options.rounds
    setups = options.setup or (["mixed"] if options.short else ["direct", "pgbouncer"])
    failed = [setup for setup in setups if not run(setup, plan)]
    if not run_full_disk():
        failed.append("full disk")
    sys.exit(f"\nFAILED: {', '.join(failed)}" if failed else 0)


def run(setup, plan):
    folder = Path(tempfile.mkdtemp(prefix="gateway-faults-"))
    print(f"\nSetup: {setup}. Logs are in {folder}, and stay if the run fails.\n")
    with running_cluster(folder, SETUPS[setup]) as cluster:
        scenario = Scenario(cluster)
        with scenario.clients.calling(*scenario.load):
            assert scenario.served_by_all_replicas(scenario.load), (
                f"the cluster did not start serving: {scenario.record.calls[-9:]}"
            )
            for fault in plan:
                with scenario.fault_window(fault.name, fault.expected_failures) as window:
                    fault.inject(scenario)
                show_fault_window(window, scenario.record.calls[:])
        scenario.record.read_database(cluster.operator)
        crashes = sum(replica.output.count("Traceback") for replica in cluster.replicas.values())
        has_passed = show_checks(scenario.record) and not crashes
        print(f"      Tracebacks in the replicas' output: {crashes}")
        has_passed = has_passed and show_negative_controls(
            scenario.record, run_negative_controls(scenario)
        )
    if has_passed:
        shutil.rmtree(folder)
    return has_passed


def show_fault_window(window, calls):
    outcomes = Counter(call.outcome for call in calls if window.overlaps(call))
    recovery = (
        "NOT RECOVERED"
        if window.recovered_in is None
        else f"recovered in {window.recovered_in:4.1f} s"
    )
    seen = ", ".join(f"{outcome}: {count}" for outcome, count in outcomes.most_common())
    print(f"{window.name:30} {window.ended - window.began:5.1f} s, {recovery}   {seen}")


def show_checks(record):
    print(f"\n{'':61}{'cases':>7}{'broken':>8}")
    verdicts = {check: check(record) for check in checks.CHECKS}
    for check, verdict in verdicts.items():
        word = "ok" if verdict.passed else "FAIL"
        print(f"{word:6}{checks.CHECKS[check]:55}{len(verdict.cases):7}{len(verdict.broken):8}")
        for case in verdict.broken[:5]:
            print(f"        {case}")
    pending = verdicts[checks.unlogged_pending_calls].cases
    lost = sum(checks.died_with_replica(record, call) for call in pending)
    slowest = max((c.ended - c.began for c in verdicts[checks.slow_in_outage].cases), default=0)
    allowed = record.max_response_seconds
    print(f"\n      Not yet logged, and lost with a replica killed in the outage: {lost}")
    print(f"      Slowest answer in an outage: {slowest:.1f} s, of {allowed} allowed")
    return all(verdict.passed for verdict in verdicts.values())


def show_negative_controls(record, done):
    print("\nEach check can fail:")
    broken = {check: len(check(record).broken) for check in checks.CHECKS}
    for check, count in broken.items():
        word = "ok" if count else "MISSED"
        print(f"{word:7}{checks.CHECKS[check]:55}{count:3} broken when {done[check]}")
    return all(broken.values())


if __name__ == "__main__":
    main()
