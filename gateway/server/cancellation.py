"""Cancelling a running request: its client cancelled it or disconnected, or its key was revoked."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from gateway import background
from gateway.core.context import RequestContext, ResponseStream, Session
from gateway.deadlines import Deadline
from gateway.jsontext import JsonObject
from gateway.pipeline import Pipeline
from gateway.protocol import envelope, revisions
from gateway.protocol.envelope import Request, RequestId
from gateway.protocol.errors import Reason, Refusal
from gateway.server.replica_protocol import CANCELLATION_PREFIX, CANCELLED_AT
from gateway.storage.mailbox import Mailbox

_WATCH_DELAY_SECONDS = 0.2  # most calls end sooner, even under load, and never pay for a watch


class RequestCancelled(Exception):
    """The client no longer wants an answer."""


class _Watch(Deadline):
    """A deadline that, once reached, starts waiting for a cause to interrupt its block."""

    wait_for_cause: Callable[[], Coroutine[Any, Any, Exception]]
    task: asyncio.Task[Exception] | None = None

    def on_expiry(self) -> None:
        self.task = background.spawn(self.wait_for_cause(), "cancellation watch")
        self.task.add_done_callback(lambda _: self.interrupt())


class Cancellations:
    """Runs requests so that they can be cancelled, from any worker."""

    def __init__(self, pipeline: Pipeline, mailbox: Mailbox) -> None:
        self._pipeline = pipeline
        self._mailbox = mailbox

    async def run(
        self, context: RequestContext, request: Request, work: Awaitable[JsonObject]
    ) -> JsonObject:
        watch = _Watch(_WATCH_DELAY_SECONDS)
        watch.wait_for_cause = partial(self._wait_for_cause, context, request, time.time())
        try:
            with watch:
                return await work
        except TimeoutError:
            if watch.task is None or not watch.expired:
                raise
            raise watch.task.result() from None
        finally:
            if watch.task is not None:
                watch.task.cancel()

    async def cancel(self, context: RequestContext, params: JsonObject) -> None:
        """Handle `notifications/cancelled`. Over HTTP, a request id is unique only in a session."""
        request_id = envelope.id_of({"id": params.get("requestId")})
        if context.session is not None and context.headers is not None and request_id is not None:
            address = _address(context.session, request_id)
            await self._mailbox.post(address, {CANCELLED_AT: time.time()})

    async def _wait_for_cause(
        self, context: RequestContext, request: Request, started: float
    ) -> Exception:
        causes = [self._until_revoked(context)]
        # In the legacy revisions, a dropped connection does not cancel a request.
        if context.revision == revisions.MODERN and context.stream is not None:
            causes.append(_until_disconnected(context.stream))
        elif context.session is not None and context.headers is not None and request.id is not None:
            causes.append(self._until_cancelled(_address(context.session, request.id), started))
        return await background.first(*causes)

    async def _until_cancelled(self, address: str, started: float) -> Exception:
        notifications: asyncio.Queue[JsonObject] = asyncio.Queue()
        self._mailbox.subscribe(address, notifications.put_nowait)
        try:
            while (await notifications.get())[CANCELLED_AT] < started:
                pass  # meant for an earlier request with the same id
        finally:
            self._mailbox.unsubscribe(address, notifications.put_nowait)
        return RequestCancelled()

    async def _until_revoked(self, context: RequestContext) -> Exception:
        """Return the refusal once a streaming call has lost its access.

        A call that is not streaming may finish, and a database outage ends no call.
        """
        while True:
            try:
                await self._pipeline.until_grants_change(context)
            except Refusal as refusal:
                is_streaming = context.stream is not None and context.stream.is_streaming
                if is_streaming and refusal.reason in (Reason.UNAUTHENTICATED, Reason.FORBIDDEN):
                    return refusal
                await asyncio.sleep(0.1)


async def _until_disconnected(stream: ResponseStream) -> Exception:
    await stream.closed()
    return RequestCancelled()


def _address(session: Session, request_id: RequestId) -> str:
    digest = hashlib.sha256(repr(request_id).encode()).hexdigest()[:16]
    return f"{CANCELLATION_PREFIX}{session.id}:{digest}"
