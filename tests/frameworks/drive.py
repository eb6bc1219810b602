"""Run a job from stdin in the frameworks' own environment, and print what the model received.

Each model makes the job's calls, one in each turn, and then says "Done."
"""

import asyncio
import json
import os
import sys

LOOPBACK = ("127.0.0.1", b"127.0.0.1")


def allow_only_loopback(event, args):
    """Exit rather than raise, since a library could catch the exception."""
    host = None
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    if host is not None and host not in LOOPBACK:
        print(f"An attempt to contact {host}", file=sys.stderr, flush=True)
        os._exit(1)


async def run_snippet(job, model):
    namespace = {}
    exec(job["snippet"], namespace)
    assert await namespace["ask"](model, "Do your work.") == "Done."


async def openai_agents(job):
    from agents.testing import ScriptedModel, assistant_message, function_call

    calls = [[function_call(*call, call_id=str(n))] for n, call in enumerate(job["calls"])]
    model = ScriptedModel([*calls, [assistant_message("Done.")]])
    await run_snippet(job, model)
    return [str(item["output"]) for item in model.last_call.input if "output" in item]


async def langchain(job):
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    received = []

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *args, **options):
            received[:] = [message.text for message in messages if message.type == "tool"]
            return super()._generate(messages, *args, **options)

    calls = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": str(n)}])
        for n, (name, arguments) in enumerate(job["calls"])
    ]
    await run_snippet(job, Model(messages=iter([*calls, "Done."])))
    return received


async def pydantic_ai(job):
    from pydantic_ai import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    received = []
    turns = iter([*(ToolCallPart(*call) for call in job["calls"]), TextPart("Done.")])

    def respond(messages, info):
        parts = messages[-1].parts
        received.extend(str(part.content) for part in parts if hasattr(part, "tool_call_id"))
        return ModelResponse([next(turns)])

    await run_snippet(job, FunctionModel(respond))
    return received


async def sdk_1(job):
    """Make the calls in one session of the official SDK 1.x, with no model."""
    from importlib.metadata import version

    import httpx
    from mcp import ClientSession
    from mcp.client.streamable_http import streamable_http_client

    assert version("mcp").startswith("1.")
    headers = {"Authorization": f"Bearer {os.environ['GATEWAY_AGENT_KEY']}"}
    async with (
        httpx.AsyncClient(headers=headers) as http,
        streamable_http_client(job["url"], http_client=http) as (reader, writer, _),
        ClientSession(reader, writer) as session,
    ):
        await session.initialize()
        return [(await session.call_tool(*call)).content[0].text for call in job["calls"]]


if __name__ == "__main__":
    sys.addaudithook(allow_only_loopback)
    client = globals()[sys.argv[1]]
    print(json.dumps(asyncio.run(client(json.load(sys.stdin)))))
