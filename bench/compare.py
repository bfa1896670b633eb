"""Measures SERVER_CMD beside REFERENCE_CMD on the same models, in alternating rounds.

    npm run bench -- [--rounds 3] [--seconds 3] [workload ...]

Needs wrk and h2load (Debian: wrk, nghttp2-client). Each workload's answer is checked before it is
timed, and the load tool's count is checked against the server's own statistics. CPU time covers
the server's whole process tree. Ratios above 1 favour SERVER_CMD; the last line is their
geometric mean.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import statistics
import struct
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import requests
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2

from kit.repository import write_model
from kit.server import SERVER_CMD, Server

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


def load_command(server: Server, work: Workload, seconds: int, scratch: Path) -> list[str]:
    body, script = scratch / "body", scratch / "load.lua"
    tensor = {"name": "IN", "datatype": "FP32", "shape": [1, work.floats]}
    raw = values(work).tobytes()
    if work.wire == "grpc":
        request = service_pb2.ModelInferRequest(
            model_name=work.model, inputs=[tensor], raw_input_contents=[raw]
        )
        body.write_bytes(struct.pack(">BI", 0, request.ByteSize()) + request.SerializeToString())
        headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        url = f"http://{server.grpc}/inference.GRPCInferenceService/ModelInfer"
        return ["h2load", "-c1", f"-m{work.clients}", f"-D{seconds}", "-d", str(body), *headers, url]
    lua = f'wrk.method = "POST"\nwrk.body = io.open("{body}", "rb"):read("*a")\n'
    if work.wire == "binary":
        tensor["parameters"] = {"binary_data_size": len(raw)}
        header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
        body.write_bytes(header.encode() + raw)
        lua += f'wrk.headers["Inference-Header-Content-Length"] = "{len(header)}"\n'
    elif work.wire == "json":
        body.write_text(json.dumps({"inputs": [{**tensor, "data": values(work)[0].tolist()}]}))
    else:
        body.write_text(json.dumps({"IN": TOKENS_PER_STREAM}))
    script.write_text(lua)
    route = "generate_stream" if work.wire == "sse" else "infer"
    url = f"{server.url}/v2/models/{work.model}/{route}"
    return ["wrk", "-t1", f"-c{work.clients}", f"-d{seconds}s", "-s", str(script), url]


def successes(server: Server, model: str) -> int:
    stats = requests.get(f"{server.url}/v2/models/{model}/stats", timeout=30).json()
    return stats["model_stats"][0]["inference_stats"]["success"]["count"]


def cpu_seconds(server: Server) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in server.processes())


def measure(server: Server, work: Workload, seconds: int, scratch: Path) -> tuple[float, float]:
    """Returns requests a second and CPU microseconds a request."""
    command = load_command(server, work, seconds, scratch)
    served, cpu = successes(server, work.model), cpu_seconds(server)
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    cpu, served = cpu_seconds(server) - cpu, successes(server, work.model) - served
    count = int(re.search(r"(\d+) (?:requests in|succeeded)", report)[1])
    assert count and "Non-2xx" not in report and served >= count - work.clients, (served, report)
    return count / seconds, cpu / count * 1e6


def compare(workloads: dict[str, Workload], rounds: int, seconds: int) -> dict[str, float]:
    """Prints a row a workload and returns the throughput ratios."""
    ratios = {}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_repository(scratch / "models")
        commands = SERVER_CMD, os.environ["REFERENCE_CMD"]
        servers = [stack.enter_context(Server(scratch / "models", command=c)).wait() for c in commands]
        print(f"{'workload':14}{'req/s':>9}{'ref':>9}{'ratio':>7}{'CPU us':>9}{'ref':>9}{'ratio':>7}")
        for name, work in workloads.items():
            for server in servers:
                check_answer(server, work)
                measure(server, work, seconds, scratch)  # Warm-up.
            runs = [[measure(s, work, seconds, scratch) for s in servers] for _ in range(rounds)]
            (rate, cpu), (ref_rate, ref_cpu) = np.median(runs, axis=0)
            ratios[name] = rate / ref_rate
            print(
                f"{name:14}{rate:9.0f}{ref_rate:9.0f}{ratios[name]:7.2f}"
                f"{cpu:9.0f}{ref_cpu:9.0f}{ref_cpu / cpu:7.2f}",
                flush=True,
            )
        memory = [sum(p.memory_full_info().pss for p in s.processes()) >> 20 for s in servers]
        print(f"memory after load (PSS, MiB): {memory[0]}, ref {memory[1]}")
    return ratios


def summary(ratios: dict[str, float]) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}, worst {worst} {ratios[worst]:.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in WORKLOADS]:
        parser.error(f"no workload is named {', '.join(unknown)}. Choose from {', '.join(WORKLOADS)}")
    if not (shutil.which("wrk") and shutil.which("h2load")):
        parser.error("wrk and h2load must be on PATH. On Debian and Ubuntu: apt install wrk nghttp2-client")
    chosen = {name: WORKLOADS[name] for name in args.names or WORKLOADS}
    print(summary(compare(chosen, args.rounds, args.seconds)))
