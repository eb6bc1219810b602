"""Which keys of the arguments a rule names."""

import pytest

from gateway.errors import OperatorError
from gateway.policy.rules import check_rule, named_paths


def paths(text):
    return {tuple(None if key == "*" else key for key in path.split(".")) for path in text.split()}


@pytest.mark.parametrize(
    ("rule", "named"),
    [
        ("agent == 'args.a' // args.b", ""),
        ("size(args) < 3", ""),
        ("args.a.b == 1", "a a.b"),
        ("!has(args.force)", "force"),
        ("has(args.a.b)", "a a.b"),
        ("'force' in args", "force"),
        ("'b' in args.a", "a a.b"),
        (r"(args)['a-b'][r'c']['\x64'] == 1", "a-b a-b.c a-b.c.d"),
        ("args.a[0].b == 1", "a a.*.b"),
        ("args.a.size() == 1", "a"),
        ("args.a.all(x, x.b == 1)", "a a.*.b"),
        ("args.a.all(x, x.b.exists(y, has(y.c) && x.d))", "a a.*.b a.*.b.*.c a.*.d"),
        ("args.a.all(x, x.b.all(x, x.c))", "a a.*.b a.*.b.*.c"),
        ("args.a.all(args, args.b)", "a a.*.b"),
        ("[{'b': true}].all(args, args.b)", ""),
        ("args.a.filter(x, x.b)[0].c", "a a.*.b a.*.c"),
        ("args.a.map(x, x.b).all(y, y.c)", "a a.*.b a.*.b.c"),
        ("args.a.map(x, x.on, x.b)[0].c", "a a.*.on a.*.b a.*.b.c"),
        ("(args.a + args.b).all(x, x.c)", "a b a.*.c b.*.c"),
        ("[args.a, args.b].all(x, x.c)", "a b a.c b.c"),
        ("{'k': args.a}.k.b", "a a.b"),
        ("(args.on ? args.a : dyn(args)).c", "on a a.c c"),
        # A comparison with a map reads its keys.
        ("args.a != {'force': true}", "a a.force"),
        ("{'a': [{'b': 1}]} == args", "a a.*.b"),
        ("args.a in [{'b': 1}, {'c': 1}]", "a a.b a.c"),
        ("{'b': 1} in args.a", "a a.*.b a.b"),
        ("[{'b': 1}].exists(x, x == args.a)", "a a.b"),
        # Where the key is not written out, it may be any string in the rule.
        ("args.all(k, k != 'force')", "force"),
        ("args.a.exists(k, k.lowerAscii() in ['x', 'y'])", "a a.x a.y"),
        ("['x', 'y'].exists(k, k in args.a)", "a a.x a.y"),
        ("args[args.on ? 'x' : 'y'].b", "on x y *.b"),
        ("args.a.all(k, args.a[k].b)", "a a.*.b"),
        ("args.a ==", ""),
    ],
)
def test_named_paths(rule, named):
    assert named_paths(rule) == paths(named)


def test_the_deepest_rule():
    assert max(map(len, named_paths("args" + ".a" * 990))) == 990


def test_a_rule_with_too_many_paths_to_list_is_refused():
    with pytest.raises(OperatorError, match="too many places"):
        check_rule("args.a" + ".map(x, x.on ? x.a : x.b)" * 40 + " == []")
