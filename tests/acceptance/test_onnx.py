"""The ONNX Runtime backend. The expected numbers come from Python's onnxruntime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kit.graphs import assert_like_onnxruntime, graph, write_onnx
from kit.repository import write_model
from kit.rest import (
    assert_error,
    config_of,
    get,
    infer,
    is_ready,
    ok,
    outputs,
    request_load,
    statistics,
    tensor,
)
from kit.samples import SAMPLES
from kit.server import running
from kit.waiting import eventually

pytestmark = pytest.mark.onnx

RANDOM = np.random.default_rng(5)
ROWS = RANDOM.normal(size=(4, 3)).astype(np.float32)

DENSE = graph(
    [
        ("MatMul", ["x", "weight"], "product"),
        ("Add", ["product", "bias"], "logits"),
        ("Softmax", ["logits"], "chances"),
    ],
    {"x": ("FLOAT", ["batch", 3])},
    {"logits": ("FLOAT", ["batch", 2]), "chances": ("FLOAT", ["batch", 2])},
    weight=RANDOM.normal(size=(3, 2)).astype(np.float32),
    bias=RANDOM.normal(size=2).astype(np.float32),
)
FIXED = graph([("Transpose", ["x"], "y")], {"x": ("FLOAT", [4, 3])}, {"y": ("FLOAT", [3, 4])})
# The input could be a batch, but the output could not.
POOLED = graph(
    [("ReduceMax", ["x"], "y", {"axes": [0], "keepdims": 0})],
    {"x": ("FLOAT", ["n", 3])},
    {"y": ("FLOAT", [3])},
)
TOKENS = graph(
    [("Add", ["ids", "mask"], "y")],
    {"ids": ("INT64", ["batch", "length"]), "mask": ("INT64", ["batch", "length"])},
    {"y": ("INT64", ["batch", "length"])},
)
PER_ROW = graph([("Neg", ["x"], "y")], {"x": ("FLOAT", ["batch"])}, {"y": ("FLOAT", ["batch"])})
SCALAR = graph([("Mul", ["x", "x"], "y")], {"x": ("FLOAT", [])}, {"y": ("FLOAT", [])})
LOOKUP = graph(
    [("Gather", ["table", "index"], "y")],
    {"index": ("INT64", ["batch", 1])},
    {"y": ("FLOAT", ["batch", 1])},
    table=np.array([10, 20, 30], np.float32),
)

ONNX_TYPES = {d: d for d in SAMPLES} | {
    "FP16": "FLOAT16",
    "FP32": "FLOAT",
    "FP64": "DOUBLE",
    "BYTES": "STRING",
}
EVERY_TYPE = graph(
    [("Identity", [f"in_{d}"], f"out_{d}") for d in ONNX_TYPES],
    {f"in_{d}": (kind, [2, 2]) for d, kind in ONNX_TYPES.items()},
    {f"out_{d}": (kind, [2, 2]) for d, kind in ONNX_TYPES.items()},
)

DENSE_CONFIG = """
    platform: "onnxruntime_onnx"
    max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: 3 }
    output { name: "logits" data_type: TYPE_FP32 dims: 2 }
    output { name: "chances" data_type: TYPE_FP32 dims: 2 }
"""
TUNING = """
    instance_group { kind: KIND_CPU count: 2 }
    optimization { graph { level: 1 } }
    parameters { key: "intra_op_thread_count" value { string_value: "1" } }
    parameters { key: "inter_op_thread_count" value { string_value: "1" } }
    parameters { key: "execution_mode" value { string_value: "0" } }
"""


def write_good(repository):
    bare = {"dense": DENSE, "fixed": FIXED, "pooled": POOLED, "tokens": TOKENS, "per_row": PER_ROW}
    for name, model in (bare | {"scalar": SCALAR, "lookup": LOOKUP, "every_type": EVERY_TYPE}).items():
        write_onnx(repository, name, model)
    write_onnx(repository, "stated", DENSE, DENSE_CONFIG)
    write_onnx(repository, "tuned", DENSE, DENSE_CONFIG + TUNING)
    write_onnx(
        repository, "renamed", DENSE, 'backend: "onnxruntime" default_model_filename: "net.onnx"', "net.onnx"
    )
    apart = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    write_onnx(repository, "external", DENSE, **apart)
    write_onnx(repository, "folder", DENSE, file="model.onnx/model.onnx", **apart)
    batching = "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 20000000 }"
    write_onnx(repository, "queued", DENSE, f"max_batch_size: 4 {batching}")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [write_good]) as server:
        yield server


def ports(described, *keys):
    """Triton lists completed inputs and outputs in no particular order."""
    return {port["name"]: tuple(port.get(key) for key in keys) for port in described}


# Completing the configuration


def test_a_lone_model_file_is_a_batching_model(server):
    config = config_of(server, "dense")
    assert (config["platform"], config["backend"]) == ("onnxruntime_onnx", "onnxruntime")
    assert (config["default_model_filename"], config["max_batch_size"]) == ("model.onnx", 4)
    assert "dynamic_batching" in config
    assert ports(config["input"], "data_type", "dims") == {"x": ("TYPE_FP32", [3])}
    assert ports(config["output"], "dims") == {"logits": ([2],), "chances": ([2],)}
    metadata = ok(get(server, "/v2/models/dense"))
    assert metadata["platform"] == "onnxruntime_onnx"
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
    assert_error(infer(server, "dense", tensor("x", "FP32", [[0, 0, 0]] * 5)), 400, "batch")


@pytest.mark.parametrize(
    "name, model, dims", [("fixed", FIXED, [4, 3]), ("pooled", POOLED, [-1, 3])], ids=["fixed", "pooled"]
)
def test_no_batching_unless_every_first_dimension_is_free(server, name, model, dims):
    config = config_of(server, name)
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (0, dims)
    assert "dynamic_batching" not in config
    assert_like_onnxruntime(server, name, model, x=ROWS)


def test_a_stated_configuration_is_left_alone(server):
    config = config_of(server, "stated")
    assert (config["backend"], config["max_batch_size"]) == ("onnxruntime", 8)
    assert "dynamic_batching" not in config


def test_one_number_a_row_is_reshaped(server):
    config = config_of(server, "per_row")
    assert ports(config["input"] + config["output"], "dims", "reshape") == dict.fromkeys(
        "xy", ([1], {"shape": []})
    )
    response = infer(server, "per_row", tensor("x", "FP32", [[1], [-2], [3]]))
    assert ok(response)["outputs"] == [tensor("y", "FP32", [-1, 2, -3], [3, 1])]


def test_a_true_scalar_travels_as_one_element(server):
    config = config_of(server, "scalar")
    assert (config["max_batch_size"], ports(config["input"], "dims", "reshape")) == (0, {"x": ([1], None)})
    assert ok(infer(server, "scalar", tensor("x", "FP32", [1.5])))["outputs"] == [tensor("y", "FP32", [2.25])]


def test_default_max_batch_size_is_a_backend_setting(repository, serve):
    write_onnx(repository, "dense", DENSE)
    server = serve("--backend-config=default-max-batch-size=32")
    assert config_of(server, "dense")["max_batch_size"] == 32
    assert_like_onnxruntime(server, "dense", DENSE, x=np.tile(ROWS, (8, 1)))


# Running


@pytest.mark.parametrize("name", ["dense", "tuned", "renamed", "external", "folder"])
def test_numbers(server, name):
    assert_like_onnxruntime(server, name, DENSE, x=ROWS[:3])


def test_every_datatype(server):
    feeds = {f"in_{datatype}": sample.reshape(2, 2) for datatype, sample in SAMPLES.items()}
    feeds["in_BYTES"] = np.array([["", "despina"], ["星", "two\nlines"]], object)
    assert_like_onnxruntime(server, "every_type", EVERY_TYPE, **feeds)


def test_int64_with_a_free_length(server):
    assert ports(config_of(server, "tokens")["input"], "data_type", "dims") == dict.fromkeys(
        ["ids", "mask"], ("TYPE_INT64", [-1])
    )
    for length in (1, 5):
        ids = np.arange(2 * length).reshape(2, length) + 2**62
        assert_like_onnxruntime(server, "tokens", TOKENS, ids=ids, mask=np.ones_like(ids))


def test_one_output_of_two(server):
    given = tensor("x", "FP32", ROWS[:1].tolist())
    both = outputs(infer(server, "stated", given))
    assert outputs(infer(server, "stated", given, outputs=[{"name": "chances"}])) == {
        "chances": both["chances"]
    }


def test_requests_run_as_one_batch_and_get_their_own_rows(server):
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda rows: assert_like_onnxruntime(server, "queued", DENSE, x=rows), np.split(ROWS, [1, 3])
            )
        )
    eventually(lambda: [batch["batch_size"] for batch in statistics(server, "queued")["batch_stats"]], [4])


def test_an_error_inside_the_graph_fails_one_request(server):
    assert_error(infer(server, "lookup", tensor("index", "INT64", [[3]])), 500, "bounds")
    assert outputs(infer(server, "lookup", tensor("index", "INT64", [[2], [0]]))) == {"y": [30, 10]}


# Refusing

MISMATCHES = {
    "input name": (DENSE, DENSE_CONFIG.replace('"x"', '"pixels"'), "pixels"),
    "output name": (DENSE, DENSE_CONFIG.replace('"chances"', '"odds"'), "odds"),
    "datatype": (DENSE, DENSE_CONFIG.replace("TYPE_FP32 dims: 3", "TYPE_INT32 dims: 3"), "INT32"),
    "dimensions": (DENSE, DENSE_CONFIG.replace("dims: 3", "dims: 5"), "shape"),
    "batching a fixed shape": (FIXED, "max_batch_size: 8", "batch"),
}


def write_bad(repository):
    for number, (model, config, _) in enumerate(MISMATCHES.values()):
        write_onnx(repository, f"case_{number}", model, config)
    (write_model(repository, "corrupt", DENSE_CONFIG) / "model.onnx").write_bytes(
        DENSE.SerializeToString()[:90]
    )
    write_model(repository, "hollow", DENSE_CONFIG)


@pytest.fixture(scope="module")
def explicit(tmp_path_factory):
    with running(tmp_path_factory, [write_bad], "--model-control-mode=explicit") as server:
        yield server


@pytest.mark.parametrize("case", MISMATCHES)
def test_a_configuration_that_contradicts_the_graph_is_refused(explicit, case):
    name = f"case_{list(MISMATCHES).index(case)}"
    assert_error(request_load(explicit, name), 400, MISMATCHES[case][2])
    assert not is_ready(explicit, name)


@pytest.mark.parametrize("name", ["corrupt", "hollow"])
def test_a_corrupt_or_missing_file_is_refused_until_it_is_mended(explicit, name):
    assert_error(request_load(explicit, name), 400, "model.onnx")
    write_onnx(explicit.repository, name, DENSE)
    assert request_load(explicit, name).status_code == 200
    assert_like_onnxruntime(explicit, name, DENSE, x=ROWS)
