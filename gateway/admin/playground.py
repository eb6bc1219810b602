"""Call a tool as a chosen agent, under that agent's grants, limits and approvals."""

import math

from gateway import jsontext
from gateway.admin.tool_call import CallReport, run_tool_call
from gateway.auth.agents import show_agent
from gateway.core.context import RequestContext
from gateway.errors import OperatorError
from gateway.runtime import Runtime

_MAX_RESULT_BYTES = 256 * 1024


async def call_as_agent(
    runtime: Runtime,
    agent: str | None,
    category: str,
    tool: str,
    arguments_json: str,
    *,
    actor: str,
    address: str,
) -> CallReport:
    """Run the tool. `agent` is None for an anonymous caller."""
    try:
        arguments = jsontext.decode(arguments_json, runtime.settings.limits.nesting)
    except jsontext.NotJson as error:
        raise OperatorError(f"The arguments are not JSON: {error}.") from None
    if agent is not None:
        await show_agent(runtime.database, agent)  # raises NotFound for a mistyped name
    context = RequestContext(
        "playground",
        category,
        acting_as=agent,
        actor=actor,
        address=address,
        locale=runtime.settings.locale,
        request_began=-math.inf,  # a held call returns at once, since the caller is its approver
    )
    return await run_tool_call(
        runtime, context, category, tool, arguments, max_result_bytes=_MAX_RESULT_BYTES
    )
