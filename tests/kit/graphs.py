"""Builds ONNX models, and checks answers against Python's onnxruntime."""

import numpy as np
import onnx
import tritonclient.grpc as grpcclient

from kit.repository import sequences, write_model
from kit.rpc import grpc_input
from kit.waiting import PATIENCE


def graph(nodes, inputs, outputs, **weights):
    """A model from (operator, inputs, output[, attributes]) nodes and {name: (type, shape)} ports."""

    def ports(described):
        return [
            onnx.helper.make_tensor_value_info(name, getattr(onnx.TensorProto, kind), shape)
            for name, (kind, shape) in described.items()
        ]

    made = onnx.helper.make_graph(
        [onnx.helper.make_node(op, given, [result], **dict(*extra)) for op, given, result, *extra in nodes],
        "graph",
        ports(inputs),
        ports(outputs),
        [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = onnx.helper.make_model(made, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.checker.check_model(model, full_check=True)
    return model


def write_onnx(repository, name, model, config=None, file="model.onnx", version=1, **options):
    path = write_model(repository, name, config, version=version) / file
    path.parent.mkdir(exist_ok=True)
    onnx.save(onnx.load_from_string(model.SerializeToString()), path, **options)


def assert_like_onnxruntime(server, name, model, **feeds):
    """Asserts that the served model `name` answers as onnxruntime does for `model`."""
    import onnxruntime  # The packed GPU tests have no room for it.

    runtime = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    inputs = [grpc_input(key, array) for key, array in feeds.items()]
    with grpcclient.InferenceServerClient(server.grpc) as client:
        result = client.infer(name, inputs, client_timeout=PATIENCE)
    for port, expected in zip(runtime.get_outputs(), runtime.run(None, feeds), strict=True):
        found = result.as_numpy(port.name)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), f"{found!r} for {expected!r}"
        if expected.dtype == object:
            assert [item.decode() for item in found.flat] == list(expected.flat), (
                f"{found!r} for {expected!r}"
            )
        elif expected.dtype == np.float32:
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(found, expected)


def accumulator(repository):
    column = ("INT32", ["n", 1])
    nodes = [
        ("Mul", ["BEFORE", "KEEP"], "KEPT"),
        ("Add", ["KEPT", "X"], "AFTER"),
        ("Identity", ["AFTER"], "Y"),
    ]
    model = graph(
        nodes, dict.fromkeys(["X", "BEFORE", "KEEP"], column), dict.fromkeys(["Y", "AFTER"], column)
    )
    batching = sequences(
        'control_input { name: "KEEP" control { kind: CONTROL_SEQUENCE_START int32_false_true: [1, 0] } }',
        'state { input_name: "BEFORE" output_name: "AFTER" data_type: TYPE_INT32 dims: 1 }',
    )
    write_onnx(repository, "accumulator", model, f"max_batch_size: 2 {batching}")
