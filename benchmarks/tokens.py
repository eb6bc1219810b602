"""Measure a call with an OAuth access token against one with an agent key."""

from collections import defaultdict
from contextlib import closing

from benchmarks.load import measure, summarize
from benchmarks.testbed import LOCAL, RunOptions, Testbed, with_key
from tests.support.oauth import OAUTH, OAuthClient


def tokens(testbed: Testbed, options: RunOptions) -> list[dict]:
    gateway = testbed.gateway(OAUTH + LOCAL)
    key = gateway.agent("bench").key
    with closing(gateway.start()):  # a token works on any server of its database
        token = OAuthClient(gateway).connect(key, "/mcp/bench")["access_token"]
    server = testbed.run(testbed.serving(gateway))
    targets = {
        "an agent key": with_key(server, "bench", key),
        "an OAuth token": with_key(server, "bench", token),
    }
    samples = defaultdict(list)
    for target in targets.values():
        measure(target, calls=1000)
    for _ in range(options.rounds):  # in turns, so that a drift affects all alike
        for title, target in targets.items():
            samples[title].append(measure(target, seconds=options.seconds))
    return [{"caller": title} | summarize(taken) for title, taken in samples.items()]
