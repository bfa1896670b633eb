"""despina diff, from a server that records to another."""

import json
import subprocess

import numpy as np
import pytest

from kit.calls import Stream
from kit.command import finish, start
from kit.models import model_source
from kit.repository import DECOUPLED, port, scheduling, sequences, step, write_model
from kit.rest import infer, ok, tensor
from kit.rpc import grpc_stub
from kit.server import HOST, Server, free_ports

KEY = "0123456789abcdef0123"
PORTS = port("input", "X", data_type="FP32") + port("output", "Y", data_type="FP32")
PYTHON = 'backend: "python"\n' + PORTS
SCALES = """
    if value(request, "X")[0] < 0:
        raise ValueError("negative")
    return reply(Y=value(request, "X") * np.float32({}))
"""
STREAMS = """
    sender = request.get_response_sender()
    for y in value(request, "X"):
        sender.send(reply(Y=np.array([y])))
    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
SUMS = """
    id = request.correlation_id()
    self.sums[id] = value(request, "X") + (0 if request.flags() & 1 else self.sums[id])
    return reply(Y=self.sums[id], ID=np.array([id], np.uint64))
"""


def models(repository):
    """Version 2 of `scale` is 1% off, and both answer with tiny numbers."""
    for version, factor in ((1, 1e-9), (2, 1.01e-9)):
        source = model_source(SCALES.format(factor))
        write_model(repository, "scale", PYTHON + "version_policy { all {} }", source, version)
    write_model(repository, "chain", 'platform: "ensemble"' + PORTS + scheduling(step("scale", "X", "Y", 1)))
    write_model(repository, "stream", PYTHON + DECOUPLED, model_source(STREAMS))
    config = PYTHON + port("output", "ID", data_type="UINT64") + sequences("direct {}")
    write_model(repository, "sum", config, model_source(SUMS, "self.sums = {}"))


def send_traffic(server):
    x = tensor("X", "FP32", [1, 3, 2])
    ok(infer(server, "scale/versions/1", x, id="first"))
    ok(infer(server, "chain", x, outputs=[{"name": "Y", "parameters": {"classification": 2}}]))
    assert not infer(server, "scale/versions/1", tensor("X", "FP32", [-1])).ok
    with grpc_stub(server) as stub:
        stream = Stream(stub)
        inputs = {"X": np.array([1, 2, 3], np.float32)}
        stream.send("stream", inputs, id="s")
        assert [reply["Y"] for reply in stream.until_final() if reply.outputs] == [[1], [2], [3]]
        for first, last in [(True, False), (False, True), (True, False), (False, False)]:
            flags = {"sequence_id": 7, "sequence_start": first, "sequence_end": last}
            assert stream.send("sum", inputs, **flags).next()["ID"] == [7]
        stream.finish()


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff")
    models(folder / "models")
    path = folder / "traffic.rec"
    with Server(folder / "models", f"--record-traffic={path}", "--exit-timeout-secs=1").wait() as server:
        send_traffic(server)
        server.stop()  # It gives up on the sequence that has no end.
    return path


@pytest.fixture(scope="module")
def server(recording):
    keys = recording.parent / "keys"
    keys.write_text(f"{KEY}\n{KEY}a name=a requests=2/s\n{KEY}b name=b requests=1/day\n")
    with Server(recording.parent / "models", f"--api-key-file={keys}").wait() as server:
        yield server


def diff(*arguments, status=0, key=KEY):
    return finish(start("diff", *arguments, env={"DESPINA_API_KEY": key}), status)


def test_the_same_models_show_no_difference_and_no_sequence_stays_open(recording, server):
    # The model has one slot, so the second run would wait for ever behind a sequence that the first had left.
    for url in (f"http://{server.grpc}/", server.grpc):
        report = json.loads(diff(recording, url, "--json"))
        assert (report["verdict"], report["protocol"], report["compared"]) == ("same", "gRPC", 8)
    by_name = {model["name"]: model for model in report["models"]}
    assert (by_name["scale"]["same_errors"], by_name["sum"]["cut_sequences"]) == (1, 1)
    assert all(model["latency_ms"]["replayed"]["p99"] > 0 for model in report["models"])


def test_the_http_port_replays_all_but_streams_and_says_what_to_do(recording, server):
    output = diff(recording, f"grpc://{server.http}", status=1)
    assert "the streams of 'stream' need gRPC" in output
    assert "Incomplete: 7 requests compared, 1 skipped" in output


def test_a_version_that_is_one_percent_off_is_caught(recording, server):
    canary = (recording, server.url, "--model=scale", "--model-version=2")
    output = diff(*canary, status=1)
    assert "scale (recorded on version 1, replayed on 2): DIFFERS in 1 of 2 requests" in output
    assert "request 1 (id 'first'): Y[1] was 2.9999998e-9, is 3.0299998e-9" in output
    assert "No difference" in diff(*canary, "--tolerance=0", "--tolerance=Y=2%, cosine 0.999, top class")


def test_mistakes_say_their_remedy(recording, server, tmp_path):
    assert "Put a key in DESPINA_API_KEY" in diff(recording, server.grpc, status=1, key="")
    assert "no KServe v2 server answers" in diff(recording, f"{HOST}:{free_ports(1)[0]}", status=1)
    assert "is not a recording" in diff(__file__, server.url, status=1)
    (tmp_path / "key").write_bytes(f'\ufeff"{KEY}"\r\n'.encode())
    (tmp_path / "cut.rec").write_bytes(recording.read_bytes()[:-40])
    output = diff(tmp_path / "cut.rec", server.grpc, f"--api-key-file={tmp_path}/key", key="wrong")
    assert "is cut short" in output and "7 requests compared" in output


def test_a_quota_is_waited_for_unless_that_would_outlast_the_timeout(recording, server):
    for url, model in ((server.url, "chain"), (server.grpc, "stream")):
        assert "No difference" in diff(recording, url, "--model=scale", f"--model={model}", key=f"{KEY}a")
    diff(recording, server.url, "--model=chain", key=f"{KEY}b")
    for url, model in ((server.url, "chain"), (server.grpc, "chain"), (server.grpc, "stream")):
        output = diff(recording, url, f"--model={model}", status=1, key=f"{KEY}b")
        assert "stopped early" in output and "a key that has no quota" in output


def test_mutual_tls(recording, tmp_path):
    make = f"req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST} -out cert -keyout key"
    subprocess.run(["openssl", *make.split()], cwd=tmp_path, check=True, capture_output=True)
    cert, key = tmp_path / "cert", tmp_path / "key"
    flags = [f"--grpc-server-cert={cert}", f"--grpc-root-cert={cert}", f"--grpc-server-key={key}"]
    flags += ["--grpc-use-ssl-mutual=true", "--model-control-mode=explicit", "--load-model=stream"]
    with Server(recording.parent / "models", *flags).wait() as server:
        replay = (recording, f"https://{server.grpc}", "--model=stream")
        assert "self-signed" in diff(*replay, status=1)
        assert "No difference" in diff(
            *replay, f"--root-cert={cert}", f"--client-cert={cert}", f"--client-key={key}"
        )
