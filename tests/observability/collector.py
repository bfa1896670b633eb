"""An OTLP/HTTP receiver on loopback, which decodes with OpenTelemetry's own protobuf definitions."""

from __future__ import annotations

import secrets
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from kit.server import HOST
from kit.waiting import until


def attributes(holder) -> dict:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


class Client:
    """A span of a client's own, as it reaches the server."""

    def __init__(self, flags: str = "01") -> None:
        self.trace_id, self.span_id = secrets.token_hex(16), secrets.token_hex(8)
        self.headers = {"traceparent": f"00-{self.trace_id}-{self.span_id}-{flags}"}


@dataclass
class Trace:
    spans: list[trace_pb2.Span]

    def __getitem__(self, name: str) -> trace_pb2.Span:
        (span,) = (span for span in self.spans if span.name == name)
        return span

    def under(self, span_id: str) -> dict:
        """The names of a span's descendants, as nested dictionaries."""
        children = [span for span in self.spans if span.parent_span_id.hex() == span_id]
        assert len({span.name for span in children}) == len(children)
        return {span.name: self.under(span.span_id.hex()) for span in children}


class Collector(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}/v1/traces"
        self.spans: list[trace_pb2.Span] = []
        self.batch_sizes: list[int] = []
        self.resource: dict = {}
        self.headers: dict = {}
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """A server that has stopped waiting closes its socket."""

    def flags(self, *settings: str) -> list[str]:
        """For a server that exports here. Without the url, it would try the default port."""
        given = ["mode=opentelemetry", f"opentelemetry,url={self.url}", "level=TIMESTAMPS", *settings]
        return [f"--trace-config={setting}" for setting in given]

    def requests(self) -> list[trace_pb2.Span]:
        return [span for span in self.spans if span.name == "InferRequest"]

    def trace(self, trace_id: str, requests: int = 1) -> Trace:
        """Waits for the spans of the requests, which end last."""
        until(lambda: sum(span.trace_id.hex() == trace_id for span in self.requests()) == requests)
        return Trace([span for span in self.spans if span.trace_id.hex() == trace_id])


class Handler(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self) -> None:
        collector = self.server
        body = self.read_body()
        collector.answering.wait()
        fits = (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
        status = collector.status if fits else 404
        if status == 200:
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans = [span for scope in group.scope_spans for span in scope.spans]
                collector.resource, collector.headers = attributes(group.resource), dict(self.headers)
                collector.batch_sizes.append(len(spans))
                collector.spans += spans
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def read_body(self) -> bytes:
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        body = b""
        while True:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
            if size == 0:
                return body

    def log_message(self, *_: object) -> None:
        pass
