"""identify -> grants -> validate -> rules -> limits and approval -> execute -> record"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from gateway.audit.log import CallLog
from gateway.audit.masking import mask_rules
from gateway.auth.identity_cache import IdentityCache
from gateway.catalog import Catalog
from gateway.core.backend import Answer, Backend, Call, Description, Tool, ToolFailure
from gateway.core.context import RequestContext
from gateway.core.subscription import TASK_UPDATES, TOOL_CHANGES, Subscription
from gateway.jsontext import JsonObject
from gateway.pipeline.admission import Admission
from gateway.pipeline.authorization import callable_tools, decide_whole, permit, unknown_tool
from gateway.pipeline.controls import Checked, Controls
from gateway.pipeline.recorder import Recorder
from gateway.protocol import methods, revisions
from gateway.protocol.errors import Reason, Refusal, RemoteError, database_unavailable
from gateway.storage import DATABASE_ERRORS

logger = logging.getLogger("gateway.pipeline")

_NOT_TOOLS = ("prompts", "resources", "completions")


class Pipeline:
    def __init__(
        self, catalog: Catalog, identities: IdentityCache, log: CallLog, controls: Controls
    ) -> None:
        self.catalog = catalog
        self.admission = Admission(catalog, identities)
        self._log = log
        self._recorder = Recorder(catalog, log)
        self._controls = controls

    async def admit(self, context: RequestContext) -> None:
        """The checks that need no body. The entrance hands any Refusal to `refuse`."""
        if self._log.writer.stalled:
            raise database_unavailable()
        await self.admission.identify(context)
        self.admission.rate_limit_request(context)
        if context.category is not None:
            self.admission.enter(context, context.category)

    async def refuse(
        self,
        context: RequestContext,
        refusal: Refusal,
        method: str = "",
        params: JsonObject | None = None,
    ) -> None:
        """Record a refusal, unless it has been already."""
        if not refusal.recorded:
            call = self._begin(context, context.category or "", method, params or {})
            await self._recorder.record_refusal(call, refusal)

    async def watch(self, context: RequestContext) -> None:
        """Run beside a stream. Returns once its grants change; raises once it is barred."""
        grants = context.principal.grants
        while context.principal.grants == grants:
            if not context.principal.rejection:
                await self.admission.until_changed(context)
            await self.admission.identify(context)
            if category := context.category or context.routed_to:
                self.admission.enter(context, category)

    async def describe(self, context: RequestContext, category: str) -> Description:
        backend = await self._enter(context, category)
        description = await backend.describe(context)
        if not decide_whole(context, backend).denied:
            return description
        offered = description.capabilities.items()
        return replace(description, capabilities={k: v for k, v in offered if k not in _NOT_TOOLS})

    @asynccontextmanager
    async def listen(self, subscription: Subscription, category: str) -> AsyncIterator[JsonObject]:
        """Deliver what the caller wants and may hear. Gives the part of it that is honoured."""
        context = subscription.context

        async def attach() -> Answer:
            backend = await self._enter(context, category)
            if decide_whole(context, backend).denied:
                wanted = subscription.wanted.items()
                subscription.wanted = {k: v for k, v in wanted if k in (TOOL_CHANGES, TASK_UPDATES)}
            try:
                return Answer(await attached.enter_async_context(backend.listen(subscription)))
            except ToolFailure as failure:
                raise as_refusal(failure, category) from None

        async with AsyncExitStack() as attached:
            if context.revision != revisions.MODERN:  # the client made no such request
                yield (await attach()).result
            else:
                call = self._begin(context, category, "subscriptions/listen", subscription.wanted)
                yield (await self._recorded(call, attach())).result

    async def list_tools(self, context: RequestContext, category: str) -> list[Tool]:
        """Exactly the tools that `call_tool` could let this caller run."""
        backend = await self._enter(context, category)
        return callable_tools(context, backend, await backend.tools(context))

    def call_tool(
        self, context: RequestContext, category: str, params: JsonObject
    ) -> Awaitable[Answer]:
        """Check, run and record one call. Raises Refusal, or an upstream's RemoteError."""
        call = self._begin(context, category, "tools/call", params)
        return self._recorded(call, self._run_tool(call))

    async def forward(
        self, context: RequestContext, category: str, method: str, params: JsonObject
    ) -> Answer:
        """The same for a category's resources, prompts and other methods."""
        call = self._begin(context, category, method, params)
        return await self._recorded(call, self._run_method(call))

    async def _run_tool(self, call: Call) -> Answer:
        try:
            checked = await self._check_tool(call)
            if checked.needs_approval:
                earlier = await checked.backend.earlier_answer(call)
                reason, checked = call.reason, await self._check_tool(call)  # it may have waited
                if earlier is not None:
                    call.reason = reason
                    return earlier
            if self._controls.apply_to(call, checked):
                checked = await self._controls.clear(call, checked, self._check_tool)
            tool = checked.tool
            assert tool is not None
            if tool.writes and call.state is None:
                self.admission.rate_limit_write(call.context)
            return await checked.backend.execute(call, tool)
        except ToolFailure as failure:
            assert call.backend is not None
            result = call.backend.failure(call.context, call.params["name"], failure)
            return Answer(result, failure.code)

    async def _check_tool(self, call: Call) -> Checked:
        context, name = call.context, call.params.get("name")
        backend = call.backend = await self._enter(context, call.category)
        if not isinstance(name, str):
            raise Refusal(Reason.INVALID_PARAMS, 'Invalid params: "name" must name a tool.')
        cached = backend.cached_tool(context, name)
        tool = cached or await backend.find_tool(context, name)
        if tool is None:
            raise await unknown_tool(context, backend, name)
        call.found_tool = name
        if cached is None:  # finding it may have taken a while
            await self._enter(context, call.category)
        decision, call.checked = permit(context, backend, tool, call.params.get("arguments"))
        call.reason = decision.reason
        return Checked(backend, tool, decision.effect == "approval")

    async def _run_method(self, call: Call) -> Answer:
        checked = await self._check_method(call)
        if self._controls.apply_to(call, checked):
            checked = await self._controls.clear(call, checked, self._check_method)
        return await checked.backend.forward(call)

    async def _check_method(self, call: Call) -> Checked:
        backend = await self._enter(call.context, call.category)
        decision = decide_whole(call.context, backend)
        call.reason = None if decision.denied else decision.reason
        if decision.denied and not call.method.startswith(methods.ABOUT_OWN_CALLS):
            message = f"Agent not permitted for {call.method}: it needs the grant {backend.name}"
            raise Refusal(Reason.TOOL_FORBIDDEN, message, detail=mask_rules(decision.reason))
        return Checked(backend)

    async def _enter(self, context: RequestContext, category: str) -> Backend:
        writer = self._log.writer
        if not writer.stalled and not self.admission.knows(context):
            await self.admission.identify(context)
        if writer.stalled:  # by now, too
            raise database_unavailable()
        return self.admission.enter(context, category)

    def _begin(
        self, context: RequestContext, category: str, method: str, params: JsonObject
    ) -> Call:
        target = params.get("name") or params.get("uri")
        call = Call(self._log.ids.mint(), context, category, method, params, self.call_tool)
        call.target = target if isinstance(target, str) else None
        context.logged.call_ids.append(call.id)
        return call

    async def _recorded(self, call: Call, work: Awaitable[Answer]) -> Answer:
        try:
            answer = await work
            if answer.state is not None:
                self._controls.request_states.seal(call, answer)
        except RemoteError as remote:
            await self._recorder.record(call, "upstream_error", remote.error)
            raise
        except asyncio.CancelledError:
            self._recorder.record_soon(call, "cancelled", None)
            raise
        except Exception as error:  # noqa: BLE001 - a check that fails denies
            refusal = as_refusal(error, f"call {call.id}")
            await self._recorder.record_refusal(call, refusal)
            raise refusal from None
        await self._recorder.record(call, answer.outcome, answer.result)
        return answer


def as_refusal(error: Exception, where: str) -> Refusal:
    """What the caller is told of any exception. An unexpected one is logged here."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ToolFailure):  # outside a tool call, where it cannot be a result
        reason = Reason.UPSTREAM_SLOW if error.code == "timeout" else Reason.UPSTREAM_DOWN
        return Refusal(reason, error.message, data={"gateway/error": error.code})
    if isinstance(error, DATABASE_ERRORS):
        return database_unavailable()
    logger.error("Internal error in %s", where, exc_info=error)
    return Refusal(Reason.INTERNAL, f"Internal error in {where}.")
