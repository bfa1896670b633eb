"""The openvino backend, beside OpenVINO itself and ONNX Runtime."""

import importlib
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from kit.calls import Call, message
from kit.command import finish, serving, start
from kit.flags import EXPLICIT
from kit.repository import parameters, port, write_model
from kit.rest import assert_error, config_of, control, infer, load, outputs, statistics, tensor, unload
from kit.server import Server
from kit.waiting import PATIENCE, eventually

sys.modules["openvino_telemetry"] = None
ov = importlib.import_module("openvino")

OPENVINO = 'backend: "openvino"\n'
# A batch leaves only when it is full.
BATCHED = "max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 60000000 }"
TENSORS = port("input", "x", data_type="FP32", dims="4") + port("output", "y", data_type="FP32", dims="2")
ROWS = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)


def trained_onnx(rows):
    """A softmax regression, by gradient descent, that tells whether the first column exceeds the second."""
    labels = np.eye(2, dtype=np.float32)[(ROWS[:, 0] > ROWS[:, 1]).astype(int)]
    weights = np.zeros((4, 2), np.float32)
    for _ in range(100):
        scores = np.exp(ROWS @ weights)
        weights -= ROWS.T @ (scores / scores.sum(1, keepdims=True) - labels) / len(ROWS)
    assert ((ROWS @ weights).argmax(1) == labels.argmax(1)).mean() > 0.9
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["scores"]), helper.make_node("Softmax", ["scores"], ["y"])],
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [rows, 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [rows, 2])],
        [numpy_helper.from_array(weights, "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder for each kind of version folder."""
    root = tmp_path_factory.mktemp("files")
    for name in ("onnx", "fixed", "marked", "words", "total", "found", "twice"):
        (root / name).mkdir()
    onnx.save(trained_onnx("rows"), root / "onnx/model.onnx", save_as_external_data=True, size_threshold=0)
    model = ov.Core().read_model(trained_onnx(1).SerializeToString())
    ov.save_model(model, root / "fixed/model.xml", compress_to_fp16=False)
    for each in (*model.inputs, *model.outputs):
        ov.layout_helpers.set_layout(each, ov.Layout("NC"))
    ov.save_model(model, root / "marked/model.xml", compress_to_fp16=False)
    words = ov.opset13.parameter([-1], ov.Type.string, name="words")
    ov.save_model(ov.Model([words], [words]), root / "words/model.xml")
    ops, numbers = ov.opset13, ov.opset13.parameter([1], ov.Type.i64, name="x")
    variable = ov.op.util.VariableInfo()
    variable.data_shape, variable.data_type, variable.variable_id = ov.PartialShape([1]), ov.Type.f32, "total"
    variable = ov.op.util.Variable(variable)
    total = ops.add(
        ops.read_value(ops.constant(np.zeros(1, np.float32)), variable), ops.convert(numbers, "f32")
    )
    ov.save_model(
        ov.Model([ops.result(total)], [ops.assign(total, variable)], [numbers]), root / "total/model.xml"
    )
    number = ops.parameter([1], ov.Type.i64, name="x")
    ov.save_model(ov.Model([ops.add(number, number)], [number]), root / "twice/model.xml")
    row = ops.parameter([-1, 2], ov.Type.i32, name="x")
    ov.save_model(ov.Model([ops.transpose(ops.non_zero(row), [1, 0])], [row]), root / "found/model.xml")
    return root


def by_openvino(files, precision="f32"):
    options = {"INFERENCE_PRECISION_HINT": precision}
    return ov.Core().compile_model(files / "onnx/model.onnx", "CPU", options)(ROWS[:3])["y"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("openvino") / "models"
    repository.mkdir()
    with Server(repository, EXPLICIT, "--backend-config=openvino,default-max-batch-size=6") as server:
        yield server.wait()


@pytest.fixture
def write(server, files):
    """Writes the model `m`, which is gone when the test ends."""
    yield lambda kind, config: shutil.copytree(
        files / kind, write_model(server.repository, "m", config), dirs_exist_ok=True
    )
    unload(server, "m")
    shutil.rmtree(server.repository / "m")


@pytest.fixture
def send(stub):
    return lambda inputs: Call(stub.ModelInfer.future(message("m", inputs), timeout=PATIENCE))


def test_a_file_made_for_one_row_runs_a_batch_of_requests_at_once(server, write, send, files):
    write(
        "fixed", OPENVINO + BATCHED + TENSORS + parameters(NUM_STREAMS="auto", PERFORMANCE_HINT="throughput")
    )
    load(server, "m")
    calls = [send({"x": part}) for part in np.split(ROWS[:3], [1])]
    found = np.concatenate([call.reply()["y"] for call in calls])
    np.testing.assert_allclose(found, by_openvino(files), atol=1e-6)
    eventually(lambda: statistics(server, "m")["execution_count"], 1)


@pytest.mark.parametrize(
    ("kind", "config", "limit", "dims", "rows"),
    [
        ("fixed", None, 0, [1, 4], 1),
        ("marked", None, 6, [4], 3),
        ("onnx", OPENVINO, 0, [-1, 4], 3),
        ("fixed", "max_batch_size: 5 " + parameters(ENABLE_BATCH_PADDING="YES"), 5, [4], 3),
        (
            "fixed",
            port("input", "x", data_type="FP32", dims="-1, 4")
            + port("output", "y", data_type="FP64", dims="-1, 2")
            + parameters(RESHAPE_IO_LAYERS="yes", INFERENCE_NUM_THREADS=1, COMPILATION_NUM_THREADS=1),
            0,
            [-1, 4],
            3,
        ),
    ],
    ids=["no layout", "batch in the layout", "onnx with external data", "padded", "reshaped and converted"],
)
def test_the_file_completes_the_configuration(server, write, send, files, kind, config, limit, dims, rows):
    write(kind, config)
    load(server, "m")
    served = config_of(server, "m")
    assert (served["backend"], served["max_batch_size"], served["input"][0]["dims"]) == (
        "openvino",
        limit,
        dims,
    )
    session = onnxruntime.InferenceSession(files / "onnx/model.onnx")
    expected = session.run(None, {"x": ROWS[:rows]})[0]
    np.testing.assert_allclose(send({"x": ROWS[:rows]}).reply()["y"], expected, atol=1e-5)


@pytest.mark.parametrize("given", [{"INFERENCE_PRECISION_HINT": "bf16"}, {"HINT_BF16": "YES"}], ids=str)
def test_the_precision_hint_reaches_openvino(server, write, send, files, given):
    write("onnx", OPENVINO + parameters(**given))
    load(server, "m")
    np.testing.assert_allclose(send({"x": ROWS[:3]}).reply()["y"], by_openvino(files, "bf16"), atol=1e-6)


def test_strings_pass_and_a_request_that_does_not_fit_fails_alone(server, write, send):
    write("words", None)
    load(server, "m")
    words = ["größer als 海".encode(), b"", b"bad \xff"]
    assert send({"words": np.array(words, object)}).reply()["words"] == words

    write(
        "onnx", f'{OPENVINO} default_model_filename: "model.onnx"' + port("input", "x", "", "FP32", "-1, -1")
    )
    load(server, "m")
    assert send({"x": ROWS[:1, :3]}).reply().failed("INTERNAL", "OpenVINO execute failure")
    assert len(send({"x": ROWS[:2]}).reply()["y"]) == 2


def test_no_request_sees_the_state_of_another(server, write, send):
    write("total", None)
    load(server, "m")
    (name,) = (output["name"] for output in config_of(server, "m")["output"])
    assert [send({"x": np.array([2**33], np.int64)}).reply()[name] for _ in range(2)] == [[2**33], [2**33]]


def test_an_integer_that_would_lose_its_upper_bits_is_refused(server, write, send):
    write("twice", None)
    load(server, "m")
    assert send({"x": np.array([-5], np.int64)}).reply().code == "OK"
    assert send({"x": np.array([2**33 + 5], np.int64)}).reply().failed("INTERNAL", "beyond INT32")


def test_padding_does_not_cut_an_output_whose_rows_are_not_the_batch(server, write, send):
    write("found", "max_batch_size: 2 " + parameters(ENABLE_BATCH_PADDING="YES"))
    load(server, "m")
    assert send({"x": np.ones((1, 2), np.int32)}).reply().failed("INTERNAL", "padded to 2 rows")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (port("input", "z"), "unexpected inference input 'z', allowed inputs are: x"),
        (TENSORS, "the model expects the shape [1, 4], but the model configuration specifies [4]"),
        (parameters(INFERENCE_PRECISION_HINT="half"), "must be one of F32"),
        (parameters(TARGET_DEVICE="abacus"), "This machine has: CPU"),
    ],
    ids=["name", "shape", "precision", "device"],
)
def test_a_load_that_fails_says_why(server, write, config, words):
    write("fixed", config)
    assert_error(control(server, "load", "m"), 400, words)


def test_check_and_the_load_agree_on_missing_weights(server, write):
    folder = write("fixed", None)
    finish(start("check", server.repository))
    (folder / "model.bin").unlink()
    assert "model.bin', which has the model's weights" in finish(start("check", server.repository), 1)
    assert_error(control(server, "load", "m"), 400, "model.bin beside it")


def test_serve_takes_a_lone_file_and_telemetry_is_never_imported(files, tmp_path):
    imported = tmp_path / "imported"
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(imported)!r}, 'w')")
    with serving(files / "marked/model.xml", tmp_path, env={"PYTHONPATH": str(tmp_path)}) as server:
        answer = infer(server.wait(), "model", tensor("x", "FP32", ROWS[:3].tolist()))
    np.testing.assert_allclose(outputs(answer)["y"], by_openvino(files).ravel(), atol=1e-6)
    assert not imported.exists()
