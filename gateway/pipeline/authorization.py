"""Applying a caller's grants to a tool, before its arguments are validated and again after."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from gateway.audit.masking import mask_decision_reason
from gateway.clock import utc_now
from gateway.core.argument_errors import invalid_arguments
from gateway.core.backend import Backend
from gateway.core.context import RequestContext
from gateway.core.tool import Tool
from gateway.errors import did_you_mean
from gateway.pipeline.admission import key_needed
from gateway.policy.decision import Decision, decide, decide_cached
from gateway.policy.rules import RuleInput
from gateway.protocol.errors import Reason, Refusal, quoted

_NOT_READ_ONLY = Decision("deny", "only read-only tools can be called while evaluating")
_NOT_VALIDATED = Decision(
    "deny", "a rule could not be evaluated, as the arguments are too large to be validated"
)


def decide_tool(context: RequestContext, backend: Backend, tool: Tool) -> Decision:
    if context.read_only and not tool.read_only:
        return _NOT_READ_ONLY
    return decide_cached(
        context.principal.grants, backend.name, tool.name, backend.public and not tool.private
    )


def decide_resources_and_prompts(context: RequestContext, backend: Backend) -> Decision:
    """Decide on the whole category, which is what its resources and prompts need."""
    return decide_cached(context.principal.grants, backend.name, None, backend.public)


def callable_tools(
    context: RequestContext, backend: Backend, tools: Mapping[str, Tool]
) -> list[Tool]:
    return [tool for tool in tools.values() if not decide_tool(context, backend, tool).denied]


def authorize_call(
    context: RequestContext,
    backend: Backend,
    tool: Tool,
    arguments: object,
    now: datetime | None = None,
) -> tuple[Decision, Any]:
    """Apply grants, validation and rules. Return the decision and the checked arguments.

    A denial raises a Refusal. Nothing is changed, so this can be repeated after a wait.
    """
    decision = authorize_tool(context, backend, tool)
    if arguments is not None and not isinstance(arguments, dict):
        raise invalid_arguments(tool.name, ["'arguments' must be an object of names and values."])
    checked = tool.check(arguments or {}, context)
    if not decision.provisional:
        return decision, checked
    principal, public = context.principal, backend.public and not tool.private
    rule_input = RuleInput(tool.rule_arguments(checked), principal.agent, now or utc_now())
    if tool.skipped_validation(checked):
        # The upstream might convert a "true" that a rule compared as text.
        decision = _NOT_VALIDATED
    else:
        decision = decide(principal.grants, backend.name, tool.name, public, rule_input)
    decision = replace(decision, reason=mask_decision_reason(decision.reason))
    if decision.denied:
        message = f"Agent not permitted to call {backend.name}/{tool.name} with these arguments."
        raise Refusal(Reason.TOOL_FORBIDDEN, message, detail=decision.reason)
    return decision, checked


def authorize_tool(context: RequestContext, backend: Backend, tool: Tool) -> Decision:
    decision = decide_tool(context, backend, tool)
    if not decision.denied:
        return decision
    if context.principal.agent is None:
        message = f"{backend.name}/{tool.name} is private. {key_needed(context)}"
        raise Refusal(Reason.TOOL_NEEDS_KEY, message)
    message = f"Agent not permitted for tool: {backend.name}/{tool.name}"
    if decision is _NOT_READ_ONLY:
        message += f" ({decision.reason})"
    raise Refusal(Reason.TOOL_FORBIDDEN, message, detail=decision.reason)


def unknown_tool(
    context: RequestContext, backend: Backend, name: str, known: Mapping[str, Tool]
) -> Refusal:
    hint = did_you_mean(name, (tool.name for tool in callable_tools(context, backend, known)))
    return Refusal(Reason.UNKNOWN_TOOL, f"Unknown tool: {quoted(name)}{'.' if hint else ''}{hint}")
