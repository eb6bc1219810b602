"""Serving one client over stdio. Each line is a separate request, and is authenticated again."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from gateway import background
from gateway.config.client_options import ClientOptions
from gateway.core.context import RequestContext, Session
from gateway.jsontext import JsonObject, as_object
from gateway.pipeline.failures import as_refusal
from gateway.protocol import envelope
from gateway.protocol.errors import Reason, Refusal
from gateway.protocol.splitting import Line
from gateway.runtime import Runtime
from gateway.server.endpoint import CategoryEndpoint
from gateway.stdio.streams import LineWriter

MAX_RUNNING = 64
# Reading continues beyond the running requests, since a cancellation or a response may be next.
_MAX_PENDING = 1024
_MAX_PENDING_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class _ReceivedLine:
    payload: Any
    size: int
    session: Session | None  # as it was when the line arrived
    refusal: Refusal | None = None  # why it could not be read
    is_cut: bool = False  # `payload` is only part of the line


class _LineStream:
    """A request's response stream, which is open until the request is answered or cancelled."""

    def __init__(self, writer: LineWriter) -> None:
        self._writer = writer
        self._has_sent = False
        self.ended = asyncio.Event()

    @property
    def can_stream(self) -> bool:
        return not self.ended.is_set()

    @property
    def is_streaming(self) -> bool:
        return self._has_sent

    async def send(self, message: JsonObject) -> None:
        if self.can_stream:
            self._has_sent = True
            await self._writer.write(message)

    async def closed(self) -> None:
        await self.ended.wait()


class StdioServer:
    """Serves one category to one client, as lines of JSON-RPC."""

    def __init__(
        self,
        runtime: Runtime,
        category: str,
        key: str | None,
        writer: LineWriter,
        options: ClientOptions,
    ) -> None:
        self._runtime = runtime
        self._category = category
        self._key = key
        self._writer = writer
        self._chosen = options.model_dump(exclude_unset=True)
        self._session: Session | None = None
        self._running = asyncio.Semaphore(MAX_RUNNING)
        self._pending: dict[asyncio.Task[None], _ReceivedLine] = {}
        self._pending_bytes = 0
        self._task_ended = asyncio.Event()
        self._session_stream: asyncio.Task[None] | None = None

    def new_context(self) -> RequestContext:
        settings = self._runtime.settings
        options = settings.clients.updated(self._chosen)  # a reload may change the defaults
        return RequestContext(
            "stdio", self._category, self._key, locale=settings.locale, options=options
        )

    async def serve(self, lines: AsyncIterator[Line]) -> None:
        """Return once the input has ended and all of it is answered."""
        try:
            async for line in lines:
                await self._accept(self._parse(line))
            self._runtime.stopping.set()
            if self._pending:
                await asyncio.wait(self._pending)
            await self._writer.flush()
        finally:
            await background.stop(*self._pending, self._session_stream)

    def _parse(self, line: Line) -> _ReceivedLine:
        limits = self._runtime.settings.limits
        try:
            if line.too_long:
                message = f"The line is longer than {limits.body_bytes} bytes (limits.body_bytes)."
                raise Refusal(Reason.TOO_LARGE, message)
            envelope.count_values(line.text, limits.values, limits.nesting)
            payload = envelope.parse_body(line.text, limits.nesting)
        except Refusal as refusal:
            start = line.text[: envelope.PARTIAL_PARSE_BYTES]
            payload, is_cut = envelope.parse_refused(start, limits.nesting)
            return _ReceivedLine(payload, len(start), self._session, refusal, is_cut)
        return _ReceivedLine(payload, len(line.text), self._session)

    async def _accept(self, received: _ReceivedLine) -> None:
        if received.refusal is None:
            for message in _messages_in(received.payload):
                self._handle_cancellation(as_object(message))
        if as_object(received.payload).get("method") == "initialize":
            await self._answer(received)  # the next line may already depend on its session
            return
        task = background.spawn(self._answer_when_free(received), "stdio line")
        self._pending[task] = received
        self._pending_bytes += received.size
        task.add_done_callback(self._on_task_done)
        while len(self._pending) >= _MAX_PENDING or self._pending_bytes >= _MAX_PENDING_BYTES:
            self._task_ended.clear()
            await self._task_ended.wait()

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._pending_bytes -= self._pending.pop(task).size
        self._task_ended.set()

    def _handle_cancellation(self, message: JsonObject) -> None:
        if message.get("method") != "notifications/cancelled" or _needs_response(message):
            return
        target = envelope.id_of({"id": as_object(message.get("params")).get("requestId")})
        for task, received in self._pending.items():
            is_named = target is not None and envelope.id_of(received.payload) == target
            if is_named and _needs_response(received.payload) and not task.cancelling():
                task.cancel()

    async def _answer_when_free(self, received: _ReceivedLine) -> None:
        is_request = any(map(_needs_response, _messages_in(received.payload)))
        async with self._running if is_request else nullcontext():
            await self._answer(received)

    async def _answer(self, received: _ReceivedLine) -> None:
        context = self.new_context()
        context.session, context.payload_cut = received.session, received.is_cut
        context.stream = stream = _LineStream(self._writer)
        try:
            body = await self._dispatch(context, received)
        finally:
            stream.ended.set()
        if body is not None:
            await self._writer.write(body)

    async def _dispatch(self, context: RequestContext, received: _ReceivedLine) -> object:
        pipeline, dispatcher = self._runtime.pipeline, self._runtime.dispatcher
        payload = received.payload
        try:
            await pipeline.admit(context)
            if received.refusal is not None:
                raise received.refusal
            endpoint = self._runtime.endpoint(self._category)
            dispatched = await dispatcher.dispatch(context, endpoint, payload)
        except Exception as error:  # noqa: BLE001 - a check that fails denies
            # A client would mistake an error with the id of its own response for a request's.
            unanswered = [message for message in _messages_in(payload) if _needs_response(message)]
            addressed = unanswered if isinstance(payload, list) else next(iter(unanswered), None)
            refused = await dispatcher.refuse(context, as_refusal(error, "the gateway"), addressed)
            return refused.body if unanswered or received.refusal else None
        self._session = dispatched.session or self._session
        if as_object(payload).get("method") == "notifications/initialized":
            await background.stop(self._session_stream)
            self._session_stream = background.spawn(
                self._serve_session_stream(endpoint), "stdio session"
            )
        return dispatched.body

    async def _serve_session_stream(self, endpoint: CategoryEndpoint) -> None:
        """Relay an upstream's messages outside any call, as a GET stream does over HTTP."""
        runtime = self._runtime
        with suppress(Refusal):
            while self._session is not None and not runtime.stopping.is_set():
                context = self.new_context()
                context.session, context.stream = self._session, _LineStream(self._writer)
                await runtime.pipeline.admit(context)
                if not any(backend.sends_notifications for backend in endpoint.backends(context)):
                    return
                runtime.dispatcher.resume_session(context)
                await runtime.dispatcher.streams.serve_session(context, endpoint)


def _messages_in(payload: Any) -> list[Any]:
    return payload if isinstance(payload, list) and payload else [payload]


def _needs_response(message: Any) -> bool:
    """Return True for a request or an invalid message, and False for any other message."""
    try:
        read = envelope.read_message(message)
    except Refusal:
        return True
    return isinstance(read, envelope.Request) and read.id is not None
