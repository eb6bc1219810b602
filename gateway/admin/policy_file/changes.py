"""The changes that turn one policy into another."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gateway.admin.policy_file.model import Entries, Entry, grant_order, key_of
from gateway.admin.policy_file.quoting import dotted, quote
from gateway.limits.store import SubjectLimit
from gateway.policy.roles import Membership
from gateway.policy.store import SubjectGrant
from gateway.storage.subjects import role_of


@dataclass(frozen=True, slots=True)
class PolicyChange:
    """What changes in one agent or role. Each of `lines` begins with + or -."""

    subject: str  # an agent's name, or role:NAME
    action: str  # create, update or delete
    lines: list[str]

    @property
    def heading(self) -> str:
        sign = {"create": "+", "update": "~", "delete": "-"}[self.action]
        return f"{sign} [{dotted(key_of(self.subject))}]"


@dataclass(slots=True)
class Changes:
    """The differences, as they are shown and as the stores take them."""

    shown: list[PolicyChange] = field(default_factory=list)
    new_roles: list[str] = field(default_factory=list)
    old_roles: list[str] = field(default_factory=list)
    new_agents: dict[str, Entry] = field(default_factory=dict)
    described: dict[str, Entry] = field(default_factory=dict)
    enabled: list[str] = field(default_factory=list)
    disabled: list[str] = field(default_factory=list)
    new_members: list[Membership] = field(default_factory=list)
    old_members: list[Membership] = field(default_factory=list)
    new_grants: list[SubjectGrant] = field(default_factory=list)
    old_grants: list[SubjectGrant] = field(default_factory=list)
    new_limits: list[SubjectLimit] = field(default_factory=list)  # also with another number
    old_limits: list[SubjectLimit] = field(default_factory=list)


def compare(before: Entries, after: Entries) -> Changes:
    changes = Changes()
    for subject in sorted({*before, *after}, key=lambda one: (role_of(one) is None, one)):
        action = "create" if subject not in before else "update" if subject in after else "delete"
        old, new = before.get(subject, Entry()), after.get(subject, Entry())
        if (role := role_of(subject)) is None:
            if action == "create":
                changes.new_agents[subject] = new
            elif (old.description, old.owner) != (new.description, new.owner):
                changes.described[subject] = new
        elif action != "update":
            (changes.new_roles if action == "create" else changes.old_roles).append(role)
        lines = [
            *_compare_fields(changes, subject, old, new),
            *_compare_grants(changes, subject, old, new),
            *_compare_limits(changes, subject, old, new),
        ]
        if lines or action != "update":
            changes.shown.append(PolicyChange(subject, action, lines))
    return changes


def _compare_fields(changes: Changes, agent: str, old: Entry, new: Entry) -> Iterator[str]:
    for name in ("description", "owner"):
        was, becomes = getattr(old, name), getattr(new, name)
        if was != becomes:
            texts = ("-", was), ("+", becomes)
            yield from (f"{sign} {name} {quote(text)}" for sign, text in texts if text)
    if old.disabled != new.disabled:
        (changes.disabled if new.disabled else changes.enabled).append(agent)
        yield "+ disabled" if new.disabled else "- disabled"
    for role in sorted(old.roles - new.roles):
        changes.old_members.append((role, agent))
        yield f"- role {role}"
    for role in sorted(new.roles - old.roles):
        changes.new_members.append((role, agent))
        yield f"+ role {role}"


def _compare_grants(changes: Changes, subject: str, old: Entry, new: Entry) -> Iterator[str]:
    for grant in sorted(set(old.grants) - set(new.grants), key=grant_order):
        changes.old_grants.append((subject, grant))
        yield f"- {grant}"
    for grant in sorted(set(new.grants) - set(old.grants), key=grant_order):
        changes.new_grants.append((subject, grant))
        yield f"+ {grant}"


def _compare_limits(changes: Changes, subject: str, old: Entry, new: Entry) -> Iterator[str]:
    for limit in sorted({*old.limits, *new.limits}):
        (pattern, period), was, becomes = limit, old.limits.get(limit), new.limits.get(limit)
        if was and was != becomes:
            yield f"- limit {was}/{period} on {pattern}"
            if not becomes:
                changes.old_limits.append(SubjectLimit(subject, pattern, was, period))
        if becomes and was != becomes:
            changes.new_limits.append(SubjectLimit(subject, pattern, becomes, period))
            yield f"+ limit {becomes}/{period} on {pattern}"
