"""Holding a call until a person approves it."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from gateway import background, jsontext
from gateway.approvals.poller import ApprovalPoller
from gateway.approvals.store import ApprovalRequest, ApprovalState, ApprovalStore
from gateway.approvals.webhook import Webhook
from gateway.config import Settings
from gateway.core.call import Call
from gateway.core.context import RequestContext
from gateway.core.tool import Tool
from gateway.protocol.errors import Reason, Refusal
from gateway.signing import Signer
from gateway.storage import DATABASE_ERRORS, Database
from gateway.storage.locks import TIMEOUT_SECONDS
from gateway.storage.portable import storable

_OWN_KEY = re.compile(r"gw[a-z]_[0-9a-f]{72}")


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

        return await background.run_shielded(
            ask_and_announce(), "approval request", TIMEOUT_SECONDS
        )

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
