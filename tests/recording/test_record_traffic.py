"""--record-traffic."""

import resource
import stat
import struct

import numpy as np
import pytest

from kit import models
from kit.calls import Stream
from kit.metrics import metric
from kit.recordings import answers, assert_holds_traffic, frames, recorded, send_traffic, write_models
from kit.repository import DECOUPLED, write_model
from kit.rest import X, infer, ok, post, tensor
from kit.rpc import grpc_stub
from kit.server import CHECKOUT, Server
from kit.shared_memory import in_region, register, segment
from kit.waiting import until

SECRET = "hush-0123456789abcdef"
PATIENT = """
    sender = request.get_response_sender()
    sender.send(reply(Y=value(request, "X")))
    while not sender.is_cancelled():
        time.sleep(0.01)
    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def test_a_server_records_every_route_while_it_runs_and_no_header(repository, serve, tmp_path):
    write_models(repository)
    write_model(repository, "patient", models.COPY_CONFIG + DECOUPLED, models.model_source(PATIENT))
    path = tmp_path / "traffic.rec"
    server = serve(
        f"--record-traffic={path}",
        "--allow-client-shm=true",
        "--http-header-forward-pattern=.*",
        "--grpc-header-forward-pattern=tenant",
    )

    def latest(count):
        until(lambda: metric(server, "despina_recording_requests_total", outcome="recorded") == [count])
        return recorded(path)[-1]

    send_traffic(server)
    latest(20)
    assert_holds_traffic(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    keys = {"Authorization": f"Bearer {SECRET}", "X-Api-Key": SECRET}
    ok(infer(server, "scale", tensor("X", "FP32", [1]), headers=keys, parameters={"priority": 3, "top": 1.0}))
    assert (latest(21)["parameters"], latest(21)["priority"]) == ({"top": {"double": "1"}}, 3)

    with segment(struct.pack("<2f", 4, 0)) as (key, _):
        register(server, "region", key, 8).raise_for_status()
        shared = {"name": "X", "datatype": "FP32", "shape": [1], "parameters": in_region("region", 4)}
        ok(infer(server, "scale", shared, outputs=[{"name": "Y", "parameters": in_region("region", 4, 4)}]))
    request = latest(22)
    assert (request["inputs"], answers(request)) == ({"X": [4]}, [[8]])
    assert request["outputs"] == [{"name": "Y", "parameters": {}}]

    post(server, "/v2/models/words/generate_stream", {"text_input": "a boom"})
    assert [r["error"] for r in latest(23)["responses"]] == [
        None,
        {"code": "INTERNAL", "message": "went boom"},
    ]

    ok(post(server, "/v1/completions", {"model": "words", "prompt": "b c"}))
    assert answers(latest(24), "text_output") == [["b"], ["c"]]

    assert infer(server, "scale", X).status_code == 400
    assert latest(25)["responses"][0]["error"]["code"] == "INVALID_ARG"

    with grpc_stub(server) as stub:
        stream = Stream(stub).send("patient", np.array([1], np.int32))
        stream.next()
        stream.cancel()
    assert latest(26)["cancelled"] and answers(latest(26)) == [[1]]

    assert server.stop() == 0
    assert [request["kind"] for request, _ in frames(path)][-1] == "end"
    assert SECRET.encode() not in path.read_bytes()
    assert "recorded 26 requests" in server.log()


def test_the_manuals_reader_opens_version_1_and_tells_a_cut_from_damage(tmp_path):
    whole, path = (CHECKOUT / "src/recording/testing/version-1.rec").read_bytes(), tmp_path / "a.rec"
    path.write_bytes(whole[:-1])
    first, _ = recorded(path)
    assert first["inputs"] == {"TEXT": ["é", ""], "X": [[1.5, -2]]}
    path.write_bytes(whole.replace(b"classify", b"classifz"))
    with pytest.raises(ValueError, match="damaged"):
        recorded(path)


def test_a_disk_that_is_full_fails_no_request(repository, tmp_path):
    write_model(repository, "copy", models.COPY_CONFIG, models.COPY)
    path = tmp_path / "traffic.rec"
    with Server(repository, f"--record-traffic={path}").wait() as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        for _ in range(10):
            ok(infer(server, "copy", tensor("X", "INT32", list(range(5000)))))
        assert server.stop() == 0
        assert server.log().count("has stopped") == 1
    assert len(recorded(path)) == 2
