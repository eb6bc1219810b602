"""Post each new approval to a webhook, in the Standard Webhooks format."""

import asyncio
import base64
import hmac
import logging
import time

from gateway import background, jsontext
from gateway.approvals.store import ApprovalRequest, ApprovalState
from gateway.clock import utc_now
from gateway.config.models import Approvals, Settings
from gateway.http_client import HttpClient, HttpError

logger = logging.getLogger("gateway.approvals")

_ATTEMPT_TIMEOUT = 5
_DELAYS = (0, 1, 10)  # before each attempt
_MAX_UNDELIVERED = 100
_CLOSE_TIMEOUT = 2


class Webhook:
    """The sender of webhook deliveries, which run in the background so that no call waits."""

    def __init__(self) -> None:
        self._deliveries: set[asyncio.Task[None]] = set()

    def announce(
        self, settings: Settings, approval: ApprovalState, request: ApprovalRequest
    ) -> None:
        if settings.approvals.webhook_url is None:
            return
        if len(self._deliveries) >= _MAX_UNDELIVERED:
            logger.warning("%s was not announced: the webhook is too far behind", approval.id)
            return
        # The arguments are left out: they may hold secrets, and the receiver is often a chat room.
        call = {"agent": request.agent, "category": request.category, "tool": request.tool}
        data = {"id": approval.id, **call, "expires_at": approval.expires_at}
        if settings.public_url is not None:
            data["url"] = f"{settings.public_url}/admin/approvals/{approval.id}"
        body = jsontext.encode({"type": "approval.requested", "timestamp": utc_now(), "data": data})
        delivery = background.spawn(_deliver(settings.approvals, approval.id, body), "webhook")
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.discard)

    async def close(self) -> None:
        if self._deliveries:
            await asyncio.wait(self._deliveries, timeout=_CLOSE_TIMEOUT)
        await background.stop(*self._deliveries)


def signature(key: bytes, message_id: str, timestamp: str, body: bytes) -> str:
    signed = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(signed).decode()}"


async def _deliver(settings: Approvals, message_id: str, body: bytes) -> None:
    for number, delay in enumerate(_DELAYS, start=1):
        await asyncio.sleep(delay)
        if (problem := await _attempt(settings, message_id, body)) is None:
            return
        attempt = f"attempt {number} of {len(_DELAYS)}"
        logger.warning("%s was not announced (%s): the webhook %s", message_id, attempt, problem)


async def _attempt(settings: Approvals, message_id: str, body: bytes) -> str | None:
    """Post once. Return what went wrong, or None if the webhook accepted it."""
    timestamp = str(int(time.time()))
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": signature(settings.webhook_key, message_id, timestamp, body),
    }
    try:
        async with HttpClient(str(settings.webhook_url)) as http, asyncio.timeout(_ATTEMPT_TIMEOUT):
            with await http.request("POST", headers, body) as response:
                return None if 200 <= response.status < 300 else f"answered {response.status}"
    except HttpError as error:
        return str(error)
    except TimeoutError:
        return f"did not answer in {_ATTEMPT_TIMEOUT} s"
