"""Over random roles, grants and sub-keys, every view of a decision agrees with the real call."""

import random
from collections import Counter
from fnmatch import fnmatchcase
from itertools import product

import pytest

from gateway.admin.explain import explain_call
from gateway.admin.who_can import who_can
from gateway.auth.agents import create_agent
from gateway.catalog import open_catalog
from gateway.config.load import read_settings
from gateway.policy.roles import insert_members, insert_roles
from gateway.policy.store import insert_grant
from gateway.storage.access_version import access_transaction
from tests.support import Agent
from tests.support.grants import grant
from tests.support.sub_keys import sub_key
from tests.support.workshop import ONLY_WORKSHOP, post_call

ROLES, AGENTS, CALLS_EACH = 8, 14, 7
TARGETS = [*product(("workshop", "vault"), ("echo", "note", "greet"))]  # greet is never public
PATTERNS = ["*", "*", "vault", "workshop", "vault/*", "*/echo", "vault/echo", "*/*e*t*", "v*/note"]
# Each rule, and the texts for which it holds. With no text, only the last can be evaluated.
RULES = {
    "args.text == 'a'": ["a"],
    "args.text != 'b'": ["a", "c"],
    "size(args.text) == 1": ["a", "b", "c"],
    "args.absent == 1": [],
    "agent != ''": ["a", "b", "c", None],
}


def random_grants(rng, most):
    return [
        rng.choice(["", "", "", "", "?", "!"])
        + rng.choice(PATTERNS)
        + rng.choice(["", f" when {rng.choice([*RULES])}"])
        for _ in range(rng.randint(most // 3, most))
    ]


@pytest.fixture(scope="module")
def gateway(gateways):
    return gateways(f"{ONLY_WORKSHOP}\n[approvals]\nwait_seconds = 0\n")


async def create_agents(database, rng):
    roles = [f"role{number}" for number in range(ROLES)]
    issued = [await create_agent(database, f"agent{n}", actor="test") for n in range(AGENTS)]
    subjects = {f"role:{role}": random_grants(rng, 3) for role in roles}
    subjects |= {one.agent: random_grants(rng, 2) for one in issued}
    members = [(role, one.agent) for one in issued for role in rng.sample(roles, rng.randint(0, 3))]
    async with access_transaction(database, wait=False) as connection:
        await insert_roles(connection, roles, "test")
        await insert_members(connection, members, "test")
        for subject, grants in subjects.items():
            for text in grants:
                await insert_grant(connection, subject, grant(text), "test")
    return [Agent(one.agent, one.key, one.key_id) for one in issued]


def in_scope(allow, when, category, tool, text):
    globs = [pattern if "/" in pattern else f"{pattern}/*" for pattern in allow]
    matches = any(fnmatchcase(f"{category}/{tool}", glob) for glob in globs)
    return matches and (when is None or text in RULES[when])


def really_decided(gateway, caller, category, tool, arguments):
    answer = post_call(gateway, category, tool, arguments, key=caller.key).json()
    if "error" in answer:
        assert answer["error"]["code"] == -32001, answer
        return "deny"
    if error := answer["result"]["structuredContent"].get("error"):
        assert error["code"] == "approval_required", error
        return "approval"
    return "allow"


def listed_for(gateway, caller):
    tools = gateway.rpc("", "tools/list", key=caller.key).json()["result"]["tools"]
    return {tuple(one["name"].split("__")) for one in tools}


def test_explain_who_can_the_list_and_the_call_agree_and_no_sub_key_widens(gateway):
    rng, seen, observed = random.Random(14), Counter(), []
    for agent in gateway.with_database(lambda database: create_agents(database, rng)):
        chain, scopes = [agent], [None]
        for _ in range(rng.randint(1, 3)):
            allow, when = rng.sample(PATTERNS, 3), rng.choice([None] * 7 + [*RULES])
            chain.append(sub_key(gateway, chain[-1], *allow, when=when))
            scopes.append((allow, when))
        lists = [listed_for(gateway, caller) for caller in chain]
        for _ in range(CALLS_EACH):
            category, tool = rng.choice(TARGETS)
            arguments = {} if tool == "greet" else {"text": rng.choice("abc")}
            parents = None
            for caller, scope, listed in zip(chain, scopes, lists, strict=True):
                real = really_decided(gateway, caller, category, tool, arguments)
                if scope is not None:
                    is_within = in_scope(*scope, category, tool, arguments.get("text"))
                    assert real == (parents if is_within else "deny"), (scopes, tool, arguments)
                seen[parents, real] += 1
                parents, name = real, caller.key_id if scope else caller.name
                is_listed = (category, tool) in listed
                observed.append((name, f"{category}/{tool}", arguments, real, is_listed))

    async def compare(database):
        async with open_catalog(read_settings(gateway.config_path), database) as catalog:
            for name, target, arguments, real, is_listed in observed:
                case = name, target, arguments
                explained = await explain_call(catalog, database, *case)
                assert (explained.decision, explained.listed) == (real, is_listed), case
                assert is_listed or real == "deny", case
                if explained.agent == name:  # who-can names agents, not their sub-keys
                    found = await who_can(catalog, database, target, arguments)
                    decisions = {one.agent: one.decision for one in found.agents}
                    assert decisions.get(name, "deny") == real, case

    gateway.with_database(compare)
    # Agents got each decision, and sub-keys both kept and lost each that can be lost.
    kinds = [*product([None], ("allow", "approval", "deny")), ("deny", "deny")]
    kinds += [(had, got) for had in ("allow", "approval") for got in (had, "deny")]
    assert set(seen) == set(kinds)
