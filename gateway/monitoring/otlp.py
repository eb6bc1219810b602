"""Setting up the OTLP trace exporter from the standard OTEL_* variables."""

import importlib
import logging
import os
from typing import TYPE_CHECKING

from gateway.version import __version__

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

logger = logging.getLogger("gateway.traces")

# protocol: the exporter's module, and what to install for it
_EXPORTERS = {
    "http/protobuf": ("http", "'mcp-category-gateway[otel]'"),
    "grpc": ("grpc", "'mcp-category-gateway[otel]' opentelemetry-exporter-otlp-proto-grpc"),
}


def tracer_provider() -> "TracerProvider | None":
    """Return the provider, or None if tracing is off.

    A platform may set these variables, so a bad value gives a warning and does not stop startup.
    """
    if not _is_enabled():
        return None
    protocol = _otlp_setting("PROTOCOL").lower() or "http/protobuf"
    if protocol not in _EXPORTERS:
        logger.warning(
            "No traces are sent: OTEL_EXPORTER_OTLP_PROTOCOL takes http/protobuf or grpc"
        )
        return None
    module, packages = _EXPORTERS[protocol]
    try:
        return _provider(f"opentelemetry.exporter.otlp.proto.{module}.trace_exporter")
    except ImportError:
        logger.warning(
            "No traces are sent: OTEL_* variables ask for them, but OpenTelemetry is not "
            "installed. Run: pip install %s",
            packages,
        )
    except ValueError as error:
        logger.warning("No traces are sent: an OTEL_* variable has a bad value: %s", error)
    return None


def _is_enabled() -> bool:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if exporters := os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower():
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(_otlp_setting("ENDPOINT"))


def _otlp_setting(name: str) -> str:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def _provider(exporter_module: str) -> "TracerProvider":
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    exporter = importlib.import_module(exporter_module).OTLPSpanExporter()
    defaults = {"service.name": "mcp-category-gateway", "service.version": __version__}
    resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    # It would log a warning for each malformed tracestate, which any caller can send.
    logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)
    return provider
