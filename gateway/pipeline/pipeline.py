"""identify -> grants -> validate -> rules -> limits and approval -> execute -> record"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from gateway.access.directory import Directory
from gateway.calls.log import CallLog
from gateway.calls.masking import mask_rules
from gateway.catalog import Catalog
from gateway.jsontext import JsonObject
from gateway.pipeline.admission import Admission
from gateway.pipeline.controls import Checked, Controls
from gateway.pipeline.permission import callable_tools, decide_whole, permit, unknown_tool
from gateway.pipeline.recorder import Recorder
from gateway.protocol import methods, revisions
from gateway.protocol.errors import Reason, Refusal, RemoteError, database_unavailable
from gateway.services.interest import TASK_UPDATES, TOOL_CHANGES, Interest
from gateway.services.service import Answer, Call, Description, Service, Tool, ToolFailure
from gateway.services.visit import Visit
from gateway.storage import DATABASE_ERRORS

logger = logging.getLogger("gateway.pipeline")

_NOT_TOOLS = ("prompts", "resources", "completions")


class Pipeline:
    def __init__(
        self, catalog: Catalog, directory: Directory, log: CallLog, controls: Controls
    ) -> None:
        self.catalog = catalog
        self.admission = Admission(catalog, directory)
        self._log = log
        self._recorder = Recorder(catalog, log)
        self._controls = controls

    async def admit(self, visit: Visit) -> None:
        """The checks that need no body. The entrance hands any Refusal to `refuse`."""
        if self._log.writer.stalled:
            raise database_unavailable()
        await self.admission.identify(visit)
        self.admission.ration_request(visit)
        if visit.category is not None:
            self.admission.enter(visit, visit.category)

    async def refuse(
        self, visit: Visit, refusal: Refusal, method: str = "", params: JsonObject | None = None
    ) -> None:
        """Record a refusal, unless it has been already."""
        if not refusal.recorded:
            call = self._begin(visit, visit.category or "", method, params or {})
            await self._recorder.record_refusal(call, refusal)

    async def watch(self, visit: Visit) -> None:
        """Run beside a stream. Returns once its grants change; raises once it is barred."""
        grants = visit.identity.grants
        while visit.identity.grants == grants:
            if not visit.identity.barred:
                await self.admission.until_changed(visit)
            await self.admission.identify(visit)
            if category := visit.category or visit.routed_to:
                self.admission.enter(visit, category)

    async def describe(self, visit: Visit, category: str) -> Description:
        service = await self._enter(visit, category)
        description = await service.describe(visit)
        if not decide_whole(visit, service).denied:
            return description
        offered = description.capabilities.items()
        return replace(description, capabilities={k: v for k, v in offered if k not in _NOT_TOOLS})

    @asynccontextmanager
    async def listen(self, interest: Interest, category: str) -> AsyncIterator[JsonObject]:
        """Deliver what the caller wants and may hear. Gives the part of it that is honoured."""
        visit = interest.visit

        async def attach() -> Answer:
            service = await self._enter(visit, category)
            if decide_whole(visit, service).denied:
                wanted = interest.wanted.items()
                interest.wanted = {k: v for k, v in wanted if k in (TOOL_CHANGES, TASK_UPDATES)}
            try:
                return Answer(await attached.enter_async_context(service.listen(interest)))
            except ToolFailure as failure:
                raise as_refusal(failure, category) from None

        async with AsyncExitStack() as attached:
            if visit.revision != revisions.MODERN:  # the client made no such request
                yield (await attach()).result
            else:
                call = self._begin(visit, category, "subscriptions/listen", interest.wanted)
                yield (await self._recorded(call, attach())).result

    async def list_tools(self, visit: Visit, category: str) -> list[Tool]:
        """Exactly the tools that `call_tool` could let this caller run."""
        service = await self._enter(visit, category)
        return callable_tools(visit, service, await service.tools(visit))

    def call_tool(self, visit: Visit, category: str, params: JsonObject) -> Awaitable[Answer]:
        """Check, run and record one call. Raises Refusal, or an upstream's RemoteError."""
        call = self._begin(visit, category, "tools/call", params)
        return self._recorded(call, self._run_tool(call))

    async def forward(self, visit: Visit, category: str, method: str, params: JsonObject) -> Answer:
        """The same for a category's resources, prompts and other methods."""
        call = self._begin(visit, category, method, params)
        return await self._recorded(call, self._run_method(call))

    async def _run_tool(self, call: Call) -> Answer:
        try:
            checked = await self._check_tool(call)
            if checked.needs_approval:
                earlier = await checked.service.earlier_answer(call)
                reason, checked = call.reason, await self._check_tool(call)  # it may have waited
                if earlier is not None:
                    call.reason = reason
                    return earlier
            if self._controls.apply_to(call, checked):
                checked = await self._controls.clear(call, checked, self._check_tool)
            tool = checked.tool
            assert tool is not None
            if tool.writes and call.state is None:
                self.admission.ration_write(call.visit)
            return await checked.service.execute(call, tool)
        except ToolFailure as failure:
            assert call.service is not None
            result = call.service.failure(call.visit, call.params["name"], failure)
            return Answer(result, failure.code)

    async def _check_tool(self, call: Call) -> Checked:
        visit, name = call.visit, call.params.get("name")
        service = call.service = await self._enter(visit, call.category)
        if not isinstance(name, str):
            raise Refusal(Reason.INVALID_PARAMS, 'Invalid params: "name" must name a tool.')
        at_hand = service.tool_at_hand(visit, name)
        tool = at_hand or await service.find_tool(visit, name)
        if tool is None:
            raise await unknown_tool(visit, service, name)
        call.found_tool = name
        if at_hand is None:  # finding it may have taken a while
            await self._enter(visit, call.category)
        decision, call.checked = permit(visit, service, tool, call.params.get("arguments"))
        call.reason = decision.reason
        return Checked(service, tool, decision.effect == "approval")

    async def _run_method(self, call: Call) -> Answer:
        checked = await self._check_method(call)
        if self._controls.apply_to(call, checked):
            checked = await self._controls.clear(call, checked, self._check_method)
        return await checked.service.forward(call)

    async def _check_method(self, call: Call) -> Checked:
        service = await self._enter(call.visit, call.category)
        decision = decide_whole(call.visit, service)
        call.reason = None if decision.denied else decision.reason
        if decision.denied and not call.method.startswith(methods.ABOUT_OWN_CALLS):
            message = f"Agent not permitted for {call.method}: it needs the grant {service.name}"
            raise Refusal(Reason.TOOL_FORBIDDEN, message, detail=mask_rules(decision.reason))
        return Checked(service)

    async def _enter(self, visit: Visit, category: str) -> Service:
        writer = self._log.writer
        if not writer.stalled and not self.admission.knows(visit):
            await self.admission.identify(visit)
        if writer.stalled:  # by now, too
            raise database_unavailable()
        return self.admission.enter(visit, category)

    def _begin(self, visit: Visit, category: str, method: str, params: JsonObject) -> Call:
        target = params.get("name") or params.get("uri")
        call = Call(self._log.ids.mint(), visit, category, method, params, self.call_tool)
        call.target = target if isinstance(target, str) else None
        visit.receipts.call_ids.append(call.id)
        return call

    async def _recorded(self, call: Call, work: Awaitable[Answer]) -> Answer:
        try:
            answer = await work
            if answer.state is not None:
                self._controls.continuations.seal(call, answer)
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
