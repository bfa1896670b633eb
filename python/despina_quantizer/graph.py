"""Looks at a graph, and readies it for ONNX Runtime's quantizers."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterable

import onnx
import onnxruntime
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

DENSE = ("MatMul", "Gemm", "LSTM", "Attention")
_QUANTIZED = {
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul"),
    *("MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv", "QAttention", "MatMulNBits"),
}
_NORMALIZATION_STARTS = ("LayerNormalization", "ReduceMean")
# Before this, every weight had to be an input too.
_WEIGHTS_ALONE_FROM_IR_VERSION = 4


def is_quantized(graph: GraphProto) -> bool:
    return any(node.op_type in _QUANTIZED for node in graph.node)


def opset_of(model: ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)


def fix_weights(model: ModelProto, served: Collection[str]) -> None:
    """Some exporters list every weight as an input, which keeps it from being folded or quantized."""
    fixed = {weight.name for weight in model.graph.initializer} - set(served)
    inputs = [port for port in model.graph.input if port.name not in fixed]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, _WEIGHTS_ALONE_FROM_IR_VERSION)


def saved(model: ModelProto) -> str:
    """The path of a temporary file, which takes the model's weights. The caller of this process removes TMPDIR."""
    path = os.path.join(tempfile.mkdtemp(), "model.onnx")
    onnx.save(model, path, save_as_external_data=True)
    return path


def folded(model: ModelProto) -> ModelProto:
    """With its constants and batch normalizations folded into the weights. It keeps to its own operators."""
    before = saved(model)
    after = os.path.join(os.path.dirname(before), "after.onnx")
    domains = {"", *(each.domain for each in model.opset_import)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = after
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "after.data")
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(before, options, providers=["CPUExecutionProvider"])
    result = onnx.load(after)
    # It lists all that this ONNX Runtime knows, which the server's may not.
    domains |= {node.domain for node in result.graph.node}
    imports = [each for each in result.opset_import if each.domain in domains]
    del result.opset_import[:]
    result.opset_import.extend(imports)
    # The quantizers choose nodes by name, and a name may be missing.
    for number, node in enumerate(result.graph.node):
        node.name = f"{node.name or node.op_type}_{number}"
    return result


def layers(graph: GraphProto, operators: Collection[str]) -> list[NodeProto]:
    """The nodes of these kinds whose weights are FP32."""
    weights = {each.name for each in graph.initializer if each.data_type == TensorProto.FLOAT}
    return [node for node in graph.node if node.op_type in operators and node.input[1] in weights]


def between(graph: GraphProto, ends: Iterable[NodeProto]) -> list[NodeProto]:
    """The `ends`, and the nodes that lie on a path from one of them to another."""
    names = {node.name for node in ends}
    made: set[str] = set()
    needed: set[str] = set()
    for node in graph.node:
        if node.name in names or made.intersection(node.input):
            made.update(filter(None, node.output))
    for node in reversed(graph.node):
        if node.name in names or needed.intersection(node.output):
            needed.update(node.input)
    inner = made & needed
    return [node for node in graph.node if node.name in names or inner.intersection(node.output)]


def keep_residuals_apart(graph: GraphProto) -> None:
    """
    On loading an int8 transformer, ONNX Runtime would fuse each residual Add and its normalization into a
    SkipLayerNormalization, which on a CPU takes several times as long as the two. It leaves a Sum alone.
    """
    weights = {each.name for each in graph.initializer}
    normalized = {node.input[0] for node in graph.node if node.op_type in _NORMALIZATION_STARTS}
    # A Sum takes only floats.
    floats = {node.output[0] for node in layers(graph, DENSE)}
    for node in graph.node:
        if node.op_type == "Add" and floats.intersection(node.input):
            floats.add(node.output[0])
            if node.output[0] in normalized and weights.isdisjoint(node.input):
                node.op_type = "Sum"
