"""Measure a call with an OAuth access token or a JWT against one with an agent key."""

from collections import defaultdict
from contextlib import closing

from cryptography.hazmat.primitives.asymmetric.rsa import generate_private_key

from benchmarks.load import measure, summarize
from benchmarks.testbed import LOCAL, RunOptions, Testbed, with_key
from gateway.admin.roles import create_role
from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern
from tests.support.issuer import Issuer, SigningKey
from tests.support.oauth import OAUTH, OAuthClient


def tokens(testbed: Testbed, options: RunOptions) -> list[dict]:
    issuer = testbed.enter_context(Issuer(SigningKey(generate_private_key(65537, 2048), "RS256")))
    gateway = testbed.gateway(OAUTH + LOCAL + issuer.table("ci", {"true": ["deploy"]}))
    allowed = [Grant(parse_pattern("bench"))]
    gateway.with_database(lambda db: create_role(db, "deploy", allowed, actor="benchmark"))
    claims = {f"claim_{number}": "x" * 24 for number in range(20)}  # as many as a CI job's has
    key = gateway.agent("bench").key
    with closing(gateway.start()):  # a token works on any server of its database
        token = OAuthClient(gateway).connect(key, "/mcp/bench")["access_token"]
    server = testbed.run(testbed.serving(gateway))
    targets = {
        "an agent key": with_key(server, "bench", key),
        "an OAuth token": with_key(server, "bench", token),
        "a JWT": with_key(server, "bench", issuer.token(**claims)),
    }
    samples = defaultdict(list)
    for target in targets.values():
        measure(target, calls=1000)
    for _ in range(options.rounds):  # in turns, so that a drift affects all alike
        for title, target in targets.items():
            samples[title].append(measure(target, seconds=options.seconds))
    return [{"caller": title} | summarize(taken) for title, taken in samples.items()]
