"""The engines and precisions that `despina tune` tries: each serves the same tensors, with nearly the same values."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from tritonclient.utils import np_to_triton_dtype

from kit.flags import EXPLICIT
from kit.graphs import graph, write_onnx
from kit.repository import parameters, port
from kit.rest import config_of, get, infer, load, ok, outputs, tensor, unload
from kit.server import is_alive, running
from kit.waiting import PATIENCE, until

INT8 = "onnxruntime-int8"
ALL = [INT8, "openvino-int8", "openvino-bf16", "openvino-fp32"]
CPU_NEEDS = {"openvino-int8": r"avx(512)?_vnni", "openvino-bf16": r"(avx512|amx)_bf16"}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def encoder():
    """A block of a transformer. Its columns differ so in size that one scale for all would lose the small ones."""
    nodes = [
        ("MatMul", ["x", "up"], "wide"),
        ("MatMul", ["wide", "down"], "narrow"),
        ("Add", ["narrow", "x"], "residual"),
        ("LayerNormalization", ["residual", "scale"], "normalized"),
        ("MatMul", ["normalized", "last"], "uneven"),
        ("Div", ["uneven", "sizes"], "y"),
    ]
    sizes = np.logspace(-2, 2, 16, dtype=np.float32)
    rows = ("FLOAT", ["n", "length", 16])
    weights = {"up": normal(16, 32), "down": normal(32, 16), "last": normal(16, 16) * sizes}
    return graph(nodes, {"x": rows}, {"y": rows}, scale=np.ones(16, np.float32), sizes=sizes, **weights)


def classifier():
    nodes = [
        ("Conv", ["x", "first"], "a"),
        ("Relu", ["a"], "b"),
        ("Conv", ["b", "second"], "c"),
        ("GlobalAveragePool", ["c"], "d"),
        ("Flatten", ["d"], "e"),
        ("Gemm", ["e", "last"], "scores"),
        ("Concat", ["scores", "far"], "y", {"axis": 1}),
    ]
    # A column of another magnitude, as a detector's boxes are beside its scores.
    nodes[-1:-1] = [("ReduceMax", ["scores"], "top", {"axes": [1]}), ("Add", ["top", "offset"], "far")]
    weights = {"first": normal(8, 3, 3, 3), "second": normal(16, 8, 3, 3), "last": normal(16, 10)}
    offset = np.array([1e6], np.float32)
    return graph(
        nodes, {"x": ("FLOAT", ["n", 3, 8, 8])}, {"y": ("FLOAT", ["n", 11])}, offset=offset, **weights
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [], EXPLICIT) as server:
        yield server


def start(server, name, engines, samples, env=None, **changes):
    load(server, name)
    calibration = [
        [{"name": "x", "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape, "data": x.tobytes().hex()}]
        for x in samples
    ]
    request = server.repository.parent / f"{name}.json"
    config = config_of(server, name) | changes
    given = {"directory": str(server.repository / name), "config": config, "engines": engines}
    request.write_text(json.dumps(given | {"calibration": calibration}))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with request.open() as stdin:
        return subprocess.Popen(
            ["node", Path(__file__).with_name("make-variants.mjs")],
            env=os.environ | {"PATH": path} | (env or {}),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )


def variants(*arguments, **options):
    process = start(*arguments, **options)
    output, errors = process.communicate(timeout=4 * PATIENCE)
    assert (process.returncode, errors) == (0, "")
    return json.loads(output)


def face_and_answer(server, name, x):
    metadata = ok(get(server, f"/v2/models/{name}"))
    answer = outputs(infer(server, name, tensor("x", "FP32", x.tolist())))["y"]
    return (metadata["inputs"], metadata["outputs"]), np.array(answer)


def assert_close(server, name, made, x, values=slice(None)):
    """Within 5% of the original's answer, unless this CPU cannot run the engine."""
    face, expected = face_and_answer(server, name, x)
    for engine, variant in made.items():
        if not re.search(CPU_NEEDS.get(engine, ""), Path("/proc/cpuinfo").read_text()):
            assert "this CPU has" in variant["reason"]
            continue
        assert "config" in variant, variant
        load(server, name, {"config": json.dumps(variant["config"])})
        assert config_of(server, name)["backend"] == engine.split("-")[0]
        new_face, answer = face_and_answer(server, name, x)
        error = np.linalg.norm((answer - expected)[values]) / np.linalg.norm(expected[values])
        assert new_face == face and error < 0.05, engine
        assert error > 1e-4 or engine == "openvino-fp32", f"{engine} has not lowered the precision"
    unload(server, name)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_a_transformer_is_quantized_dynamically_beside_the_users_files(server):
    config = parameters(intra_op_thread_count=2, **{"session.use_env_allocators": 0})
    write_onnx(server.repository, "encoder", encoder(), config)
    folder = server.repository / "encoder/1"
    (folder / "model.tuned-int8.onnx").write_text("the user's")
    made = variants(server, "encoder", ALL, [])
    assert re.search("convolutional|VNNI", made.pop("openvino-int8")["reason"])
    assert (folder / "model.tuned-int8.onnx").read_text() == "the user's"
    found = operators(folder / made[INT8]["config"]["default_model_filename"])
    assert (found.count("MatMulInteger"), found.count("Sum"), found.count("MatMul")) == (3, 1, 0)
    has_vnni = re.search(CPU_NEEDS["openvino-int8"], Path("/proc/cpuinfo").read_text())
    unsigned = made[INT8]["config"]["parameters"].get("session.x64quantprecision")
    assert unsigned == (None if has_vnni else {"string_value": "1"})
    assert ("without VNNI" in made[INT8]["notes"][-1]) == bool(has_vnni)
    assert made["openvino-fp32"]["config"]["parameters"] == {
        "INFERENCE_PRECISION_HINT": {"string_value": "FP32"},
        "INFERENCE_NUM_THREADS": {"string_value": "2"},
    }
    assert "pip install openvino" in made["openvino-fp32"]["notes"][0]
    assert_close(server, "encoder", made, normal(2, 5, 16))


def test_an_old_convolutional_network_with_linked_weights_is_calibrated(server, tmp_path):
    model = classifier()
    model.opset_import[0].version = 10
    next(node for node in model.graph.node if node.op_type == "Gemm").input.append("offset0")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(10, np.float32), "offset0"))
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims)
        for each in model.graph.initializer
    )
    flat = port("input", "x", "reshape { shape: [3, 8, 8] }", "FP32", "192")
    config = f"max_batch_size: 4 {flat} {port('output', 'y', '', 'FP32', '11')}"
    options = {"save_as_external_data": True, "location": "weights"}
    write_onnx(server.repository, "old", model, config, "model.onnx/model.onnx", **options)
    weights = server.repository / "old/1/model.onnx/weights"
    weights.symlink_to(weights.rename(tmp_path / "blob"))
    samples = [np.full((1, 192), np.inf, np.float32), *(normal(4, 192, seed=seed) for seed in range(1, 9))]
    made = variants(server, "old", ALL, samples)
    assert "QuantizeLinear" in operators(server.repository / "old/1/model.tuned-int8.onnx")
    assert_close(server, "old", made, normal(1, 192), slice(10))


def test_int8_says_why_it_cannot(server):
    row = ("FLOAT", ["n", 4])
    ports = {"x": row}, {"y": row}
    scale = np.array(0.1, np.float32)
    rounding = [("QuantizeLinear", ["x", "scale"], "q"), ("DequantizeLinear", ["q", "scale"], "y")]
    for name, model, reason in (
        ("rounded", graph(rounding, *ports, scale=scale), "quantized already"),
        ("weightless", graph([("Relu", ["x"], "y")], *ports), "with FP32 weights"),
        ("uncalibrated", classifier(), "calibrated on requests"),
    ):
        write_onnx(server.repository, name, model)
        assert reason in variants(server, name, [INT8], [])[INT8]["reason"]
        assert os.listdir(server.repository / name / "1") == ["model.onnx"]


def test_no_engine_takes_a_model_on_a_gpu(server):
    write_onnx(server.repository, "gpu", encoder())
    made = variants(server, "gpu", ALL, [], instance_group=[{"kind": "KIND_GPU", "count": 1}])
    assert ["on a GPU" in made[engine]["reason"] for engine in ALL] == [True] * len(ALL)


def test_missing_packages_are_named_and_not_installed_unasked(server, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    env = {"PATH": f"{tmp_path}/bare/bin{os.pathsep}{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path)}
    write_onnx(server.repository, "lacking", encoder())
    made = variants(server, "lacking", [INT8, "openvino-fp32"], [], env)
    assert re.search("pip install -r .*despina_quantizer", made[INT8]["reason"])
    assert re.search("pip install -r .*openvino", made["openvino-fp32"]["reason"])


def test_an_abort_ends_a_quantizer_that_hangs(server, tmp_path):
    pid = tmp_path / "pid"
    hang = f"import os, time\nopen({str(pid)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)"
    (tmp_path / "onnxruntime.py").write_text(hang)
    (tmp_path / "tmp").mkdir()
    write_onnx(server.repository, "hanging", encoder())
    process = start(
        server, "hanging", [INT8], [], {"PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path / "tmp")}
    )
    until(lambda: pid.exists() and pid.read_text(), what="the quantizer to start")
    process.send_signal(signal.SIGINT)
    assert "interrupted" in process.communicate(timeout=PATIENCE)[1]
    assert not is_alive(int(pid.read_text())) and os.listdir(tmp_path / "tmp") == []
