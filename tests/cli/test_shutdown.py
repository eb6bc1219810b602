"""A shutdown waits for the longest timeout, and answers and logs whatever it cuts at last."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT, eventually
from tests.support.system import is_listening
from tests.support.workshop import error_code, message, rows, streamed_call

HANG = {"how": "hang"}


def config(timeout, name="gateway"):
    return (
        f'name = "{name}"\nlimits.call_seconds = 0.5\n[categories.slow]\npublic = true\n'
        f"path = '{ROOT}/tests/fixtures/workshop.py'\ntimeout = {timeout}\n"
    )


def reload(gateway, timeout):
    gateway.config_path.write_text(config(timeout, f"after-{timeout}"))
    eventually(lambda: gateway.http.get("/").json()["server"] == f"after-{timeout}")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_call_keeps_its_own_timeout(new_gateway, workers):
    gateway = new_gateway(config(7 if workers == 2 else 1), workers=workers)
    if workers == 1:
        reload(gateway, 7)
    with streamed_call(gateway, "slow", "block") as messages:
        if workers == 1:
            reload(gateway, 0.6)
        gateway.process.terminate()
        assert error_code(list(messages)[-1]["result"]) == "timeout"
    assert gateway.process.wait(30) == 0
    assert [row["outcome"] for row in rows(gateway)] == ["timeout"]


def test_what_is_cut_gets_an_error_and_a_row(new_gateway):
    gateway = new_gateway(config(600))
    batch = [message("echo", {"text": "a"}), message("misbehave", HANG, id=2)]
    batch.append(message("echo", {"text": "b"}, id=3))
    with ThreadPoolExecutor() as threads, streamed_call(gateway, "slow", "block") as messages:
        batched = threads.submit(gateway.http.post, "/mcp/slow", json=batch)
        eventually(lambda: rows(gateway, tool="echo"))
        os.kill(gateway.pid, signal.SIGINT)
        eventually(lambda: not is_listening(gateway.http.base_url.port))
        os.kill(gateway.pid, signal.SIGINT)  # the second one waits no longer
        last = list(messages)[-1]
        done, cut, unsent = batched.result().json()
    assert (last["id"], last["error"]["code"]) == (1, -32603)
    assert "result" in done
    assert "may have done part" in cut["error"]["message"]
    assert (unsent["id"], unsent["error"]["code"]) == (3, 503)
    assert gateway.process.wait(30) == 0
    outcomes = sorted((row["tool"] or "", row["outcome"]) for row in rows(gateway))
    assert outcomes == [
        ("", "unavailable"),  # never started, so only counted
        ("block", "unavailable"),
        ("echo", "ok"),
        ("misbehave", "unavailable"),
    ]
    assert "Traceback" not in gateway.output
