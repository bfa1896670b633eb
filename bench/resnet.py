"""ResNet-18 with its trained weights, as an ONNX graph, and made-up pictures for it."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from kit.graphs import graph

SIDE = 224


def trained_weights() -> dict[str, np.ndarray]:
    data = Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[slice(*(start + at for at in entry["data_offsets"]))], "<f4").reshape(
            entry["shape"]
        )
        for name, entry in json.loads(data[8:start]).items()
        if entry.get("dtype") == "F32"
    }


def resnet18() -> onnx.ModelProto:
    weights = trained_weights()
    nodes: list[tuple] = []

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append((operator, list(inputs), f"t{len(nodes)}", attributes))
        return nodes[-1][2]

    def convolve(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        return add(
            "BatchNormalization",
            x,
            *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")),
        )

    x = add("Relu", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        y = add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2")
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = add("Relu", add("Add", y, shortcut))
    x = add("Flatten", add("GlobalAveragePool", x))
    nodes.append(("Gemm", [x, "fc.weight", "fc.bias"], "scores", {"transB": 1}))
    return graph(
        nodes, {"image": ("FLOAT", ["n", 3, SIDE, SIDE])}, {"scores": ("FLOAT", ["n", 1000])}, **weights
    )


def pictures(count: int) -> list[np.ndarray]:
    """Patches of colour with some grain, already normalized."""
    random = np.random.default_rng(0)
    patches = random.standard_normal((count, 1, 3, 7, 7), np.float32).repeat(32, 3).repeat(32, 4)
    return list(patches + random.standard_normal(patches.shape, np.float32) / 5)
