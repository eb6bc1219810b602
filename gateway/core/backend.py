"""The interface between the pipeline and whatever serves a category."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from gateway.core.context import RequestContext
from gateway.core.subscription import Subscription
from gateway.jsontext import JsonObject, as_object
from gateway.protocol.errors import Reason, Refusal, quoted


class Call(Struct):
    id: str
    context: RequestContext
    category: str
    method: str
    params: JsonObject
    call_tool: Callable[
        [RequestContext, str, JsonObject], Awaitable["Answer"]
    ]  # back into the pipeline
    target: str | None = None  # the tool, prompt or resource
    backend: "Backend | None" = None  # whose category it is, as last looked up
    found_tool: str = ""  # the target, once it is known to be a tool that exists
    trace: dict[str, str] | None = None  # the W3C fields that continue its span, if it has one
    checked: Any = None  # what `Tool.check` made of the arguments
    reason: str | None = None  # why it was allowed, or what went wrong
    # In a later round of an `input_required` call: where it began, and `Answer.state` so far.
    first_call_id: str | None = None
    state: JsonObject | None = None
    # What it has passed, in this round or an earlier one.
    counted_under: tuple[int, ...] = ()  # ids of limits
    approved: tuple[str, str] | None = None  # the approval's id, and the digest it is bound to


class Answer(Struct):
    result: JsonObject
    outcome: str = "ok"
    state: JsonObject | None = None  # with `input_required`: what the next round will need


@dataclass(frozen=True, slots=True)
class Description:
    """What a server says of itself in `initialize` and `server/discover`."""

    capabilities: JsonObject = field(default_factory=lambda: {"tools": {}})
    instructions: str | None = None
    server_info: JsonObject = field(default_factory=dict)  # beside the gateway's name and version
    is_placeholder: bool = False  # the server did not answer, so nothing is known of it


class ToolFailure(Exception):
    """A call that failed in a way that the model should read, as a result with `isError`."""

    def __init__(self, code: str, message: str, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details


class Tool(ABC):
    name: str
    definition: JsonObject  # its entry in tools/list
    private: bool = False  # needs a grant even in a public category
    read_only: bool = False
    writes: bool = False  # counts against anonymous callers' writes

    @abstractmethod
    def check(self, arguments: JsonObject, context: RequestContext) -> Any:
        """The arguments in the form that will be executed, or a Refusal that says what to mend."""

    @abstractmethod
    def values(self, checked: Any) -> JsonObject:
        """Checked arguments as JSON, with their defaults and conversions."""

    def rule_arguments(self, checked: Any) -> JsonObject:
        """What a grant's rule sees as `args`."""
        return self.values(checked)

    def rule_schema(self) -> JsonObject:
        """The JSON Schema of `rule_arguments`."""
        return as_object(self.definition.get("inputSchema"))

    def skipped_validation(self, checked: Any) -> bool:
        """Whether `check` let these arguments by, because they were too much work."""
        return False

    def may_lack(self, argument: str) -> bool:
        """Whether an argument in the schema can be missing from `rule_arguments`."""
        return False


class Backend(ABC):
    name: str
    description: str
    public: bool
    listed: bool
    sends_notifications = False  # whether a session's GET stream would ever carry anything

    @abstractmethod
    async def tools(self, context: RequestContext | None) -> Mapping[str, Tool]:
        """The tools on offer to a visit, or to anyone, before grants are applied."""

    @abstractmethod
    def execute(self, call: Call, tool: Tool) -> Awaitable[Answer]:
        """Run a call that has passed every check. Raises ToolFailure or RemoteError."""

    @abstractmethod
    def failure(self, context: RequestContext, tool: str, failure: ToolFailure) -> JsonObject:
        """The result that reports a failure."""

    def cached_tool(self, context: RequestContext, name: str) -> Tool | None:
        """What `find_tool` would find, if that is certain without waiting."""
        return None

    async def find_tool(self, context: RequestContext, name: str) -> Tool | None:
        return (await self.tools(context)).get(name)

    async def earlier_answer(self, call: Call) -> Answer | None:
        """If the call only repeats one that has run, that one's answer. It runs nothing."""
        return None

    async def known_tools(self) -> Mapping[str, Tool] | None:
        """The tools as last seen, without starting or calling anything. None if never seen."""
        return await self.tools(None)

    async def refusal_if_held(self, name: str) -> Refusal | None:
        """For a tool that `known_tools` lacks: its refusal, if that is because it is held."""
        return None

    def listing(self, context: RequestContext, tools: Sequence[Tool]) -> JsonObject:
        """The result of tools/list that holds these tools."""
        return {"tools": [tool.definition for tool in tools]}

    async def describe(self, context: RequestContext) -> Description:
        return Description(instructions=self.description or None)

    async def forward(self, call: Call) -> Answer:
        """Serve a method other than tools/list and tools/call."""
        raise unknown_method(call.method)

    @asynccontextmanager
    async def listen(self, subscription: Subscription) -> AsyncIterator[JsonObject]:
        """Deliver what is wanted while the block lasts. Gives the part of it that is honoured."""
        yield {}

    async def notify(self, context: RequestContext, message: JsonObject) -> None:  # noqa: B027
        """Take a client's notification."""

    def end_session(self, session_id: str) -> None:  # noqa: B027
        """Let go of what was kept for a session."""

    async def retire(self) -> None:  # noqa: B027
        """Return when a service that a reload has replaced can be closed with no call lost."""

    async def close(self) -> None:  # noqa: B027 - most services hold nothing
        """Let go of connections and processes."""


def unknown_method(method: str) -> Refusal:
    return Refusal(Reason.UNKNOWN_METHOD, f"Method not found: {quoted(method)}")
