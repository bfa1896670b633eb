"""gRPC's own library against our transport: what a node:http2 client cannot show."""

import subprocess
import time

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from kit import models
from kit.flags import NO_AUTO_COMPLETE
from kit.lab import grpc_x
from kit.metrics import metric
from kit.repository import DECOUPLED
from kit.rpc import assert_rpc_error, grpc_input, grpc_request, grpc_stub, raw_outputs
from kit.samples import pack_ints
from kit.waiting import GLANCE, PATIENCE, until

MIB = 1 << 20
FLOOD = """
def on_execute(self, requests, inputs):
    sender = requests[0].get_response_sender()
    for number in range(int(inputs[0][0])):
        sender.send(self.reply(np.full(1 << 18, number)))
        self.note("sent")
    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def x_for(model, x):
    return grpc_request(model, ("X", "INT32", [1], pack_ints(x)))


def self_signed(folder, name):
    certificate, key = str(folder / f"{name}.crt"), str(folder / f"{name}.key")
    what = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name}"
    where = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *what.split(), *where], check=True, capture_output=True)
    return certificate, key


def test_mutual_tls_serves_only_a_client_with_a_trusted_certificate(lab, serve, tmp_path):
    lab.model("m")
    (certificate, key), friend, stranger = (
        self_signed(tmp_path, n) for n in ("server", "friend", "stranger")
    )
    server = serve(
        NO_AUTO_COMPLETE,
        "--grpc-use-ssl-mutual=true",
        f"--grpc-server-cert={certificate}",
        f"--grpc-server-key={key}",
        f"--grpc-root-cert={friend[0]}",
    )

    def ask(chain=None, private_key=None, ssl=True):
        files = {"root_certificates": certificate, "certificate_chain": chain, "private_key": private_key}
        with grpcclient.InferenceServerClient(server.grpc, ssl=ssl, **files) as client:
            return client.infer("m", grpc_x(1), client_timeout=PATIENCE).as_numpy("Y").tolist()

    for refused in (ask, lambda: ask(*stranger), lambda: ask(ssl=False)):
        with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
            refused()
    assert ask(*friend) == [2]


def test_compressed_responses_and_the_limit_on_a_message(repository, serve):
    models.echo(repository)
    flags = "--grpc-infer-response-compression-level=high", f"--grpc-max-input-size={4 * MIB}"
    sent = np.arange(MIB, dtype=np.int16)
    with grpcclient.InferenceServerClient(serve(NO_AUTO_COMPLETE, *flags).grpc) as client:
        for algorithm in (None, "gzip"):
            with pytest.raises(InferenceServerException, match=r"RESOURCE_EXHAUSTED.*--grpc-max-input-size"):
                client.infer(
                    "echo",
                    [grpc_input("IN_INT8", np.zeros(32 * MIB, np.int8))],
                    compression_algorithm=algorithm,
                )
            result = client.infer("echo", [grpc_input("IN_INT16", sent)], compression_algorithm=algorithm)
            assert np.array_equal(result.as_numpy("OUT_INT16"), sent)


def test_no_call_fails_while_connections_are_retired_for_their_age(lab, serve):
    lab.model("m")
    with grpc_stub(serve(NO_AUTO_COMPLETE, "--grpc-max-connection-age=50")) as stub:
        for _ in range(100):
            calls = [stub.ModelInfer.future(x_for("m", x), timeout=PATIENCE) for x in range(8)]
            assert [raw_outputs(call.result())["Y"] for call in calls] == [pack_ints(x + 1) for x in range(8)]


def test_thousands_of_cancelled_calls_do_not_fail_their_neighbour(lab, serve):
    lab.model("m")
    server = serve(NO_AUTO_COMPLETE)
    lab.hold("m", "execute")
    with grpc_stub(server) as stub:
        innocent = stub.ModelInfer.future(x_for("m", 1), timeout=4 * PATIENCE)
        lab.wait("execute")
        calls = [stub.ModelInfer.future(x_for("m", 5)) for _ in range(2000)]
        until(lambda: sum(metric(server, "nv_inference_pending_request_count", model="m")) == len(calls))
        for call in calls:
            call.cancel()
        until(lambda: sum(metric(server, "nv_inference_pending_request_count", model="m")) == 0)
        lab.release("m", "execute")
        assert raw_outputs(innocent.result())["Y"] == pack_ints(2)
        assert raw_outputs(stub.ModelInfer(x_for("m", 2), timeout=PATIENCE))["Y"] == pack_ints(3)


def test_overload_is_refused_while_accepted_calls_are_kept(lab, serve):
    lab.model("m")
    server = serve(NO_AUTO_COMPLETE, "--max-queued-requests=4")
    lab.hold("m", "execute")
    with grpc_stub(server) as stub:
        calls = [stub.ModelInfer.future(x_for("m", 1), timeout=PATIENCE) for _ in range(40)]
        until(lambda: sum(call.done() for call in calls) >= 35)
        assert_rpc_error(stub.ModelInfer, x_for("m", 1), "UNAVAILABLE", "--max-queued-requests")
        kept = [call for call in calls if not call.done()]
        lab.release("m", "execute")
        assert {call.code().name for call in calls} == {"OK", "UNAVAILABLE"}
        assert sum(call.code().name == "OK" for call in kept) == len(lab.executed())


def test_a_slow_reader_holds_back_its_model_and_no_other(lab, serve):
    lab.model("other")
    lab.model("flood", hooks=FLOOD, config=DECOUPLED)
    config = lab.repository / "flood/config.pbtxt"
    config.write_text(config.read_text().replace("dims: 1", "dims: -1"))
    with grpc_stub(serve(NO_AUTO_COMPLETE)) as stub:
        stream = stub.ModelStreamInfer(iter([x_for("flood", 200)]), timeout=2 * PATIENCE)
        lab.wait("sent")
        time.sleep(2 * GLANCE)
        assert raw_outputs(stub.ModelInfer(x_for("other", 1), timeout=PATIENCE))["Y"] == pack_ints(2)
        assert len(lab.events("sent")) < 100
        found = [
            np.unique(np.frombuffer(raw_outputs(m.infer_response)["Y"], np.int32)).item() for m in stream
        ]
        assert found == list(range(200))
