"""The official TypeScript client gets the same from a quirky server directly and through us."""

import json

import pytest

from tests.support import UNLIMITED
from tests.support.node import install_node_modules, run_typescript_client
from tests.support.upstreams import Upstreams

RESULT = {"content": [{"type": "text", "text": "done"}]}


def raw_answer(start, request_id):
    return {"raw": f'{start}{{"jsonrpc":"2.0","id":{request_id},"result":{json.dumps(RESULT)}}}'}


# Each server's script, and the arguments of the calls that are made to it.
QUIRKS = {
    "odd-json": ({}, [raw_answer("", '"$ID"'), raw_answer("\ufeff", "$ID")]),
    "answers-on-get": ({"get_stream": True, "answers_on_get": True}, [{"result": RESULT}]),
}


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    install_node_modules()
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        for name, (script, _) in QUIRKS.items():
            upstreams.add(name, "json", script, public=True)
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    return gateways(UNLIMITED + upstreams.config)


@pytest.mark.parametrize("name", QUIRKS)
def test_what_works_directly_works_through_the_gateway(gateway, upstreams, name):
    calls = [["callTool", {"name": "act", "arguments": one}] for one in QUIRKS[name][1]]
    steps = [["listTools"], *calls]
    direct = run_typescript_client(upstreams.http[name].url, steps)
    assert direct[1:] == [RESULT] * len(calls)
    assert run_typescript_client(f"{gateway.url}/mcp/{name}", steps) == direct
