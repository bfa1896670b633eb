"""Several servers on one HTTP port and one gRPC port."""

import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import requests
from tritonclient.grpc import service_pb2, service_pb2_grpc

from kit.flags import NO_AUTO_COMPLETE
from kit.models import COPY_CONFIG, model_source
from kit.repository import write_model
from kit.server import exit_status
from kit.waiting import PATIENCE, until

SHARING = ("--reuse-http-port=true", "--reuse-grpc-port=true", NO_AUTO_COMPLETE)
WAIT = """
import os, pathlib
pathlib.Path(os.environ["GATE"] + ".reached").touch()
while not os.path.exists(os.environ["GATE"]):
    time.sleep(0.01)
"""


def answering(server):
    """The names in 30 answers over each protocol, each on a connection of its own."""

    def over_grpc():
        with grpc.insecure_channel(server.grpc, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            return stub.ServerMetadata(service_pb2.ServerMetadataRequest(), timeout=PATIENCE).name

    over_http = {requests.get(f"{server.url}/v2", timeout=PATIENCE).json()["name"] for _ in range(30)}
    assert over_http == {over_grpc() for _ in range(30)}
    return over_http


def test_a_shared_port_reaches_the_servers_that_can_serve(serve, repository, tmp_path):
    write_model(
        repository, "m", COPY_CONFIG, model_source(f'{WAIT}\nreturn reply(Y=value(request, "X"))', WAIT)
    )
    gate_a, gate_b = tmp_path / "a", tmp_path / "b"
    gate_a.touch()
    a = serve(*SHARING, "--id=a", env={"GATE": str(gate_a)})
    places = [f"--{name}-port={getattr(a, name).split(':')[1]}" for name in ("http", "grpc")]
    b = serve(*SHARING, *places, "--id=b", probe=None, env={"GATE": str(gate_b)})
    until(gate_b.with_suffix(".reached").exists, what="b to be loading")
    assert answering(a) == {"a"}

    gate_a.unlink()
    gate_a.with_suffix(".reached").unlink()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(requests.post, f"{a.url}/v2/models/m/generate", json={"X": 7}, timeout=PATIENCE)
        until(gate_a.with_suffix(".reached").exists, what="a to run the request")
        gate_b.touch()
        until(lambda: "has started" in b.log(), what="b to start")
        assert answering(a) == {"a", "b"}

        a.process.send_signal(signal.SIGTERM)
        until(lambda: "SIGTERM" in a.log(), what="a to be stopping")
        assert answering(a) == {"b"}
        gate_a.touch()
        assert held.result().json()["Y"] == 7
    assert exit_status(a) == 0
    assert answering(a) == {"b"}


def test_a_port_is_shared_only_if_both_servers_ask(serve):
    for first, second in [((), SHARING), (SHARING, ())]:
        place = f"--http-port={serve(*first).http.split(':')[1]}"
        late = serve(*second, place, probe=None)
        assert exit_status(late) == 1
        assert "EADDRINUSE" in late.log()
