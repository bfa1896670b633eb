"""The models and requests that the benchmarks share, and the load tools that send them."""

from __future__ import annotations

import contextlib
import json
import os
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import requests
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from kit.repository import write_model
from kit.server import SERVER_CMD, Server
from kit.wire import Wire

GRPC_PATH = "/inference.GRPCInferenceService/ModelInfer"
MIB = 1 << 20
TENSORS = """
max_batch_size: 64
input [{ name: "IN" data_type: TYPE_FP32 dims: [-1] }]
output [{ name: "OUT" data_type: TYPE_FP32 dims: [-1] }]
"""
PYTHON = 'backend: "python"\ninstance_group [{ kind: KIND_CPU }]' + TENSORS
ADD_ONE = """
import triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        arrays = (pb.get_input_tensor_by_name(r, "IN").as_numpy() for r in requests)
        return [pb.InferenceResponse([pb.Tensor("OUT", a + 1)]) for a in arrays]
"""
CALLER = """
import triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        calls = (
            pb.InferenceRequest(model_name="plain", inputs=r.inputs(), requested_output_names=["OUT"])
            for r in requests
        )
        return [pb.InferenceResponse(call.exec().output_tensors()) for call in calls]
"""
TOKENS_PER_STREAM = 50
STREAM_CONFIG = """
backend: "python"
instance_group [{ kind: KIND_CPU }]
model_transaction_policy { decoupled: true }
input [{ name: "IN" data_type: TYPE_INT32 dims: [1] }]
output [{ name: "OUT" data_type: TYPE_STRING dims: [1] }]
"""
STREAM = """
import numpy as np
import triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        for r in requests:
            sender = r.get_response_sender()
            for i in range(pb.get_input_tensor_by_name(r, "IN").as_numpy()[0]):
                token = np.array([f"token{i}".encode()], dtype=object)
                sender.send(pb.InferenceResponse([pb.Tensor("OUT", token)]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


@dataclass(frozen=True)
class Workload:
    wire: str  # json, binary, grpc or sse
    model: str
    floats: int
    clients: int


IMAGE = 3 * 224 * 224
WORKLOADS = {
    "json-1": Workload("json", "plain", 16, 1),
    "json-32": Workload("json", "plain", 16, 32),
    "json-batched": Workload("json", "batched", 16, 32),
    "json-wide": Workload("json", "plain", 4096, 8),
    "binary-image": Workload("binary", "plain", IMAGE, 4),
    "grpc-1": Workload("grpc", "plain", 16, 1),
    "grpc-32": Workload("grpc", "plain", 16, 32),
    "grpc-batched": Workload("grpc", "batched", 16, 32),
    "grpc-image": Workload("grpc", "plain", IMAGE, 4),
    "ensemble": Workload("binary", "chain", 384, 32),
    "bls": Workload("binary", "caller", 384, 8),
    "stream": Workload("sse", "stream", 0, 8),
}


def write_repository(path: Path) -> None:
    write_model(path, "plain", PYTHON, ADD_ONE)
    write_model(path, "batched", PYTHON + "dynamic_batching {}", ADD_ONE)
    write_model(path, "caller", PYTHON, CALLER)
    write_model(path, "stream", STREAM_CONFIG, STREAM)
    steps = ",".join(
        f'{{ model_name: "batched" model_version: -1 input_map {{ key: "IN" value: "{a}" }} '
        f'output_map {{ key: "OUT" value: "{b}" }} }}'
        for a, b in [("IN", "a"), ("a", "b"), ("b", "OUT")]
    )
    write_model(path, "chain", f'platform: "ensemble"{TENSORS}ensemble_scheduling {{ step [{steps}] }}')


def values(work: Workload) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1, work.floats), dtype=np.float32)


def check_answer(server: Server, work: Workload) -> None:
    if work.wire == "sse":
        url = f"{server.url}/v2/models/stream/generate_stream"
        assert requests.post(url, json={"IN": 7}, timeout=30).text.count('"token') == 7
        return
    api, address = (
        (tritonclient.grpc, server.grpc) if work.wire == "grpc" else (tritonclient.http, server.http)
    )
    options = {"binary_data": False} if work.wire == "json" else {}
    tensor = api.InferInput("IN", [1, work.floats], "FP32")
    tensor.set_data_from_numpy(values(work), **options)
    with api.InferenceServerClient(address) as client:
        result = client.infer(work.model, [tensor], outputs=[api.InferRequestedOutput("OUT", **options)])
    added = 3 if work.model == "chain" else 1
    np.testing.assert_allclose(result.as_numpy("OUT"), values(work) + added, atol=1e-5)


def http_request(work: Workload) -> tuple[str, dict[str, str], bytes]:
    """The path, the headers and the body."""
    if work.wire == "sse":
        return f"/v2/models/{work.model}/generate_stream", {}, json.dumps({"IN": TOKENS_PER_STREAM}).encode()
    path = f"/v2/models/{work.model}/infer"
    if work.wire == "binary":
        return path, *binary_body({"IN": values(work)})
    tensor = {"name": "IN", "datatype": "FP32", "shape": [1, work.floats], "data": values(work)[0].tolist()}
    return path, {}, json.dumps({"inputs": [tensor]}).encode()


def binary_body(feeds: dict[str, np.ndarray]) -> tuple[dict[str, str], bytes]:
    inputs = [
        {
            "name": name,
            "datatype": np_to_triton_dtype(array.dtype),
            "shape": array.shape,
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in feeds.items()
    ]
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([header, *(array.tobytes() for array in feeds.values())])
    return {"Inference-Header-Content-Length": str(len(header))}, body


def http_bytes(work: Workload) -> bytes:
    path, headers, body = http_request(work)
    lines = (f"{name}: {value}" for name, value in {**headers, "Content-Length": len(body)}.items())
    return Wire.head("POST", path, *lines) + body


def grpc_message(work: Workload) -> bytes:
    tensor = {"name": "IN", "datatype": "FP32", "shape": [1, work.floats]}
    raw = [values(work).tobytes()]
    request = service_pb2.ModelInferRequest(model_name=work.model, inputs=[tensor], raw_input_contents=raw)
    return struct.pack(">BI", 0, request.ByteSize()) + request.SerializeToString()


def wrk_command(
    url: str, headers: dict[str, str], body: bytes, clients: int, seconds: int, scratch: Path, lua: str = ""
) -> list[str]:
    (scratch / "body").write_bytes(body)
    lines = [
        'wrk.method = "POST"',
        f'wrk.body = io.open("{scratch / "body"}", "rb"):read("*a")',
        *(f'wrk.headers["{name}"] = "{value}"' for name, value in headers.items()),
        lua,
    ]
    (scratch / "load.lua").write_text("\n".join(lines))
    return ["wrk", "-t1", f"-c{clients}", f"-d{seconds}s", "-s", str(scratch / "load.lua"), url]


def load_command(server: Server, work: Workload, seconds: int, scratch: Path) -> list[str]:
    if work.wire != "grpc":
        path, headers, body = http_request(work)
        return wrk_command(server.url + path, headers, body, work.clients, seconds, scratch)
    return h2load_command(server, grpc_message(work), work.clients, seconds, scratch)


def h2load_command(server: Server, message: bytes, clients: int, seconds: int, scratch: Path) -> list[str]:
    (scratch / "body").write_bytes(message)
    options = ["-d", str(scratch / "body"), "-H", "content-type: application/grpc", "-H", "te: trailers"]
    return ["h2load", "-c1", f"-m{clients}", f"-D{seconds}", *options, f"http://{server.grpc}{GRPC_PATH}"]


def completed(command: list[str]) -> int:
    """Runs a load tool, and returns how many requests it had answered."""
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    count = int(re.findall(r"(\d+) (?:requests in|succeeded)", report)[0])
    assert count and "Non-2xx" not in report, report
    return count


def successes(server: Server, model: str) -> int:
    stats = requests.get(f"{server.url}/v2/models/{model}/stats", timeout=30).json()
    return stats["model_stats"][0]["inference_stats"]["success"]["count"]


def cpu_seconds(server: Server) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in server.processes())


def thread_seconds(server: Server) -> float:
    """The CPU time of the thread that serves the protocols, which is the first of Despina's process."""
    pid = server.process.pid
    return int(Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0]) / 1e9


def pss_mib(server: Server) -> float:
    return sum(process.memory_full_info().pss for process in server.processes()) / MIB


def measure(server: Server, work: Workload, seconds: int, scratch: Path) -> tuple[float, float]:
    """Returns requests a second and CPU microseconds a request."""
    command = load_command(server, work, seconds, scratch)
    served, cpu = successes(server, work.model), cpu_seconds(server)
    count = completed(command)
    cpu, served = cpu_seconds(server) - cpu, successes(server, work.model) - served
    assert served >= count - work.clients, (served, count)
    return count / seconds, cpu / count * 1e6


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """With an empty `models` in it."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "models").mkdir()
        yield Path(folder)


@contextlib.contextmanager
def both_servers(scratch: Path) -> Iterator[list[Server]]:
    """SERVER_CMD and REFERENCE_CMD, on the workloads' models."""
    write_repository(scratch / "models")
    with contextlib.ExitStack() as stack:
        commands = SERVER_CMD, os.environ["REFERENCE_CMD"]
        yield [stack.enter_context(Server(scratch / "models", command=c)).wait() for c in commands]
