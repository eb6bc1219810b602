"""The pipeline with a span around each call. A span holds no text that a caller chose."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Span, SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.audit.counts import known_method
from gateway.audit.rows import FAILED, REFUSED, label
from gateway.core.backend import Answer, Call
from gateway.core.context import RequestContext
from gateway.jsontext import JsonObject, as_object
from gateway.pipeline import Pipeline
from gateway.protocol.errors import Refusal, RemoteError
from gateway.version import __version__

_W3C = TraceContextTextMapPropagator()
_MAX_FIELD_LENGTH = 1024
_FLUSHING_SECONDS = 3


class TracedPipeline(Pipeline):
    def __init__(self, provider: TracerProvider, *parts: Any) -> None:
        super().__init__(*parts)
        self._provider = provider
        self._tracer = provider.get_tracer("gateway", __version__)

    async def close(self) -> None:
        """Send the spans that wait, but do not wait long for a collector that is down."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _FLUSHING_SECONDS)

    async def refuse(
        self,
        context: RequestContext,
        refusal: Refusal,
        method: str = "",
        params: JsonObject | None = None,
    ) -> None:
        if not refusal.recorded:
            call = self._begin(context, context.category or "", method, params or {})
            with self._span(call) as span:
                _note_outcome(span, refusal.reason.outcome)
                await self._recorder.record_refusal(call, refusal)

    async def _recorded(self, call: Call, work: Awaitable[Answer]) -> Answer:
        with self._span(call) as span:
            call.trace = {}
            _W3C.inject(call.trace)
            outcome = "cancelled"
            try:
                answer = await super()._recorded(call, work)
                outcome = answer.outcome
                return answer
            except RemoteError:
                outcome = "upstream_error"
                raise
            except Refusal as refusal:
                outcome = refusal.reason.outcome
                raise
            finally:
                _note_outcome(span, outcome)

    @contextmanager
    def _span(self, call: Call) -> Iterator[Span]:
        meta = as_object(call.params.get("_meta"))
        with self._tracer.start_as_current_span(
            known_method(call.method) or "request",
            _parent_in(meta) or _parent_in(call.context.headers or {}),
            SpanKind.SERVER,
            start_time=time.time_ns() - int((time.perf_counter() - call.context.arrived) * 1e9),
            record_exception=False,  # its words may repeat the arguments
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            finally:
                if span.is_recording():
                    self._describe(span, call)

    def _describe(self, span: Span, call: Call) -> None:
        context, tool = call.context, label(call.found_tool)
        if tool:
            span.update_name(f"{call.method} {tool}")
        attributes = {
            "mcp.method.name": known_method(call.method),
            "mcp.protocol.version": context.revision,
            "gen_ai.operation.name": tool and "execute_tool",
            "gen_ai.tool.name": tool,
            "gateway.category": call.category if call.category in self.catalog.grantable else None,
            "gateway.agent": context.principal.agent,
            "gateway.entrance": context.entrance,
            "gateway.call_id": call.id if call.id in context.logged.call_ids else None,
        }
        span.set_attributes({name: value for name, value in attributes.items() if value})


def _parent_in(carrier: Mapping[str, object]) -> Context | None:
    fields = {
        name: value
        for name in ("traceparent", "tracestate")
        if isinstance(value := carrier.get(name), str) and len(value) <= _MAX_FIELD_LENGTH
    }
    context = _W3C.extract(fields)
    return context if get_current_span(context).get_span_context().is_valid else None


def _note_outcome(span: Span, outcome: str) -> None:
    span.set_attribute("gateway.outcome", outcome)
    if outcome in FAILED or outcome in REFUSED:
        span.set_attribute("error.type", outcome)
        span.set_status(StatusCode.ERROR)
