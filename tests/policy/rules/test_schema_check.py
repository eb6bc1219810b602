"""Parts of a rule that cannot work with a tool's schema are found, and no others."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.policy.rules import check_rule
from gateway.policy.rules.schema_check import schema_faults
from gateway.policy.rules.syntax import parse

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def record(**properties):
    return {"type": "object", "properties": properties}


SCHEMA = record(
    limit=INTEGER,
    price={"type": "number"},
    name=STRING,
    force={"type": "boolean"},
    state={"enum": ["open", "closed"]},
    level={"type": "number", "enum": [1, 2.5]},
    version={"const": 2},
    offset={"anyOf": [INTEGER, {"type": "null"}]},
    id={"type": ["string", "integer"]},
    note={"type": "string", "nullable": True},
    page={"type": "integer", "default": "first"},
    color={"allOf": [{"$ref": "#/$defs/a~1color"}]},
    tags={"type": "array", "items": {"$ref": "#/$defs/a~1color"}},
    pair={"type": "array", "prefixItems": [STRING], "items": INTEGER},
    tree={"$ref": "#/$defs/tree"},
    env={"type": "object", "additionalProperties": STRING},
    open={**record(a=INTEGER), "patternProperties": {"^x": STRING}, "additionalProperties": False},
    both={"allOf": [record(a=INTEGER), record(b=STRING)]},
    pet={"oneOf": [record(kind={"const": "cat"}, lives=INTEGER), record(kind={"const": "dog"})]},
    anything={},
    loop={"$ref": "#/properties/loop"},
    dangling={"$ref": "#/nowhere"},
) | {
    "$defs": {
        "a/color": {"type": "string", "enum": ["red", "green"]},
        "tree": record(size=INTEGER, children={"type": "array", "items": {"$ref": "#/$defs/tree"}}),
    }
}


def faults(rule, **schemas):
    check_rule(rule)
    return schema_faults(parse(rule), schemas or {"tool": SCHEMA})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('args.limit == "50"', 'is an integer, so it never equals "50". Write 50 without quotes.'),
        ("'true' != args.force", "Write true without quotes."),
        ("args.name == 5", "args.name is a string, so it never equals 5."),
        ("args.limit == args.name", "never equals args.name"),
        ("args.limit == null", "never equals null"),
        ("args.offset == '1'", "is an integer or null"),
        ("args.limit in [10, '20']", "never equals '20'"),
        ("args.state == 'opne'", """"open", "closed", so it never equals 'opne'. Did you mean"""),
        ("args.state in ['open', 'Closed']", "Did you mean 'closed'?"),
        ("args.version == 1", "is always 2"),
        ("args.level == 2", "one of 1, 2.5"),
        ("args['color'] != 'blue'", 'one of "red", "green"'),
        ("'blue' in args.tags", "an item of args.tags is one of"),
        ("5 in args.tags", "an item of args.tags is a string"),
        ("args.pet.kind == 'cow'", 'one of "cat", "dog"'),
        (
            "args.offset",
            "must be true or false. Compare it with a value, or write has(args.offset)",
        ),
        ("args.force && !args.name", "args.name is a string, but a condition"),
        ("args.limit ? true : false", "must be true or false"),
        ("size(args.tags)", "must be true or false"),
        ("args.tags.all(t, t)", "t is a string, but a condition"),
        ("args.limit < '50'", "Write 50 without quotes."),
        ("args.name > 5", "Convert text with double()."),
        ("args.name > now", "Convert text with timestamp()."),
        ("args.force || now > '2030-01-01T00:00:00Z'", "Write timestamp('2030"),
        ("1 < args.limit < 5", "a < b && b < c"),
        ("args.limit * 1.5 < 9", "Convert with double() or int()."),
        ("args.limit.startsWith('1')", "is an integer, so startsWith cannot take it."),
        ("size(args.price) > 1", "is a number, so size cannot take it."),
        ("args.tags.contains('red')", "Write 'red' in args.tags."),
        ("'a' in args.name", "Write args.name.contains('a')."),
        ("under(args.tags, '/srv')", "args.tags.all(item, ...)"),
        ("args.name.getHours() > 9", "Write timestamp(args.name)."),
        ("args.tags.length < 3", "Write size(args.tags)."),
        ("args.name[0] == 'a'", "it has no items"),
        ("args.name.all(c, true)", "all cannot loop over it"),
        ("args.tree.szie > 1", "args.tree has no field 'szie'. Did you mean 'size'?"),
        ("args.tree.children[0].size == '1'", "is an integer"),
        ("args.tree.children.exists(c, c.children.all(d, d.size == '1'))", "d.size is an integer"),
        ("args.tags.filter(t, true).map(t, t).exists(t, t == 'blue')", "t is one of"),
        ("args.env.HOME == 1", "is a string"),
        ("args.env.all(k, k > 1)", "k is a string"),
        ("args.both.b == 1", "is a string"),
        ("contains(args.name, 'a')", 'contains is written text.contains("a")'),
        ("duration(args.name) < duration('1d')", 'a duration is written as "1h30m"'),
        ("timestamp(args.name) < timestamp('2030-01-01')", "a timestamp is written as"),
    ],
)
def test_faults(rule, message):
    [found] = faults(rule)
    assert message in found


@pytest.mark.parametrize(
    "rule",
    [
        "args.limit == 50.0 && args.limit < 1.5 && args.price == 1 && args.level in [1.0, 2.5]",
        "args.price * 2 < 5 || args.price * 1.5 < 5 || double(args.limit) * 1.5 < -args.price",
        "args.force && !args.force && (args.force ? args.limit : args.name) == 'a'",
        "args.offset == null || args.offset < 5",
        "has(args.limit) && args.limit != null && args.limit < 5",
        "args.force in [true, 'true'] || args.limit == 1 || args.limit == '1'",
        "type(args.limit) == string ? args.limit.startsWith('1') : args.limit == 1",
        "args.id == 1 && args.id.startsWith('a')",
        "args.note == null",
        "args.page == 'first'",
        "args.pair[0] == 'a' && args.pair.exists(x, x == 'a')",
        "args.open.x1 == 'a' && args.env.ANY == 'a' && args.env[args.name] == 'a'",
        "args.both.a == 1 && args.both.b == 'a' && args.pet.lives > 1 && args.pet.kind == 'dog'",
        "args.anything.a[0].b.startsWith('a') && args.anything && args.loop && args.dangling.a > 1",
        "args.tags.all(limit, limit == 'red') && args.tags.all(args, args != 'red')",
        "(args.tags + ['blue']).exists(t, t == 'blue') && args.tags == [] && 'HOME' in args.env",
        "args.tags.map(t, size(t)).all(n, n < 5) && args.state + 'ed' == 'opened'",
        "args.state.lowerAscii() == 'x' || string(args.limit) == '5' || int(args.name) == 5",
        "timestamp(args.name) - now < duration('1h') && now.getHours('UTC') < args.limit",
        "{1: 'a'}.all(k, k == args.limit) && dyn(args.limit) == 'a' && agent != args.name",
        "args.force || 1 == 2 || [1, 2].all(n, n != 3) || 3 in [1, 2].map(n, n)",
        "args.undeclared == 1",
    ],
)
def test_rules_that_can_work(rule):
    assert faults(rule) == {}


def test_several_tools():
    issues = record(id=INTEGER, state={"enum": ["open"]})
    pulls = record(id=STRING, state={"enum": ["open", "merged"]})
    tools = {"issues": issues, "pulls": pulls, "more": pulls, "other": record()}
    assert faults("args.state == 'merged'", **tools) == {}
    assert faults("args.id in [1, 'a']", **tools) == {}
    assert list(faults("args.state == 'x'", **tools).values()) == [["issues"], ["pulls", "more"]]
    assert list(faults("args.id == 1", **tools).values()) == [["pulls", "more"]]
    assert list(faults("args.id == 1 || now > 5", issues=issues).values()) == [[]]


KEYWORDS = "type enum const anyOf allOf $ref properties items default additionalProperties a"
VALUES = [None, True, False, 1, "#", "#/properties/a", "object", "array", "integer"]
malformed = st.recursive(
    st.sampled_from(VALUES),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner),
    max_leaves=10,
)


@given(malformed)
def test_no_schema_breaks_the_check(schema):
    found = faults(
        "args.a == 1 || args.a.a.all(x, x.a) || args.b == '1'", t=record(a=schema, b=INTEGER)
    )
    assert any(message.startswith("args.b is an integer") for message in found)
