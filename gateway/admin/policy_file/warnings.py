"""Warnings about the changes that a file makes, with those of `grant add` and `limit set`."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from gateway.admin.layer_warnings import layer_warnings
from gateway.admin.policy_file.model import LimitKey, is_ordinary_agent, key_of, principal_under
from gateway.admin.policy_file.plan import Plan
from gateway.admin.policy_file.reading import PolicyFile
from gateway.admin.policy_file.source import Finding
from gateway.admin.warnings import grant_warnings, limit_warnings
from gateway.backends.runs.backend import RUN
from gateway.catalog import Catalog
from gateway.config.federation import SIGN_IN
from gateway.core.grant import Grant, Grants
from gateway.errors import did_you_mean
from gateway.policy.store import held_by
from gateway.storage.agents import RUNNABLE_PREFIX
from gateway.storage.subjects import ROLE_PREFIX


async def change_warnings(catalog: Catalog, file: PolicyFile, plan: Plan) -> list[Finding]:
    found = await _grant_warnings(catalog, file, plan)
    found += await asyncio.to_thread(_layer_warnings, file, plan)
    if not file.entries and not file.tests:
        found.append(Finding((), "It names no role, agent or test."))
    patterns = {limit.pattern for limit in plan.changes.new_limits}
    by_pattern = {pattern: await limit_warnings(catalog, pattern) for pattern in patterns}
    for limit in plan.changes.new_limits:
        key = file.keys[limit.subject, LimitKey(limit.pattern, limit.period)]
        found += [Finding(key, text) for text in by_pattern[limit.pattern]]
    matched = {
        role
        for one in catalog.settings.providers.values()
        for rule in one.match
        for role in rule.roles
    }
    for role in sorted(matched.intersection(plan.changes.old_roles)):
        found.append(Finding((), f"The role {role} is deleted, but a match rule still names it."))
    runnable = await catalog.backends[RUN].known_tools() or {}
    return [*found, *_agent_warnings(plan, [RUNNABLE_PREFIX + name for name in runnable])]


async def _grant_warnings(catalog: Catalog, file: PolicyFile, plan: Plan) -> list[Finding]:
    """Warn as if the new grants were added one by one, so that a pair is mentioned once."""
    added = defaultdict(list)
    for subject, grant in plan.changes.new_grants:
        added[subject].append(grant)
    found = []
    cache: dict[tuple[Grant, ...], list[str]] = {}
    for subject, grants in added.items():
        new = {held_by(subject, grant): file.keys[subject, grant] for grant in grants}
        own = (held_by(subject, grant) for grant in plan.after[subject].grants)
        others = [one for one in own if one not in new]
        for grant, key in new.items():
            if (case := (grant, *others)) not in cache:
                cache[case] = await grant_warnings(catalog, grant, others)
            found += [Finding(key, text) for text in cache[case]]
            others.append(grant)
    return found


def _layer_warnings(file: PolicyFile, plan: Plan) -> list[Finding]:
    """Warn once of each new grant or role that makes a grant in another layer pointless."""
    affected: dict[str, dict[str, Grants]] = defaultdict(dict)
    for agent, entry in plan.after.items():
        if entry.roles:
            grants = principal_under(plan.after, agent).grants
            for subject in (agent, *(ROLE_PREFIX + role for role in entry.roles)):
                affected[subject][agent] = grants
    found: dict[str, Finding] = {}
    for subject, grant in plan.changes.new_grants:
        for text in layer_warnings([held_by(subject, grant)], affected[subject]):
            found.setdefault(text, Finding(file.keys[subject, grant], text))
    added = set(plan.changes.new_grants)
    for role, agent in plan.changes.new_members:
        subject = ROLE_PREFIX + role
        kept = [one for one in plan.after[subject].grants if (subject, one) not in added]
        for text in layer_warnings([held_by(subject, one) for one in kept], affected[agent]):
            found.setdefault(text, Finding(file.keys[agent, role], text))
    return list(found.values())


def _agent_warnings(plan: Plan, runnable: list[str]) -> Iterator[Finding]:
    for name in plan.changes.enabled:
        text = "It is disabled now, and this enables it. To keep it so, write disabled = true."
        yield Finding(key_of(name), text)
    for name in plan.changes.new_agents:
        if name.startswith(f"{SIGN_IN}:") and "~" not in name:
            text = (
                "Nobody has signed in as this agent, and whoever does later gets another, since "
                "an email identifies nobody. Use a match rule, or name them after they sign in."
            )
            yield Finding(key_of(name), text)
        elif not is_ordinary_agent(name) and name not in runnable:
            kind = "runnable agent" if name.startswith(RUNNABLE_PREFIX) else "identity"
            hint = did_you_mean(name, runnable)
            yield Finding(key_of(name), f"This gateway has no such {kind} yet.{hint}")
