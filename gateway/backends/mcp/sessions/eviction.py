"""Choosing which upstream session to end when another one needs its place."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from gateway.backends.mcp.errors import UpstreamError
from gateway.core.context import RequestContext

K = TypeVar("K")


class PoolFullError(UpstreamError):
    """The gateway's own limit was reached, which is no sign of the upstream's health."""


class Holder(NamedTuple):
    """Whose share of a pool a session counts towards: an agent's, or else an address's.

    It is not the session's `Owner`, since a caller with no key can become any number of owners,
    and with shared isolation all agents are one.
    """

    agent: str | None
    address: str | None = None

    @classmethod
    def of(cls, context: RequestContext | None) -> "Holder":
        if context is None:
            return cls(None)
        agent = context.principal.agent
        return cls(None, context.address) if agent is None else cls(agent)


class SessionUse(NamedTuple):
    """What the choice depends on, for one session."""

    holder: Holder | None  # None once several have used it
    is_anonymous: bool
    is_busy: bool
    has_listeners: bool
    may_have_state: bool
    used_at: float
    is_sub_key: bool = False


def choose_eviction(
    sessions: Mapping[K, SessionUse], holder: Holder, max_sessions: int
) -> K | None:
    """Return the session that must end before this holder opens one, or None if there is room.

    A holder's share is half of the pool, and so is that of all anonymous callers together. Only a
    holder's first session may displace another's. Raises PoolFullError if none can be ended.
    """
    own = {key: use for key, use in sessions.items() if use.holder == holder}
    if holder.agent is None:
        candidates = {key: use for key, use in sessions.items() if use.is_anonymous}
        share = len(candidates)
    else:
        candidates, share = dict(sessions), len(own)
    if len(sessions) < max_sessions and share * 2 < max_sessions:
        return None
    idle = {key: use for key, use in (own or candidates).items() if not use.is_busy}
    if not idle:
        raise PoolFullError("has as many sessions as it may have (max_sessions)")
    held = Counter(use.holder for use in sessions.values())

    def own_order(use: SessionUse) -> tuple[object, ...]:
        return not use.is_sub_key, use.has_listeners, use.may_have_state, use.used_at

    def others_order(use: SessionUse) -> tuple[object, ...]:
        count = held[use.holder] if use.holder else 1
        return count == 1, not use.is_anonymous, -count, use.has_listeners, use.used_at

    order = own_order if own else others_order
    return min(idle, key=lambda key: order(idle[key]))
