"""The checks that need no request body: access to the category, and anonymous rate limits."""

import math

from gateway.catalog import Catalog
from gateway.core.address_limiter import AddressLimiter
from gateway.core.backend import Backend
from gateway.core.context import RequestContext
from gateway.errors import did_you_mean
from gateway.policy.decision import Decision, decide_admission
from gateway.policy.scopes import narrow_admission
from gateway.protocol.errors import Reason, Refusal, quoted


def key_needed(context: RequestContext) -> str:
    if context.entrance == "stdio":
        return "An agent key is required. Set it in GATEWAY_AGENT_KEY."
    return "An agent key is required. Send it in the X-Agent-Key header."


class Admission:
    """Decides whether an authenticated or anonymous caller may address a category at all."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._requests = AddressLimiter()
        self._writes = AddressLimiter()

    def backend_for(self, context: RequestContext, category: str) -> Backend:
        """Return the category's backend, or refuse a caller that has no grant in it."""
        backend = self._catalog.backends.get(category)
        if backend is None or (backend.entrances and context.entrance not in backend.entrances):
            categories = self._catalog.categories
            hint = did_you_mean(category, (name for name in categories if categories[name].listed))
            message = f"Unknown MCP category: {quoted(category)}"
            raise Refusal(Reason.UNKNOWN_CATEGORY, f"{message}.{hint}" if hint else message)
        if context.principal.only_category not in (None, category):
            # A 401 makes a client ask for a token for this URL. At /mcp, only this request fails.
            reason = Reason.FORBIDDEN if context.category is None else Reason.UNAUTHENTICATED
            only = context.principal.only_category
            raise Refusal(reason, f"This credential opens only the category {only}.")
        decision = _decide(context, category, backend)
        if not decision.denied:
            return backend
        if context.principal.agent is None:
            raise Refusal(Reason.UNAUTHENTICATED, key_needed(context))
        message = f"Agent not permitted for MCP category: {category}"
        raise Refusal(Reason.FORBIDDEN, message, detail=decision.reason, role=decision.role)

    def open_to(self, context: RequestContext) -> list[Backend]:
        """Return the MCP categories that `backend_for` would give this caller."""
        return [
            backend
            for name, backend in self._catalog.categories.items()
            if context.principal.only_category in (None, name)
            and not _decide(context, name, backend).denied
        ]

    def rate_limit_request(self, context: RequestContext) -> None:
        if context.principal.agent is None and context.address is not None:
            limit = self._catalog.settings.limits.anonymous_requests_per_second
            if wait := self._requests.take(context.address, limit, 1):
                raise _too_many(f"{limit} requests a second", wait)

    def rate_limit_write(self, context: RequestContext) -> None:
        if context.principal.agent is None and context.address is not None:
            limit = self._catalog.settings.limits.anonymous_writes_per_minute
            if wait := self._writes.take(context.address, limit, 60):
                raise _too_many(f"{limit} writes a minute", wait)


def _decide(context: RequestContext, category: str, backend: Backend) -> Decision:
    decision = decide_admission(context.principal.grants, category, backend.public)
    sub_key = context.principal.sub_key
    return decision if sub_key is None else narrow_admission(decision, sub_key, category)


def _too_many(limit: str, wait: float) -> Refusal:
    message = f"Callers with no key may make {limit}. Wait, or send an agent key."
    return Refusal(Reason.RATE_LIMITED, message, retry_after=math.ceil(wait))
