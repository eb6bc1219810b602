"""The progress of one call through approval."""

import asyncio

from gateway.approvals.coordinator import ApprovalCoordinator
from gateway.approvals.store import ApprovalState
from gateway.core.call import Call
from gateway.core.tool import ToolFailure
from gateway.storage.errors import join_query
from gateway.storage.locks import TIMEOUT_SECONDS

_MESSAGES = {
    "pending": "A person must approve this call (approval {id}). Tell the user. "
    "Once it is approved, repeat the call with exactly the same arguments.",
    "expired": "Approval {id} has expired. Repeat the call to ask for a new one.",
    "used": "Approval {id} was used by an identical call. "
    "Repeat the call only if it should run a second time, which needs a new approval.",
    "rejected": "A person rejected this call (approval {id}). Do not repeat it.",
}


class HeldCall:
    """A call that needs approval: it waits once for a decision, then uses the approval."""

    def __init__(
        self, coordinator: ApprovalCoordinator, call: Call, digest: str, approval: ApprovalState
    ) -> None:
        self.digest = digest
        self.approval = approval
        self.owns_approval = False
        self._coordinator = coordinator
        self._call = call
        self._has_waited = False
        self._using: asyncio.Task[tuple[ApprovalState, bool]] | None = None

    async def advance(self) -> None:
        """Take the next step, or raise a ToolFailure that says why the call will not run."""
        if self.approval.status == "approved":
            self._using = self._coordinator.use(self._call, self.approval)
            self.approval, self.owns_approval = await join_query(self._using, TIMEOUT_SECONDS)
            if not self.owns_approval:
                self._using = None
        elif self.approval.status == "pending" and not self._has_waited:
            self._has_waited = True
            self.approval = await self._coordinator.wait(self._call, self.approval)
        else:
            self._call.reason = self.log_reason
            raise _failure(self.approval)

    @property
    def log_reason(self) -> str:
        """The approval's id and status, as the call log records them."""
        approval = self.approval
        is_decision = approval.status in ("approved", "rejected")
        decided_by = f" by {approval.decided_by}" if is_decision else ""
        return f"{approval.id} {approval.status}{decided_by}"

    async def abandon(self) -> None:
        """Release the approval of a call that will not run, so that a later call can use it."""
        using, self._using = self._using, None
        if using is not None:
            releasing = self._coordinator.release(self._call, self.approval, using)
            if using.done():
                await asyncio.wait([releasing], timeout=TIMEOUT_SECONDS)


def _failure(approval: ApprovalState) -> ToolFailure:
    code = "approval_rejected" if approval.status == "rejected" else "approval_required"
    message = _MESSAGES[approval.status].format(id=approval.id)
    if approval.reason:
        message += f" The reason: {approval.reason}"
    return ToolFailure(code, message, approval_id=approval.id, approval_status=approval.status)
