"""The tools whose scenarios expect more than a fixed result."""

import asyncio

from mcp import MCPError
from mcp.server.subscriptions import InMemorySubscriptionBus
from mcp.shared.subscriptions import PromptsListChanged, ToolsListChanged

from tests.support.sdk_server import (
    ROOTS_QUESTION,
    ask,
    form_question,
    input_required,
    model_question,
    said,
)

MISSING_CAPABILITY = -32021
STRING = {"type": "string"}
NAME = form_question("What is your name?", name=STRING)
CONFIRM = form_question("Go ahead?", ok={"type": "boolean"})
GREETING = model_question("Say hello.")

TOOLS = {}
changes = InMemorySubscriptionBus()


def tool(*names):
    def register(function):
        TOOLS.update(dict.fromkeys(names, function))
        return function

    return register


@tool("test_tool_with_logging", "test_logging_tool")
async def log_three_lines(context, params):
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await context.session.send_log_message("info", line, related_request_id=context.request_id)
        await asyncio.sleep(0.05)
    return said("Logged.")


@tool("test_tool_with_progress")
async def report_progress(context, params):
    for done in (0, 50, 100):
        await context.session.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return said("Done.")


@tool("test_trigger_tool_change")
async def announce_tools(context, params):
    await changes.publish(ToolsListChanged())
    return said("Announced.")


@tool("test_trigger_prompt_change")
async def announce_prompts(context, params):
    await changes.publish(PromptsListChanged())
    return said("Announced.")


# Requests from the server, in the legacy revisions


@tool("test_sampling")
async def sample(context, params):
    answer = await ask(context, model_question(params.arguments["prompt"]))
    return said(f"LLM response: {answer['content']['text']}")


async def elicit(context, message, **properties):
    return said(f"User response: {await ask(context, form_question(message, **properties))}")


@tool("test_elicitation")
async def elicit_account(context, params):
    return await elicit(context, params.arguments["message"], username=STRING, email=STRING)


@tool("test_elicitation_sep1034_defaults")
async def elicit_with_defaults(context, params):
    return await elicit(
        context,
        "Check these.",
        name=STRING | {"default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )


@tool("test_elicitation_sep1330_enums")
async def elicit_choices(context, params):
    plain = STRING | {"enum": [f"option{n}" for n in (1, 2, 3)]}
    titled = [{"const": f"value{n}", "title": f"Value {n}"} for n in (1, 2, 3)]
    return await elicit(
        context,
        "Choose.",
        untitledSingle=plain,
        titledSingle=STRING | {"oneOf": titled},
        legacyEnum=STRING | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["A", "B", "C"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )


# input_required, in 2026-07-28


def requiring_input(requests, state=None):
    """Build a tool that returns input_required until it gets every response and its state."""

    async def run(context, params):
        answers = params.input_responses or {}
        if params.request_state != state or not requests.keys() <= answers.keys():
            return input_required(requests, state)
        return said(f"state-ok: {[answers[key].model_dump(mode='json') for key in requests]}")

    return run


_ALL_THREE = {"user_name": NAME, "greeting": GREETING, "client_roots": ROOTS_QUESTION}
TOOLS |= {
    "test_streaming_elicitation": requiring_input({"user_name": NAME}),
    "test_input_required_result_elicitation": requiring_input({"user_name": NAME}),
    "test_input_required_result_sampling": requiring_input({"capital_question": GREETING}),
    "test_input_required_result_list_roots": requiring_input({"client_roots": ROOTS_QUESTION}),
    "test_input_required_result_request_state": requiring_input({"confirm": CONFIRM}, "asked"),
    "test_input_required_result_tampered_state": requiring_input({"confirm": CONFIRM}, "asked"),
    "test_input_required_result_multiple_inputs": requiring_input(_ALL_THREE, "asked"),
}


@tool("test_input_required_result_multi_round")
async def require_two_rounds(context, params):
    if params.request_state is None:
        return input_required({"step1": NAME}, "first")
    if params.request_state == "first":
        return input_required({"step2": form_question("Which colour?", color=STRING)}, "second")
    return said(f"The colour is {params.input_responses['step2'].content['color']}.")


@tool("test_input_required_result_capabilities")
async def request_supported_inputs(context, params):
    offered = context.session.client_capabilities
    requests = {"elicitation": NAME, "sampling": GREETING}
    return input_required({k: q for k, q in requests.items() if getattr(offered, k) is not None})


@tool("test_missing_capability")
async def need_sampling(context, params):
    if context.session.client_capabilities.sampling is None:
        needed = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(MISSING_CAPABILITY, "This tool needs sampling.", needed)
    return said("Sampling is offered.")
