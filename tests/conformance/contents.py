"""The fixed results that the scenarios expect of tools, resources and prompts."""

import base64
import io
import json
import re
import wave

from mcp import MCPError, types

from tests.support.sdk_server import form_question, input_required, said, text, tool_result

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}


def silent_audio():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 8)
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "audio", "data": data, "mimeType": "audio/wav"}


def embedded(uri):
    resource = {"uri": uri, "mimeType": "text/plain", "text": "An embedded resource."}
    return {"type": "resource", "resource": resource}


TOOL_RESULTS = {
    "test_simple_text": said("Some text."),
    "test_image_content": tool_result(IMAGE),
    "test_audio_content": tool_result(silent_audio()),
    "test_embedded_resource": tool_result(embedded("test://embedded-resource")),
    "test_multiple_content_types": tool_result(text("Three."), IMAGE, embedded("test://mixed")),
    "test_error_handling": said("This tool always fails.") | {"isError": True},
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "A text that never changes."},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
    "test://watched-resource": {"mimeType": "text/plain", "text": "A text to subscribe to."},
}
INPUT_REQUIRED_PROMPT = "test_input_required_result_prompt"
# A prompt's arguments, and the function of them that gives its messages.
PROMPTS = {
    "test_simple_prompt": ((), lambda: [text("A simple prompt.")]),
    "test_prompt_with_arguments": (("arg1", "arg2"), lambda a, b: [text(f"arg1={a}, arg2={b}")]),
    "test_prompt_with_embedded_resource": (("resourceUri",), lambda uri: [embedded(uri)]),
    "test_prompt_with_image": ((), lambda: [IMAGE, text("Describe this.")]),
    INPUT_REQUIRED_PROMPT: ((), lambda: [text("A prompt with context.")]),
}


async def list_resources(context, params):
    listed = [types.Resource(uri=uri, name=uri, description="A fixture.") for uri in RESOURCES]
    return types.ListResourcesResult(resources=listed)


async def list_templates(context, params):
    template = types.ResourceTemplate(uri_template="test://template/{id}/data", name="data")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(context, params):
    found = RESOURCES.get(params.uri)
    if match := re.fullmatch(r"test://template/([^/]+)/data", params.uri):
        found = {"mimeType": "application/json", "text": json.dumps({"id": match[1]})}
    if found is None:
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": params.uri})
    return types.ReadResourceResult(contents=[{"uri": params.uri, **found}])


async def list_prompts(context, params):
    listed = [
        types.Prompt(
            name=name,
            description="A fixture.",
            arguments=[types.PromptArgument(name=one, required=True) for one in arguments],
        )
        for name, (arguments, _) in PROMPTS.items()
    ]
    return types.ListPromptsResult(prompts=listed)


async def get_prompt(context, params):
    if params.name == INPUT_REQUIRED_PROMPT and not params.input_responses:
        request = form_question("Which context?", context={"type": "string"})
        return input_required({"user_context": request})
    arguments, write = PROMPTS[params.name]
    contents = write(*(params.arguments[name] for name in arguments))
    return types.GetPromptResult(messages=[{"role": "user", "content": one} for one in contents])


async def complete(context, params):
    values = [word for word in ("paris", "park", "rome") if word.startswith(params.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=values))
