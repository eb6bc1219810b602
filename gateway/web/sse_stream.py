"""One HTTP+SSE client's stream, on the worker that holds it."""

import asyncio
import time
from functools import partial
from typing import Any

from msgspec.structs import replace
from starlette.types import Message

from gateway import background
from gateway.core.answer_memory import SMALL_ANSWER_BYTES, AnswerMemory
from gateway.core.context import LoggedCalls, RequestContext
from gateway.jsontext import JsonObject
from gateway.pipeline.cutoff import not_started
from gateway.pipeline.failures import as_refusal
from gateway.protocol import sse
from gateway.protocol.errors import Reason, Refusal
from gateway.runtime import Runtime
from gateway.server.duplex import DuplexConnection
from gateway.server.forwarding import ForwardedMessage, address_of, stream_ended
from gateway.server.pending import requests_in
from gateway.web.exchange import HttpExchange, no_room
from gateway.web.route import read_json

MAX_PENDING = 256

_ACCESS_LOST = (Reason.UNAUTHENTICATED, Reason.FORBIDDEN, Reason.UNKNOWN_CATEGORY)
_RETRY_SECONDS = 0.5


class SseStream:
    """Answers a client's messages on its event stream, as the caller that opened it."""

    def __init__(
        self, runtime: Runtime, exchange: HttpExchange, opener: RequestContext, secret: str
    ) -> None:
        self._runtime = runtime
        self._exchange = exchange
        self._opener = opener
        self._secret = secret
        self._has_ended = False
        self._connection = DuplexConnection(
            runtime.pipeline,
            runtime.dispatcher,
            runtime.stopping,
            partial(runtime.endpoint_or_aggregate, opener.category),
            self._new_context,
            exchange.send_event,
        )

    async def serve(self, message_url: str) -> None:
        """Return when the client has left or lost its access, or the gateway has shut down."""
        runtime, pending = self._runtime, self._connection.pending
        address = address_of(self._secret)
        runtime.mailbox.subscribe(address, self._on_forwarded)
        try:
            await self._exchange.open_stream()
            await self._exchange.send_frame(sse.endpoint_frame(message_url))
            await background.first(
                self._exchange.closed(), self._until_access_is_lost(), self._until_drained()
            )
        except asyncio.CancelledError:
            if runtime.pipeline.cutoff.claim() is None:
                raise
            runtime.pipeline.cutoff.interrupt(pending.tasks)
            await pending.wait()
        finally:
            self._has_ended = True
            runtime.mailbox.unsubscribe(address, self._on_forwarded)
            await self._connection.close()

    def accept(self, payload: Any, carrier: HttpExchange) -> None:
        """Start answering a message, and take over the memory that `carrier` reserved for it."""
        if self._has_ended:
            raise stream_ended()
        # Running requests may be waiting for a response or a cancellation, so those have room.
        is_request = bool(requests_in(payload))
        if is_request and self._runtime.stopping.is_set():
            raise not_started()
        if len(self._connection.pending.tasks) >= MAX_PENDING * (1 if is_request else 2):
            message = f"This stream has {MAX_PENDING} unanswered messages. Try again shortly."
            raise Refusal(Reason.RATE_LIMITED, message, retry_after=1)
        context, state = self._new_context(), self._exchange.scope["state"]
        memory = context.answer_memory = AnswerMemory(
            state["answer_budget"],
            self._opener.principal.agent,
            self._runtime.settings.limits.answer_bytes_in_flight,
        )
        releases, carrier.on_finish = carrier.on_finish, []

        def finish(_: object) -> None:
            while releases:
                releases.pop()()
            if (freed := memory.close()) and state["reclaimer"]:
                state["reclaimer"].freed(freed)

        respond = partial(self._respond, context, payload)
        self._connection.accept(context, payload, respond).add_done_callback(finish)

    def _new_context(self) -> RequestContext:
        # The headers are left out because they describe the GET, and none of the messages.
        return replace(
            self._opener,
            headers=None,
            revision=None,
            until_disconnected=None,
            answer_memory=None,
            logged=LoggedCalls(),
            arrived=time.perf_counter(),
            request_began=time.monotonic(),
        )

    async def _respond(self, context: RequestContext, payload: Any, body: object) -> None:
        assert context.answer_memory is not None
        frame = sse.frame(body)
        if len(frame) > SMALL_ANSWER_BYTES and not context.answer_memory.hold_response(len(frame)):
            refusal = no_room(has_run=bool(context.logged.call_ids))
            refused = await self._runtime.dispatcher.refuse(context, refusal, payload)
            frame = sse.frame(refused.body)
        await self._exchange.send_frame(frame)

    def _on_forwarded(self, first: JsonObject) -> None:
        forwarded = ForwardedMessage(self._runtime.mailbox, self._secret, first)
        background.spawn(self._accept_forwarded(forwarded), "forwarded message")

    async def _accept_forwarded(self, forwarded: ForwardedMessage) -> None:
        """Read a forwarded message as a request's body, so that this worker's budgets apply."""

        async def receive() -> Message:
            piece = await forwarded.read()
            return {"type": "http.request", "body": piece, "more_body": forwarded.has_more}

        headers = {"content-length": str(forwarded.size)}
        scope = {"state": self._exchange.scope["state"], "gateway.headers": headers}
        carrier = HttpExchange(scope, receive, _send_nothing)
        try:
            self.accept(await read_json(self._runtime, carrier, self._opener), carrier)
        except Exception as error:  # noqa: BLE001 - the sender records and reports it
            await forwarded.refuse(as_refusal(error, "the gateway"))
        else:
            await forwarded.confirm()
        finally:
            carrier.finish()

    async def _until_access_is_lost(self) -> None:
        """A database outage, or a change that leaves some access, ends no stream."""
        context = self._new_context()
        while True:
            try:
                await self._runtime.pipeline.until_grants_change(context)
            except Refusal as refusal:
                if refusal.reason in _ACCESS_LOST:
                    return
                await asyncio.sleep(_RETRY_SECONDS)

    async def _until_drained(self) -> None:
        await self._runtime.stopping.wait()
        await self._connection.pending.wait()


async def _send_nothing(message: Message) -> None:
    raise AssertionError("a forwarded message is answered on its stream")
