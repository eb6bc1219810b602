"""An upstream on the official SDK that sends server requests, progress, logs and changes.

It supports both eras at /both, and only one at /legacy and /modern.
"""

import asyncio
import json
import secrets
from contextlib import suppress

from mcp import MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared import subscriptions as events
from starlette.responses import PlainTextResponse

from tests.support.messages import MODERN
from tests.support.sdk_server import (
    ROOTS_QUESTION,
    ask,
    form_question,
    input_required,
    model_question,
    said,
    serve,
    text,
)

TASKS = "io.modelcontextprotocol/tasks"
SIGN_IN = {
    "mode": "url",
    "message": "Sign in.",
    "url": "https://example.com/",
    "elicitationId": "e",
}
INPUT_REQUESTS = {
    "elicitation": form_question("Who are you?", name={"type": "string"}),
    "sampling": model_question("Say hello."),
    "roots": ROOTS_QUESTION,
}

bus = InMemorySubscriptionBus()
sessions = {}  # of the legacy era, by id
subscribed = set()  # session ids and URIs
waits = {}  # "waiting" or "cancelled", by name
tasks = []


def session_id(context):
    return context.request.headers.get("mcp-session-id")


async def request_input(context, params, kinds, write_result):
    """Request each kind of input in order, in the way of the client's era."""
    if context.protocol_version != MODERN:
        return write_result([await ask(context, INPUT_REQUESTS[kind]) for kind in kinds])
    answers = json.loads(params.request_state or "[]")
    if response := (params.input_responses or {}).get("next"):
        answers.append(response.model_dump(mode="json", by_alias=True, exclude_none=True))
    if len(answers) == len(kinds):
        return write_result(answers)
    return input_required({"next": INPUT_REQUESTS[kinds[len(answers)]]}, json.dumps(answers))


async def request_inputs(context, params):
    kinds = params.arguments["kinds"]
    return await request_input(context, params, kinds, lambda answers: said(json.dumps(answers)))


async def sign_in(context, params):
    if context.protocol_version == MODERN:
        request = {name: value for name, value in SIGN_IN.items() if name != "elicitationId"}
        if not params.input_responses:
            return input_required({"url": {"method": "elicitation/create", "params": request}})
        return said("Signed in.")
    raise MCPError(types.URL_ELICITATION_REQUIRED, "Sign in first.", {"elicitations": [SIGN_IN]})


async def describe_client(context, params):
    offered = context.session.client_capabilities.model_dump(exclude_none=True)
    return said(json.dumps({"revision": context.protocol_version, "offers": sorted(offered)}))


async def work(context, params):
    for step, level in enumerate(("debug", "warning", "error"), start=1):
        await context.session.report_progress(step, 3, level)
        await context.session.send_log_message(level, level, related_request_id=context.request_id)
    return said("Done.")


async def wait(context, params):
    name = params.arguments["name"]
    waits[name] = "waiting"
    try:
        await context.session.report_progress(0)
        await asyncio.Event().wait()
    finally:
        waits[name] = "cancelled"


async def get_state(context, params):
    uris = sorted(uri for _, uri in subscribed)
    return said(json.dumps({"waits": waits, "subscribed": uris}))


async def notify_changes(context, params):
    """Notify of a change to every list, and then to these resources."""
    uris = params.arguments["uris"]
    lists = events.ToolsListChanged(), events.PromptsListChanged(), events.ResourcesListChanged()
    for event in (*lists, *map(events.ResourceUpdated, uris)):
        await bus.publish(event)
    for key, session in list(sessions.items()):
        with suppress(MCPError):
            await session.send_tool_list_changed()
            await session.send_prompt_list_changed()
            await session.send_resource_list_changed()
            for uri in uris:
                if (key, uri) in subscribed:
                    await session.send_resource_updated(uri)
    return said("Notified.")


async def end_subscriptions(context, params):
    listen.close()
    return said("Every subscription of 2026-07-28 is over.")


TOOLS = {
    tool.__name__: tool
    for tool in (
        request_inputs,
        sign_in,
        describe_client,
        work,
        wait,
        get_state,
        notify_changes,
        end_subscriptions,
    )
}


async def list_tools(context, params):
    names = [*TOOLS, "begin_task"]
    return types.ListToolsResult(
        tools=[types.Tool(name=name, input_schema={"type": "object"}) for name in names]
    )


async def call_tool(context, params):
    return await TOOLS[params.name](context, params)


async def list_prompts(context, params):
    return types.ListPromptsResult(prompts=[types.Prompt(name="greeting")])


async def get_prompt(context, params):
    def write(answers):
        message = {"role": "user", "content": text(json.dumps(answers))}
        return types.GetPromptResult(messages=[message])

    return await request_input(context, params, ["elicitation"], write)


async def list_resources(context, params):
    return types.ListResourcesResult(resources=[types.Resource(uri="note://a", name="a")])


async def read_resource(context, params):
    def write(answers):
        return types.ReadResourceResult(contents=[{"uri": params.uri, "text": json.dumps(answers)}])

    if not params.uri.startswith("note://"):
        code = types.INVALID_PARAMS if context.protocol_version == MODERN else -32002
        raise MCPError(code, "No such note.", {"uri": params.uri})
    return await request_input(context, params, ["elicitation"], write)


async def subscribe(context, params):
    subscribed.add((session_id(context), params.uri))
    return types.EmptyResult()


async def unsubscribe(context, params):
    subscribed.discard((session_id(context), params.uri))
    return types.EmptyResult()


async def set_level(context, params):
    return types.EmptyResult()


def task(task_id):
    times = dict.fromkeys(("createdAt", "lastUpdatedAt"), "2026-01-01T00:00:00Z")
    return {"taskId": task_id, "status": "working", **times}


async def keep_sessions_and_tasks(context, call_next):
    """The SDK has no tasks. These are open to anyone who knows an id, as a server's often are."""
    params, is_modern = context.params or {}, context.protocol_version == MODERN
    if context.method == "notifications/initialized":
        sessions[session_id(context)] = context.session
    if params.get("name") == "begin_task":
        tasks.append(created := task(secrets.token_hex(4)))
        return created | {"resultType": "task"} if is_modern else {"task": created}
    if context.method == "tasks/list":
        return {"tasks": tasks}
    if context.method.startswith("tasks/"):
        return task(params["taskId"])
    result = await call_next(context)
    if context.method in ("initialize", "server/discover"):
        offered = {"extensions": {TASKS: {}}} if is_modern else {"tasks": {"list": {}}}
        result["capabilities"] |= offered
    return result


class DualEraServer(Server):
    def create_initialization_options(self):
        return super().create_initialization_options(NotificationOptions(True, True, True))


listen = ListenHandler(bus)
server = DualEraServer(
    "dual-era",
    version="1",
    instructions="Use these tools.",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_list_resources=list_resources,
    on_read_resource=read_resource,
    on_subscribe_resource=subscribe,
    on_unsubscribe_resource=unsubscribe,
    on_subscriptions_listen=listen,
    on_set_logging_level=set_level,
)
server.middleware.append(keep_sessions_and_tasks)
both_eras = server.streamable_http_app()


async def app(scope, receive, send):
    if scope["type"] == "http":
        is_modern = (b"mcp-protocol-version", MODERN.encode()) in scope["headers"]
        if scope["path"] == ("/legacy" if is_modern else "/modern"):
            return await PlainTextResponse("Not in this era.", 400)(scope, receive, send)
        if scope["method"] == "DELETE":
            ended = dict(scope["headers"])[b"mcp-session-id"].decode()
            sessions.pop(ended, None)
            subscribed.difference_update([entry for entry in subscribed if entry[0] == ended])
        scope = scope | {"path": "/mcp"}
    return await both_eras(scope, receive, send)


if __name__ == "__main__":
    serve(app)
