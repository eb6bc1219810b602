"""The TOML file changes under a gateway that is serving."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT, UNLIMITED, eventually
from tests.support.upstreams import Upstreams, is_running, report

TENANT = json.dumps(str(ROOT / "tests" / "fixtures" / "tenant.py"))


class Site:
    """A gateway, and the parts of its file."""

    def __init__(self, upstreams, gateways):
        self.upstreams = upstreams
        self.label = "first"
        self.edition = 0
        self.gateway = gateways(self.config)

    @property
    def config(self):
        return (
            f'name = "edition-{self.edition}"\n{UNLIMITED}{self.upstreams.config}'
            f'[categories.tenant]\npath = {TENANT}\nlabel = "{self.label}"\n'
            f"[agents.lodger]\npath = {TENANT}\npublic = true\ntimeout = {60 + self.edition}\n"
        )

    @property
    def serving(self):
        return self.gateway.http.get("/").json()["server"]

    def save(self, encoding="utf-8"):
        self.edition += 1
        self.gateway.config_path.write_text(self.config, encoding=encoding)
        eventually(lambda: self.serving == f"edition-{self.edition}")

    def change(self, *names):
        for name in names:
            self.upstreams.tables[name]["timeout"] = 60 + self.edition
        self.label = f"label{self.edition}"
        self.save()

    def use_lease(self, gate=""):
        result = self.gateway.call("tenant", "use", {"gate": str(gate)})
        return result["structuredContent"]["result"]


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        for kind in ("stdio", "stream", "sse", "json-modern"):
            upstreams.add(kind, kind, public=True)
        upstreams.add("steady", public=True)
        yield upstreams


@pytest.fixture(scope="module")
def site(upstreams, gateways):
    site = Site(upstreams, gateways)
    yield site
    assert "Traceback" not in site.gateway.output


def test_what_has_not_changed_is_kept(site):
    pid, lease = report(site.gateway, "steady")["pid"], site.use_lease()
    site.upstreams.add("added", public=True)
    site.save("utf-16")
    assert report(site.gateway, "added")["calls"] == 1
    assert (report(site.gateway, "steady")["pid"], site.use_lease()) == (pid, lease)


def test_no_call_is_dropped_under_load(site):
    names, over = ["stdio", "stream", "sse", "json-modern"], threading.Event()

    def keep_calling(name):
        conversations = set()
        while not over.is_set():
            conversations.add(report(site.gateway, name)["conversation"])
            assert site.use_lease()["is_open"]
        return conversations | {report(site.gateway, name)["conversation"]}

    first = report(site.gateway, "stdio")["conversation"]
    with ThreadPoolExecutor(4) as threads:
        callers = threads.map(keep_calling, names)
        try:
            for _ in range(3):
                site.change(*names)
        finally:
            over.set()
    assert list(callers)[0] - {first}  # noqa: RUF015 - each caller's failure must be raised


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_replaced_child_ends_after_its_last_call(site, tmp_path, is_removed):
    gateway, gate, name = site.gateway, tmp_path / "gate", f"going-{is_removed}".lower()
    site.upstreams.add(name, public=True)
    site.save()
    idle = report(gateway, name, key=gateway.agent(name).key)["pid"]
    with ThreadPoolExecutor() as threads:
        held = threads.submit(report, gateway, name, {"wait_for": str(gate)})
        eventually(lambda: len(site.upstreams.received(name, "tools/call")) == 2)
        site.upstreams.tables[name] |= {"enabled": not is_removed, "env": {"NEW": "yes"}}
        site.save()
        eventually(lambda: not is_running(idle))
        gate.touch()
    eventually(lambda: not is_running(held.result()["pid"]))
    if is_removed:
        assert gateway.rpc(name, "tools/list").status_code == 404
    else:
        assert report(gateway, name, {"env": True})["env"]["NEW"] == "yes"


def test_a_replaced_resource_is_closed_after_its_last_call_and_run(site, tmp_path):
    gateway, gate, old = site.gateway, tmp_path / "gate", site.use_lease()
    body = {
        "context": {"agent_name": "lodger", "triggered_by": "test", "payload": {"gate": str(gate)}}
    }
    with ThreadPoolExecutor() as threads:
        call = threads.submit(site.use_lease, gate)
        run = threads.submit(gateway.http.post, "/run", json=body)
        eventually(lambda: gateway.output.count(f"waiting for {gate}") == 2)
        site.change()
        new = site.use_lease()
        gate.touch()
    assert call.result() == old != new
    assert run.result().json()["result"] == {"leases": [old["lease"], new["lease"]]}
    eventually(lambda: f"closed {old['lease']}" in gateway.output)
    assert f"closed {new['lease']}" not in gateway.output


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        (b'[upstreams.half]\nurl = "http://127.', "not valid TOML"),
        (b"[upstreams.half]\n", "either a url or a command"),
        (b'[upstreams.odd]\ncommand = "${NOT_SET_ANYWHERE}"', "NOT_SET_ANYWHERE is not set"),
        (b'[categories.absent]\npath = "absent.py"', "there is no file"),
    ],
)
def test_a_bad_file_leaves_the_old_one_serving(site, ending, complaint):
    gateway, serving = site.gateway, site.serving
    pid = report(gateway, "steady")["pid"]
    gateway.config_path.write_bytes(site.config.replace("edition-", "bad-").encode() + ending)
    eventually(lambda: complaint in gateway.output)
    assert (site.serving, report(gateway, "steady")["pid"]) == (serving, pid)


def test_an_emptied_file_is_taken_for_an_unfinished_one(site):
    pid, serving = report(site.gateway, "steady")["pid"], site.serving
    site.gateway.config_path.write_text("")
    eventually(lambda: "is empty" in site.gateway.output)
    assert site.serving == serving
    site.gateway.config_path.unlink()
    site.save()
    assert report(site.gateway, "steady")["pid"] == pid
