"""Quantizes a convolutional network statically, and any other dynamically."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

from despina_quantizer.graph import (
    DENSE,
    between,
    fix_weights,
    folded,
    is_quantized,
    keep_residuals_apart,
    layers,
    opset_of,
    saved,
)

# Those that ONNX Runtime runs in int8, so that a tensor need not go back to FP32 between two convolutions.
_BETWEEN_LAYERS = (
    *("Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Concat", "Split", "Resize"),
    *("MaxPool", "AveragePool", "GlobalAveragePool"),
)
_DYNAMIC_FROM_OPSET = 11
# For a scale in each channel.
_STATIC_FROM_OPSET = 13
# Protobuf holds 2 GiB.
_MAX_INLINE_BYTES = 1800 * 1024 * 1024


@dataclass(frozen=True)
class Request:
    source: str
    # Weights that do not fit in it go in this path with ".data" added.
    target: str
    # The names that the configuration gives the graph.
    inputs: list[str]
    # By input, the `path` of its bytes and its `shape`.
    calibration: list[dict[str, dict[str, Any]]]


class Refusal(Exception):
    pass


def quantize(request: Request) -> str:
    model = onnx.load(request.source)
    if is_quantized(model.graph):
        raise Refusal("the model is quantized already")
    fix_weights(model, request.inputs)
    model = folded(model)
    convolutions, dense = layers(model.graph, ["Conv"]), layers(model.graph, DENSE)
    if not convolutions and not dense:
        raise Refusal(f"the model's main graph has no Conv, {', '.join(DENSE)} with FP32 weights")
    replaceable = {weight.name for weight in model.graph.initializer}.intersection(request.inputs)
    if sent := replaceable.intersection(name for node in convolutions + dense for name in node.input):
        raise Refusal(f"a request may replace the weights '{min(sent)}', which int8 cannot allow")
    is_large = sum(len(weight.raw_data) for weight in model.graph.initializer) > _MAX_INLINE_BYTES
    options = {"per_channel": True, "weight_type": QuantType.QInt8, "use_external_data_format": is_large}
    is_dynamic = len(dense) > len(convolutions)
    if is_dynamic:
        _dynamically(_at_least(model, _DYNAMIC_FROM_OPSET), request, options)
    else:
        _statically(_at_least(model, _STATIC_FROM_OPSET), request, options)
    if is_large:
        # ONNX writes it for its owner alone, and the server may be another user.
        shutil.copymode(request.target, f"{request.target}.data")
    return "dynamic" if is_dynamic else "static"


def _at_least(model: ModelProto, opset: int) -> ModelProto:
    if opset_of(model) >= opset:
        return model
    try:
        return onnx.version_converter.convert_version(model, opset)
    except Exception as raised:  # Its kinds come from C++.
        raise Refusal(
            f"int8 needs opset {opset}, and the model's {opset_of(model)} cannot be converted. Export it "
            f"again with a later one. ONNX says: {raised}"
        ) from None


def _dynamically(model: ModelProto, request: Request, options: dict[str, Any]) -> None:
    """A transformer's activations have outliers that no fixed range suits."""
    keep_residuals_apart(model.graph)
    quantize_dynamic(
        saved(model),
        request.target,
        op_types_to_quantize=list(DENSE),
        # ONNX infers no types behind ONNX Runtime's own operators.
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        **options,
    )


def _statically(model: ModelProto, request: Request, options: dict[str, Any]) -> None:
    """What precedes the first layer or follows the last stays FP32: there, one tensor may hold boxes and scores."""
    weighted = layers(model.graph, ["Conv", "Gemm", "MatMul"])
    chosen: list[NodeProto] = [
        node for node in between(model.graph, weighted) if node.op_type in _BETWEEN_LAYERS
    ]
    quantize_static(
        saved(model),
        request.target,
        _Reader(_feeds(model.graph, request)),
        nodes_to_quantize=[node.name for node in weighted + chosen],
        op_types_to_quantize=sorted({node.op_type for node in weighted + chosen}),
        activation_type=QuantType.QUInt8,
        # 256 levels would make ties among a classifier's scores.
        extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
        **options,
    )


def _feeds(graph: GraphProto, request: Request) -> Iterator[dict[str, Any]]:
    types = {port.name: port.type.tensor_type for port in graph.input}
    needed = types.keys() - {weight.name for weight in graph.initializer}
    is_empty = True
    for sample in request.calibration:
        if missing := needed - sample.keys():
            raise Refusal(f"int8 is calibrated on requests' numbers, and they have none for '{min(missing)}'")
        feed = {}
        for name, tensor in sample.items():
            array = np.fromfile(tensor["path"], onnx.helper.tensor_dtype_to_np_dtype(types[name].elem_type))
            is_scalar = types[name].HasField("shape") and not types[name].shape.dim
            feed[name] = array.reshape([] if is_scalar else tensor["shape"])
        # One such value would leave every range infinite.
        if all(np.isfinite(array).all() for array in feed.values()):
            is_empty = False
            yield feed
    if is_empty:
        raise Refusal("int8 is calibrated on requests, and there is none whose values are all finite")


@dataclass(frozen=True)
class _Reader:
    """What `quantize_static` takes for a CalibrationDataReader."""

    feeds: Iterator[dict[str, Any]]

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)
