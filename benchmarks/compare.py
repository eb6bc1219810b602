"""Compare the gateway with other servers on an echo call, to a local tool or through a proxy."""

from collections import defaultdict

from benchmarks.compared_servers import COMPARED_SERVERS
from benchmarks.load import measure, summarize
from benchmarks.testbed import RunOptions, Testbed


def compare(work: str, testbed: Testbed, options: RunOptions) -> list[dict]:
    compared = COMPARED_SERVERS[work]
    targets = {name: server.start(testbed) for name, server in compared.items()}
    servers = [(name, revision) for name in compared for revision in compared[name].revisions]
    for name, revision in servers:
        measure(targets[name], revision, seconds=options.seconds / 2)  # to warm up
    samples = defaultdict(list)
    # Rotating spreads the machine's varying speed evenly over all servers.
    for _ in range(options.rounds):
        for connections, seconds in ((32, options.seconds), (1, options.seconds / 2)):
            for name, revision in servers:
                sample = measure(targets[name], revision, connections, seconds=seconds)
                samples[name, revision, connections].append(sample)
    return [
        {
            "name": name,
            "server": compared[name].title,
            "revision": revision,
            "connections": connections,
            "startup_seconds": targets[name].startup_seconds,
            **summarize(taken),
        }
        for (name, revision, connections), taken in samples.items()
    ]
