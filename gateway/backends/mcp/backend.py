"""An upstream server as the pipeline sees any category."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from gateway import background
from gateway.backends.mcp.compat import suspended_call as parking
from gateway.backends.mcp.compat import translate
from gateway.backends.mcp.pins.tracker import Pins
from gateway.backends.mcp.relay import Relay, log_level_of, url_elicitations
from gateway.backends.mcp.sessions.client_channel import ClientChannel
from gateway.backends.mcp.sessions.pool import PoolEntry
from gateway.backends.mcp.tasks import TaskOwners
from gateway.backends.mcp.tool import UpstreamTool
from gateway.backends.mcp.upstream import Upstream
from gateway.backends.spec import SharedState
from gateway.config.upstream import UpstreamSection
from gateway.core import results
from gateway.core.backend import Backend, BackendStatus, Description
from gateway.core.call import Answer, CheckedCall
from gateway.core.context import RequestContext
from gateway.core.subscription import TASK_UPDATES, TOOL_CHANGES, Subscription
from gateway.core.tool import Tool, ToolFailure
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import envelope, modern, param_headers, revisions
from gateway.protocol.errors import Reason, Refusal, RemoteError, quoted

_HANDSHAKE_SECONDS = 15  # then a client is told what little is known, and can connect
_RETIREMENT_SECONDS = 120  # for a call that chose this service and then waited


class McpBackend(Backend):
    tools_only = False
    sends_notifications = True

    def __init__(
        self,
        name: str,
        section: UpstreamSection,
        timeout: float,
        folder: Path,
        shared: SharedState,
    ) -> None:
        database = shared.database
        self.name = name
        self.description = section.description
        self.public = section.public
        self.listed = section.listed
        self.idle_seconds = section.idle_seconds
        self.pins = Pins(name, database, shared.lease, holds=section.on_change == "hold")
        self.upstream = Upstream(name, section, timeout, folder, database, self.pins)
        self._mailbox = shared.mailbox
        self._tasks = TaskOwners(name, database)
        self._relay = Relay(section, self._tasks)

    async def tools(self, context: RequestContext | None) -> Mapping[str, Tool]:
        return await self.pins.released(await self._offered(context))

    def cached_tool(self, context: RequestContext, name: str) -> Tool | None:
        return None if self.pins.holds else self._cached(context, name)

    async def find_tool(self, context: RequestContext, name: str) -> Tool | None:
        if (cached := self._cached(context, name)) and await self.pins.releases(cached):
            return cached
        offered = await self._offered(context)
        if name in offered and name not in await self.pins.released(offered):
            raise self._held(name)
        return offered.get(name)

    async def known_tools(self) -> Mapping[str, Tool] | None:
        return await self.pins.known(self.upstream.last_seen_tools)

    async def refusal_if_held(self, name: str) -> Refusal | None:
        return self._held(name) if self.pins.holds and await self.pins.was_offered(name) else None

    def _cached(self, context: RequestContext, name: str) -> UpstreamTool | None:
        line = self.upstream.pool.open_line(context)
        tools = line and line.tools.usable()
        return tools.get(name) if tools else None

    def _held(self, name: str) -> Refusal:
        message = f"Unknown tool: {quoted(name)}. It is held until an operator accepts it."
        detail = f"held: see gateway upstream diff {self.name}"
        return Refusal(Reason.UNKNOWN_TOOL, message, detail=detail)

    def listing(self, context: RequestContext, tools: Sequence[Tool]) -> JsonObject:
        line = self.upstream.pool.open_line(context)
        extras = line.tools.extras if line else {}
        definitions = [tool.definition for tool in tools]
        if line and line.link.is_modern and context.revision != revisions.MODERN:
            extras = translate.result_for_legacy(extras)
            definitions = list(map(translate.tool_for_legacy, definitions))
        return extras | {"tools": definitions}

    async def describe(self, context: RequestContext) -> Description:
        async def describe_line(line: PoolEntry) -> Description:
            return _description(line, context, holds=self.pins.holds)

        describing = background.share(self.upstream.use(context, describe_line), "handshake")
        try:
            return await background.join(describing, _HANDSHAKE_SECONDS)
        except (ToolFailure, TimeoutError):
            return Description(instructions=self.description or None, is_placeholder=True)

    def execute(self, call: CheckedCall) -> Awaitable[Answer]:
        tool = call.tool
        assert isinstance(tool, UpstreamTool)
        headers = param_headers.headers_for(tool.mirrors, call.arguments) if tool.mirrors else {}
        return self._answer(call, headers)

    async def forward(self, call: CheckedCall) -> Answer:
        return await self._answer(call, {})

    def failure(self, context: RequestContext, tool: str, failure: ToolFailure) -> JsonObject:
        """No structuredContent, which would break the tool's own outputSchema."""
        details = {f"gateway/{name}": value for name, value in failure.details.items()}
        meta = {"gateway/error": failure.code, **details}
        return results.bare_failure(failure, context.locale) | {"_meta": meta}

    @asynccontextmanager
    async def listen(self, subscription: Subscription) -> AsyncIterator[JsonObject]:
        if task_ids := subscription.wanted.get(TASK_UPDATES):
            subscription.wanted[TASK_UPDATES] = await self._tasks.owned(
                subscription.context, task_ids
            )

        async def add(line: PoolEntry) -> tuple[PoolEntry, JsonObject]:
            return line, await line.subscriptions.add(subscription)

        line, honoured = await self.upstream.use(subscription.context, add)
        line.subscriptions.streams.add(subscription)
        announcing = None
        if self.pins.holds and subscription.wanted.get(TOOL_CHANGES):
            honoured = honoured | {TOOL_CHANGES: True}
            notice = envelope.notification_message("notifications/tools/list_changed")
            telling = self.pins.announce_accepts(partial(subscription.deliver, notice, 0))
            announcing = background.spawn(telling, "accepted tools")
        try:
            yield honoured
        finally:
            if announcing is not None:
                announcing.cancel()
            line.subscriptions.streams.remove(subscription)
            line.subscriptions.remove(subscription)

    async def notify(self, context: RequestContext, message: JsonObject) -> None:
        line = self.upstream.pool.open_line(context)
        is_wanted = message["method"] == "notifications/roots/list_changed"
        if line and is_wanted and not line.link.is_modern and "roots" in line.link.capabilities:
            await line.link.notify(message)

    def status(self) -> BackendStatus:
        health = self.upstream.health
        return BackendStatus(health.status.state, health.seen_at, self.upstream.in_use)

    @property
    def detected_transport(self) -> str | None:
        """The transport on which the upstream answered, if that had to be detected."""
        return self.upstream.pool.transport

    async def probe(self, revision: str, timeout: float) -> str | None:
        """List the tools now, and store their pins and the upstream's health.

        Return the last error if the upstream is down.
        """
        health = self.upstream.health
        try:
            # A ToolFailure is already recorded in the health, and a Refusal is a database error.
            with suppress(ToolFailure, Refusal):
                async with asyncio.timeout(timeout):
                    await self.tools(RequestContext("cli", self.name, revision=revision))
        except TimeoutError:
            health.failed(f"did not answer in {timeout} s")
        except RemoteError as remote:
            health.failed(f"answered tools/list with error {str(remote.code)[:10]}")
        await health.close()
        await self.pins.saved()
        return health.status.last_error if health.status.state == "down" else None

    def end_session(self, session_id: str) -> None:
        self.upstream.pool.end_session(session_id)

    async def drain(self) -> None:
        pool = self.upstream.pool
        pool.idle_seconds = 1
        for line in pool.lines.values():
            line.subscriptions.end_streams()
        await asyncio.sleep(_RETIREMENT_SECONDS)
        while pool.lines:  # noqa: ASYNC110 - the pool ends each as it falls idle
            await asyncio.sleep(1)

    async def close(self) -> None:
        await self.upstream.close()
        await self.pins.close()

    async def _offered(self, context: RequestContext | None) -> Mapping[str, UpstreamTool]:
        """Read afresh for a caller, since not every server announces its changes."""
        line = None if context else self.upstream.pool.open_line(None)
        if line is not None and (recent := line.tools.usable()) is not None:
            return recent
        audience = ClientChannel(context) if context else None
        return await self.upstream.use(context, lambda line: line.tools.refreshed(audience))

    async def _answer(self, call: CheckedCall, headers: Mapping[str, str]) -> Answer:
        if call.context.revision != revisions.MODERN:
            return self._relay.answer(call, await self._carry(call, headers))
        try:
            if call.state and "parked" in call.state:
                answer = await parking.resume(call, self._mailbox, log_level_of(call, None))
            elif _may_be_asked(call) and await self._is_older_for(call.context):
                answer = await self._park(call, headers)
            else:
                answer = Answer(await self._carry(call, headers))
        except RemoteError as remote:
            modes = as_object(as_object(call.context.capabilities).get("elicitation"))
            if "url" in modes and (asking := url_elicitations(remote.error)):
                return asking
            raise RemoteError(translate.error_for_modern(remote.error)) from None
        return answer if answer.state else self._relay.answer(call, answer.result)

    async def _carry(
        self, call: CheckedCall, headers: Mapping[str, str], audience: ClientChannel | None = None
    ) -> JsonObject:
        audience = audience or ClientChannel(call.context, call.params)
        carry = partial(self._relay.carry, call, audience, headers)
        try:
            return await self.upstream.use(call.context, carry, audience)
        except RemoteError:
            await audience.flush()
            raise
        finally:
            audience.close()

    async def _is_older_for(self, context: RequestContext) -> bool:
        async def is_older(line: PoolEntry) -> bool:
            return not line.link.is_modern

        line = self.upstream.pool.open_line(context)
        return await (is_older(line) if line else self.upstream.use(context, is_older))

    async def _park(self, call: CheckedCall, headers: Mapping[str, str]) -> Answer:
        log_level_of(call, None)  # a bad one is refused here, where the caller can be told
        parked = parking.SuspendedCall(call, self._mailbox)

        async def begin(attendant: str) -> None:
            parked.start(partial(self._carry, call, headers, parked), attendant)

        return await parking.attend(call, self._mailbox, begin)


def _may_be_asked(call: CheckedCall) -> bool:
    capabilities = call.context.capabilities
    return call.method in modern.TAKES_INPUT and translate.can_be_asked(capabilities or {})


def _description(line: PoolEntry, context: RequestContext, *, holds: bool) -> Description:
    link, said = line.link, line.link.introduction
    same_era = link.is_modern == (context.revision == revisions.MODERN)
    info = said.get("serverInfo") or as_object(said.get("_meta")).get(revisions.META_SERVER)
    instructions = said.get("instructions")
    offered = translate.server_capabilities(as_object(said.get("capabilities")), same_era=same_era)
    if holds and "tools" in offered:  # an accept changes the list, whatever the server does
        offered["tools"] = as_object(offered["tools"]) | {"listChanged": True}
    return Description(
        offered,
        instructions if isinstance(instructions, str) else None,
        as_object(info),
    )
