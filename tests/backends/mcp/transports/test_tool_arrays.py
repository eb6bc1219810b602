"""A large tool list that has not changed is not decoded again."""

import json

import pytest

from gateway import jsontext
from gateway.backends.mcp.transports.decoding import decode_messages
from tests.support.scripted import tool

TOOLS = [tool(f"tool{number}") for number in range(500)]


def answer(request_id, tools, **fields):
    message = {"jsonrpc": "2.0", "id": request_id, "result": {"tools": tools, **fields}}
    return json.dumps(message).encode()


def test_only_identical_tools_are_reused_and_the_other_fields_are_each_answers_own():
    texts = [answer(1, TOOLS, ttlMs=1), answer(2, TOOLS, other=2), answer(3, [*TOOLS, tool("x")])]
    first, same, changed = (decode_messages(text)[0] for text in texts)
    assert [first, same, changed] == list(map(json.loads, texts))
    assert same["result"]["tools"] is first["result"]["tools"]
    assert json.loads(jsontext.encode(same)) == json.loads(texts[1])


@pytest.mark.parametrize(
    "message",
    [
        {"result": {"tools": {"nested": TOOLS}}},
        {"result": {"structuredContent": {"tools": TOOLS}}},
        {"result": TOOLS},
        {"method": "notifications/message", "params": {"data": TOOLS}},
    ],
)
def test_another_message_with_definitions_is_decoded_as_usual(message):
    message = {"jsonrpc": "2.0", **message}
    assert decode_messages(json.dumps(message).encode()) == [message]
    assert decode_messages(json.dumps([message]).encode()) == [message]
