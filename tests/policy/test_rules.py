"""Argument rules: what they decide, what they cannot evaluate, and the path helper."""

import posixpath
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import OperatorError
from gateway.policy.decision import decide
from gateway.policy.rules import RuleEvaluationError, RuleInput, check_rule, evaluate_rule
from gateway.policy.rules.paths import under
from tests.support.commands import command, fails, succeeds
from tests.support.grants import agent_with, grant
from tests.support.workshop import echo, post_call, refusal, row_of

SUNDAY_NIGHT = datetime(2030, 3, 31, 23, 30, tzinfo=UTC)
YES, NO, BROKEN = (f"git/push when args.{rule}" for rule in ("n == 1", "n == 2", "absent"))


def rule_input(**args):
    return RuleInput(args, "bot", SUNDAY_NIGHT)


@pytest.mark.parametrize(
    ("grants", "public", "listed", "effect"),
    [
        ([YES], False, True, "allow"),
        ([NO], False, True, "deny"),
        ([NO, YES], False, True, "allow"),
        ([NO, "*"], False, True, "deny"),
        ([NO], True, True, "deny"),
        ([NO, "?git"], False, True, "deny"),
        ([NO, f"?{YES}"], False, True, "approval"),
        ([YES, "?git"], False, True, "approval"),
        ([YES, f"?{YES}"], False, True, "approval"),
        ([YES, f"?{NO}"], False, True, "allow"),
        (["git", f"?{NO}"], False, True, "allow"),
        ([f"?{NO}"], False, True, "deny"),
        ([f"?{NO}"], True, True, "allow"),
        (["?git"], True, True, "approval"),
        ([YES, f"!{YES}"], False, True, "deny"),
        (["?git", f"!{YES}"], False, True, "deny"),
        (["git", f"!{NO}"], False, True, "allow"),
        ([NO, f"!{NO}"], False, True, "deny"),
        ([f"!{NO}"], False, False, "deny"),
        ([f"!{NO}"], True, True, "allow"),
        ([YES, "!git"], False, False, "deny"),
        ([YES, BROKEN], False, True, "deny"),
        (["git", f"!{BROKEN}"], False, True, "deny"),
        (["git", f"?{BROKEN}"], True, True, "deny"),
        (["git", "git/pull when false"], False, True, "allow"),
    ],
)
def test_the_decision(grants, public, listed, effect):
    for order in (grants, grants[::-1]):
        parsed = list(map(grant, order))
        assert decide(parsed, "git", "push", public).denied is not listed
        assert decide(parsed, "git", "push", public, rule_input(n=1)).effect == effect


@pytest.mark.parametrize("other", ["git when true", "!git when false", "?git", "?* when false"])
def test_a_rule_or_an_approval_on_a_whole_category_denies_its_resources(other):
    assert decide([grant("git"), grant(other)], "git", None, True).denied
    for_tools = other.replace("git", "git/*").replace("?*", "?*/*")
    assert not decide([grant("git"), grant(for_tools)], "git", None, False).denied


@pytest.mark.parametrize(
    ("rule", "args"),
    [
        ("args.n < 100 && args.n > 99", {"n": 99.5}),
        ("args.n == 1 && args.n in [1, 2]", {"n": 1.0}),
        ("args.n != 9007199254740992", {"n": 2**53 + 1}),
        ("args.n > 100", {"n": 2**64 - 1}),
        ("has(args.n) && args.n == null && !has(args.m)", {"n": None}),
        ("args.n == 1", {"n": 1, "ignored": [10**30] * 50_000}),
        ("'n' in args && args.size() == 2", {"n": 1, "m": 2}),
        ("args['a-b'] == 1 // args.c", {"a-b": 1}),
        ("""args.a == r'\\' && args.b == '''(')'''""", {"a": "\\", "b": "(')"}),
        ("args.paths.all(p, under(p, '/srv'))", {"paths": ["/srv/a"] * 1000}),
        ("args.text.matches('^x+$')", {"text": "x" * 10_000_000}),
        ("args.repo.lowerAscii() == 'acme/docs' && agent == 'bot'", {"repo": "Acme/Docs"}),
        ("now.getHours() == 23 && now.getDayOfWeek() == 0", {}),
        ("now.getHours('Asia/Tokyo') == 8 && now.getDayOfWeek('Asia/Tokyo') == 1", {}),
        *(
            (f"now.get{part}('UTC') == now.get{part}()", {})
            for part in ("FullYear", "Month", "Date", "DayOfMonth", "DayOfYear", "DayOfWeek")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rules_that_are_true(rule, args):
    check_rule(rule)
    assert evaluate_rule(rule, rule_input(**args))


@pytest.mark.parametrize(
    ("rule", "value", "why"),
    [
        ("args.other == 1", 1, "'other' is absent"),
        ("{'a': true}[args.v]", "hunter2", "a key is absent"),
        ("args.v", "hunter2", "neither true nor false"),
        ("args.v < 5", None, "null or of the wrong type"),
        ("args.v < 5", "hunter2", "null or of the wrong type"),
        ("args.v[3] == 1", [], "out of range"),
        ("args.v + 1 > 0", 2**63 - 1, "overflowed"),
        ("args.v <= 100", Decimal("100.00000000000000000001"), "more digits"),
        ("args.v[0] != 1", [2**64], "more digits"),
        ("args.v != ''", "\ud800", "wrong type"),
        ("int(args.v) == 1", "hunter2", "int cannot take"),
        ("!under(args.v, '/etc')", ["hunter2"], "under cannot take"),
        ("!under(args.v, '/etc')", "/a" * 2049, "under cannot take"),
        ("now.getHours(args.v) == 1", "hunter2", "getHours cannot take"),
        ("size(args.v) > 0", [0] * 20_001, "too large"),
        ("args.v.filter(x, true) == []", [0] * 5000, "too large"),
        ("args.v.all(x, args.v.all(y, x == y))", [0] * 200, "too large"),
        ("args.v.all(x, x.matches('a'))", ["a"] * 500, "too large"),
        ("args.v ==", 1, "does not compile"),
    ],
    ids=lambda value: ascii(value[:30]) if isinstance(value, str) else "",
)
def test_rules_that_cannot_be_evaluated(rule, value, why, caplog, capfd):
    with pytest.raises(RuleEvaluationError, match=why) as raised:
        evaluate_rule(rule, rule_input(v=value))
    assert "hunter2" not in f"{raised.value} {caplog.text} {capfd.readouterr()}"


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        (" ", "1 to 2000 characters"),
        ("true" + " " * 2000, "1 to 2000 characters"),
        ("args.a = 1", "not valid CEL at line 1, column 8"),
        ("(" * 900 + "true" + ")" * 900, "not valid CEL"),
        ("repo == 'a'", "write args.repo"),
        ("args.a.startswith('a')", "Did you mean 'startsWith'"),
        ("1 + 1", "true or false"),
        ("now > 5", "cannot be evaluated"),
        ("args.a.matches('(')", "not a regular expression"),
        ("args.a.matches(args.b)", "in quotes"),
        ("under(args.a, 'srv')", "absolute folder"),
        ("now.getHours('Asia/Tokio') < 9", "Did you mean 'Asia/Tokyo'"),
        ("[1,2,3,4,5,6,7,8,9].all(x, " * 9 + "true" + ")" * 9, "too long"),
        ("['a']" + ".map(x, x + x)" * 60 + " == []", "too long"),
    ],
    ids=lambda value: value[:30],
)
def test_rules_that_are_refused(rule, why):
    with pytest.raises(OperatorError, match=why):
        check_rule(rule)


@pytest.mark.parametrize("rule", ["1" + "+1" * 995 + ">0", "args" + ".a" * 990], ids=len)
def test_the_deepest_rules_leave_the_worker_alive(workshop, rule):
    check_rule(rule)
    response = echo(workshop, "vault", key=agent_with(workshop, f"vault when {rule}").key)
    assert row_of(workshop, response)["outcome"] == ("ok" if rule[0] == "1" else "not_permitted")


@pytest.mark.parametrize(
    "path", ["/srv/docs", "/srv/docs/", "//srv/./docs/a b/../..c", "/../srv/docs"]
)
def test_paths_in_the_folder(path):
    assert under(path, "/srv/docs")
    assert under(path, "/srv//docs/")
    assert under(path, "/")


@pytest.mark.parametrize(
    "path",
    [
        *("", ".", "srv/docs/a", "~/../srv/docs", " /srv/docs/a", "file:///srv/docs/a"),
        *("/srv", "/srv/docs-old/a", "/srv/docs/../a", "/srv/docs/a/../..", "/srv/Docs/a"),
        *("/srv/docs/..\\..\\a", "/etc/a\0/../../srv/docs", "/srv/docs/%2E%2e/a"),
        *("/srv/docs/.. ", "/srv/docs/..'", "/srv/docs/a\n/etc/a"),
    ],
)
def test_paths_outside_the_folder(path):
    assert not under(path, "/srv/docs")


@given(st.lists(st.sampled_from(["", ".", "..", "srv", "docs", "docs2"]), max_size=7))
def test_under_agrees_with_the_standard_library(parts):
    path = "/./" + "/".join(parts)
    assert under(path, "/srv") == PurePosixPath(posixpath.normpath(path)).is_relative_to("/srv")


def test_adding_and_removing(each_workshop):
    gateway, rule = each_workshop, "args.steps < 5 && args.point.y == 0"
    agent = gateway.agent("vault/move")

    def move(**more):
        return post_call(gateway, "vault", "move", {"point": {"x": 1}, **more}, key=agent.key)

    succeeds(gateway, "grant", "add", agent.name, "vault/move", "--when", rule)
    assert rule in command(gateway, "grant", "list", agent.name).stdout
    # The rule sees defaults and conversions.
    assert row_of(gateway, move())["reason"] == f"grant: allow vault/move when {rule}"
    assert row_of(gateway, move(steps="4"))["outcome"] == "ok"
    assert row_of(gateway, move(steps="many"))["outcome"] == "invalid_arguments"
    refused = move(steps="5")
    assert refusal(refused) == (200, -32001)
    assert row_of(gateway, refused)["reason"] == f"no rule holds: allow vault/move when {rule}"
    message = refused.json()["error"]["message"]
    assert message == "Agent not permitted to call vault/move with these arguments."

    [removed] = succeeds(gateway, "grant", "remove", agent.name, "vault/move", "--allow")
    assert removed["condition"] is None
    assert rule in fails(gateway, "grant", "remove", agent.name, "vault/move", "--when", "true")
    assert "not valid CEL" in fails(gateway, "grant", "add", agent.name, "vault", "--when", "a b")
    assert command(gateway, "grant", "add", agent.name, "v", "--deny", "--approval").exit_code == 2
    assert [one["condition"] for one in succeeds(gateway, "grant", "list", agent.name)] == [rule]


def test_the_log_says_why_and_keeps_no_secret(workshop):
    key = agent_with(workshop, "vault when int(args.password) == 271828").key
    response = post_call(
        workshop, "vault", "misbehave", {"how": "", "password": "hunter2"}, key=key
    )
    reason = row_of(workshop, response)["reason"]
    assert "int cannot take the value" in reason
    assert "271828" not in reason
    assert "hunter2" not in reason + workshop.output


def test_a_deny_with_a_rule_does_not_deny_the_whole_category(workshop):
    key = agent_with(workshop, "vault", "!vault when args.text == 'no'").key
    assert "result" in echo(workshop, "vault", key=key).json()
    assert refusal(workshop.rpc("vault", "resources/list", key=key)) == (200, -32001)
