"""Holding a call until a person approves it."""

import asyncio
import re
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

from gateway import background, jsontext
from gateway.approvals.poller import ApprovalPoller
from gateway.approvals.store import ApprovalRequest, ApprovalState, ApprovalStore
from gateway.approvals.webhook import Webhook
from gateway.config import Settings
from gateway.core.call import Call
from gateway.core.context import RequestContext
from gateway.core.tool import Tool, ToolFailure
from gateway.protocol.errors import Reason, Refusal
from gateway.signing import Signer
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.locks import TIMEOUT_SECONDS
from gateway.storage.portable import storable

T = TypeVar("T")

_OWN_KEY = re.compile(r"gw[a-z]_[0-9a-f]{72}")
_NOT_RUN = {
    "pending": "A person must approve this call (approval {id}). Tell the user. "
    "Once it is approved, repeat the call with exactly the same arguments.",
    "expired": "Approval {id} has expired. Repeat the call to ask for a new one.",
    "used": "Approval {id} was used by an identical call. "
    "Repeat the call only if it should run a second time, which needs a new approval.",
    "rejected": "A person rejected this call (approval {id}). Do not repeat it.",
}


class ApprovalCoordinator:
    """What a worker's held calls share."""

    def __init__(
        self,
        get_settings: Callable[[], Settings],
        database: Database,
        signer: Signer,
        stopping: asyncio.Event,
    ) -> None:
        self._get_settings = get_settings
        self._signer = signer
        self._stopping = stopping
        self._store = ApprovalStore(database)
        self._poller = ApprovalPoller(self._store)
        self._webhook = Webhook()
        self._returning: set[asyncio.Task[None]] = set()

    def digest(self, call: Call, tool: Tool) -> str:
        """What an approval is bound to. The definition is in it, since defaults come from there."""
        who = call.context.principal.agent, call.category, tool.name, tool.definition
        request = jsontext.canonical([*who, call.params.get("arguments") or {}])
        return self._signer.digest("approval", request)

    async def ask(self, call: Call, tool: Tool, checked: Any, digest: str) -> ApprovalState:
        settings, agent = self._get_settings().approvals, str(call.context.principal.agent)
        values = jsontext.encode(tool.values(checked))
        if len(values) > settings.max_argument_bytes:
            raise Refusal(
                Reason.TOO_LARGE,
                "This call needs approval, so a person must see its arguments, and they are over "
                f"{settings.max_argument_bytes} bytes (approvals.max_argument_bytes).",
            )
        # Nothing else is masked: an agent could hide what it likes under a name like "password".
        shown = _OWN_KEY.sub("[a gateway key]", values.decode())
        request = ApprovalRequest(agent, call.category, storable(tool.name), shown, digest, call.id)

        async def ask_and_announce() -> ApprovalState:
            approval, is_new = await self._store.ask(request, settings)
            if is_new:
                self._webhook.announce(settings, approval, request)
            return approval

        return await patiently(ask_and_announce())

    async def wait(self, context: RequestContext, approval: ApprovalState) -> ApprovalState:
        """The ticket once it is decided, or as it was when the wait had to end."""
        # From the request's start, so that the elements of a batch share one wait.
        waited = time.monotonic() - context.request_began
        seconds = self._get_settings().approvals.wait_seconds - waited
        if seconds <= 0:
            return approval
        endings = [asyncio.sleep(seconds), self._stopping.wait()]
        if (
            context.until_disconnected is not None
        ):  # or it would use the approval that its retry needs
            endings.append(context.until_disconnected())
        ending = await background.first(self._poller.decided(approval), *endings)
        return (
            ending
            if isinstance(ending, ApprovalState) and not self._stopping.is_set()
            else approval
        )

    def use(self, call: Call, approval: ApprovalState) -> asyncio.Task[tuple[ApprovalState, bool]]:
        using = self._store.use(str(call.context.principal.agent), approval, call.id)
        return background.share(using, "approval use")

    def put_back(
        self, call: Call, approval: ApprovalState, using: asyncio.Task[Any]
    ) -> asyncio.Task[None]:
        async def after_use() -> None:
            await asyncio.wait([using])
            with suppress(*DATABASE_ERRORS):  # then it stays used, and must be asked for again
                await self._store.put_back(str(call.context.principal.agent), approval, call.id)

        task = background.spawn(after_use(), "approval return")
        self._returning.add(task)
        task.add_done_callback(self._returning.discard)
        return task

    async def forget_expired(self) -> None:
        retention = timedelta(days=self._get_settings().log.retention_days)
        await self._store.forget_expired(retention)

    async def close(self) -> None:
        if self._returning:
            await asyncio.wait(self._returning, timeout=TIMEOUT_SECONDS)
        await self._poller.close()
        await self._webhook.close()


class Hold:
    """One call's way to its approval: ask, wait, use."""

    def __init__(
        self, coordinator: ApprovalCoordinator, call: Call, digest: str, approval: ApprovalState
    ) -> None:
        self.digest = digest
        self.approval = approval
        self.is_won = False
        self._coordinator = coordinator
        self._call = call
        self._has_waited = False
        self._using: asyncio.Task[tuple[ApprovalState, bool]] | None = None

    async def advance(self) -> None:
        """Take the next step, or raise why the call will not run."""
        if self.approval.status == "approved":
            self._using = self._coordinator.use(self._call, self.approval)
            self.approval, self.is_won = await background.join(self._using, TIMEOUT_SECONDS)
            if not self.is_won:
                self._using = None
        elif self.approval.status == "pending" and not self._has_waited:
            self._has_waited = True
            self.approval = await self._coordinator.wait(self._call.context, self.approval)
        else:
            self._call.reason = self.account
            raise _not_run(self.approval)

    @property
    def account(self) -> str:
        """What the call log says of it."""
        approval = self.approval
        is_decision = approval.status in ("approved", "rejected")
        return (
            f"{approval.id} {approval.status}{f' by {approval.decided_by}' if is_decision else ''}"
        )

    async def abandon(self) -> None:
        """The call will not reach its tool under this approval, so a later one may."""
        using, self._using = self._using, None
        if using is not None:
            returning = self._coordinator.put_back(self._call, self.approval, using)
            if using.done():
                await asyncio.wait([returning], timeout=TIMEOUT_SECONDS)


async def patiently(query: Coroutine[Any, Any, T]) -> T:
    return await background.join(background.share(query, "query"), TIMEOUT_SECONDS)


def _not_run(approval: ApprovalState) -> ToolFailure:
    code = "approval_rejected" if approval.status == "rejected" else "approval_required"
    message = _NOT_RUN[approval.status].format(id=approval.id)
    if approval.reason:
        message += f" The reason: {approval.reason}"
    return ToolFailure(code, message, approval_id=approval.id, approval_status=approval.status)
