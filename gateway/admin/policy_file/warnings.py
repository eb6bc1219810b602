"""Warnings about the changes that a file makes, with those of `grant add` and `limit set`."""

from collections import defaultdict
from collections.abc import Iterator

from gateway.admin.policy_file.model import LimitKey, is_ordinary_agent, key_of, principal_under
from gateway.admin.policy_file.plan import Plan
from gateway.admin.policy_file.reading import PolicyFile
from gateway.admin.policy_file.source import Finding
from gateway.admin.warnings import grant_warnings, limit_warnings
from gateway.backends.runs.backend import RUN
from gateway.catalog import Catalog
from gateway.core.grant import Grant
from gateway.errors import did_you_mean
from gateway.policy.store import held_by
from gateway.storage.agents import RUNNABLE_PREFIX


async def change_warnings(catalog: Catalog, file: PolicyFile, plan: Plan) -> list[Finding]:
    found = await _grant_warnings(catalog, file, plan)
    if not file.entries and not file.tests:
        found.append(Finding((), "It names no role, agent or test."))
    patterns = {limit.pattern for limit in plan.changes.new_limits}
    by_pattern = {pattern: await limit_warnings(catalog, pattern) for pattern in patterns}
    for limit in plan.changes.new_limits:
        key = file.keys[limit.subject, LimitKey(limit.pattern, limit.period)]
        found += [Finding(key, text) for text in by_pattern[limit.pattern]]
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
        others = [one for one in principal_under(plan.after, subject).grants if one not in new]
        for grant, key in new.items():
            if (case := (grant, *others)) not in cache:
                cache[case] = await grant_warnings(catalog, grant, others)
            found += [Finding(key, text) for text in cache[case]]
            others.append(grant)
    return found


def _agent_warnings(plan: Plan, runnable: list[str]) -> Iterator[Finding]:
    for name in plan.changes.enabled:
        text = "It is disabled now, and this enables it. To keep it so, write disabled = true."
        yield Finding(key_of(name), text)
    for name in plan.changes.new_agents:
        if not is_ordinary_agent(name) and name not in runnable:
            kind = "runnable agent" if name.startswith(RUNNABLE_PREFIX) else "identity"
            hint = did_you_mean(name, runnable)
            yield Finding(key_of(name), f"This gateway has no such {kind} yet.{hint}")
