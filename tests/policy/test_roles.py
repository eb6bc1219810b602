"""How the layers of an agent's own grants and its roles are joined."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.clock import utc_now
from gateway.core.grant import Grants
from gateway.policy.decision import decide, decide_admission, decide_matching
from gateway.policy.rules import RuleInput
from tests.support.grants import grant, grant_lists

YES, NO, BROKEN = (f"git/push when {rule}" for rule in ("args.n == 1", "args.n == 2", "args.m > 1"))
INPUT = RuleInput({"n": 1}, "bot", utc_now())
layers = grant_lists(["git", "git/push", "mail"], ["args.n == 1", "args.n == 2", "args.m > 1"])


def joined(*layers):
    return [replace(grant(text), role=f"r{n}") for n, texts in enumerate(layers) for text in texts]


@pytest.mark.parametrize(
    ("one", "other", "public", "effect"),
    [
        ([NO], ["git"], False, "allow"),
        ([NO], [YES], False, "allow"),
        ([NO], [NO], False, "deny"),
        ([NO, "git"], ["mail"], False, "deny"),
        ([BROKEN], ["git"], False, "allow"),
        ([BROKEN, YES], [NO], False, "deny"),
        ([f"!{BROKEN}"], ["git"], False, "deny"),
        ([f"?{BROKEN}"], ["git"], False, "deny"),
        ([BROKEN, f"!{YES}"], ["git"], False, "deny"),
        ([f"!{NO}"], ["git"], False, "allow"),
        (["!git"], ["git"], True, "deny"),
        ([f"?{YES}"], ["git"], False, "approval"),
        ([f"?{NO}"], ["git"], False, "allow"),
        ([BROKEN, f"?{YES}"], ["git"], False, "approval"),
        ([NO, "?git"], [NO], False, "deny"),
        ([NO], ["mail"], True, "deny"),
        ([NO], [f"!{NO}"], True, "deny"),
        ([f"?{NO}"], [f"!{NO}"], True, "allow"),
        ([f"?{NO}"], [f"!{NO}"], False, "deny"),
    ],
)
def test_the_join(one, other, public, effect):
    for grants in (joined(one, other), joined(other, one)):
        assert decide(grants, "git", "push", public, INPUT).effect == effect


@pytest.mark.parametrize(
    ("other", "denied"),
    [("git when false", False), ("!git when false", True), ("?git", True), ("!git/push", False)],
)
def test_resources_and_prompts(other, denied):
    assert decide(joined([other], ["git"]), "git", None, False).denied is denied


@pytest.mark.parametrize(
    ("text", "effect"), [(YES, "allow"), (f"!{NO}", "deny"), (f"?{NO}", "deny")]
)
def test_an_unreliable_rule_counts_as_one_that_cannot_be_evaluated(text, effect):
    grants = joined([text], [YES])
    assert decide_matching(grants, "push", False, INPUT, {grants[0]: "why"}).effect == effect


@given(st.lists(layers, min_size=1, max_size=4), st.booleans())
def test_listing_and_admission_agree_with_the_call(some, public):
    grants = joined(*some)
    called, listed = (decide(grants, "git", "push", public, one) for one in (INPUT, None))
    assert listed.provisional or listed.effect == called.effect
    assert listed.denied or not decide_admission(Grants(grants), "git", public).denied
    assert decide(joined(*some[::-1]), "git", "push", public, INPUT).effect == called.effect


@given(layers, layers)
def test_a_role_of_allows_takes_nothing_away(own, role):
    allows = [text.lstrip("!?") for text in role]
    before = decide(joined(own), "git", "push", False, INPUT)
    assert (
        before.denied
        or decide(joined(own, allows), "git", "push", False, INPUT).effect == before.effect
    )
