"""The gRPC port, in the clear and over TLS, against h2spec, grpc-go and grpc-js."""

import base64
import json
import random
import subprocess
from pathlib import Path

import pytest

from kit.repository import write_model
from kit.server import running

CONFIG = """
backend: "python"
instance_group [{ kind: KIND_CPU }]
input [{ name: "X" data_type: TYPE_UINT8 dims: [-1] }]
output [{ name: "Y" data_type: TYPE_UINT8 dims: [-1] }]
"""
ECHO = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("Y", r.inputs()[0].as_numpy())]) for r in requests]
"""
SERVICE = "inference.GRPCInferenceService"


def run(*argv, text=""):
    done = subprocess.run(list(map(str, argv)), input=text, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


@pytest.fixture(scope="module", params=["clear", "tls"])
def port(request, tmp_path_factory):
    """The address, and the certificate if there is one."""
    certificate, flags = None, []
    if request.param == "tls":
        certificate, key = (tmp_path_factory.mktemp("tls") / name for name in ("crt", "key"))
        what = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1,DNS:localhost"
        run("openssl", *what.split(), "-out", certificate, "-keyout", key)
        flags = ["--grpc-use-ssl=true", f"--grpc-server-cert={certificate}", f"--grpc-server-key={key}"]
    with running(
        tmp_path_factory, [lambda folder: write_model(folder, "echo", CONFIG, ECHO)], *flags
    ) as server:
        yield server.grpc, certificate


def grpcurl(port, *words, requests=()):
    address, certificate = port
    security = ["-cacert", certificate] if certificate else ["-plaintext"]
    data = ["-d", "@"] if requests else []
    options = [*security, *data, "-max-msg-sz", 1 << 26]
    return run("grpcurl", *options, address, *words, text="\n".join(map(json.dumps, requests)))


def test_h2spec_passes_every_case(port):
    address, certificate = port
    host, number = address.split(":")
    security = ["--tls", "--insecure"] if certificate else []
    report = run("h2spec", "--strict", "--timeout=20", f"--host={host}", f"--port={number}", *security)
    assert "146 tests, 146 passed" in report, report[-3000:]


def test_grpcurl_finds_the_services_by_reflection(port):
    assert {SERVICE, "grpc.health.v1.Health"} < set(grpcurl(port, "list").split())
    assert "rpc ModelInfer" in grpcurl(port, "describe", SERVICE)
    config = grpcurl(port, f"{SERVICE}/ModelConfig", requests=[{"name": "echo"}])
    assert json.loads(config)["config"]["backend"] == "python"


@pytest.mark.parametrize(
    ("method", "sizes"), [("ModelInfer", [5_000_000]), ("ModelStreamInfer", [1, 3_000_000, 16, 70_000])]
)
def test_grpc_go_gets_its_tensors_back(port, method, sizes):
    tensors = [base64.b64encode(random.randbytes(size)).decode() for size in sizes]
    requests = [
        {
            "model_name": "echo",
            "inputs": [{"name": "X", "datatype": "UINT8", "shape": [size]}],
            "raw_input_contents": [data],
        }
        for size, data in zip(sizes, tensors, strict=True)
    ]
    printed = grpcurl(port, f"{SERVICE}/{method}", requests=requests)
    answers = json.loads("[" + printed.replace("}\n{", "},{") + "]")
    assert [answer.get("inferResponse", answer)["rawOutputContents"][0] for answer in answers] == tensors


def test_grpc_js_gets_its_tensors_back(port):
    address, certificate = port
    # TLS in grpc-js needs a name, and Node.js refuses an address as one.
    where = [address.replace("127.0.0.1", "localhost"), certificate] if certificate else [address]
    run("node", Path(__file__).with_name("grpc-js-client.cjs"), *where)
