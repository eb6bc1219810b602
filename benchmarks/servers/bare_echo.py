"""A minimal Python echo server, used as a baseline: it has no routing, checks or log.

It is also the upstream of every proxy. There, `hold` is an echo that waits until `release` is
called, and `held` says how many wait.
"""

import asyncio

import msgspec

HEADERS = [(b"content-type", b"application/json")]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [{"name": name, "inputSchema": SCHEMA} for name in ("echo", "hold", "held", "release")]
CACHEABLE = {"ttlMs": 300_000, "cacheScope": "public"}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "server/discover": {
        "supportedVersions": ["2026-07-28", "2025-11-25"],
        "capabilities": {"tools": {}},
        **CACHEABLE,
    },
    "tools/list": {"tools": TOOLS, **CACHEABLE},
    "ping": {},
}

waiting: list[asyncio.Future] = []


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    chunks, more = [], True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            return
        chunks.append(message["body"])
        more = message["more_body"]
    status, answer = 405, b""
    if scope["method"] == "POST":
        request = msgspec.json.decode(b"".join(chunks))
        if request["method"] == "subscriptions/listen":
            await listen(request, receive, send)
            return
        status, answer = await respond(request)
    headers = [*HEADERS, (b"content-length", b"%d" % len(answer))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": answer})


async def listen(request, receive, send):
    params = {
        "notifications": request["params"]["notifications"],
        "_meta": {"io.modelcontextprotocol/subscriptionId": request["id"]},
    }
    method = "notifications/subscriptions/acknowledged"
    notice = msgspec.json.encode({"jsonrpc": "2.0", "method": method, "params": params})
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"data: %b\n\n" % notice, "more_body": True})
    await receive()


async def respond(request):
    if "id" not in request:
        return 202, b""
    answer = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] == "tools/call":
        text = await run(request["params"]["name"], request["params"]["arguments"]["text"])
        answer["result"] = {"resultType": "complete", "content": [{"type": "text", "text": text}]}
    elif request["method"] in RESULTS:
        answer["result"] = {"resultType": "complete", **RESULTS[request["method"]]}
    else:
        answer["error"] = {"code": -32601, "message": "Method not found"}
    return 200, msgspec.json.encode(answer)


async def run(tool, text):
    if tool == "hold":
        waiting.append(asyncio.Future())
        await waiting[-1]
    elif tool == "held":
        return str(len(waiting))
    elif tool == "release":
        while waiting:
            waiting.pop().set_result(None)
    return text
