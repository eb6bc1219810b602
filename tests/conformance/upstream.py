"""A legacy and modern server with everything that the suite's scenarios call by name."""

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.subscriptions import ListenHandler

from tests.conformance import contents, tools
from tests.support.sdk_server import serve


async def list_tools(context, params):
    listed = [
        types.Tool(name=name, description="A fixture.", input_schema={"type": "object"})
        for name in (*contents.TOOL_RESULTS, *tools.TOOLS)
    ]
    return types.ListToolsResult(tools=listed)


async def call_tool(context, params):
    if params.name in contents.TOOL_RESULTS:
        return contents.TOOL_RESULTS[params.name]
    if params.name not in tools.TOOLS:
        raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name}")
    return await tools.TOOLS[params.name](context, params)


async def empty_result(context, params):
    return types.EmptyResult()


server = Server(
    "fixture",
    version="1",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=contents.list_resources,
    on_list_resource_templates=contents.list_templates,
    on_read_resource=contents.read_resource,
    on_subscribe_resource=empty_result,
    on_unsubscribe_resource=empty_result,
    on_subscriptions_listen=ListenHandler(tools.changes),
    on_list_prompts=contents.list_prompts,
    on_get_prompt=contents.get_prompt,
    on_completion=contents.complete,
    on_set_logging_level=empty_result,
)
server.middleware.append(
    RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience="fixture")
)

if __name__ == "__main__":
    serve(server.streamable_http_app())
