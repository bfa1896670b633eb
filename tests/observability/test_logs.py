"""JSON logs and the access log."""

import contextlib
import json
import re
import socket
from datetime import datetime
from urllib.parse import quote

import grpc
import numpy as np
import pytest
from collector import Client
from observed_models import embedder
from tritonclient.grpc import service_pb2

from kit.calls import message
from kit.models import mirror, words
from kit.rest import X, get, infer, ok, post, tensor
from kit.server import HOST, running
from kit.waiting import PATIENCE, until

SERVICE = "/inference.GRPCInferenceService"
PREFIX_BYTES = 5
UNRULY = 'a"} status=200\r\n{"level":"error"}\x1b[2J\u2028\u202e\u00e9'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--log-format=json", "--log-access", "--grpc-restricted-protocol=statistics:key=hush-1"]
    with running(tmp_path_factory, [mirror, words, embedder], *flags) as server:
        yield server


def entries(server) -> list[dict]:
    *lines, _ = server.log().split("\n")
    return [json.loads(line) for line in lines]


def entry_of(server, client) -> dict:
    (entry,) = until(lambda: [each for each in entries(server) if each.get("trace_id") == client.trace_id])
    return entry


def brief(entry):
    return entry.get("model"), entry["status"], entry.get("aborted", False)


def test_every_line_is_an_object_even_for_a_message_of_many(server):
    (started,) = (entry for entry in entries(server) if "has started" in entry["message"])
    assert started.keys() == {"time", "level", "pid", "message"}
    assert (started["level"], started["pid"]) == ("info", server.process.pid)
    assert "\n" in started["message"]
    assert datetime.strptime(started["time"], "%Y-%m-%dT%H:%M:%S.%fZ")


def test_an_http_request_is_described_whole(server):
    client = Client()
    response = infer(server, "mirror/versions/1", X, headers=client.headers, parameters={"sleep": 0.05})
    entry = entry_of(server, client)
    duration = entry.pop("duration_ms")
    assert 50 <= duration < PATIENCE * 1000
    assert sum(entry.pop(name) for name in list(entry) if name.endswith("_ms")) == pytest.approx(duration)
    assert entry == {
        "time": entry["time"],
        "level": "info",
        "pid": server.process.pid,
        "message": "request",
        "protocol": "http",
        "method": "POST",
        "path": "/v2/models/mirror/versions/1/infer",
        "route": "/v2/models/{name}[/versions/{version}]/infer",
        "model": "mirror",
        "status": 200,
        "request_bytes": len(response.request.body),
        "response_bytes": len(response.content),
        "client": HOST,
        "request_id": response.headers["x-request-id"],
        "trace_id": client.trace_id,
        "version": "1",
        "calls": 1,
    }


@pytest.mark.parametrize(
    ("path", "body", "model", "status"),
    [
        ("/v2/models/words/generate_stream", {"text_input": "a b c"}, "words", 200),
        ("/v1/embeddings", {"model": "embedder", "input": "a"}, "embedder", 200),
        ("/v1/completions", {"model": "words", "prompt": "a b", "stream": True}, "words", 200),
        ("/v1/chat/completions", {"model": "absent"}, "absent", 404),
        ("/v2/systemsharedmemory/region/r/unregister", {}, None, None),
        ("/nowhere", {}, None, 404),
    ],
)
def test_streams_openai_routes_and_refusals_are_logged(server, path, body, model, status):
    client = Client()
    response = post(server, path, body, headers=client.headers)
    entry = entry_of(server, client)
    assert brief(entry) == (model, status or response.status_code, False)
    assert (entry["path"], entry["response_bytes"]) == (path, len(response.content))


def test_an_http_client_that_leaves_is_logged(server, tmp_path):
    def ask(client, path, body):
        connection = socket.create_connection((HOST, int(server.http.split(":")[1])), PATIENCE)
        head = f"POST {path} HTTP/1.1\r\nHost: {server.http}\r\ntraceparent: {client.headers['traceparent']}"
        connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        return connection

    client = Client()
    with ask(
        client, "/v2/models/words/generate_stream", json.dumps({"text_input": f"a @{tmp_path}/go"})
    ) as open_:
        assert b"200 OK" in open_.recv(4096)
    assert brief(entry_of(server, client)) == ("words", 200, True)
    client = Client()
    ask(client, "/v2/models/words/generate", json.dumps({"text_input": "a"})).close()
    assert brief(entry_of(server, client)) == ("words", 499, True)
    (tmp_path / "go").touch()


def test_a_grpc_call_and_a_stream_have_one_entry_each(server, stub):
    client, request = Client(), message("mirror", np.array([1], np.int32))
    response = stub.ModelInfer(request, PATIENCE, client.headers.items())
    entry = entry_of(server, client)
    assert (entry["protocol"], entry["path"], entry["client"]) == ("grpc", f"{SERVICE}/ModelInfer", HOST)
    assert brief(entry) == ("mirror", 0, False)
    assert entry["request_bytes"] == PREFIX_BYTES + request.ByteSize()
    assert abs(entry["response_bytes"] - response.ByteSize()) < 20  # An encoder has some freedom.

    client = Client()
    assert len(list(stub.ModelStreamInfer(iter([request] * 3), PATIENCE, client.headers.items()))) == 3
    streamed = entry_of(server, client)
    assert brief(streamed) == ("mirror", 0, False)
    assert streamed["request_bytes"] == 3 * entry["request_bytes"]
    assert streamed["response_bytes"] > 3 * entry["response_bytes"]


@pytest.mark.parametrize(
    ("rpc", "request_", "model", "code"),
    [
        ("ModelMetadata", service_pb2.ModelMetadataRequest(name="mirror"), "mirror", "OK"),
        ("ModelInfer", message(UNRULY, 1), UNRULY, "NOT_FOUND"),
        ("ModelInfer", message("m" * 5000, 1), "m" * 512 + "...", "NOT_FOUND"),
        ("RepositoryModelLoad", service_pb2.RepositoryModelLoadRequest(model_name="m"), "m", "UNAVAILABLE"),
        ("ModelStatistics", service_pb2.ModelStatisticsRequest(), None, "UNAVAILABLE"),
    ],
    ids=["metadata", "unruly", "long", "load", "restricted"],
)
def test_a_grpc_entry_has_the_model_and_the_status(server, stub, rpc, request_, model, code):
    client = Client()
    with contextlib.suppress(grpc.RpcError):
        getattr(stub, rpc)(request_, PATIENCE, client.headers.items())
    assert brief(entry_of(server, client)) == (model, grpc.StatusCode[code].value[0], False)
    assert not re.search("[\x1b\u2028\u202e]", server.log())


def test_a_cancelled_grpc_call_is_logged(server, stub, tmp_path):
    client = Client()
    request = message("words", {"text_input": np.array([f"a @{tmp_path}/go".encode()], object)})
    call = stub.ModelStreamInfer(iter([request]), PATIENCE, client.headers.items())
    next(call)
    call.cancel()
    assert brief(entry_of(server, client)) == ("words", 1, True)
    (tmp_path / "go").touch()


def test_no_key_query_or_body_is_logged(server, stub):
    client = Client()
    stub.ModelStatistics(
        service_pb2.ModelStatisticsRequest(), PATIENCE, [("triton-grpc-protocol-key", "hush-1")]
    )
    body = {"inputs": [tensor("hush-2", "BYTES", ["hush-3"])], "id": "hush-4"}
    headers = {**client.headers, "Authorization": "Bearer hush-5"}
    assert "hush-2" in post(server, "/v2/models/mirror/infer?key=hush-6", body, headers=headers).text
    assert brief(entry_of(server, client)) == ("mirror", 400, False)
    assert "hush" not in server.log()


def test_as_text_an_entry_is_one_line_whatever_levels_are_on(serve):
    server, client = serve("--log-access", "--log-info=false"), Client()
    get(server, f"/v2/models/{quote(UNRULY, safe='')}", headers=client.headers)
    (line,) = until(lambda: [line for line in server.log().splitlines() if client.trace_id in line])
    assert re.match(r"I\d{4} [\d:.]+ \d+ despina:0\] request protocol=http method=GET ", line)
    assert json.loads(re.search(r' model=(".*") status=404 ', line)[1]) == UNRULY
    assert line.isprintable()
    assert re.search(r" response_bytes=\d+ client=\S+ trace_id=\w+ request_id=\S+$", line)
    assert ok(post(server, "/v2/logging", {"log_format": "json"}))["log_format"] == "json"
    until(lambda: '"path":"/v2/logging"' in server.log())


def test_there_is_no_access_log_unless_asked_for(serve):
    server = serve("--log-verbose=1")
    ok(get(server, "/v2"))
    assert server.stop() == 0
    assert "] request " not in server.log()
