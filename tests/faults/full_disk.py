"""The fault run's full disk: a gateway on SQLite, on a small file system that really fills."""

import json
import secrets
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from tests.faults.checks import Verdict
from tests.faults.clients import Call, Clients
from tests.support import Gateway, eventually
from tests.support.small_disk import MIB, can_mount, small_disk

_DISK_BYTES = 32 * MIB
_CALLS_FOR_A_RESERVE = 30
_FLOOD_CALLS = 80  # each logs 120 kB, and together they log more than the reserve holds
_WAIT_SECONDS = 15
_REPORTS = "gateway.db is full", "oldest rows are being deleted", "has room again"


@dataclass
class Record:
    """Everything that the checks examine."""

    calls: list[Call]
    flood_key: str
    output: str = ""
    has_reserve: bool = False
    written: set[str] = field(default_factory=set)
    logged: set[str] = field(default_factory=set)
    deletions: list[int] = field(default_factory=list)  # the rows of each one that is recorded

    def read(self, gateway, disk):
        self.output, self.has_reserve = gateway.output, _has_reserve(disk)
        self.written = {title for [title] in disk.sql("SELECT title FROM gateway_proposals")}
        self.logged = {id for [id] in disk.sql("SELECT id FROM gateway_calls")}
        details = disk.sql("SELECT detail FROM gateway_changes WHERE action = 'log.prune'")
        self.deletions = [json.loads(detail)["rows"] for [detail] in details]


def failed_calls(record):
    return Verdict(record.calls, [c for c in record.calls if c.outcome != "ok" or c.is_pending])


def lost_writes(record):
    writes = [call for call in record.calls if call.kind == "write" and call.outcome == "ok"]
    return Verdict(writes, [call for call in writes if call.token not in record.written])


def unrecorded_deletions(record):
    missing = [call for call in record.calls if call.id and call.id not in record.logged]
    return Verdict(missing, missing[sum(record.deletions) :])


def displaced_rows(record):
    others = [call for call in record.calls if call.id and call.key != record.flood_key]
    return Verdict(others, [call for call in others if call.id not in record.logged])


def misreported(record):
    return Verdict(_REPORTS, [text for text in _REPORTS if record.output.count(text) != 1])


def missing_reserve(record):
    return Verdict(["the reserve"], [] if record.has_reserve else ["the reserve"])


CHECKS = {
    failed_calls: "A full disk fails no call",
    lost_writes: "A full disk loses no acknowledged write",
    unrecorded_deletions: "Every row deleted from the log is accounted for",
    displaced_rows: "Only the agent that filled the log loses rows",
    misreported: "A full disk and its end are each logged once",
    missing_reserve: "The reserve is restored when there is room",
}


def run_full_disk():
    """Fill the disk under load, print the checks, and return whether all is as it should be."""
    folder = Path(tempfile.mkdtemp(prefix="gateway-faults-"))
    print(f"\nA full disk, on SQLite. Logs are in {folder}, and stay if the run fails.\n")
    if has_passed := _run(folder):
        shutil.rmtree(folder)
    return has_passed


def _run(folder):
    if not can_mount():
        print("FAIL  It needs unshare, nsenter and user namespaces.")
        return False
    gateway = Gateway(folder)
    with small_disk(gateway, _DISK_BYTES) as disk:
        key, flood_key = (
            gateway.cli("agent", "create", name, "--allow", "*")["key"] for name in "ab"
        )
        clients = Clients(urlsplit(gateway.start().url).port)
        record, began = Record(clients.calls, flood_key), time.monotonic()
        with clients.calling(("write", key), ("echo", key)):
            _flood(clients, flood_key, _CALLS_FOR_A_RESERVE)
            _wait_for_reserve(disk)
            disk.fill()
            _flood(clients, flood_key, _FLOOD_CALLS)
            disk.free()
            disk.resize(2 * _DISK_BYTES)
            _wait_for_reserve(disk)
        record.read(gateway, disk)
        print(f"      {time.monotonic() - began:.1f} s, {len(record.deletions)} deletions")
        if not _show_checks(record) or "Traceback" in record.output:
            return False
        done = _run_negative_controls(gateway, disk, clients, key, record)
    broken = {check: len(check(record).broken) for check in CHECKS}
    for check, count in broken.items():
        print(
            f"{'ok' if count else 'MISSED':7}{CHECKS[check]:55}{count:3} broken when {done[check]}"
        )
    return all(broken.values())


def _flood(clients, key, calls):
    for _ in range(calls):
        token = secrets.token_hex(8)
        arguments = {"text": token + secrets.token_hex(30_000)}
        if clients.call("echo", key, token=token, arguments=arguments).outcome != "ok":
            return


def _has_reserve(disk):
    reserve = disk.folder / "gateway.db-reserve"
    return reserve.exists() and reserve.stat().st_size == 8 * MIB


def _wait_for_reserve(disk):
    with suppress(AssertionError):  # a check reports it
        eventually(lambda: _has_reserve(disk), _WAIT_SECONDS)


def _show_checks(record):
    verdicts = {check: check(record) for check in CHECKS}
    for check, verdict in verdicts.items():
        word = "ok" if verdict.passed else "FAIL"
        print(f"{word:6}{CHECKS[check]:55}{len(verdict.cases):7}{len(verdict.broken):8}")
        for case in verdict.broken[:5]:
            print(f"        {case}")
    return all(verdict.passed for verdict in verdicts.values())


def _run_negative_controls(gateway, disk, clients, key, record):
    disk.sql("DELETE FROM gateway_proposals")
    disk.sql(f"DELETE FROM gateway_calls WHERE id = '{displaced_rows(record).cases[0].id}'")
    disk.fill()
    clients.call("echo", key)
    gateway.kill()
    clients.call("echo", key)
    record.read(gateway, disk)
    return {
        failed_calls: "the gateway is killed",
        lost_writes: "the proposals are deleted",
        unrecorded_deletions: "a row is deleted",
        displaced_rows: "another agent's row is deleted",
        misreported: "the disk fills again",
        missing_reserve: "the disk fills again",
    }
