"""The first checks: who is calling, whether it is calling too often, and whether it may come in."""

import math
import time

from gateway.access.decision import decide_entry
from gateway.access.directory import Directory
from gateway.access.throttle import Throttle
from gateway.catalog import Catalog
from gateway.errors import did_you_mean
from gateway.protocol.errors import Reason, Refusal, quoted
from gateway.runs.service import RUN
from gateway.services.service import Service
from gateway.services.visit import Visit

REPLAY = "replay"  # the entrance of a logged call that an operator runs again


def key_needed(visit: Visit) -> str:
    if visit.entrance == "stdio":
        return "An agent key is required. Set it in GATEWAY_AGENT_KEY."
    return "An agent key is required. Send it in the X-Agent-Key header."


class Admission:
    def __init__(self, catalog: Catalog, directory: Directory) -> None:
        self._catalog = catalog
        self._directory = directory
        self._requests = Throttle()
        self._writes = Throttle()

    def knows(self, visit: Visit) -> bool:
        """Whether `identify` has passed the visit's agent, and would again."""
        known = visit.identity
        return known.agent is not None and not known.barred and self._directory.is_current(known)

    async def identify(self, visit: Visit) -> None:
        """Set the visit's identity as it is now. Cheap to repeat after any wait."""
        if self.knows(visit):
            return
        if visit.acting_as is not None:
            identity = await self._directory.by_name(visit.acting_as)
        elif visit.key is not None:
            identity = self._directory.at_hand(visit.key)
            identity = identity or await self._directory.by_key(visit.key, visit.address)
        else:
            return
        if identity is None:
            raise Refusal(Reason.UNAUTHENTICATED, "The agent key is not valid.")
        visit.identity = identity  # even if it is refused, so that the log says whose key it was
        if identity.barred:
            raise Refusal(Reason.UNAUTHENTICATED, identity.barred)
        if identity.expires_at is not None and identity.expires_at <= time.time():
            raise Refusal(Reason.UNAUTHENTICATED, "The agent key has expired.")

    async def until_changed(self, visit: Visit) -> None:
        """Return when the visit's key or grants may no longer be what they were."""
        await self._directory.outlived(visit.identity)

    def enter(self, visit: Visit, category: str) -> Service:
        services = self._catalog.services
        is_run = category == RUN and visit.entrance in (RUN, REPLAY)
        service = self._catalog.runs if is_run else services.get(category)
        if service is None:
            hint = did_you_mean(category, (name for name in services if services[name].listed))
            message = f"Unknown MCP category: {quoted(category)}"
            raise Refusal(Reason.UNKNOWN_CATEGORY, f"{message}.{hint}" if hint else message)
        decision = decide_entry(visit.identity.grants, category, service.public)
        if not decision.denied:
            return service
        if visit.identity.agent is None:
            raise Refusal(Reason.UNAUTHENTICATED, key_needed(visit))
        message = f"Agent not permitted for MCP category: {category}"
        raise Refusal(Reason.FORBIDDEN, message, detail=decision.reason)

    def open_to(self, visit: Visit) -> list[Service]:
        """The categories that `enter` would let the caller into."""
        return [
            service
            for name, service in self._catalog.services.items()
            if not decide_entry(visit.identity.grants, name, service.public).denied
        ]

    def ration_request(self, visit: Visit) -> None:
        if visit.identity.agent is None and visit.address is not None:
            allowance = self._catalog.settings.limits.anonymous_requests_per_second
            if wait := self._requests.take(visit.address, allowance, 1):
                raise _too_many(f"{allowance} requests a second", wait)

    def ration_write(self, visit: Visit) -> None:
        if visit.identity.agent is None and visit.address is not None:
            allowance = self._catalog.settings.limits.anonymous_writes_per_minute
            if wait := self._writes.take(visit.address, allowance, 60):
                raise _too_many(f"{allowance} writes a minute", wait)


def _too_many(allowance: str, wait: float) -> Refusal:
    message = f"Callers with no key may make {allowance}. Wait, or send an agent key."
    return Refusal(Reason.RATE_LIMITED, message, retry_after=math.ceil(wait))
