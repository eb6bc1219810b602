"""Stopping a request in mid-course: its client cancelled or left, or its stream lost its key."""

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
from gateway.storage.mailbox import Mailbox

_UNWATCHED_SECONDS = 0.2  # most calls end sooner, even under load, and never pay for a watch


class Withdrawn(Exception):
    """The client no longer wants an answer."""


class _Watch(Deadline):
    """When its time comes it only starts to look for a cause to end the block."""

    find_cause: Callable[[], Coroutine[Any, Any, Exception]]
    task: asyncio.Task[Exception] | None = None

    def on_expiry(self) -> None:
        self.task = background.spawn(self.find_cause(), "call watch")
        self.task.add_done_callback(lambda _: self.interrupt())


class Interruptions:
    def __init__(self, pipeline: Pipeline, mailbox: Mailbox) -> None:
        self._pipeline = pipeline
        self._mailbox = mailbox

    async def run(
        self, context: RequestContext, request: Request, work: Awaitable[JsonObject]
    ) -> JsonObject:
        watch = _Watch(_UNWATCHED_SECONDS)
        watch.find_cause = partial(self._cause, context, request, time.time())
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
        """Over HTTP, only a session says whose request an id means."""
        request_id = envelope.id_of({"id": params.get("requestId")})
        if context.session is not None and context.headers is not None and request_id is not None:
            address = _address(context.session, request_id)
            await self._mailbox.post(address, {"at": time.time()})

    async def _cause(self, context: RequestContext, request: Request, began: float) -> Exception:
        causes = [self._barred(context)]
        # In the older revisions a dropped connection is no cancellation.
        if context.revision == revisions.MODERN and context.stream is not None:
            causes.append(_left(context.stream))
        elif context.session is not None and context.headers is not None and request.id is not None:
            causes.append(self._cancelled(_address(context.session, request.id), began))
        return await background.first(*causes)

    async def _cancelled(self, address: str, began: float) -> Exception:
        notices: asyncio.Queue[JsonObject] = asyncio.Queue()
        self._mailbox.open(address, notices.put_nowait)
        try:
            while (await notices.get())["at"] < began:
                pass  # meant for an earlier request with the same id
        finally:
            self._mailbox.shut(address, notices.put_nowait)
        return Withdrawn()

    async def _barred(self, context: RequestContext) -> Exception:
        """A call that has begun may finish, through an outage too, but may stream no more."""
        while True:
            try:
                await self._pipeline.watch(context)
            except Refusal as refusal:
                is_streaming = context.stream is not None and context.stream.is_streaming
                if is_streaming and refusal.reason in (Reason.UNAUTHENTICATED, Reason.FORBIDDEN):
                    return refusal
                await asyncio.sleep(0.1)


async def _left(stream: ResponseStream) -> Exception:
    await stream.closed()
    return Withdrawn()


def _address(session: Session, request_id: RequestId) -> str:
    return f"cancel:{session.id}:{hashlib.sha256(repr(request_id).encode()).hexdigest()[:16]}"
