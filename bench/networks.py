"""ONNX models of three kinds, their inputs, and the load tools' commands for them."""

from __future__ import annotations

import shutil
import struct
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from kit.graphs import graph, write_onnx
from kit.repository import write_model
from kit.server import Server
from workloads import binary_body, completed, cpu_seconds, h2load_command, wrk_command

RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.integers(1000, 20000, (1, 24))
FEEDS: dict[str, dict[str, np.ndarray]] = {
    "tabular": {"IN": RANDOM.standard_normal((1, 64), np.float32)},
    "image": {"IN": RANDOM.standard_normal((1, 3, 224, 224), np.float32)},
    "text": {
        "input_ids": TOKENS,
        "attention_mask": np.ones_like(TOKENS),
        "token_type_ids": np.zeros_like(TOKENS),
    },
}
# A convolution halves the image, and gives that many channels. A Gemm is a dense layer of that width.
LAYERS = {
    "tabular": [("Gemm", 128), ("Gemm", 10)],
    "image": [("Conv", 32), ("Conv", 64), ("Conv", 128), ("Conv", 256), ("Gemm", 1000)],
}


def add_model(repository: Path, name: str, kind: str, config: str = "") -> None:
    """The text model is MiniLM, and the others have random weights."""
    config = f'backend: "onnxruntime"\nmax_batch_size: 16\n{config}'
    if kind == "text":
        minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        shutil.copyfile(minilm, write_model(repository, name, config) / "model.onnx")
        return
    shape = FEEDS[kind]["IN"].shape[1:]
    nodes: list[tuple] = []
    weights = {}
    last, width, is_flat = "IN", shape[0], len(shape) == 1
    for number, (operator, size) in enumerate(LAYERS[kind], 1):
        if operator == "Gemm" and not is_flat:
            nodes += [("GlobalAveragePool", [last], "pooled"), ("Flatten", ["pooled"], "flat")]
            last, is_flat = "flat", True
        weights[f"w{number}"] = (
            RANDOM.standard_normal((width, size) if is_flat else (size, width, 3, 3), np.float32) / 16
        )
        nodes.append((operator, [last, f"w{number}"], f"sum{number}", {} if is_flat else {"strides": [2, 2]}))
        last, width = "OUT" if number == len(LAYERS[kind]) else f"layer{number}", size
        nodes.append(("Relu", [f"sum{number}"], last))
    model = graph(nodes, {"IN": ("FLOAT", ["n", *shape])}, {"OUT": ("FLOAT", ["n", width])}, **weights)
    write_onnx(repository, name, model, config)


def load_command(
    server: Server, name: str, kind: str, wire: str, clients: int, seconds: int, lua: str = ""
) -> list[str]:
    feed, scratch = FEEDS[kind], server.repository.parent
    if wire == "http":
        url = f"{server.url}/v2/models/{name}/infer"
        return wrk_command(url, *binary_body(feed), clients, seconds, scratch, lua)
    inputs = [{"name": k, "datatype": np_to_triton_dtype(v.dtype), "shape": v.shape} for k, v in feed.items()]
    raw = [array.tobytes() for array in feed.values()]
    request = service_pb2.ModelInferRequest(model_name=name, inputs=inputs, raw_input_contents=raw)
    message = struct.pack(">BI", 0, request.ByteSize()) + request.SerializeToString()
    return h2load_command(server, message, clients, seconds, scratch)


def rate_and_cost(server: Server, command: list[str], seconds: int) -> tuple[float, float]:
    """Requests a second, and CPU microseconds a request."""
    cpu = cpu_seconds(server)
    count = completed(command)
    return count / seconds, (cpu_seconds(server) - cpu) / count * 1e6
