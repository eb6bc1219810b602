"""An OpenTelemetry span around each call. A span contains no text that a caller chose."""

import asyncio
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Span, SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.audit.counts import known_method
from gateway.audit.rows import FAILED, REFUSED, sanitize
from gateway.core.call import Call
from gateway.jsontext import as_object
from gateway.pipeline.hooks import Hook
from gateway.version import __version__

_W3C = TraceContextTextMapPropagator()
_MAX_FIELD_LENGTH = 1024
_FLUSH_TIMEOUT_SECONDS = 3


class TracingHook(Hook):
    """Starts a span for each call, and gives backends its trace context to pass on."""

    def __init__(self, provider: TracerProvider) -> None:
        self._provider = provider
        self._tracer = provider.get_tracer("gateway", __version__)

    async def close(self) -> None:
        """Flush pending spans, but do not wait long for a collector that is down."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _FLUSH_TIMEOUT_SECONDS)

    @contextmanager
    def around_call(self, call: Call) -> Iterator[None]:
        meta = as_object(call.params.get("_meta"))
        with self._tracer.start_as_current_span(
            known_method(call.method) or "request",
            _parent_in(meta) or _parent_in(call.context.headers or {}),
            SpanKind.SERVER,
            start_time=time.time_ns() - int((time.perf_counter() - call.context.arrived) * 1e9),
            record_exception=False,  # its message may quote the arguments
            set_status_on_exception=False,
        ) as span:
            call.trace = {}
            _W3C.inject(call.trace)
            try:
                yield
            finally:
                _set_outcome(span, call.outcome)
                if span.is_recording():
                    self._describe(span, call)

    def _describe(self, span: Span, call: Call) -> None:
        context, tool = call.context, sanitize(call.found_tool)
        if tool:
            span.update_name(f"{call.method} {tool}")
        attributes = {
            "mcp.method.name": known_method(call.method),
            "mcp.protocol.version": context.revision,
            "gen_ai.operation.name": tool and "execute_tool",
            "gen_ai.tool.name": tool,
            "gateway.category": call.found_category,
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


def _set_outcome(span: Span, outcome: str) -> None:
    span.set_attribute("gateway.outcome", outcome)
    if outcome in FAILED or outcome in REFUSED:
        span.set_attribute("error.type", outcome)
        span.set_status(StatusCode.ERROR)
