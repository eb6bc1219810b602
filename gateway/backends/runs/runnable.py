"""The base class that presents a runnable agent to the pipeline as a tool."""

from abc import abstractmethod

from gateway.backends.runs.messages import RunRequest, read_request
from gateway.config.models import AgentSection
from gateway.core.call import CheckedCall
from gateway.core.context import RequestContext
from gateway.core.tool import Tool
from gateway.jsontext import JsonObject, as_object


class Runnable(Tool):
    """A runnable agent, as a tool whose arguments are the request's body."""

    writes = True  # even a dry run is stored

    def __init__(
        self, name: str, section: AgentSection, timeout: float, metadata: JsonObject
    ) -> None:
        """`metadata` holds the agent's version, description, inputs and outputs."""
        self.name = name
        self.private = not section.public
        self.timeout = timeout
        self.definition = {"name": name, **metadata, "public": section.public}

    def check(self, arguments: JsonObject, context: RequestContext) -> RunRequest:
        return read_request(arguments)

    def values(self, checked: RunRequest) -> JsonObject:
        """Return the whole body, since a remote agent also receives the unknown fields."""
        context = checked.body["context"] | {"payload": self.rule_arguments(checked)}
        return checked.body | {"context": context, "dry_run": checked.dry_run}

    def rule_arguments(self, checked: RunRequest) -> JsonObject:
        if checked.inputs is None:
            return checked.payload
        return as_object(checked.inputs.model_dump(mode="json", by_alias=True, warnings=False))

    def rule_schema(self) -> JsonObject:
        return as_object(self.definition.get("inputs"))

    def as_sent(self, arguments: JsonObject) -> JsonObject:
        return read_request(arguments).payload

    async def prepare(self) -> None:
        """Raise a Refusal if no run should begin."""

    @abstractmethod
    async def perform(self, call: CheckedCall, request: RunRequest) -> JsonObject:
        """Run the agent and return its answer, or raise ToolFailure. A timeout cancels this."""
