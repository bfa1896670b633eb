"""Request ids, the breakdown of a request's time, and the slowest requests."""

import json
import re
import socket
import uuid
from urllib.parse import quote

import grpc
import numpy as np
import pytest
from collector import Client
from tritonclient.grpc import service_pb2

from kit.calls import message
from kit.models import COPY, mirror, model_source, words
from kit.repository import DECOUPLED, config, ensemble, step, write_model
from kit.rest import X, assert_error, get, infer, ok, post, tensor, unload
from kit.rpc import grpc_stub
from kit.server import HOST, running
from kit.waiting import PATIENCE, until

MADE = re.compile(r"[0-9a-f]{16}-[0-9a-f]{8,}")
PHASES = ["upload_ms", "load_ms", "prepare_ms", "queue_ms", "model_ms", "paused_ms", "send_ms"]
ROW = tensor("X", "INT32", [[1]])
ONE = np.array([1], np.int32)
PAGE = "https://page.example"

CALLER = """
    for _ in range(3):
        pb.InferenceRequest(model_name="leaf", inputs=request.inputs(), requested_output_names=["Y"]).exec()
    pb.InferenceRequest(model_name="absent", inputs=request.inputs(), requested_output_names=["Y"]).exec()
    return reply(Y=value(request, "X"))
"""
# Each response is more than a client may have unread.
FLOOD = """
    sender = request.get_response_sender()
    for _ in range(8):
        sender.send(reply(Y=np.zeros((1, 500_000), np.int32)))
    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def models(repository):
    sleepy = model_source('time.sleep(0.02); return reply(Y=value(request, "X"))')
    write_model(repository, "leaf", config(), sleepy, version=3)
    write_model(repository, "caller", config(), model_source(CALLER))
    write_model(repository, "inner", ensemble(step("caller", "X", "Y")))
    write_model(repository, "outer", ensemble(step("inner", "X", "Y")))
    write_model(repository, "cached", config("response_cache { enable: true }"), COPY)
    write_model(repository, "flood", config(DECOUPLED), model_source(FLOOD))


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    return tmp_path_factory.mktemp("traces")


@pytest.fixture(scope="module")
def server(tmp_path_factory, traces):
    flags = [
        "--log-format=json",
        "--log-access",
        "--model-control-mode=on-demand",
        "--cache-config=local,size=1000000",
        f"--allowed-origin={PAGE}",
        f"--trace-config=triton,file={traces}/t",
        "--trace-config=triton,log-frequency=1",
        "--trace-config=level=TIMESTAMPS",
        "--trace-config=rate=0",
    ]
    with running(tmp_path_factory, [mirror, words, models], *flags) as server:
        yield server


@pytest.fixture
def id_():
    return str(uuid.uuid4())


def logged(server, id_) -> dict:
    def entries():
        return [json.loads(line) for line in server.log().split("\n")[:-1]]

    (entry,) = until(lambda: [each for each in entries() if each.get("request_id") == id_])
    assert sum(entry[name] for name in PHASES) == pytest.approx(entry["duration_ms"])
    return entry


def kept(server, id_) -> dict:
    """For a model that has had fewer requests than are kept."""
    entry = logged(server, id_)
    (found,) = ok(get(server, f"/v2/slow_requests/{quote(id_, safe='')}"))["requests"]
    assert [found[name] for name in PHASES] == [entry[name] for name in PHASES]
    return found


def begin(server, path, id_, length, body="") -> socket.socket:
    connection = socket.create_connection((HOST, int(server.http.split(":")[1])), PATIENCE)
    head = f"POST {path} HTTP/1.1\r\nHost: {server.http}\r\nx-request-id: {id_}\r\nContent-Length: {length}"
    connection.sendall(f"{head}\r\nExpect: 100-continue\r\n\r\n{body}".encode())
    assert b"100 Continue" in connection.recv(25)
    return connection


def test_every_http_answer_has_an_id_of_its_own_or_the_clients(server, id_):
    def answers(headers):
        return [
            infer(server, "mirror", X, headers=headers),
            post(server, "/v2/models/words/generate_stream", {"text_input": "a"}, headers=headers),
            post(server, "/v1/chat/completions", {}, headers=headers),
            get(server, "/nowhere", headers=headers),
            get(server, "/v2/health/live", headers=headers),
            get(server, "/v2", headers={**headers, "Expect": "wonders"}),
        ]

    made = {answer.headers["x-request-id"] for answer in answers({})}
    assert len(made) == 6 and all(MADE.fullmatch(each) for each in made)
    assert {answer.headers["x-request-id"] for answer in answers({"X-Request-ID": id_})} == {id_}
    exposed = get(server, "/v2", headers={"Origin": PAGE}).headers["Access-Control-Expose-Headers"]
    assert "x-request-id" in exposed.lower()


def test_grpc_echoes_it_in_answers_errors_and_refusals(server, stub):
    longest = "i" * 128
    _, call = stub.ModelInfer.with_call(message("mirror", ONE), PATIENCE, [("x-request-id", longest)])
    assert dict(call.initial_metadata())["x-request-id"] == longest
    _, call = stub.ServerLive.with_call(service_pb2.ServerLiveRequest(), PATIENCE, [("x-request-id", "a b")])
    assert MADE.fullmatch(dict(call.initial_metadata())["x-request-id"])
    with grpc.insecure_channel(server.grpc) as channel:
        for rpc, request in (stub.ModelInfer, message("absent", ONE)), (channel.unary_unary("/no/Rpc"), b""):
            with pytest.raises(grpc.RpcError) as raised:
                rpc(request, PATIENCE, [("x-request-id", "refused")])
            assert dict(raised.value.trailing_metadata())["x-request-id"] == "refused"
    assert kept(server, longest)["status"] == 0


def test_each_message_of_a_stream_can_be_found(server, stub, id_):
    requests = [message("mirror", ONE, id="own"), message("mirror", ONE, fail="INTERNAL"), message("no", ONE)]
    call = stub.ModelStreamInfer(iter(requests), PATIENCE, [("x-request-id", id_)])
    assert [each.infer_response.id for each in call] == ["own", "", ""]
    assert dict(call.initial_metadata())["x-request-id"] == id_
    found = [kept(server, f"{id_}.{number}") for number in (1, 2, 3)]
    assert [(each["model"], each["outcome"]) for each in found] == [
        ("mirror", "succeeded"),
        ("mirror", "failed"),
        ("no", "failed"),
    ]
    assert not logged(server, f"{id_}.1").keys() & {"protocol", "path", "status", "client", "trace_id"}
    assert len(ok(get(server, f"/v2/slow_requests/{id_}"))["requests"]) == 3
    assert ok(get(server, "/v2/slow_requests/own"))["requests"] == found[:1]
    assert ok(get(server, "/console/internal/models/mirror/failures"))[0]["xRequestId"] == f"{id_}.2"


def test_steps_bls_calls_and_loads_show_and_outlast_an_unload(server, id_):
    ok(infer(server, "outer", ROW, headers={"x-request-id": id_}))
    unload(server, "outer")
    found = kept(server, id_)
    assert (found["model"], found["version"], found["outcome"]) == ("outer", "1", "succeeded")
    assert found["load_ms"] > 0 and found["steps"] == logged(server, id_)["steps"]
    (inner,) = found["steps"]
    (caller,) = inner["steps"]
    leaf, absent = caller["steps"]
    assert (inner["model"], caller["model"]) == ("inner", "caller")
    assert (leaf["model"], leaf["version"], leaf["calls"]) == ("leaf", "3", 3)
    assert leaf["load_ms"] > 0
    assert 60 <= leaf["model_ms"] <= caller["model_ms"] <= inner["model_ms"] <= found["model_ms"]
    assert (absent["model"], absent["calls"], absent["failed"]) == ("absent", 0, True)

    listed = ok(get(server, "/v2/models/outer/slow_requests"))
    assert listed == {"requests": [found]}
    schemas = ok(get(server, "/openapi.json"))["components"]["schemas"]
    for name, value in ("SlowRequest", found), ("SlowRequestStep", leaf), ("SlowRequestStep", absent):
        assert set(schemas[name]["required"]) <= value.keys() <= schemas[name]["properties"].keys()
    assert_error(get(server, "/v2/slow_requests/unknown"), 404, "--log-access")


def test_a_cache_hit_shows(server):
    first, second = (infer(server, "cached", ROW).headers["x-request-id"] for _ in range(2))
    assert "cache_hits" not in kept(server, first)
    assert (kept(server, second)["cache_hits"], kept(server, second)["queue_ms"]) == (1, 0)


def test_a_client_that_leaves_shows_where_its_request_was(server, stub, tmp_path):
    begin(server, "/v2/models/words/generate", "uploading", 100, "{").close()
    found = kept(server, "uploading")
    assert (found["model"], found["outcome"], found["status"]) == ("words", "cancelled", 499)
    assert found["upload_ms"] == found["duration_ms"]

    waits = message("words", {"text_input": np.array([f"a @{tmp_path}/go".encode()], object)})
    running_ = stub.ModelStreamInfer(iter([waits]), PATIENCE, [("x-request-id", "running")])
    next(running_)
    body = json.dumps({"text_input": "a"})
    with begin(server, "/v2/models/words/generate", "queued", len(body), body):
        until(lambda: any(each["queued"] for each in ok(get(server, "/console/internal/activity"))["models"]))
    queued = kept(server, "queued")
    running_.cancel()
    ran = kept(server, "running.1")
    (tmp_path / "go").touch()
    assert (queued["outcome"], ran["outcome"]) == ("cancelled", "cancelled")
    assert queued["queue_ms"] > 0 == queued["model_ms"]
    assert ran["model_ms"] > queued["queue_ms"]


def test_a_slow_reader_is_not_taken_for_a_slow_model(server, stub, id_):
    call = stub.ModelStreamInfer(iter([message("flood", ONE[None])]), PATIENCE, [("x-request-id", id_)])
    assert len(list(call)) == 8
    assert kept(server, f"{id_}.1")["paused_ms"] > 0


def test_a_sampled_traceparent_is_traced_to_the_file(server, traces, id_):
    client = Client()
    ok(infer(server, "leaf", ROW, headers=Client("00").headers))
    ok(infer(server, "leaf", ROW, headers={**client.headers, "x-request-id": id_}, id="own"))
    until(lambda: (traces / "t.0").exists() and (traces / "t.0").read_text().endswith("]"))
    first = json.loads((traces / "t.0").read_text())[0]
    assert (first["request_id"], first["x_request_id"]) == ("own", id_)
    assert first["traceparent"] == client.headers["traceparent"]


def test_only_an_admin_sees_them_with_the_names_of_keys(tmp_path_factory, tmp_path):
    user, admin = "u" * 32, "a" * 32
    (tmp_path / "keys").write_text(f"{user} name=search\n")
    flags, env = [f"--api-key-file={tmp_path}/keys"], {"DESPINA_ADMIN_KEY": admin}
    as_user, as_admin = ({"authorization": f"Bearer {key}"} for key in (user, admin))
    with running(tmp_path_factory, [mirror], *flags, env=env) as server, grpc_stub(server) as stub:
        ok(infer(server, "mirror", X, headers=as_user))
        stub.ModelInfer(message("mirror", ONE), PATIENCE, as_user.items())
        list(stub.ModelStreamInfer(iter([message("mirror", ONE)]), PATIENCE, as_user.items()))
        refusal = get(server, "/v2/slow_requests", headers=as_user)
        assert refusal.status_code == 403 and MADE.fullmatch(refusal.headers["x-request-id"])

        def names():
            listed = ok(get(server, "/v2/slow_requests", headers=as_admin))["requests"]
            return [each["key_name"] for each in listed]

        until(lambda: names() == ["search"] * 3)
