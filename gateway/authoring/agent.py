"""The base class for runnable agents, and the types that its methods use."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

from gateway.authoring.context import Caller
from gateway.authoring.results import Reply

Inputs = TypeVar("Inputs", bound=BaseModel)
Outputs = TypeVar("Outputs", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Act:
    """The decision to act, with its reason."""

    reason: str


@dataclass(frozen=True, slots=True)
class Skip(Generic[Outputs]):
    """The decision not to act, with its reason and an optional result."""

    reason: str
    result: Outputs | None = None


class Run(Protocol):
    """The current run, through which an agent calls tools."""

    caller: Caller  # who requested the run; its `call_id` is the run's id
    triggered_by: str | None

    async def call(self, tool: str, /, **arguments: Any) -> Any:
        """Call `category/tool` under the agent's own grants. Raises ToolError if that fails."""


class Anything(BaseModel):
    model_config = ConfigDict(extra="allow")


class Agent(ABC, Generic[Inputs, Outputs]):
    """A runnable agent, which decides whether to act and then acts through tools.

    Each run gets a new instance, so `evaluate` can store state on `self` for `execute`.
    """

    version: ClassVar[str]
    description: ClassVar[str]
    inputs: ClassVar[type[BaseModel]] = Anything  # the request's payload
    outputs: ClassVar[type[BaseModel]] = Anything  # the answer's result
    grants: ClassVar[Sequence[str]] = ()  # patterns granted to it once, at its first run

    @abstractmethod
    async def evaluate(self, run: Run, inputs: Inputs) -> Act | Skip[Outputs]:
        """Decide whether to act, with a reason. Only read-only tools can be called here."""

    @abstractmethod
    async def execute(self, run: Run, inputs: Inputs) -> Outputs | Reply[Outputs] | Skip[Outputs]:
        """Do the work. The text of a `Reply` replaces the reason that `evaluate` gave."""
