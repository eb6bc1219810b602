"""Measure a call with a sub-key, and what issuing sub-keys costs other callers."""

import http.client
import json
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from urllib.parse import urlsplit

from benchmarks.load import BenchmarkError, Target, measure, summarize
from benchmarks.testbed import LOCAL, RunOptions, Testbed, with_key

_ISSUES_PER_SECOND = 100
_ISSUERS = 20  # connections, since each waits for its answer


def sub_keys(testbed: Testbed, options: RunOptions) -> list[dict]:
    gateway = testbed.gateway(LOCAL)
    key, issuer = gateway.agent("bench").key, gateway.agent("bench").key
    server = testbed.run(testbed.serving(gateway))
    with closing(_connect(server)) as connection:
        deepest = first = _issue(connection, key, "1h")
        for _ in range(4):
            deepest = _issue(connection, deepest, "1h")
    cases = {
        "an agent key": (key, nullcontext),
        "a sub-key": (first, nullcontext),
        "a sub-key five deep": (deepest, nullcontext),
        f"an agent key, beside {_ISSUES_PER_SECOND} new sub-keys a second": (
            key,
            lambda: _issuing(server, issuer),
        ),
    }
    measure(with_key(server, "bench", deepest), calls=1000)
    samples = defaultdict(list)
    for _ in range(options.rounds):  # in turns, so that a drift affects all alike
        for title, (credential, beside) in cases.items():
            with beside():
                target = with_key(server, "bench", credential)
                samples[title].append(measure(target, seconds=options.seconds))
    return [{"caller": title} | summarize(taken) for title, taken in samples.items()]


@contextmanager
def _issuing(server: Target, key: str) -> Iterator[None]:
    stop, began = threading.Event(), time.monotonic()

    def keep_issuing(number: int) -> int:
        count = 0
        with closing(_connect(server)) as connection:
            while not stop.wait(
                began + (count * _ISSUERS + number) / _ISSUES_PER_SECOND - time.monotonic()
            ):
                _issue(connection, key, "5s")  # so that about 500 are live
                count += 1
        return count

    with ThreadPoolExecutor(_ISSUERS) as threads:
        counts = threads.map(keep_issuing, range(_ISSUERS))
        try:
            yield
        finally:
            stop.set()
            seconds = time.monotonic() - began
        if (rate := sum(counts) / seconds) < 0.9 * _ISSUES_PER_SECOND:
            raise BenchmarkError(f"Only {rate:.0f} sub-keys were issued a second")


def _connect(server: Target) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)


def _issue(connection: http.client.HTTPConnection, key: str, expires: str) -> str:
    body = {"name": "helper", "allow": ["bench/ec*", "other"], "expires": expires}
    connection.request("POST", "/keys", json.dumps(body).encode(), {"X-Agent-Key": key})
    response = connection.getresponse()
    answer = json.loads(response.read())
    if response.status != 201:
        raise BenchmarkError(f"POST /keys answered {answer}")
    return answer["key"]
