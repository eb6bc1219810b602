"""The steps between authorization and execution: limits, approval, single use of `requestState`.

Any of them may wait. So they are taken one at a time, and after each one that waited the call is
authorized again, from its credential on. So nothing waits between the last check and execution.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct

from gateway import background
from gateway.approvals.coordinator import ApprovalCoordinator
from gateway.approvals.held_call import HeldCall
from gateway.core.backend import Backend
from gateway.core.call import Call
from gateway.core.context import RequestContext
from gateway.core.grant import Limit
from gateway.core.tool import Tool
from gateway.limits.limiter import AgentLimiter, RateLimiter
from gateway.pipeline.request_state import RequestStates
from gateway.protocol.methods import TAKES_INPUT
from gateway.storage.errors import join_query
from gateway.storage.locks import TIMEOUT_SECONDS


class Authorized(Struct):
    """The result of checking a call's credential, grants, arguments and rules at one moment."""

    backend: Backend
    tool: Tool | None = None  # None for a resource, a prompt or another method
    arguments: Any = None  # what `Tool.check` returned
    needs_approval: bool = False


class Controls:
    """Enforces limits and approvals on authorized calls."""

    def __init__(
        self, limiter: RateLimiter, approvals: ApprovalCoordinator, request_states: RequestStates
    ) -> None:
        self.limiter = limiter
        self.approvals = approvals
        self.request_states = request_states

    @staticmethod
    def any_applies(call: Call, authorized: Authorized) -> bool:
        """Whether any control applies. For most calls none does."""
        is_resumed = call.params.get("requestState") is not None
        return bool(is_resumed or authorized.needs_approval or call.context.principal.limits)

    async def enforce(
        self, call: Call, authorized: Authorized, authorize: Callable[[], Awaitable[Authorized]]
    ) -> Authorized:
        """Take every step, and return the last authorization. It is stale after any `await`."""
        is_resumed = call.params.get("requestState") is not None
        steps = _Steps(self, call, self.request_states.resume(call) if is_resumed else None)
        try:
            while await steps.take_next(authorized):
                authorized = await authorize()
        except BaseException:
            await steps.abandon()
            raise
        return authorized

    async def require_capacity(self, context: RequestContext, category: str, tool: str) -> None:
        """Raise if a call of this tool would be over a limit. Nothing is counted."""
        principal = context.principal
        if limits := [one for one in principal.limits if one.pattern.matches(category, tool)]:
            await self.limiter.for_agent(principal).require_capacity(limits)

    async def delete_expired(self) -> None:
        await self.approvals.delete_expired()
        await self.request_states.delete_expired()

    async def close(self) -> None:
        await asyncio.gather(self.limiter.close(), self.approvals.close())


class _Steps:
    """One call's progress through the controls. What it has passed is noted on the call."""

    def __init__(self, controls: Controls, call: Call, state_id: str | None) -> None:
        self._controls = controls
        self._call = call
        # A round that skips no control may be repeated: it is counted and held like a first one.
        self._unspent = state_id if call.counted_under or call.approved else None
        self._held: HeldCall | None = None

    async def take_next(self, authorized: Authorized) -> bool:
        """Return True if the call must be authorized again and then take another step."""
        call, tool = self._call, authorized.tool
        uncounted = self._uncounted(tool)
        if authorized.needs_approval and await self._approval_step(authorized, uncounted):
            return True
        if uncounted:
            has_waited = not self._limiter.take_reserved(uncounted)
            if has_waited:
                await self._limiter.take(uncounted)
            call.counted_under += tuple(limit.id for limit in uncounted)
            if has_waited:
                return True
        if self._unspent is not None:
            state_id, self._unspent = self._unspent, None
            spending = self._controls.request_states.spend(state_id)
            await join_query(background.share(spending, "request state use"), TIMEOUT_SECONDS)
            return True
        if call.approved is not None:
            earlier = f"{call.approved[0]} approved for an earlier round"
            call.reason = f"{self._held.log_reason if self._held else earlier}; {call.reason}"
        return False

    async def abandon(self) -> None:
        """Release the approval of a call that will not run."""
        held, self._held = self._held, None
        if held is not None:
            self._call.approved = None
            await held.abandon()

    async def _approval_step(self, authorized: Authorized, uncounted: Sequence[Limit]) -> bool:
        call, approvals, tool = self._call, self._controls.approvals, authorized.tool
        assert tool is not None
        digest = approvals.digest(call, tool)
        if call.approved is not None and call.approved[1] == digest:
            return False
        if self._held is not None and self._held.digest == digest:
            await self._held.advance()
            if self._held.owns_approval:
                call.approved = self._held.approval.id, digest
        else:
            await self.abandon()  # a changed tool needs a new approval
            await self._limiter.require_capacity(uncounted)  # or a person would decide in vain
            approval = await approvals.ask(call, tool, authorized.arguments, digest)
            self._held = HeldCall(approvals, call, digest, approval)
        return True

    def _uncounted(self, tool: Tool | None) -> list[Limit]:
        call = self._call
        if call.method not in TAKES_INPUT:  # the others list things, or serve an earlier call
            return []
        return [
            limit
            for limit in call.context.principal.limits
            if limit.id not in call.counted_under
            and limit.pattern.matches(call.category, tool.name if tool else None)
        ]

    @property
    def _limiter(self) -> AgentLimiter:
        return self._controls.limiter.for_agent(self._call.context.principal)
