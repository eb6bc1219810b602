"""What a policy file says, in the form that the stored policy also has."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gateway.auth.federation.identities import StoredIdentity
from gateway.config.load import KeyPath
from gateway.core.grant import Effect, Grant, Grants
from gateway.core.principal import Principal
from gateway.jsontext import JsonObject
from gateway.policy.store import held_by
from gateway.storage.subjects import ROLE_PREFIX, role_of


class LimitKey(NamedTuple):
    """What identifies a limit within its agent or role."""

    pattern: str
    period: str


@dataclass(slots=True)
class Entry:
    """One agent or role. A role has only grants and limits."""

    grants: list[Grant] = field(default_factory=list)  # with no `role` set
    limits: dict[LimitKey, int] = field(default_factory=dict)
    roles: set[str] = field(default_factory=set)
    description: str | None = None
    owner: str | None = None
    disabled: bool = False


Entries = dict[str, Entry]  # by subject: an agent's name, or `role:NAME`


@dataclass(frozen=True, slots=True)
class PolicyTest:
    """A call, and the decision that the policy must give for it."""

    key: KeyPath
    agent: str | None  # a subject, or None for a caller with no key
    category: str
    tool: str
    arguments: JsonObject | None
    now: datetime | None
    expect: Effect


def key_of(subject: str) -> KeyPath:
    """Return the key of a subject's table in the file."""
    role = role_of(subject)
    return ("agents", subject) if role is None else ("roles", role)


def grant_order(grant: Grant) -> tuple[str, str, str]:
    """Sort allows first, then approvals, then denies."""
    return grant.effect, str(grant.pattern), grant.condition or ""


def is_ordinary_agent(subject: str) -> bool:
    """Whether it is not a role, nor an identity that the gateway makes, such as `run:NAME`."""
    return ":" not in subject


def principal_under(
    entries: Entries, subject: str, seen: StoredIdentity | None = None
) -> Principal:
    """Return a subject as the pipeline would see it. A role stands for a member with no other."""
    entry = entries[subject]
    matched = [role for role in seen.roles if ROLE_PREFIX + role in entries] if seen else []
    roles = tuple(sorted(entry.roles.union(matched)))
    layers = [subject, *(ROLE_PREFIX + role for role in roles)]
    grants = Grants(held_by(layer, grant) for layer in layers for grant in entries[layer].grants)
    rejection = "The agent is disabled." if entry.disabled else None
    identity = seen.as_identity() if seen else None
    return Principal(subject, grants=grants, rejection=rejection, roles=roles, identity=identity)
