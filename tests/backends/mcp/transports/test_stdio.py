"""However the gateway ends, it leaves no process behind."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support import UNLIMITED, eventually
from tests.support.messages import build_request
from tests.support.upstreams import Upstreams, is_running, report

GRANDCHILDREN = [{}, {"start_new_session": True}]


@pytest.fixture
def upstreams(tmp_path):
    with Upstreams(tmp_path) as upstreams:
        upstreams.add("polite", public=True)
        upstreams.add("stubborn", script={"linger": True}, public=True)
        yield upstreams


@pytest.fixture
def family():
    """Collect the processes that a test starts, and kill any that it leaves."""
    processes = []
    yield processes
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def start_families(call, family):
    for name in ("polite", "stubborn"):
        for options in GRANDCHILDREN:
            seen = call(name, {"spawn": options})
            family += map(psutil.Process, (seen["pid"], seen["spawn"]))


def assert_all_end(family):
    eventually(lambda: not any(is_running(process.pid) for process in family), 10)


@pytest.mark.parametrize("workers", [1, 2])
def test_no_descendant_outlives_a_shutdown(new_gateway, upstreams, family, workers):
    gateway = new_gateway(UNLIMITED + upstreams.config, workers=workers)
    start_families(lambda name, steps: report(gateway, name, steps), family)
    assert gateway.stop() == 0
    assert_all_end(family)
    assert "Traceback" not in gateway.output


def test_a_daemon_ends_with_the_gateway_whose_child_started_it(new_gateway, upstreams, family):
    gateways = [new_gateway(UNLIMITED + upstreams.config) for _ in range(2)]
    family += (psutil.Process(report(one, "polite", {"daemon": 1})["daemon"]) for one in gateways)
    assert gateways[0].stop() == 0
    assert_all_end(family[:1])
    assert is_running(family[1].pid)


@pytest.mark.parametrize("ending", ["end of input", "SIGTERM"])
def test_no_descendant_outlives_gateway_stdio(new_gateway, upstreams, family, ending):
    gateway = new_gateway(upstreams.config, start=False)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*gateway.command, "stdio", "stubborn"], env=gateway.env, **pipes
    ) as process:
        family.append(psutil.Process(process.pid))

        def call(_, steps):
            request, _ = build_request("tools/call", {"name": "act", "arguments": steps})
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())["result"]["structuredContent"]

        start_families(call, family)
        process.terminate() if ending == "SIGTERM" else process.stdin.close()
        assert process.wait(30) == 0
    assert_all_end(family)


@pytest.mark.parametrize("workers", [1, 2])
def test_children_see_their_input_close_when_the_gateway_is_killed(
    new_gateway, upstreams, family, workers
):
    gateway = new_gateway(UNLIMITED + upstreams.config, workers=workers)
    # The later child outlives the gateway, and must not hold the earlier one's input open.
    pids = {name: report(gateway, name)["pid"] for name in ("polite", "stubborn")}
    family += psutil.Process(gateway.pid).children(recursive=True)
    assert psutil.Process(pids["stubborn"]).net_connections() == []  # nor its port
    os.kill(gateway.pid, signal.SIGKILL)
    eventually(lambda: all(upstreams.journal(name, "end of input") for name in pids), 15)
    assert_all_end([process for process in family if process.pid != pids["stubborn"]])
