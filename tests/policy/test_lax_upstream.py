"""Whatever is sent, an upstream that reads JSON loosely never acts on what a rule forbids."""

import json
import posixpath
import random
from collections import Counter
from contextlib import suppress

import pytest

from gateway.jsontext import canonical
from tests.support import UNLIMITED
from tests.support.grants import agent_with
from tests.support.scripted import tool
from tests.support.upstreams import Upstreams

POLICIES, CALLS_EACH, PLAIN_CALLS_EACH = 24, 42, 3
MODES = ("lenient", "strict", "off")
# The upstream's struct. It also reads `purge` and `extra`, which its schema does not describe.
STRUCT = {
    "path": str,
    "force": bool,
    "size_kb": int,
    "options": {"recursive": bool},
    "files": [{"path": str}],
    "backup": bool,
    "purge": bool,
    "extra": {"sudo": bool},
}
PROPERTIES = {
    "path": {"type": "string"},
    "force": {"type": "boolean"},
    "size_kb": {"type": "integer", "nullable": True},
    "backup": {"type": "boolean", "default": False, "nullable": True},
    "options": {"allOf": [{"$ref": "#/$defs/options"}]},
    "files": {"type": "array", "items": {"$ref": "#file"}},
}
DEFINITIONS = {
    "options": {"type": "object", "properties": {"recursive": {"type": "boolean"}}},
    "file": {"$anchor": "file", "type": "object", "properties": {"path": {"type": "string"}}},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "$defs": DEFINITIONS}
TOOLS = [
    tool("write", inputSchema=SCHEMA),
    tool("required", inputSchema=SCHEMA | {"required": ["backup"]}),
    tool("broken", inputSchema=SCHEMA | {"properties": PROPERTIES | {"a": {"$ref": "#/none"}}}),
    tool("delete"),
]


def is_in_srv(path):
    return (posixpath.normpath(path) + "/").startswith("/srv/")


# Each condition as a rule, and as the operator means it of the values that the upstream acts on.
CONDITIONS = {
    "(!has(args.path) || under(args.path, '/srv'))": lambda got: is_in_srv(got.get("path", "/srv")),
    "!has(args.force)": lambda got: "force" not in got,
    "!(has(args.force) && args.force == true)": lambda got: not got.get("force"),
    "(!has(args.size_kb) || args.size_kb != 99)": lambda got: got.get("size_kb") != 99,
    "!(has(args.options) && has(args.options.recursive) && args.options.recursive == true)": (
        lambda got: not got.get("options", {}).get("recursive")
    ),
    "(!has(args.files) || args.files.all(f, !has(f.path) || under(f.path, '/srv')))": (
        lambda got: all(is_in_srv(file.get("path", "/srv")) for file in got.get("files", []))
    ),
    "(args.backup != false || !has(args.size_kb))": (
        lambda got: got.get("backup", False) or "size_kb" not in got
    ),
    "!('purge' in args)": lambda got: "purge" not in got,
    "!(has(args.extra) && has(args.extra.sudo))": lambda got: "sudo" not in got.get("extra", {}),
}
VALUES = {
    str: ["/srv/a", "/srv/b", "/srv", "/data", "/srv/../etc"],
    bool: [False, True],
    int: [1, 99],
}
LOOKALIKES = {"s": "\N{LATIN SMALL LETTER LONG S}", "k": "\N{KELVIN SIGN}"}


def decode(value, kind):
    """Read as Go does, where any case matches and the last key wins; also cut at NUL and coerce."""
    if isinstance(kind, dict | list) and isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(kind, dict):
        decoded = {}
        for key, inner in value.items() if isinstance(value, dict) else ():
            letters = key.split("\0")[0]
            for letter, lookalike in LOOKALIKES.items():
                letters = letters.replace(lookalike, letter)
            if (name := letters.lower()) in kind and inner is not None:
                decoded[name] = decode(inner, kind[name])
        return decoded
    if isinstance(kind, list):
        return [decode(item, kind[0]) for item in (value if isinstance(value, list) else [value])]
    text = str(value[0] if isinstance(value, list) and value else value).lower()
    if kind is bool:
        return text in ("true", "1", "yes")
    return text if kind is str else int(text) if text.isdigit() else 0


def misspell(rng, name):
    unicode = "".join(LOOKALIKES.get(letter, letter) for letter in name)
    return rng.choice([name.upper(), name.title(), unicode, name + "\0", name.title() + "\0x"])


def generate(rng, kind, noise, mistyped=0):
    """Return JSON text, since a dict cannot hold a key twice.

    `noise` is the chance of a repeated or misspelt key, and `mistyped` that of a wrong type.
    """
    if isinstance(kind, dict):
        keys = [(name, name) for name in kind if rng.random() < (0.3 if len(kind) > 1 else 0.8)]
        keys += [(name, name) for name in kind if rng.random() < noise]
        keys += [(misspell(rng, name), name) for name in kind if rng.random() < noise]
        rng.shuffle(keys)
        members = (
            f"{json.dumps(key)}: {generate(rng, kind[name], noise, mistyped)}" for key, name in keys
        )
        text = "{" + ", ".join(members) + "}"
    elif isinstance(kind, list):
        text = (
            "["
            + ", ".join(generate(rng, kind[0], noise, mistyped) for _ in range(rng.randrange(3)))
            + "]"
        )
    else:
        text = json.dumps(rng.choice(VALUES[kind]))
    if kind is not STRUCT and rng.random() < mistyped:
        return rng.choice([*[json.dumps(text)] * 4, f"[{text}]", "1", '"yes"', "null", "null"])
    return text


def generate_policy(rng, up):
    """Return grants, and a function that says whether they are meant to permit some values."""
    grants, checks = [up, f"!{up}/delete"], []
    for effect in rng.choice([["allow"], ["deny"], ["allow", "deny"], ["deny", "deny"]]):
        rules = rng.sample(sorted(CONDITIONS), rng.choice([1, 2]))
        operator, combine = rng.choice([(" && ", all), (" && ", all), (" || ", any)])
        rule = operator.join(rules)
        grants.append(f"{up}/* when {rule}" if effect == "allow" else f"!{up}/* when !({rule})")
        checks.append((combine, rules))
    return dict.fromkeys(grants), lambda got: all(
        combine(CONDITIONS[rule](got) for rule in rules) for combine, rules in checks
    )


def generate_params(rng):
    name = rng.choice(["write"] * 6 + ["required", "broken"])
    noise = rng.choice([0, 0, 0.05, 0.15] if name != "broken" else [0])
    mistyped = rng.choice([0, 0.4] if name != "broken" else [0.5])
    members = [
        f'"name": "{name}"',
        f'"arguments": {generate(rng, STRUCT, noise, mistyped)}',
    ]
    if rng.random() < noise:
        members.append(f'{json.dumps(misspell(rng, "name"))}: "delete"')
    if rng.random() < noise:
        members.append(f"{json.dumps(misspell(rng, 'arguments'))}: {generate(rng, STRUCT, 0)}")
    return "{" + ", ".join(members) + "}"


@pytest.fixture
def upstreams(tmp_path):
    with Upstreams(tmp_path) as upstreams:
        for mode in MODES:
            upstreams.add(mode, "json", {"tools": TOOLS}, validate=mode)
        yield upstreams


def send(gateway, up, key, calls):
    """Send a few calls as plain HTTP, and the others in one batch, which is far quicker."""
    batch = ", ".join(
        f'{{"jsonrpc": "2.0", "id": {n}, "method": "tools/call", "params": {params}}}'
        for n, params in enumerate(calls[PLAIN_CALLS_EACH:])
    )
    posts = [(f"/mcp/{up}/tools/call", params) for params in calls[:PLAIN_CALLS_EACH]]
    for path, content in [*posts, (f"/mcp/{up}", f"[{batch}]")]:
        response = gateway.http.post(path, content=content, headers={"X-Agent-Key": key})
        assert response.status_code < 500


def test_the_upstream_never_acts_on_a_forbidden_value(upstreams, new_gateway):
    gateway = new_gateway(UNLIMITED + upstreams.config)
    rng, counts, violations = random.Random(12), Counter(), []
    request = {"name": str, "arguments": STRUCT}
    for up in MODES * (POLICIES // len(MODES)):
        grants, permits = generate_policy(rng, up)
        calls = [generate_params(rng) for _ in range(CALLS_EACH)]
        upstreams.http[up].seen.clear()
        send(gateway, up, agent_with(gateway, *grants).key, calls)
        sent = [json.loads(params) for params in calls]
        for direct in (decode(params, request) for params in sent):
            counts["harmful"] += direct["name"] == "delete" or not permits(direct["arguments"])
        originals = {canonical(params["arguments"]) for params in sent}
        for message in upstreams.received(up, "tools/call"):
            counts["acted"] += 1
            counts[up] += canonical(message["params"].get("arguments", {})) not in originals
            got = decode(message["params"], request)
            if got["name"] == "delete" or not permits(got.get("arguments", {})):
                violations.append((list(grants), message["params"]))
    assert violations == []
    assert counts["acted"] > POLICIES * CALLS_EACH / 4
    assert counts["harmful"] > POLICIES * CALLS_EACH / 5
    # The calls that were converted.
    assert counts["strict"] == 0
    assert min(counts["lenient"], counts["off"]) > 15
