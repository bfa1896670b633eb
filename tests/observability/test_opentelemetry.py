"""Traces over OTLP. Every server here is given the url of a collector of the test's own."""

import json
import time

import numpy as np
import pytest
from collector import Client, Collector, attributes
from observed_models import chain, embedder
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from kit.calls import Reply, message
from kit.models import mirror, words
from kit.rest import X, get, infer, ok, outputs, post, tensor
from kit.server import running
from kit.waiting import PATIENCE, until

AT_ONCE = "opentelemetry,bsp_schedule_delay=10"
LEAF = {"leaf": {"compute": {}}}


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def own_collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def server(tmp_path_factory, collector):
    with running(tmp_path_factory, [chain, embedder, words], *collector.flags("rate=0", AT_ONCE)) as server:
        yield server


def say(server, model, word="hi", **options):
    return infer(server, model, tensor("text_input", "BYTES", [word]), **options)


def context(response):
    return json.loads(outputs(response)["text_output"][0])


def grpc_word(model, word="hi"):
    return message(model, {"text_input": np.array([word.encode()], object)})


def event_names(span):
    return [event.name for event in span.events]


def test_a_request_has_tritons_three_spans_under_the_clients(server, collector):
    client, before = Client(), time.time_ns()
    response = say(server, "leaf", "slow", headers=client.headers, id='my "id"\n')
    ok(response)
    trace = collector.trace(client.trace_id)
    assert trace.under(client.span_id) == {"InferRequest": LEAF}
    request, model, compute = trace["InferRequest"], trace["leaf"], trace["compute"]

    assert (request.kind, model.kind) == (Span.SPAN_KIND_SERVER, Span.SPAN_KIND_INTERNAL)
    assert event_names(request) == ["HTTP_RECV_START", "HTTP_RECV_END", "HTTP_SEND_START", "HTTP_SEND_END"]
    assert event_names(model) == ["REQUEST_START", "QUEUE_START", "REQUEST_END"]
    assert event_names(compute) == [f"COMPUTE_{x}" for x in ("START", "INPUT_END", "OUTPUT_START", "END")]
    assert attributes(request) == {"x_request_id": response.headers["x-request-id"]}
    found = attributes(model)
    assert found.pop("triton.trace_id") > 0
    assert found == {
        "triton.model_name": "leaf",
        "triton.model_version": 1,
        "triton.trace_parent_id": 0,
        "triton.request_id": 'my "id"\n',
    }
    nested = [request, model, compute]
    times = [span.start_time_unix_nano for span in nested] + [x.end_time_unix_nano for x in nested[::-1]]
    assert before - 2_000_000 < times[0] and times == sorted(times) and times[-1] < time.time_ns()
    assert times[3] - times[2] >= 50_000_000
    assert {span.status.code for span in nested} == {Status.STATUS_CODE_UNSET}
    assert collector.resource["service.name"] == "despina"


def test_a_trace_goes_through_an_ensemble_and_bls_into_the_model(server, collector):
    client = Client()
    seen = context(say(server, "pipeline", headers={**client.headers, "tracestate": "a=1,b=2"}))
    trace = collector.trace(client.trace_id)
    assert trace.under(client.span_id) == {"InferRequest": {"pipeline": {"caller": {"compute": {}, **LEAF}}}}
    parent = f"00-{client.trace_id}-{trace['leaf'].span_id.hex()}-01"
    assert seen == {"traceparent": parent, "tracestate": "a=1,b=2"}
    caller, leaf = attributes(trace["caller"]), attributes(trace["leaf"])
    assert leaf["triton.trace_parent_id"] == caller["triton.trace_id"]


@pytest.mark.parametrize(
    ("model", "word", "failing"), [("pipeline", "boom", ["caller", "leaf"]), ("leaf", None, [])]
)
def test_a_failure_or_a_refusal_marks_every_span_above_it(server, collector, model, word, failing):
    client = Client()
    given = tensor("text_input", "BYTES", [word]) if word else X
    error = infer(server, model, given, headers=client.headers).json()["error"]
    trace = collector.trace(client.trace_id)
    failed = {span.name for span in trace.spans if span.status.code == Status.STATUS_CODE_ERROR}
    assert failed == {"InferRequest", model, *failing}
    assert trace["InferRequest"].status.message == error
    assert attributes(trace[model])["error.type"] == ("INTERNAL" if word else "INVALID_ARG")


def test_grpc_calls_and_each_request_of_a_stream_follow_the_metadata(stub, collector):
    client = Client()
    reply = Reply.of(stub.ModelInfer(grpc_word("leaf"), PATIENCE, client.headers.items()))
    assert client.trace_id in reply["text_output"][0].decode()
    trace = collector.trace(client.trace_id)
    assert trace.under(client.span_id) == {"InferRequest": LEAF}
    # Triton's trace_summary.py skips a gRPC trace that lacks the first.
    moments = ["WAITREAD_START", "WAITREAD_END", "SEND_START", "SEND_END"]
    assert event_names(trace["InferRequest"]) == [f"GRPC_{moment}" for moment in moments]

    client = Client()
    assert (
        len(list(stub.ModelStreamInfer(iter([grpc_word("leaf")] * 2), PATIENCE, client.headers.items()))) == 2
    )
    spans = collector.trace(client.trace_id, 2).spans
    assert [span.name for span in spans if span.parent_span_id.hex() == client.span_id] == [
        "InferRequest"
    ] * 2


@pytest.mark.parametrize(
    ("path", "model", "body"),
    [
        ("/v1/embeddings", "embedder", {"model": "embedder", "input": "a"}),
        ("/v1/completions", "words", {"model": "words", "prompt": "a b", "stream": True}),
        ("/v2/models/leaf/generate", "leaf", {"text_input": "a"}),
    ],
)
def test_the_other_routes_follow_the_header(server, collector, path, model, body):
    client = Client()
    assert post(server, path, body, headers=client.headers).status_code == 200
    assert collector.trace(client.trace_id).under(client.span_id) == {
        "InferRequest": {model: {"compute": {}}}
    }


def test_a_long_stream_keeps_its_first_events(server, collector):
    client = Client()
    post(server, "/v2/models/words/generate_stream", {"text_input": "a " * 200}, headers=client.headers)
    names = event_names(collector.trace(client.trace_id)["InferRequest"])
    assert (names[0], len(names)) == ("HTTP_RECV_START", 64)


@pytest.mark.parametrize(
    "headers",
    [{}, Client("00").headers, {"traceparent": "00-nonsense"}, {"traceparent": f"00-{0:032}-{1:016}-01"}],
)
def test_a_request_that_asks_for_no_trace_is_served_without_one(server, headers):
    assert context(say(server, "leaf", headers=headers)) is None


def test_rate_and_count_change_at_run_time_and_do_not_limit_clients(server, collector):
    settings = {"trace_level": ["TIMESTAMPS"], "trace_rate": "0", "trace_count": "-1"}
    assert ok(get(server, "/v2/trace/setting")) == {**settings, "trace_mode": "opentelemetry"}
    path = "/v2/models/caller/trace/setting"
    ok(post(server, path, {"trace_rate": "2", "trace_count": "2"}))
    seen = [context(say(server, "caller")) for _ in range(6)]
    assert [each is not None for each in seen] == [False, True, False, True, False, False]
    for each in filter(None, seen):
        trace = collector.trace(each["traceparent"].split("-")[1])
        assert trace.under("") == {"InferRequest": {"caller": {"compute": {}, **LEAF}}}
    assert context(say(server, "caller", headers=Client().headers))
    ok(post(server, path, {"trace_level": ["OFF"]}))
    assert context(say(server, "caller", headers=Client().headers)) is None
    ok(post(server, path, {"trace_level": None, "trace_rate": None, "trace_count": None}))


def test_shutdown_sends_what_waits_and_flags_win_over_the_environment(repository, serve, own_collector):
    mirror(repository)
    env = {
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=lost,zone=b",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=ours",
    }
    settings = ["resource=service.name=mine", "resource=rule=a=b", "bsp_max_export_batch_size=4"]
    server = serve(*own_collector.flags("rate=1", *(f"opentelemetry,{x}" for x in settings)), env=env)
    for _ in range(2):
        ok(infer(server, "mirror", X))
    until(lambda: own_collector.batch_sizes == [4])
    assert server.stop() == 0
    assert own_collector.batch_sizes == [4, 2]
    assert own_collector.resource.items() >= {"service.name": "mine", "zone": "b", "rule": "a=b"}.items()
    assert own_collector.headers["x-team"] == "ours"


def test_a_failing_collector_costs_only_traces(repository, serve, own_collector):
    mirror(repository)
    server = serve(*own_collector.flags("rate=1", AT_ONCE, "opentelemetry,bsp_max_queue_size=6"))
    own_collector.status = 400
    ok(infer(server, "mirror", X))
    until(lambda: "traces are being lost: the collector did not take them (400" in server.log())

    own_collector.status = 200
    own_collector.answering.clear()
    for _ in range(30):
        ok(infer(server, "mirror", X))
    assert server.log().count("6 spans wait for the collector") == 1
    own_collector.answering.set()
    until(lambda: len(own_collector.batch_sizes) == 2)
    assert len(own_collector.spans) <= 12  # One export that was under way, and the queue.
    client = Client()
    ok(infer(server, "mirror", X, headers=client.headers))
    assert len(own_collector.trace(client.trace_id).spans) == 3

    own_collector.answering.clear()
    ok(infer(server, "mirror", X))
    assert server.stop() == 0
    assert "did not take the last traces within 3 s" in server.log()


def test_a_collector_that_is_gone_is_named_in_the_log(repository, serve):
    mirror(repository)
    with Collector() as collector:
        server = serve(*collector.flags("rate=1", AT_ONCE), env={"OTEL_EXPORTER_OTLP_TIMEOUT": "500"})
    ok(infer(server, "mirror", X))
    until(lambda: "ECONNREFUSED" in server.log())
    ok(infer(server, "mirror", X))
    assert server.stop() == 0


@pytest.mark.parametrize(
    ("setting", "env", "remedy"),
    [
        ("opentelemetry,url=grpc://me:secret@127.0.0.1:1", {}, "expected an OTLP/HTTP endpoint"),
        ("opentelemetry,resource=bare", {}, "expected KEY=VALUE"),
        ("opentelemetry,bsp_max_queue_size=0", {}, "whole number from 1"),
        ("rate=1", {"OTEL_BSP_MAX_QUEUE_SIZE": "many"}, "OTEL_BSP_MAX_QUEUE_SIZE is 'many'"),
    ],
)
def test_a_bad_setting_stops_the_start(serve, collector, setting, env, remedy):
    server = serve(*collector.flags(setting), env=env, probe=None)
    assert server.process.wait(PATIENCE) == 1
    assert remedy in server.log() and "secret" not in server.log()
