"""Spans as a collector receives them, and the trace context that an upstream receives."""

import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import MODERN, UNLIMITED, eventually
from tests.support.runs import body_for
from tests.support.upstreams import Upstreams
from tests.support.workshop import WORKSHOP, echo, post_call

PARENT = "00f067aa0ba902b7"


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ExportHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.spans = [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def trace(self, trace_id):
        return [span for span in self.spans if span.trace == trace_id]

    def span_of(self, response):
        wanted = ("gateway.call_id", response.headers["x-call-id"])
        return eventually(lambda: [one for one in self.spans if wanted in one.attributes.items()])[
            0
        ]


class ExportHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.bodies.append(body)
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.resource = attributes(batch.resource)
            self.server.spans += [
                SimpleNamespace(
                    name=span.name,
                    id=span.span_id.hex(),
                    trace=span.trace_id.hex(),
                    parent=span.parent_span_id.hex(),
                    failed=span.status.code == span.status.STATUS_CODE_ERROR,
                    attributes=attributes(span),
                )
                for scope in batch.scope_spans
                for span in scope.spans
            ]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(holder):
    return {one.key: one.value.string_value for one in holder.attributes}


def new_trace():
    trace = secrets.token_hex(16)
    return trace, f"00-{trace}-{PARENT}-01"


@pytest.fixture(scope="module")
def collector():
    with Collector() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def upstreams(tmp_path_factory):
    with Upstreams(tmp_path_factory.mktemp("upstreams")) as servers:
        for kind in ("json", "json-modern", "stdio"):
            servers.add(kind, kind, public=True)
        yield servers


@pytest.fixture(scope="module")
def gateway(gateways, collector, upstreams):
    remote = f"[agents.remote]\nurl = '{upstreams.http['json'].url}'\n"
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": 20,
        "OTEL_SERVICE_NAME": "edge-gateway",
    }
    return gateways(UNLIMITED + WORKSHOP + upstreams.config + remote, env=env)


@pytest.mark.parametrize("revision", [None, MODERN])
@pytest.mark.parametrize("upstream", ["json", "json-modern", "stdio"])
@pytest.mark.parametrize("carrier", ["headers", "_meta"])
def test_a_trace_continues_into_the_upstream(gateway, collector, carrier, upstream, revision):
    trace, traceparent = new_trace()
    fields = {"traceparent": traceparent, "tracestate": "vendor=1"}
    params, headers = {"name": "act"}, fields
    if carrier == "_meta":
        params, headers = params | {"_meta": fields}, {"traceparent": new_trace()[1]}
    response = gateway.rpc(upstream, "tools/call", params, headers=headers, revision=revision)
    span = collector.span_of(response)
    assert (span.name, span.trace, span.parent) == ("tools/call act", trace, PARENT)
    propagated = {"traceparent": f"00-{trace}-{span.id}-01", "tracestate": "vendor=1"}
    seen = response.json()["result"]["structuredContent"]
    assert propagated.items() <= seen["request"]["params"]["_meta"].items()
    assert upstream == "stdio" or propagated.items() <= seen["headers"].items()


def test_a_span_names_the_call_and_contains_no_text_from_the_caller(gateway, collector):
    agent = gateway.agent("vault")
    arguments = {"how": "raise", "password": "confidential"}
    failed = post_call(gateway, "vault", "misbehave", arguments, key=agent.key, revision=MODERN)
    assert collector.span_of(failed).failed
    assert collector.span_of(failed).attributes == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": MODERN,
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "misbehave",
        "gateway.category": "vault",
        "gateway.agent": agent.name,
        "gateway.entrance": "mcp",
        "gateway.call_id": failed.headers["x-call-id"],
        "gateway.outcome": "internal_error",
        "error.type": "internal_error",
    }
    for outcome, response in {
        "ok": post_call(gateway, "vault", "echo", {"text": "confidential"}, key=agent.key),
        "unknown_tool": post_call(gateway, "vault", "confidential", key=agent.key),
        "unknown_category": echo(gateway, "confidential"),
        "unknown_method": gateway.rpc("workshop", "confidential"),
        "unauthenticated": echo(gateway, key="confidential"),
    }.items():
        span = collector.span_of(response)
        assert (span.attributes["gateway.outcome"], span.failed) == (outcome, outcome != "ok")
    assert not [body for body in collector.bodies if b"confidential" in body or b"gwk_" in body]
    assert collector.resource["service.name"] == "edge-gateway"


@pytest.mark.parametrize("bad", [7, ["x"], "", "00-0-0-01", f"00-{'0' * 32}-{PARENT}-01", "\r\n\0"])
def test_invalid_trace_fields_are_not_propagated(gateway, collector, bad):
    trace, traceparent = new_trace()
    for meta in ({"traceparent": bad}, {"traceparent": traceparent, "tracestate": bad}):
        response = gateway.rpc("json", "tools/call", {"name": "act", "_meta": meta})
        span = collector.span_of(response)
        assert (span.trace == trace) is ("tracestate" in meta)
        sent = response.json()["result"]["structuredContent"]["request"]["params"]["_meta"]
        assert sent.keys() == {"traceparent"}
        assert sent["traceparent"].startswith(f"00-{span.trace}-{span.id}-")
    assert "opentelemetry" not in gateway.output


def test_a_run_is_the_parent_of_what_it_calls(gateway, collector, upstreams):
    key = gateway.agent("run").key

    def run(agent):
        headers = {"x-agent-key": key, "traceparent": new_trace()[1]}
        return collector.span_of(gateway.http.post("/run", json=body_for(agent), headers=headers))

    span = run("ceo_agent")
    inner = [one for one in collector.trace(span.trace) if one is not span]
    assert {(one.name, one.parent) for one in inner} == {("tools/call list_proposals", span.id)}
    span = run("remote")
    assert upstreams.http["json"].seen[-1].headers["traceparent"] == f"00-{span.trace}-{span.id}-01"


def test_pending_spans_are_flushed_at_shutdown(new_gateway, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": 600_000}
    line = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_business_hours"}}\n'
    assert new_gateway(env=env, start=False).run("stdio", "office", input=line).returncode == 0
    assert "tools/call get_business_hours" in [span.name for span in collector.spans]


def test_nothing_is_loaded_until_it_is_used(new_gateway, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SDK_DISABLED": "true"}
    gateway = new_gateway(env=env | {"PYTHONPROFILEIMPORTTIME": 1})
    gateway.call("office", "echo", {"text": "hi"})
    assert "gateway.monitoring.otlp" in gateway.output
    for name in ("opentelemetry", "prometheus_client", "filelock", "gateway.console.api"):
        assert name not in gateway.output


def test_a_missing_package_is_named(new_gateway, collector, tmp_path):
    (tmp_path / "opentelemetry.py").write_text("raise ModuleNotFoundError('opentelemetry')")
    env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url, "PYTHONPATH": tmp_path}
    done = new_gateway(env=env, start=False).run("stdio", "office")
    assert done.returncode == 0
    assert "not installed. Run: pip install 'mcp-category-gateway[otel]'" in done.stderr
