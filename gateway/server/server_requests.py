"""Sending a server request to a legacy client, and receiving its response.

The response arrives in an HTTP request of its own, which may reach any worker. So the id that the
client sees is signed for that one client, and names the mailbox address where the sender waits.
"""

import asyncio
import secrets
import time

from gateway import background
from gateway.core.context import RequestContext
from gateway.core.subscription import stream_address
from gateway.jsontext import JsonObject
from gateway.protocol import envelope
from gateway.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND
from gateway.server.replica_protocol import RESPONSE_PREFIX, SERVER_REQUEST_PURPOSE
from gateway.signing import Signer
from gateway.storage.mailbox import Mailbox

_LIFETIME_SECONDS = 900
_SHUTDOWN_SECONDS = 2


class ServerRequests:
    """Sends requests such as elicitations to legacy clients, and routes their responses back."""

    def __init__(self, mailbox: Mailbox, signer: Signer, stopping: asyncio.Event) -> None:
        self._stopping = stopping
        self._mailbox = mailbox
        self._signer = signer

    async def ask(self, context: RequestContext, method: str, params: JsonObject) -> JsonObject:
        nonce = secrets.token_hex(12)
        request_id = self._signer.sign(_purpose(context), nonce)
        response: asyncio.Queue[JsonObject] = asyncio.Queue()
        self._mailbox.subscribe(RESPONSE_PREFIX + nonce, response.put_nowait)
        try:
            if await self._send(context, envelope.request_message(request_id, method, params)):
                return await background.first(response.get(), self._error_at_shutdown())
            return {
                "error": {"code": METHOD_NOT_FOUND, "message": "The client has no open stream."}
            }
        except asyncio.CancelledError:
            notification = envelope.notification_message(
                "notifications/cancelled", {"requestId": request_id}
            )
            background.spawn(self._send(context, notification), "server request cancellation")
            raise
        finally:
            self._mailbox.unsubscribe(RESPONSE_PREFIX + nonce, response.put_nowait)

    async def receive_response(self, context: RequestContext, response: envelope.Response) -> None:
        """Pass a response to the waiting worker. Drop it if this client got no such request."""
        verified = self._signer.verify(_purpose(context), str(response.id))
        if verified is not None and time.time() < verified[1] + _LIFETIME_SECONDS:
            await self._mailbox.post(f"{RESPONSE_PREFIX}{verified[0]}", response.message, once=True)

    async def _error_at_shutdown(self) -> JsonObject:
        """Return an error soon after shutdown starts, since a person may take minutes to answer."""
        await self._stopping.wait()
        await asyncio.sleep(_SHUTDOWN_SECONDS)
        return {"error": {"code": INTERNAL_ERROR, "message": "The gateway is shutting down."}}

    async def _send(self, context: RequestContext, message: JsonObject) -> bool:
        if context.stream is not None and context.stream.can_stream:
            await context.stream.send(message)
            return True
        session = context.session
        return session is not None and self._mailbox.deliver_locally(
            stream_address(session.id), message
        )


def _purpose(context: RequestContext) -> str:
    session_id = context.session and context.session.id
    return f"{SERVER_REQUEST_PURPOSE} {context.owner.name} {context.category} {session_id}"
