"""The TypeScript client and its example, against Despina and, if REFERENCE_CMD is set, against Triton."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from kit.flags import LOAD_ALL
from kit.repository import DECOUPLED, port, write_model
from kit.server import CHECKOUT, SERVER_CMD, Server

COMMANDS = {"despina": SERVER_CMD, "triton": os.environ.get("REFERENCE_CMD")}
SIZES = (8, 16, 32, 64)
DATATYPES = ["BOOL", "STRING", "FP16", "FP32", "FP64", *(f"{u}INT{n}" for u in ("", "U") for n in SIZES)]

ECHO = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse(request.inputs()) for request in requests]
"""

MIRROR = """
import json, numpy as np, triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        (r,) = requests
        seen = json.dumps([r.request_id(), json.loads(r.parameters()), r.correlation_id(), r.flags()])
        return [pb.InferenceResponse([pb.Tensor("y", np.array([seen], object))])]
"""

COUNT = """
import time, numpy as np, triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        (request,) = requests
        n, sender = int(request.inputs()[0].as_numpy()[0]), request.get_response_sender()
        for i in range(abs(n)):
            if sender.is_cancelled():
                break
            sender.send(pb.InferenceResponse([pb.Tensor("i", np.array([i], np.int32))]))
            time.sleep(0.01)
        error = pb.InferenceResponse(error=pb.TritonError("négative", pb.TritonError.INVALID_ARG))
        sender.send(error if n < 0 else None, pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


@pytest.fixture(scope="module", params=COMMANDS)
def server(request, tmp_path_factory):
    if not (command := COMMANDS[request.param]):
        pytest.skip("REFERENCE_CMD is not set")
    models = tmp_path_factory.mktemp("server") / "models"
    echoed = (port("input", t, "optional: true", t) + port("output", t, "", t) for t in DATATYPES)
    write_model(models, "echo", "".join(echoed), ECHO)
    texts = port("input", "x", "", "STRING") + port("output", "y", "", "STRING")
    write_model(models, "mirror", texts + "sequence_batching {}", MIRROR)
    write_model(models, "count", port("input", "n") + port("output", "i") + DECOUPLED, COUNT)
    shutil.copytree(CHECKOUT / "examples/models/countdown", models / "countdown")
    with Server(models, *LOAD_ALL, command=command) as server:
        yield server.wait()


def node(*args):
    result = subprocess.run(["node", *args], cwd=CHECKOUT, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_client(server):
    report = node("--test-reporter=tap", Path(__file__).with_name("client-checks.mjs"), server.grpc)
    assert "# pass 6\n" in report


def test_the_client_example(server):
    assert node("--import=tsx", "examples/library/client.ts", server.grpc).split() == ["3", "2", "1"]
