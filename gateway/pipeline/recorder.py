"""The last step: turning a call or a refusal into a row of the log, and awaiting its commit."""

import asyncio
import time
from typing import Any

from gateway.audit.bodies import ANONYMOUS_BODY_BYTES, NO_BODY, stored_body
from gateway.audit.log import CallLog
from gateway.audit.masking import Masker
from gateway.audit.rows import Row, sanitize
from gateway.core.call import Call
from gateway.protocol.errors import Reason, Refusal


class Recorder:
    """Writes calls and refusals to the call log, and counts them for the metrics."""

    def __init__(self, log: CallLog) -> None:
        self._log = log

    async def record(self, call: Call, outcome: str, result: Any) -> None:
        if not await self.enqueue_row(call, outcome, result):
            call.context.logged.pending = True

    async def record_refusal(self, call: Call, refusal: Refusal) -> None:
        if refusal.recorded:
            return
        refusal.recorded, call.outcome = True, refusal.reason.outcome
        context, reason = call.context, refusal.reason
        if not call.tool_may_have_run and (
            (reason is Reason.UNAVAILABLE and not call.reached_backend)
            or (_is_keyless(call, refusal) and not self._log.may_store_anonymous_refusal())
        ):
            seconds = time.perf_counter() - context.arrived
            self._count(call, reason.outcome, seconds)
            category = call.found_category or None
            who = context.principal.agent, context.principal.key_id
            self._log.count_refusal((*who, category, reason.outcome, context.entrance))
            context.logged.call_ids.remove(call.id)
            return
        call.reason = refusal.detail or refusal.message
        trusted = reason is not Reason.UNAUTHENTICATED
        if not await self.enqueue_row(call, reason.outcome, refusal.as_error(), trusted=trusted):
            context.logged.pending = True

    def enqueue_row(
        self, call: Call, outcome: str, result: Any, *, trusted: bool = True
    ) -> asyncio.Future[bool]:
        context, settings, call.outcome = call.context, self._log.settings, outcome
        arguments_body = result_body = NO_BODY
        reason = call.reason
        masker = Masker()
        if settings.bodies:
            max_bytes = settings.body_bytes
            if context.principal.agent is None or context.for_anonymous or not trusted:
                max_bytes = min(max_bytes, ANONYMOUS_BODY_BYTES)
            is_tool = call.method == "tools/call"
            arguments = call.params.get("arguments", {}) if is_tool else call.params or None
            arguments_body = stored_body(arguments, max_bytes, masker)
            if context.payload_cut and arguments is not None:
                arguments_body = (*arguments_body[:2], True)
            result_body = stored_body(result, max_bytes, masker)
        if reason is not None and outcome != "ok":
            reason = masker.mask_text(reason)
        seconds = time.perf_counter() - context.arrived
        self._count(call, outcome, seconds)
        row = Row(
            call.id,
            time.time() - seconds,
            context.principal.agent,
            context.principal.key_id,
            sanitize(call.category or None),
            sanitize(call.method or None),
            sanitize(call.target and masker.mask_text(call.target[:400])),
            outcome,
            sanitize(reason, 500),
            int(seconds * 1e6) / 1000,
            context.entrance,
            sanitize(context.client),
            context.revision,
            context.address,
            call.first_call_id or context.parent_id,
            context.actor,
            1,
            *arguments_body,
            *result_body,
        )
        return self._log.write(row)

    def _count(self, call: Call, outcome: str, seconds: float) -> None:
        labels = call.found_category, call.method, call.found_tool, outcome
        self._log.counts.add(labels, seconds)


def _is_keyless(call: Call, refusal: Refusal) -> bool:
    return call.context.principal.agent is None or refusal.reason is Reason.UNAUTHENTICATED
