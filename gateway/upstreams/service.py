"""An upstream server as the pipeline sees any category."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from gateway import background
from gateway.access.lease import Lease
from gateway.config.upstream import UpstreamSection
from gateway.jsontext import JsonObject, as_object
from gateway.protocol import envelope, modern, param_headers, revisions
from gateway.protocol.errors import Reason, Refusal, RemoteError, quoted
from gateway.services import results
from gateway.services.interest import TASK_UPDATES, TOOL_CHANGES, Interest
from gateway.services.service import Answer, Call, Description, Service, Tool, ToolFailure
from gateway.services.visit import Visit
from gateway.storage import Database
from gateway.storage.mailbox import Mailbox
from gateway.upstreams import parking, translate
from gateway.upstreams.audience import Audience
from gateway.upstreams.pins.keeper import Pins
from gateway.upstreams.pool import Line
from gateway.upstreams.relay import Relay, log_level_of, url_elicitations
from gateway.upstreams.server import Server
from gateway.upstreams.tasks import TaskOwners
from gateway.upstreams.tool import UpstreamTool

_HANDSHAKE_SECONDS = 15  # then a client is told what little is known, and can connect
_RETIREMENT_SECONDS = 120  # for a call that chose this service and then waited


class UpstreamService(Service):
    speaks_unasked = True

    def __init__(
        self,
        name: str,
        section: UpstreamSection,
        timeout: float,
        folder: Path,
        database: Database,
        mailbox: Mailbox,
        lease: Lease,
    ) -> None:
        self.name = name
        self.description = section.description
        self.public = section.public
        self.listed = section.listed
        self.built_from = section, timeout
        self.pins = Pins(name, database, lease, holds=section.on_change == "hold")
        self.server = Server(name, section, timeout, folder, database, self.pins)
        self._mailbox = mailbox
        self._tasks = TaskOwners(name, database)
        self._relay = Relay(section, self._tasks)

    async def tools(self, visit: Visit | None) -> Mapping[str, Tool]:
        return await self.pins.released(await self._offered(visit))

    def tool_at_hand(self, visit: Visit, name: str) -> Tool | None:
        return None if self.pins.holds else self._cached(visit, name)

    async def find_tool(self, visit: Visit, name: str) -> Tool | None:
        if (cached := self._cached(visit, name)) and await self.pins.releases(cached):
            return cached
        offered = await self._offered(visit)
        if name in offered and name not in await self.pins.released(offered):
            raise self._held(name)
        return offered.get(name)

    async def known_tools(self) -> Mapping[str, Tool] | None:
        return await self.pins.known(self.server.last_seen_tools)

    async def hold_on(self, name: str) -> Refusal | None:
        return self._held(name) if self.pins.holds and await self.pins.was_offered(name) else None

    def _cached(self, visit: Visit, name: str) -> UpstreamTool | None:
        line = self.server.pool.open_line(visit)
        tools = line and line.tools.usable()
        return tools.get(name) if tools else None

    def _held(self, name: str) -> Refusal:
        message = f"Unknown tool: {quoted(name)}. It is held until an operator accepts it."
        detail = f"held: see gateway upstream diff {self.name}"
        return Refusal(Reason.UNKNOWN_TOOL, message, detail=detail)

    def listing(self, visit: Visit, tools: Sequence[Tool]) -> JsonObject:
        line = self.server.pool.open_line(visit)
        extras = line.tools.extras if line else {}
        definitions = [tool.definition for tool in tools]
        if line and line.link.is_modern and visit.revision != revisions.MODERN:
            extras = translate.result_for_legacy(extras)
            definitions = list(map(translate.tool_for_legacy, definitions))
        return extras | {"tools": definitions}

    async def describe(self, visit: Visit) -> Description:
        async def describe_line(line: Line) -> Description:
            return _description(line, visit, holds=self.pins.holds)

        describing = background.share(self.server.use(visit, describe_line), "handshake")
        try:
            return await background.join(describing, _HANDSHAKE_SECONDS)
        except (ToolFailure, TimeoutError):
            return Description(instructions=self.description or None, is_stand_in=True)

    def execute(self, call: Call, tool: Tool) -> Awaitable[Answer]:
        assert isinstance(tool, UpstreamTool)
        headers = param_headers.headers_for(tool.mirrors, call.checked) if tool.mirrors else {}
        return self._answer(call, headers)

    async def forward(self, call: Call) -> Answer:
        return await self._answer(call, {})

    def failure(self, visit: Visit, tool: str, failure: ToolFailure) -> JsonObject:
        """No structuredContent, which would break the tool's own outputSchema."""
        details = {f"gateway/{name}": value for name, value in failure.details.items()}
        meta = {"gateway/error": failure.code, **details}
        return results.bare_failure(failure, visit.locale) | {"_meta": meta}

    @asynccontextmanager
    async def listen(self, interest: Interest) -> AsyncIterator[JsonObject]:
        if task_ids := interest.wanted.get(TASK_UPDATES):
            interest.wanted[TASK_UPDATES] = await self._tasks.owned(interest.visit, task_ids)

        async def add(line: Line) -> tuple[Line, JsonObject]:
            return line, await line.subscriptions.add(interest)

        line, honoured = await self.server.use(interest.visit, add)
        line.subscriptions.streams.add(interest)
        announcing = None
        if self.pins.holds and interest.wanted.get(TOOL_CHANGES):
            honoured = honoured | {TOOL_CHANGES: True}
            notice = envelope.notification_message("notifications/tools/list_changed")
            telling = self.pins.announce_accepts(partial(interest.deliver, notice, 0))
            announcing = background.spawn(telling, "accepted tools")
        try:
            yield honoured
        finally:
            if announcing is not None:
                announcing.cancel()
            line.subscriptions.streams.remove(interest)
            line.subscriptions.remove(interest)

    async def notify(self, visit: Visit, message: JsonObject) -> None:
        line = self.server.pool.open_line(visit)
        is_wanted = message["method"] == "notifications/roots/list_changed"
        if line and is_wanted and not line.link.is_modern and "roots" in line.link.capabilities:
            await line.link.notify(message)

    def end_session(self, session_id: str) -> None:
        self.server.pool.end_session(session_id)

    async def retire(self) -> None:
        pool = self.server.pool
        pool.idle_seconds = 1
        for line in pool.lines.values():
            line.subscriptions.end_streams()
        await asyncio.sleep(_RETIREMENT_SECONDS)
        while pool.lines:  # noqa: ASYNC110 - the pool ends each as it falls idle
            await asyncio.sleep(1)

    async def close(self) -> None:
        await self.server.close()
        await self.pins.close()

    async def _offered(self, visit: Visit | None) -> Mapping[str, UpstreamTool]:
        """Read afresh for a caller, since not every server announces its changes."""
        line = None if visit else self.server.pool.open_line(None)
        if line is not None and (recent := line.tools.usable()) is not None:
            return recent
        audience = Audience(visit) if visit else None
        return await self.server.use(visit, lambda line: line.tools.refreshed(audience))

    async def _answer(self, call: Call, headers: Mapping[str, str]) -> Answer:
        if call.visit.revision != revisions.MODERN:
            return self._relay.answer(call, await self._carry(call, headers))
        try:
            if call.state and "parked" in call.state:
                answer = await parking.resume(call, self._mailbox, log_level_of(call, None))
            elif _may_be_asked(call) and await self._is_older_for(call.visit):
                answer = await self._park(call, headers)
            else:
                answer = Answer(await self._carry(call, headers))
        except RemoteError as remote:
            modes = as_object(as_object(call.visit.capabilities).get("elicitation"))
            if "url" in modes and (asking := url_elicitations(remote.error)):
                return asking
            raise RemoteError(translate.error_for_modern(remote.error)) from None
        return answer if answer.state else self._relay.answer(call, answer.result)

    async def _carry(
        self, call: Call, headers: Mapping[str, str], audience: Audience | None = None
    ) -> JsonObject:
        audience = audience or Audience(call.visit, call.params)
        carry = partial(self._relay.carry, call, audience, headers)
        try:
            return await self.server.use(call.visit, carry, audience)
        except RemoteError:
            await audience.flush()
            raise
        finally:
            audience.close()

    async def _is_older_for(self, visit: Visit) -> bool:
        async def is_older(line: Line) -> bool:
            return not line.link.is_modern

        line = self.server.pool.open_line(visit)
        return await (is_older(line) if line else self.server.use(visit, is_older))

    async def _park(self, call: Call, headers: Mapping[str, str]) -> Answer:
        log_level_of(call, None)  # a bad one is refused here, where the caller can be told
        parked = parking.ParkedCall(call, self._mailbox)

        async def begin(attendant: str) -> None:
            parked.start(partial(self._carry, call, headers, parked), attendant)

        return await parking.attend(call, self._mailbox, begin)


def _may_be_asked(call: Call) -> bool:
    capabilities = call.visit.capabilities
    return call.method in modern.TAKES_INPUT and translate.can_be_asked(capabilities or {})


def _description(line: Line, visit: Visit, *, holds: bool) -> Description:
    link, said = line.link, line.link.introduction
    same_era = link.is_modern == (visit.revision == revisions.MODERN)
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
