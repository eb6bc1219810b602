"""`agent review` and `--dry-run`, which evaluate grants against the logged calls."""

import shlex
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.admin.review import narrow_grants
from gateway.clock import utc_now
from gateway.policy.decision import decide
from gateway.policy.rules import RuleInput
from tests.support.commands import command, fails, succeeds
from tests.support.grants import agent_with, grant, grant_lists
from tests.support.workshop import echo, post_call, row_of

TARGETS = list(product(["open", "shut"], ["read", "write", "r[e]*", None]))
PUBLIC = [("open", None), ("open", "read")]
LENIENCY = ["deny", "approval", "allow"]


@settings(max_examples=400)
@given(
    grant_lists(
        ["*", "open", "shut", "*/r*", "shut/*", "open/write"], ["args.n > 0", "args.n > 1"]
    ),
    st.lists(st.sampled_from(TARGETS), unique=True),
)
def test_narrower_grants_allow_what_was_used_and_nothing_new(texts, used):
    current = list(dict.fromkeys(map(grant, texts)))
    proposed = narrow_grants(current, used, PUBLIC)
    for target, n in product(TARGETS, range(3)):
        rule_input = RuleInput({"n": n}, "bot", utc_now())
        before, after = (
            decide(g, *target, target in PUBLIC, rule_input) for g in (current, proposed)
        )
        assert LENIENCY.index(after.effect) <= LENIENCY.index(before.effect), target
        assert after.effect == before.effect or target not in used, target


def test_review_prints_commands_that_work(each_workshop):
    gateway = each_workshop
    agent = agent_with(gateway, "vault", "cellar", "vault/m* when args.steps < 5", "!vault/greet")
    for _ in range(2):
        echo(gateway, "vault", key=agent.key)
    gateway.call("vault", "move", {"point": {"x": 1}}, key=agent.key)
    gateway.call("workshop", "echo", {"text": "public"}, key=agent.key)
    post_call(gateway, "vault", "greet", key=agent.key)
    post_call(gateway, "vault", "no_such_tool", key=agent.key)

    review = succeeds(gateway, "agent", "review", agent.name)
    uses = [(use["tool"], use["calls"], use["refused"]) for use in review["uses"]]
    assert uses == [("echo", 2, 0), ("greet", 1, 1), ("move", 1, 0), ("echo", 1, 0)]
    assert [one["calls"] for one in review["grants"]] == [3, 0, 1, 1]
    expected = ["vault/echo", "vault/move when args.steps < 5", "!vault/greet"]
    assert review["proposed"] == [str(grant(text)) for text in expected]
    assert succeeds(gateway, "agent", "review", agent.name, "--since", "0")["uses"] == []

    for line in command(gateway, "agent", "review", agent.name).stdout.splitlines():
        if line.startswith("gateway grant"):
            succeeds(gateway, *shlex.split(line)[1:])
    again = succeeds(gateway, "agent", "review", agent.name)
    assert {one["grant"] for one in again["grants"]} == set(review["proposed"])
    assert again["commands"] == []


def test_dry_runs(each_workshop):
    gateway = each_workshop
    agent = gateway.agent("vault")
    ids = [
        row_of(gateway, post_call(gateway, "vault", "echo", {"text": text}, key=agent.key))["id"]
        for text in ("a", "b", "b", "x" * 70_000, agent.key, "gone", 5)
    ]
    gateway.sql(
        "UPDATE gateway_calls SET arguments = NULL, result = NULL WHERE id = :id", id=ids[5]
    )
    echo(gateway, "cellar", key=agent.key)

    def dry_run(verb, *args):
        report = succeeds(gateway, "grant", verb, agent.name, *args, "--dry-run")
        return [tuple(one.values()) for one in report["differences"]], report["unjudged"]

    assert dry_run("add", "vault/echo", "--when", "args.text == 'a'") == (
        [("vault", "echo", "allow", "deny", 2, ids[2], [ids[2], ids[1]])],
        {"cut": 1, "masked": 1, "absent": 1},
    )
    removal = "vault", "echo", "allow", "deny", 6, ids[5], ids[5::-1]
    assert dry_run("remove", "vault") == ([removal], {})
    assert ids[0] in command(gateway, "grant", "remove", agent.name, "vault", "--dry-run").stdout
    [(*change, _, _)], _ = dry_run("add", "cellar", "--approval")
    assert change == ["cellar", "echo", "deny", "approval", 1]
    # `now` is when each call was made.
    later = f"now > timestamp('{utc_now().isoformat()}')"
    assert dry_run("add", "vault", "--deny", "--when", later)[0] == []

    args = "grant", "add", agent.name, "vault", "--when", "args.text == 'b'", "--dry-run"
    shown = command(gateway, *args).stdout
    assert "Of 3 logged calls that match, 1 would have been decided otherwise" in shown
    assert "3 more could not be judged" in shown
    assert "no such grant" in fails(gateway, "grant", "remove", agent.name, "cellar", "--dry-run")
    assert [one["pattern"] for one in succeeds(gateway, "grant", "list", agent.name)] == ["vault"]
