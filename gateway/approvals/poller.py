"""Polling the database for decisions on approvals."""

import asyncio
from contextlib import suppress

from gateway import background
from gateway.approvals.store import ApprovalState, ApprovalStore
from gateway.clock import utc_now
from gateway.storage import DATABASE_ERRORS

_POLL_SECONDS = 0.2


class ApprovalPoller:
    """Polls for all of a worker's held calls with one query, and only while some wait."""

    def __init__(self, store: ApprovalStore) -> None:
        self._store = store
        self._waiters: dict[asyncio.Future[ApprovalState], str] = {}
        self._polling: asyncio.Task[None] | None = None

    async def decided(self, approval: ApprovalState) -> ApprovalState:
        """Return the approval once it is no longer pending."""
        waiter: asyncio.Future[ApprovalState] = asyncio.Future()
        self._waiters[waiter] = approval.id
        if self._polling is None or self._polling.done():
            self._polling = background.spawn(self._poll(), "approval poll")
        try:
            return await waiter
        finally:
            del self._waiters[waiter]

    async def close(self) -> None:
        await background.stop(self._polling)

    async def _poll(self) -> None:
        while self._waiters:
            with suppress(*DATABASE_ERRORS):
                ids = set(self._waiters.values())
                # One that is missing was deleted with its agent.
                states = {one: ApprovalState(one, "expired", utc_now()) for one in ids}
                states |= {one.id: one for one in await self._store.get_many(ids)}
                decided = {key: one for key, one in states.items() if one.status != "pending"}
                for waiter, awaited in self._waiters.items():
                    if awaited in decided and not waiter.done():
                        waiter.set_result(decided[awaited])
            await asyncio.sleep(_POLL_SECONDS)
