"""Putting a server's request to a client of an older revision, and getting its response back.

The response is a request of its own, which may reach any worker. So the id that the client sees
is signed for that one client, and names the place in the mailbox where the asker waits.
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
from gateway.signing import Signer
from gateway.storage.mailbox import Mailbox

_LIFETIME_SECONDS = 900
_SHUTDOWN_SECONDS = 2


class ServerRequests:
    def __init__(self, mailbox: Mailbox, signer: Signer, stopping: asyncio.Event) -> None:
        self._stopping = stopping
        self._mailbox = mailbox
        self._signer = signer

    async def ask(self, context: RequestContext, method: str, params: JsonObject) -> JsonObject:
        nonce = secrets.token_hex(12)
        question_id = self._signer.sign(_purpose(context), nonce)
        response: asyncio.Queue[JsonObject] = asyncio.Queue()
        self._mailbox.open(f"response:{nonce}", response.put_nowait)
        try:
            if await self._send(context, envelope.request_message(question_id, method, params)):
                return await background.first(response.get(), self._given_up_at_shutdown())
            return {
                "error": {"code": METHOD_NOT_FOUND, "message": "The client has no open stream."}
            }
        except asyncio.CancelledError:
            notice = envelope.notification_message(
                "notifications/cancelled", {"requestId": question_id}
            )
            background.spawn(self._send(context, notice), "withdrawn question")
            raise
        finally:
            self._mailbox.shut(f"response:{nonce}", response.put_nowait)

    async def take(self, context: RequestContext, response: envelope.Response) -> None:
        """A response to nothing that this client was asked is dropped."""
        verified = self._signer.verify(_purpose(context), str(response.id))
        if verified is not None and time.time() < verified[1] + _LIFETIME_SECONDS:
            await self._mailbox.post(f"response:{verified[0]}", response.message, once=True)

    async def _given_up_at_shutdown(self) -> JsonObject:
        """A person may take minutes, or have left, and a shutdown cannot wait for that."""
        await self._stopping.wait()
        await asyncio.sleep(_SHUTDOWN_SECONDS)
        return {"error": {"code": INTERNAL_ERROR, "message": "The gateway is shutting down."}}

    async def _send(self, context: RequestContext, message: JsonObject) -> bool:
        if context.stream is not None and context.stream.can_stream:
            await context.stream.send(message)
            return True
        session = context.session
        return session is not None and self._mailbox.hand_over(stream_address(session.id), message)


def _purpose(context: RequestContext) -> str:
    session_id = context.session and context.session.id
    return f"question {context.owner.agent} {context.category} {session_id}"
