"""A 2026-07-28 server on stdio that ends each subscription with a cancellation and no result."""

import json
import sys

TAG = "io.modelcontextprotocol/subscriptionId"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    if request["method"] == "server/discover":
        send(id=request["id"], result={"supportedVersions": ["2026-07-28"], "capabilities": {}})
    elif request["method"] == "subscriptions/listen":
        params = {"notifications": {}, "_meta": {TAG: request["id"]}}
        send(method="notifications/subscriptions/acknowledged", params=params)
        send(method="notifications/cancelled", params={"requestId": request["id"]})
