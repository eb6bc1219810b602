"""Under a rule or an approval, a key that a server could read as another is refused."""

import json

import pytest

from tests.support import UNLIMITED
from tests.support.controls import pending
from tests.support.grants import agent_with, regrant
from tests.support.runs import run
from tests.support.scripted import tool
from tests.support.scripted_http import HttpUpstream
from tests.support.upstreams import Upstreams

TEXT = {"type": "string"}
FILE = {"$ref": "#/$defs/file"}
BOTH = {"properties": {"path": TEXT, "Path": TEXT}}
PROPERTIES = {
    "path": TEXT,
    "force": {"type": "boolean"},
    "ref": FILE,
    "anchor": {"$ref": "#file"},
    "all": {"allOf": [FILE]},
    "any": {"anyOf": [FILE, {"type": "null"}]},
    "one": {"oneOf": [{"type": "array", "items": FILE}, TEXT]},
    "then": {"if": True, "then": FILE},
    "tuple": {"prefixItems": [FILE]},
    "map": {"additionalProperties": FILE},
    "pattern": {"patternProperties": {"^a": FILE}},
    "env": {"type": "object", "additionalProperties": TEXT},
    "free": {},
    "both": {"anyOf": [BOTH, {"type": "null"}]},
    "joined": {"allOf": [FILE, {"properties": {"Path": TEXT}}]},
    "either": {"anyOf": [FILE, {"properties": {"Path": TEXT}}]},
    "lost": {"$dynamicRef": "#either"},
}
SCHEMA = {
    "type": "object",
    "properties": PROPERTIES,
    "$defs": {
        "file": {"$anchor": "file", "type": "object", "properties": {"path": TEXT, "next": FILE}},
        "other": {"$id": "other.json", "$dynamicAnchor": "either"},
        "own": {"$dynamicAnchor": "either"},
    },
}
WIDE = {
    "anyOf": [{"$ref": "#/$defs/wide", "title": str(n)} for n in range(400)],
    "$defs": {"wide": {"properties": {f"p{n}": {} for n in range(400)}}},
}
ANY_RULE = "up/act when !has(args.unused)"
UPPER, TWO = {"Path": "/data"}, {"path": "/srv/a", "Path": "/data"}
CATEGORY = '''
from pydantic import BaseModel, Field

from gateway import Category

category = Category("Takes models.")


class Options(BaseModel, extra="allow"):
    force: bool = False
    mode: str = Field("", serialization_alias="Mode")


@category.tool
def act(options: Options) -> str:
    """Acts."""
    return "done"
'''


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as upstreams:
        tools = [tool("act", inputSchema=SCHEMA), tool("wide", inputSchema=WIDE)]
        upstreams.add("up", "json", {"tools": tools})
        upstreams.remote = upstreams.enter_context(HttpUpstream(status=200))
        yield upstreams


@pytest.fixture(scope="module")
def gateway(upstreams, gateways):
    (file := upstreams.folder / "models.py").write_text(CATEGORY)
    more = f"""
        [categories.models]
        path = '{file}'
        [agents.far]
        url = "{upstreams.remote.url}"
        [approvals]
        wait_seconds = 0
    """
    return gateways(UNLIMITED + upstreams.config + more)


@pytest.fixture(scope="module")
def ruled(gateway):
    return agent_with(gateway, ANY_RULE)


@pytest.fixture(scope="module")
def supervised(gateway):
    return agent_with(gateway, "?up")


def call(gateway, agent, arguments, category="up", name="act"):
    params = {"name": name, "arguments": arguments}
    return gateway.rpc(category, "tools/call", params, key=agent.key).json()


def assert_refused(answer, key, name):
    assert answer["error"]["code"] == -32001
    assert f"the key {key!r} as {name!r}. Write {name!r}" in answer["error"]["message"]


def assert_forwarded(gateway, agent, arguments):
    report = call(gateway, agent, arguments)["result"]["structuredContent"]
    assert report["request"]["params"]["arguments"] == arguments


@pytest.mark.parametrize(
    "arguments",
    [
        TWO,
        UPPER,
        *({name: UPPER} for name in ("ref", "all", "any", "then")),
        {"ref": {"next": {"next": TWO}}},
        {"one": [{}, UPPER]},
        {"tuple": [UPPER]},
        {"map": {"a": UPPER}},
        {"pattern": {"a": UPPER}},
        {"either": TWO},
    ],
    ids=json.dumps,
)
def test_a_variant_of_a_property(gateway, ruled, supervised, arguments):
    for agent in (ruled, supervised):
        assert_refused(call(gateway, agent, arguments), "Path", "path")
    assert pending(gateway, supervised) == []


def test_a_property_behind_an_anchor(gateway, supervised):
    assert_refused(call(gateway, supervised, {"anchor": UPPER}), "Path", "path")


def test_two_spellings_where_the_schema_cannot_be_read(gateway, supervised):
    assert_refused(call(gateway, supervised, {"lost": {"a": [TWO]}}), "Path", "path")


@pytest.mark.parametrize(
    "arguments",
    [
        {"env": {"http_proxy": "a", "HTTP_PROXY": "b", "PATH": "/bin"}},
        {"free": [TWO, {"Force": True}]},
        {"map": {"a": {"path": "/a"}, "A": {"path": "/b"}, "Path": {}}},
        {"both": TWO},
        {"joined": TWO},
        {"either": UPPER},
        {"Other": 1, "other": 2},
    ],
    ids=json.dumps,
)
def test_free_form_maps_and_declared_spellings_work(gateway, ruled, arguments):
    assert_forwarded(gateway, ruled, arguments)


def test_with_no_rule_or_approval_the_server_decides(gateway):
    assert_forwarded(gateway, agent_with(gateway, "up", "!up/wide when args.a == 1"), TWO)


@pytest.mark.parametrize(
    ("rule", "arguments", "key", "name"),
    [
        ("!has(args.hard)", {"Hard": True}, "Hard", "hard"),
        ("!('hard' in args)", {"hard\0": True}, "hard\0", "hard"),
        ("!has(args.free.path)", {"free": UPPER}, "Path", "path"),
        ("args.free.all(f, under(f.path, '/srv'))", {"free": [TWO]}, "Path", "path"),
        ("!has(args.env.PATH)", {"env": UPPER}, "Path", "PATH"),
        ("!has(args.either.path)", {"either": UPPER}, "Path", "path"),
    ],
)
def test_a_variant_of_a_name_in_a_rule(gateway, rule, arguments, key, name):
    agent = agent_with(gateway, f"up/act when {rule}")
    assert_refused(call(gateway, agent, arguments), key, name)


def test_a_rule_means_its_own_spelling_where_both_are_declared_or_named(gateway):
    agent = agent_with(gateway, "up/act when under(args.both.path, '/srv')")
    assert_forwarded(gateway, agent, {"both": TWO, "free": UPPER})
    assert "error" in call(gateway, agent, {"both": {"path": "/data", "Path": "/srv/a"}})
    agent = agent_with(gateway, "up/act when args.env.path != args.env.Path")
    assert_forwarded(gateway, agent, {"env": TWO})


def test_one_rules_spelling_does_not_pass_another_rule(gateway):
    agent = agent_with(gateway, "up/act when has(args.Hard)", "!up/act when has(args.hard)")
    assert_refused(call(gateway, agent, {"Hard": True}), "Hard", "hard")


def test_a_check_that_costs_too_much_denies(gateway, supervised):
    assert call(gateway, supervised, {}, name="wide")["error"]["code"] == -32001
    [logged] = gateway.cli("calls", "list", "--tool", "wide")
    assert "too large to check the spelling" in logged["reason"]


def test_a_python_tools_model_that_allows_extras(gateway):
    agent = agent_with(gateway, "models/act when !args.options.force && !has(args.options.hard)")
    for key in ("Force", "Hard"):
        assert_refused(call(gateway, agent, {"options": {key: True}}, "models"), key, key.lower())
    answer = call(gateway, agent, {"options": {"mode": "a", "Other": 1}}, "models")
    assert answer["result"]["structuredContent"]["result"] == "done"


def test_a_remote_agents_payload(gateway, upstreams):
    agent = agent_with(gateway, "run/far when !has(args.force)")
    assert "Write 'force'" in run(gateway, agent, "far", {"Force": True}, status=403)["reasoning"]
    assert upstreams.remote.seen == []
    run(gateway, agent, "far", TWO)
    assert upstreams.remote.seen[0].message["context"]["payload"] == TWO


@pytest.mark.parametrize(
    ("flags", "unchanged"),
    [(["--when", "!has(args.unused)"], "allow"), (["--approval"], "approval")],
)
def test_dry_runs_explain_and_replay_agree_with_the_call(gateway, flags, unchanged):
    agent = agent_with(gateway, "up")
    assert_forwarded(gateway, agent, {"path": "/a"})
    assert_forwarded(gateway, agent, TWO)
    folded, plain = (row["id"] for row in gateway.cli("calls", "list", "--agent", agent.name))
    preview = gateway.cli("grant", "add", agent.name, "up/act", *flags, "--dry-run")
    after = {id: one["after"] for one in preview["differences"] for id in one["ids"]}
    assert (after[folded], after.get(plain, "allow")) == ("deny", unchanged)

    regrant(gateway, agent, "up", ANY_RULE if unchanged == "allow" else "?up/act")
    explained = gateway.cli("explain", agent.name, "up/act", "--args", json.dumps(TWO))
    assert explained["decision"] == "deny"
    assert explained["message"] == call(gateway, agent, TWO)["error"]["message"]
    replayed = gateway.run("calls", "replay", folded, "--yes", "--json")
    assert json.loads(replayed.stdout)["outcome"] == "not_permitted"
