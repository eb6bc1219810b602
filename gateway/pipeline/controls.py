"""The steps between grants and execution: limits, approval, and the single use of a later round.

Any of them may wait. So they are taken one at a time, and after each that waited the call is
checked again from its key onward. A call runs straight after a check that it passed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from gateway.approvals.coordinator import ApprovalCoordinator, Hold, patiently
from gateway.config import Settings
from gateway.core.backend import Backend, Call, Tool
from gateway.core.principal import Limit
from gateway.limits.meter import Account, Meter
from gateway.pipeline.request_state import RequestStates
from gateway.protocol.modern import TAKES_INPUT
from gateway.signing import Signer
from gateway.storage import Database


class Checked(Struct):
    """A call whose key, grants, arguments and rules have just been found in order."""

    backend: Backend
    tool: Tool | None = None  # None for a resource, a prompt or another method
    needs_approval: bool = False


Check = Callable[[Call], Awaitable[Checked]]


class Controls:
    def __init__(
        self,
        get_settings: Callable[[], Settings],
        database: Database,
        signer: Signer,
        stopping: asyncio.Event,
    ) -> None:
        self.meter = Meter(database)
        self.approvals = ApprovalCoordinator(get_settings, database, signer, stopping)
        self.request_states = RequestStates(signer, database)

    @staticmethod
    def apply_to(call: Call, checked: Checked) -> bool:
        """Most calls meet none of them."""
        is_resumed = call.params.get("requestState") is not None
        return bool(is_resumed or checked.needs_approval or call.context.principal.limits)

    async def clear(self, call: Call, checked: Checked, check: Check) -> Checked:
        """Take a checked call through. Returns its last check; the caller must not wait again."""
        is_resumed = call.params.get("requestState") is not None
        passage = _Passage(self, call, self.request_states.resume(call) if is_resumed else None)
        try:
            while await passage.step(checked):
                checked = await check(call)
        except BaseException:
            await passage.abandon()
            raise
        return checked

    async def forget_expired(self) -> None:
        await self.approvals.forget_expired()
        await self.request_states.forget_expired()

    async def close(self) -> None:
        await asyncio.gather(self.meter.close(), self.approvals.close())


class _Passage:
    """One call on its way through the controls. What it has passed is noted on the call."""

    def __init__(self, controls: Controls, call: Call, continuation_id: str | None) -> None:
        self._controls = controls
        self._call = call
        # A round that skips nothing needs no guard: it is counted and held like a first one.
        self._unspent = continuation_id if call.counted_under or call.approved else None
        self._hold: Hold | None = None

    async def step(self, checked: Checked) -> bool:
        """True if the call must be checked again and then take another step."""
        call, tool, needs_approval = self._call, checked.tool, checked.needs_approval
        uncounted = self._uncounted(tool)
        if tool is not None and needs_approval and await self._approval_step(tool, uncounted):
            return True
        if uncounted:
            has_waited = not self._account.take_reserved(uncounted)
            if has_waited:
                await self._account.take(uncounted)
            call.counted_under += tuple(limit.id for limit in uncounted)
            if has_waited:
                return True
        if self._unspent is not None:
            continuation_id, self._unspent = self._unspent, None
            await patiently(self._controls.request_states.spend(continuation_id))
            return True
        if call.approved is not None:
            earlier = f"{call.approved[0]} approved for an earlier round"
            call.reason = f"{self._hold.account if self._hold else earlier}; {call.reason}"
        return False

    async def abandon(self) -> None:
        """For a call that was stopped on its way."""
        hold, self._hold = self._hold, None
        if hold is not None:
            self._call.approved = None
            await hold.abandon()

    async def _approval_step(self, tool: Tool, uncounted: Sequence[Limit]) -> bool:
        call, approvals = self._call, self._controls.approvals
        digest = approvals.digest(call, tool)
        if call.approved is not None and call.approved[1] == digest:
            return False
        if self._hold is not None and self._hold.digest == digest:
            await self._hold.advance()
            if self._hold.is_won:
                call.approved = self._hold.approval.id, digest
        else:
            await self.abandon()  # if the tool has changed, so has the question
            await self._account.require_room(uncounted)  # or a person would decide in vain
            self._hold = Hold(approvals, call, digest, await approvals.ask(call, tool, digest))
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
    def _account(self) -> Account:
        return self._controls.meter.account(str(self._call.context.principal.agent))
