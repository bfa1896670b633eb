"""Statistics, Prometheus metrics, log settings and traces."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from kit import models
from kit.flags import NEWER
from kit.metrics import metric
from kit.models import COPY, COPY_CONFIG, model_source
from kit.repository import write_model
from kit.rest import LEFT, RIGHT, X, assert_error, events, get, infer, ok, post, statistics, tensor
from kit.rpc import RAW_LEFT, RAW_RIGHT, grpc_request, grpc_stub
from kit.server import running
from kit.waiting import PATIENCE, eventually

STAGES = ["queue", "compute_input", "compute_infer", "compute_output"]
LOG_DEFAULTS = {
    "log_file": "",
    "log_info": True,
    "log_warning": True,
    "log_error": True,
    "log_verbose_level": 0,
    "log_format": "default",
}
TRACE_DEFAULTS = {
    "trace_level": ["OFF"],
    "trace_rate": "1000",
    "trace_count": "-1",
    "log_frequency": "0",
    "trace_file": "",
    "trace_mode": "triton",
}


def idle(repository):
    write_model(repository, "idle", COPY_CONFIG + 'metric_tags { key: "team" value: "moons" }', COPY)


def gated(repository):
    """Makes the file `<gate>.entered`, then waits for the file that the parameter `gate` names."""
    body = """
        import os
        gate = json.loads(request.parameters())["gate"]
        open(gate + ".entered", "w").close()
        while not os.path.exists(gate):
            time.sleep(0.02)
        return reply(Y=value(request, "X"))
    """
    write_model(repository, "gated", COPY_CONFIG, model_source(body))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server with a known past, which no test adds to, except on the model `gated`."""
    wanted = [models.addsub, models.mirror, models.versioned, idle, gated]
    with running(tmp_path_factory, wanted) as server:
        ok(infer(server, "addsub", LEFT, RIGHT))
        ok(infer(server, "addsub", *(tensor(name, "INT32", [[1, 2]] * 3) for name in ("LEFT", "RIGHT"))))
        with grpc_stub(server) as stub:
            stub.ModelInfer(grpc_request("addsub", RAW_LEFT, RAW_RIGHT), timeout=PATIENCE)
        ok(infer(server, "versioned/versions/2", X))
        ok(infer(server, "mirror", X, parameters={"sleep": 0.2}))
        assert_error(infer(server, "mirror", X, parameters={"crash": "no"}), 500)
        eventually(lambda: statistics(server, "addsub")["execution_count"], 3)
        eventually(lambda: statistics(server, "mirror")["inference_stats"]["fail"]["count"], 1)
        yield server


# Statistics


def test_statistics_of_an_unused_model(server):
    entries = ["success", "fail", *STAGES, "cache_hit", "cache_miss"]
    assert statistics(server, "idle") == {
        "name": "idle",
        "version": "1",
        "last_inference": 0,
        "inference_count": 0,
        "execution_count": 0,
        "inference_stats": {entry: {"count": 0, "ns": 0} for entry in entries},
        "response_stats": {},
        "batch_stats": [],
        "memory_usage": [],
    }


def test_statistics_count_requests_rows_and_batches(server):
    found = statistics(server, "addsub")
    assert (found["inference_count"], found["execution_count"]) == (5, 3)
    assert [found["inference_stats"][entry]["count"] for entry in ["success", *STAGES]] == [3] * 5
    assert [(b["batch_size"], b["compute_infer"]["count"]) for b in found["batch_stats"]] == [(1, 2), (3, 1)]
    assert abs(found["last_inference"] / 1000 - time.time()) < 600


def test_statistics_time_the_model_in_nanoseconds_and_count_its_failures(server):
    found = statistics(server, "mirror")["inference_stats"]
    assert (found["success"]["count"], found["fail"]["count"]) == (1, 1)
    assert 0.2e9 <= found["compute_infer"]["ns"] <= found["success"]["ns"] < PATIENCE * 1e9


def test_statistics_by_server_model_and_version(server):
    def counts(path):
        return {(m["name"], m["version"]): m["inference_count"] for m in ok(get(server, path))["model_stats"]}

    assert counts("/v2/models/versioned/versions/2/stats") == {("versioned", "2"): 1}
    assert counts("/v2/models/versioned/stats") == {("versioned", "2"): 1, ("versioned", "10"): 0}
    assert (
        counts("/v2/models/stats").items()
        >= {("addsub", "1"): 5, ("idle", "1"): 0, ("versioned", "2"): 1}.items()
    )
    assert_error(get(server, "/v2/models/absent/stats"), 400, "absent")


def test_statistics_over_grpc_agree_with_http(server, client):
    (found,), expected = client.get_inference_statistics("addsub").model_stats, statistics(server, "addsub")
    assert (found.inference_count, found.execution_count, found.last_inference) == (
        5,
        3,
        expected["last_inference"],
    )
    assert found.inference_stats.compute_infer.ns == expected["inference_stats"]["compute_infer"]["ns"]
    assert [batch.batch_size for batch in found.batch_stats] == [1, 3]


# Metrics


def test_metric_families_and_their_types(server):
    response = requests.get(server.metrics_url, timeout=PATIENCE)
    assert response.headers["Content-Type"].startswith("text/plain")
    types = dict(re.findall(r"^# TYPE (\S+) (\S+)$", response.text, re.MULTILINE))
    counters = ["request_success", "request_failure", "count", "exec_count"]
    counters += [f"{stage}_duration_us" for stage in ["request", *STAGES]]
    gauges = [
        "inference_pending_request_count",
        "cpu_utilization",
        "cpu_memory_total_bytes",
        "cpu_memory_used_bytes",
    ]
    expected = {f"nv_inference_{name}": "counter" for name in counters} | {
        f"nv_{name}": "gauge" for name in gauges
    }
    assert {name: types.get(name) for name in expected} == expected
    assert not {"summary", "histogram"} & {kind for name, kind in types.items() if name.startswith("nv_")}


def test_metrics_count_by_model_and_version(server):
    for name, count in [("request_success", 3), ("count", 5), ("exec_count", 3)]:
        eventually(lambda: metric(server, f"nv_inference_{name}", model="addsub", version="1"), [count])
    assert [metric(server, "nv_inference_count", model="versioned", version=v) for v in ("1", "2", "10")] == [
        [],
        [1],
        [0],
    ]
    (microseconds,) = metric(server, "nv_inference_compute_infer_duration_us", model="mirror")
    assert 0.2e6 <= microseconds < PATIENCE * 1e6


def test_failures_are_counted_by_reason(server):
    expected = {"BACKEND": [1], "REJECTED": [0], "CANCELED": [0], "OTHER": [0]}
    name = "nv_inference_request_failure"
    eventually(
        lambda: {reason: metric(server, name, model="mirror", reason=reason) for reason in expected}, expected
    )


def test_metric_tags_become_labels_with_an_underscore(server):
    assert metric(server, "nv_inference_count", model="idle", _team="moons") == [0]


def test_pending_count_is_the_requests_that_wait(server, tmp_path):
    gate = tmp_path / "gate"

    def pending():
        return metric(server, "nv_inference_pending_request_count", model="gated")

    with ThreadPoolExecutor(3) as pool:
        try:
            calls = [pool.submit(infer, server, "gated", X, parameters={"gate": str(gate)})]
            eventually((tmp_path / "gate.entered").exists, True)
            calls += [
                pool.submit(infer, server, "gated", X, parameters={"gate": str(gate)}) for _ in range(2)
            ]
            eventually(pending, [2])
        finally:
            gate.touch()
    assert [call.result().status_code for call in calls] == [200] * 3
    eventually(pending, [0])


@pytest.mark.beyond(NEWER)
def test_load_duration_metric(server):
    (seconds,) = metric(server, "nv_model_load_duration_secs", model="addsub", version="1")
    assert 0 < seconds < 60


def test_summaries_in_place_of_latency_counters(repository, serve):
    idle(repository)
    settings = ["counter_latencies=false", "summary_latencies=true", "summary_quantiles=0.5:0.05,0.9:0.01"]
    server = serve(*(f"--metrics-config={setting}" for setting in settings), "--allow-cpu-metrics=false")
    for _ in range(2):
        ok(infer(server, "idle", X))
    eventually(lambda: metric(server, "nv_inference_request_summary_us_count", model="idle"), [2])
    assert len(metric(server, "nv_inference_request_summary_us", model="idle")) == 2
    assert metric(server, "nv_inference_request_summary_us", model="idle", quantile="0.9")[0] > 0
    assert metric(server, "nv_inference_request_duration_us") == metric(server, "nv_cpu_utilization") == []


@pytest.mark.beyond(NEWER)
def test_first_response_histogram_of_a_decoupled_model(repository, serve):
    models.words(repository)
    server = serve("--metrics-config=histogram_latencies=true")
    name = "nv_inference_first_response_histogram_ms"
    assert metric(server, f"{name}_count", model="words") == [0]
    assert len(events(post(server, "/v2/models/words/generate_stream", {"text_input": "a b c"}))) == 3
    eventually(lambda: metric(server, f"{name}_count", model="words"), [1])
    assert metric(server, f"{name}_bucket", model="words", le="+Inf") == [1]
    assert all(
        metric(server, f"{name}_bucket", model="words", le=edge) for edge in ("100", "500", "2000", "5000")
    )


# Log settings


def test_log_settings_change_one_by_one_over_both_protocols(server, client):
    assert ok(get(server, "/v2/logging")) == LOG_DEFAULTS
    try:
        change = {"log_warning": False, "log_format": "ISO8601"}
        assert ok(post(server, "/v2/logging", change)) == LOG_DEFAULTS | change
        settings = client.update_log_settings({"log_verbose_level": 1}).settings
        assert (settings["log_verbose_level"].uint32_param, settings["log_format"].string_param) == (
            1,
            "ISO8601",
        )
        assert ok(get(server, "/v2/logging")) == LOG_DEFAULTS | change | {"log_verbose_level": 1}
    finally:
        post(server, "/v2/logging", {"log_warning": True, "log_format": "default", "log_verbose_level": 0})


def test_bad_log_settings_change_nothing(server):
    for change in [{"log_verbose_level": -1}, {"log_info": "no"}, {"log_format": "fancy"}]:
        response = post(server, "/v2/logging", change)
        assert response.status_code >= 400 and response.json()["error"]
    assert ok(get(server, "/v2/logging")) == LOG_DEFAULTS


@pytest.mark.parametrize("path, setting", [("/v2/logging", "log_file"), ("/v2/trace/setting", "trace_file")])
def test_a_client_cannot_choose_where_the_server_writes(server, tmp_path, path, setting):
    assert_error(post(server, path, {setting: str(tmp_path / "chosen")}), 501, "file")
    assert ok(get(server, path))[setting] == "" and not (tmp_path / "chosen").exists()


# Traces


def test_a_model_follows_the_global_trace_settings_until_it_has_its_own(server, client):
    own = "/v2/models/idle/trace/setting"
    assert ok(get(server, "/v2/trace/setting")) == ok(get(server, own)) == TRACE_DEFAULTS
    try:
        assert ok(post(server, own, {"trace_rate": "7"})) == TRACE_DEFAULTS | {"trace_rate": "7"}
        client.update_trace_settings(settings={"trace_rate": "50", "trace_count": "9"})
        assert ok(get(server, own)) == TRACE_DEFAULTS | {"trace_rate": "7", "trace_count": "9"}
        assert client.get_trace_settings("idle").settings["trace_rate"].value == ["7"]
        assert ok(post(server, own, {"trace_rate": None}))["trace_rate"] == "50"
    finally:
        post(server, "/v2/trace/setting", {"trace_rate": "1000", "trace_count": "-1"})


def test_bad_trace_settings(server):
    assert_error(post(server, "/v2/trace/setting", {"trace_rate": "often"}), 400, "trace_rate")
    assert_error(post(server, "/v2/trace/setting", {"trace_level": ["OFF", "TIMESTAMPS"]}), 400, "OFF")
    assert_error(get(server, "/v2/models/absent/trace/setting"), 400, "absent")


def read_traces(path):
    """The traces in a finished file, each merged from the records that share its id."""
    try:
        records = json.loads(path.read_text())
    except (OSError, ValueError):
        return []
    traces = {}
    for record in records:
        trace = traces.setdefault(record["id"], {"at": {}})
        trace["at"] |= {stamp["name"]: stamp["ns"] for stamp in record.pop("timestamps", [])}
        trace |= record
    return list(traces.values())


def test_trace_file_holds_the_timeline_of_each_sampled_request(repository, serve, tmp_path):
    idle(repository)
    settings = [f"triton,file={tmp_path}/trace.json", "triton,log-frequency=2", "level=TIMESTAMPS", "rate=3"]
    server = serve(*(f"--trace-config={setting}" for setting in settings))
    for number in range(1, 7):
        ok(infer(server, "idle", X, id=f"r{number}"))
    eventually(lambda: sorted(t["request_id"] for t in read_traces(tmp_path / "trace.json.0")), ["r3", "r6"])
    inside = "HTTP_RECV_START HTTP_RECV_END REQUEST_START QUEUE_START COMPUTE_START COMPUTE_INPUT_END"
    inside += " COMPUTE_OUTPUT_START COMPUTE_END REQUEST_END"
    for trace in read_traces(tmp_path / "trace.json.0"):
        assert (trace["model_name"], trace["model_version"]) == ("idle", 1)
        times = [trace["at"][name] for name in inside.split()]
        assert times == sorted(times) and times[0] < times[-1]
        assert trace["at"]["COMPUTE_START"] < trace["at"]["HTTP_SEND_START"] <= trace["at"]["HTTP_SEND_END"]
