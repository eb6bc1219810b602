"""The first checks: who is calling, whether it is calling too often, and whether it may come in."""

import math
import time

from gateway.auth.identity_cache import IdentityCache
from gateway.backends.runs.backend import RUN
from gateway.catalog import Catalog
from gateway.core.backend import Backend
from gateway.core.context import RequestContext
from gateway.core.throttle import Throttle
from gateway.errors import did_you_mean
from gateway.policy.decision import decide_entry
from gateway.protocol.errors import Reason, Refusal, quoted

REPLAY = "replay"  # the entrance of a logged call that an operator runs again


def key_needed(context: RequestContext) -> str:
    if context.entrance == "stdio":
        return "An agent key is required. Set it in GATEWAY_AGENT_KEY."
    return "An agent key is required. Send it in the X-Agent-Key header."


class Admission:
    def __init__(self, catalog: Catalog, identities: IdentityCache) -> None:
        self._catalog = catalog
        self._identities = identities
        self._requests = Throttle()
        self._writes = Throttle()

    def knows(self, context: RequestContext) -> bool:
        """Whether `identify` has passed the visit's agent, and would again."""
        known = context.principal
        return (
            known.agent is not None and not known.rejection and self._identities.is_current(known)
        )

    async def identify(self, context: RequestContext) -> None:
        """Set the visit's identity as it is now. Cheap to repeat after any wait."""
        if self.knows(context):
            return
        if context.acting_as is not None:
            principal = await self._identities.by_name(context.acting_as)
        elif context.key is not None:
            principal = self._identities.cached(context.key)
            principal = principal or await self._identities.by_key(context.key, context.address)
        else:
            return
        if principal is None:
            raise Refusal(Reason.UNAUTHENTICATED, "The agent key is not valid.")
        context.principal = (
            principal  # even if it is refused, so that the log says whose key it was
        )
        if principal.rejection:
            raise Refusal(Reason.UNAUTHENTICATED, principal.rejection)
        if principal.expires_at is not None and principal.expires_at <= time.time():
            raise Refusal(Reason.UNAUTHENTICATED, "The agent key has expired.")

    async def until_changed(self, context: RequestContext) -> None:
        """Return when the visit's key or grants may no longer be what they were."""
        await self._identities.outlived(context.principal)

    def enter(self, context: RequestContext, category: str) -> Backend:
        backends = self._catalog.backends
        is_run = category == RUN and context.entrance in (RUN, REPLAY)
        backend = self._catalog.runs if is_run else backends.get(category)
        if backend is None:
            hint = did_you_mean(category, (name for name in backends if backends[name].listed))
            message = f"Unknown MCP category: {quoted(category)}"
            raise Refusal(Reason.UNKNOWN_CATEGORY, f"{message}.{hint}" if hint else message)
        decision = decide_entry(context.principal.grants, category, backend.public)
        if not decision.denied:
            return backend
        if context.principal.agent is None:
            raise Refusal(Reason.UNAUTHENTICATED, key_needed(context))
        message = f"Agent not permitted for MCP category: {category}"
        raise Refusal(Reason.FORBIDDEN, message, detail=decision.reason)

    def open_to(self, context: RequestContext) -> list[Backend]:
        """The categories that `enter` would let the caller into."""
        return [
            backend
            for name, backend in self._catalog.backends.items()
            if not decide_entry(context.principal.grants, name, backend.public).denied
        ]

    def rate_limit_request(self, context: RequestContext) -> None:
        if context.principal.agent is None and context.address is not None:
            allowance = self._catalog.settings.limits.anonymous_requests_per_second
            if wait := self._requests.take(context.address, allowance, 1):
                raise _too_many(f"{allowance} requests a second", wait)

    def rate_limit_write(self, context: RequestContext) -> None:
        if context.principal.agent is None and context.address is not None:
            allowance = self._catalog.settings.limits.anonymous_writes_per_minute
            if wait := self._writes.take(context.address, allowance, 60):
                raise _too_many(f"{allowance} writes a minute", wait)


def _too_many(allowance: str, wait: float) -> Refusal:
    message = f"Callers with no key may make {allowance}. Wait, or send an agent key."
    return Refusal(Reason.RATE_LIMITED, message, retry_after=math.ceil(wait))
