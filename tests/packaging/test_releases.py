"""Upgrading from each release: its data, and a replica of it that is still serving."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from gateway.storage.migrate import VERSION_TABLE, known_revisions
from tests.support import snapshots
from tests.support.admins import bearer, signed_in
from tests.support.messages import MODERN, final_message
from tests.support.releases import RELEASES, InstalledRelease, is_in_history
from tests.support.system import eventually
from tests.support.upstreams import Upstreams, report

LEGACY = "2025-11-25"


class StoredRelease:
    """The substitute for a release that git cannot supply: its fixtures, served by this code."""

    def __init__(self, version):
        self._version = version

    def fill(self, gateway):
        dialect = "sqlite" if snapshots.sqlite_path(gateway) else "postgresql"
        return snapshots.load(snapshots.FOLDER / f"{self._version}-{dialect}.sql", gateway)

    def replica_of(self, gateway):
        return gateway.replica(start=False)


@pytest.fixture(scope="session", params=RELEASES)
def version(request):
    return request.param


@pytest.fixture(scope="session")
def release(version, tmp_path_factory):
    if is_in_history(RELEASES[version]):
        return InstalledRelease(RELEASES[version], tmp_path_factory.mktemp("release"))
    warnings.warn(
        f"{version} is not in git history, so only its fixtures are tested.", stacklevel=1
    )
    return StoredRelease(version)


@pytest.fixture
def upstreams(tmp_path):
    with Upstreams(tmp_path) as upstreams:
        upstreams.add("legacy")
        upstreams.add("modern", "stdio-modern")
        yield upstreams


def schema_of(gateway):
    """`gateway.sql` would migrate the database."""
    return snapshots.stored_rows(gateway)[VERSION_TABLE][0]["version_num"]


def test_what_a_release_stored_is_read_whole(new_gateway, dialect, version, release):
    gateway = new_gateway(snapshots.KEEP_ALL, dialect=dialect, start=False)
    credentials = release.fill(gateway)
    assert schema_of(gateway) == RELEASES[version].schema
    snapshots.assert_upgrades_whole(gateway, credentials)


def test_a_released_replica_keeps_serving(upstreams, new_gateway, dialect, version, release):
    new = new_gateway(snapshots.KEEP_ALL + upstreams.config, dialect=dialect, start=False)
    credentials = release.fill(new)
    key = credentials["key"]
    old = release.replica_of(new).start()
    if isinstance(release, InstalledRelease):
        assert schema_of(new) == RELEASES[version].schema

    with call_in_flight(old, upstreams, key), steady_calls(old, key) as call_ids:
        new.cli("migrate")
        assert schema_of(new) == known_revisions()[-1]
        new.start()
    assert set(call_ids) <= {row["id"] for row in new.sql("SELECT id FROM gateway_calls")}
    snapshots.assert_serves(old, credentials)

    for first, second in [(old, new), (new, old)]:
        assert_session_is_shared(first, second, upstreams, key)
        assert_request_state_is_shared(first, second, upstreams, key)
    assert_revocation_reaches(old, new)
    if isinstance(release, InstalledRelease) and version == "0.1.0":
        assert_an_approver_is_unknown(old, new)
    assert "Traceback" not in old.output + new.output


@contextmanager
def call_in_flight(gateway, upstreams, key):
    """Keep one call waiting at its upstream throughout the block. It must then succeed."""
    finish = upstreams.folder / "finish"
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(report, gateway, "legacy", {"wait_for": str(finish)}, key=key)
        try:
            eventually(lambda: upstreams.received("legacy", "tools/call"))
            yield
            assert not call.done()
        finally:
            finish.touch()
        call.result()


@contextmanager
def steady_calls(gateway, key):
    """Read the database through a tool throughout the block. Every call must succeed."""
    stop, call_ids = threading.Event(), []
    params = {"name": "get_event", "arguments": {"event_id": 1}}

    def keep_calling():
        while not stop.wait(0.1):  # well within the key's limit of 1,000 calls a minute
            response = gateway.rpc("events", "tools/call", params, key=key)
            assert response.json()["result"]["structuredContent"]["ok"], response.text
            call_ids.append(response.headers["x-call-id"])

    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(keep_calling)
        try:
            eventually(lambda: call_ids or calls.done())
            yield call_ids
            so_far = len(call_ids)
            eventually(lambda: len(call_ids) > so_far or calls.done())
        finally:
            stop.set()
        calls.result()


def assert_an_approver_is_unknown(old, new):
    created = new.cli("admin", "create", "decider", "--approver")
    for secret in (created["token"], created["link"]):
        assert old.http.post("/admin/sign-in", data={"token": secret}).status_code == 401
    with signed_in(new, created["link"]) as browser:
        cookie = {"cookie": f"gateway_session={browser.cookies['gateway_session']}"}
    for headers in (bearer(created["token"]), cookie):
        assert new.http.get("/admin/api/approvals", headers=headers).status_code == 200
        for path in ("/admin/api/approvals", "/admin/api/calls", "/metrics"):
            assert old.http.get(path, headers=headers).status_code == 401


def assert_session_is_shared(first, second, upstreams, key):
    client = {"name": "tests", "version": "1"}
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": client}
    session = first.rpc("legacy", "initialize", hello, key=key).headers["Mcp-Session-Id"]

    def send(gateway, method, params=None, session=session, id=1):
        options = {"key": key, "revision": LEGACY, "headers": {"Mcp-Session-Id": session}}
        return gateway.rpc("legacy", method, params, id=id, **options)

    assert final_message(send(second, "tools/list"))["result"]["tools"]
    assert send(second, "tools/list", session=session[:-4]).status_code == 404

    # A cancellation crosses from one replica to the other through the mailbox.
    def count(method):
        return len(upstreams.received("legacy", method))

    calls, cancellations = count("tools/call"), count("notifications/cancelled")
    finish = upstreams.folder / f"finish-{calls}"
    with ThreadPoolExecutor(1) as pool:
        params = {"name": "act", "arguments": {"wait_for": str(finish)}}
        pool.submit(send, first, "tools/call", params, id=7)
        try:
            eventually(lambda: count("tools/call") > calls)
            send(second, "notifications/cancelled", {"requestId": 7}, id=None)
            eventually(lambda: count("notifications/cancelled") > cancellations)
        finally:
            finish.touch()


def assert_request_state_is_shared(first, second, upstreams, key):
    asking = {"result": {"resultType": "input_required", "requestState": "the upstream's"}}

    def send(gateway, **more):
        params = {"name": "act", "arguments": asking, **more}
        return final_message(gateway.rpc("modern", "tools/call", params, key=key, revision=MODERN))

    state = send(first)["result"]["requestState"]
    assert "result" in send(second, requestState=state)
    assert (
        upstreams.received("modern", "tools/call")[-1]["params"]["requestState"] == "the upstream's"
    )
    # The key has a limit, so each state works once, on whichever replica.
    assert send(first, requestState=state)["error"]["code"] == -32602


def assert_revocation_reaches(old, new):
    issued = new.cli("agent", "create", "newcomer", "--allow", "events")
    assert old.rpc("events", "tools/list", key=issued["key"]).status_code == 200
    new.cli("key", "revoke", issued["key_id"])
    assert old.rpc("events", "tools/list", key=issued["key"]).status_code == 401
