"""Running an agent that is a Python class."""

import inspect
from contextlib import closing
from typing import Any

from pydantic import ValidationError

from gateway import jsontext
from gateway.authoring.agent import Act, Agent, Skip
from gateway.authoring.results import Reply, ToolError
from gateway.backends.runs.account import RunnableAccount
from gateway.backends.runs.messages import Decision, RunRequest, answer, invalid_request
from gateway.backends.runs.runnable import Runnable
from gateway.backends.runs.tool_calls import ToolCalls
from gateway.config.models import AgentSection
from gateway.core.argument_errors import explain
from gateway.core.call import CheckedCall
from gateway.core.context import RequestContext
from gateway.core.grant import Grant
from gateway.core.patterns import parse_pattern
from gateway.core.tool import ToolFailure
from gateway.errors import OperatorError
from gateway.jsontext import JsonObject
from gateway.storage import Database
from gateway.storage.portable import storable

AgentClass = type[Agent[Any, Any]]


class PythonAgent(Runnable):
    def __init__(
        self, name: str, kind: AgentClass, section: AgentSection, timeout: float, database: Database
    ) -> None:
        super().__init__(name, section, timeout, _describe(kind))
        self._kind = kind
        grants = [Grant(parse_pattern(pattern)) for pattern in kind.grants]
        self._account = RunnableAccount(name, grants, database)

    def check(self, arguments: JsonObject, context: RequestContext) -> RunRequest:
        request = super().check(arguments, context)
        try:
            request.inputs = self._kind.inputs.model_validate(request.payload)
        except ValidationError as failure:
            problems = " ".join(explain(failure, self.definition["inputs"]))
            raise invalid_request(f"in 'context.payload', {problems}") from None
        return request

    async def prepare(self) -> None:
        await self._account.require_enabled()

    async def perform(self, call: CheckedCall, request: RunRequest) -> JsonObject:
        try:
            return await self._evaluate_and_execute(call, request)
        except ToolError as error:
            raise ToolFailure(error.code, storable(error.message)) from None

    async def _evaluate_and_execute(self, call: CheckedCall, request: RunRequest) -> JsonObject:
        agent = self._kind()
        with closing(ToolCalls(call, self._account.name, read_only=True)) as run:
            verdict = await agent.evaluate(run, request.inputs)
        if isinstance(verdict, Skip):
            skipped = self._answer("skipped", verdict.reason, verdict.result)
            return skipped | {"would_act": False} if request.dry_run else skipped
        if not isinstance(verdict, Act):
            raise TypeError("evaluate must return Act or Skip")
        if request.dry_run:
            return self._answer("skipped", f"Dry run: {verdict.reason}", None) | {"would_act": True}
        with closing(ToolCalls(call, self._account.name, read_only=False)) as run:
            done = await agent.execute(run, request.inputs)
        if isinstance(done, Skip):
            return self._answer("skipped", done.reason, done.result)
        reply = done if isinstance(done, Reply) else Reply(done, verdict.reason)
        return self._answer("acted", reply.text, {} if reply.result is None else reply.result)

    def _answer(self, decision: Decision, reasoning: str, result: object) -> JsonObject:
        value = None
        if result is not None:
            value = self._kind.outputs.model_validate(result).model_dump(mode="json", by_alias=True)
            jsontext.encode(value)  # what cannot be sent must fail the run, not its recording
        return answer(decision, storable(reasoning), value)


def _describe(kind: AgentClass) -> JsonObject:
    for name in ("version", "description"):
        if not isinstance(getattr(kind, name, None), str):
            raise OperatorError(f"{kind.__name__} needs a {name}, as a string.")
    for name in ("evaluate", "execute"):
        if name in kind.__abstractmethods__ or not inspect.iscoroutinefunction(getattr(kind, name)):
            raise OperatorError(f"{kind.__name__} needs the method `async def {name}`.")
    if isinstance(kind.grants, str):
        raise OperatorError(f"{kind.__name__}.grants must be a list of patterns.")
    try:
        inputs = kind.inputs.model_json_schema()
        outputs = kind.outputs.model_json_schema(mode="serialization")
    except (AttributeError, TypeError, NameError, RuntimeError):
        problem = "must be pydantic models that JSON can hold"
        raise OperatorError(f"{kind.__name__}'s inputs and outputs {problem}.") from None
    about = {"version": kind.version, "description": kind.description}
    return about | {"inputs": inputs, "outputs": outputs}
