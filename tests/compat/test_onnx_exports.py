"""ONNX files as exporters write them: false and missing declarations, maps, text operators and external weights."""

import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import requests
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from kit.graphs import write_onnx
from kit.repository import write_model
from kit.rest import assert_error, config_of, infer, ok, request_load, tensor
from kit.server import SERVER_CMD, running
from kit.waiting import PATIENCE, until

pytestmark = pytest.mark.onnx

ONE_INSTANCE = "instance_group { kind: KIND_CPU count: 1 }\n"
IN_PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 60000000 }\n"
ML = "ai.onnx.ml"


def declare(name, shape, kind="FLOAT"):
    return helper.make_tensor_value_info(name, getattr(TensorProto, kind), shape)


def by_name(name):
    return onnx.ValueInfoProto(name=name)


def model(nodes, inputs, outputs, functions=(), domains=("", ML, "local"), **weights):
    constants = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    opsets = [helper.make_opsetid(domain, 1 if domain else 17) for domain in domains]
    body = helper.make_graph(nodes, "graph", inputs, outputs, constants)
    return helper.make_model(body, opset_imports=opsets, ir_version=8, functions=functions)


def listed(side, name, dims, kind="FP32"):
    return f'{side} {{ name: "{name}" data_type: TYPE_{kind} dims: {dims} }}\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [], "--model-control-mode=explicit") as server:
        yield server


@pytest.fixture
def load(server, request):
    """Loads a graph under the test's own name, and unloads it afterwards."""
    name = request.node.name.replace("[", "_").rstrip("]")[:100]

    def load(graph, config="", **options):
        write_onnx(server.repository, name, graph, ONE_INSTANCE + config, **options)
        response = request_load(server, name)
        assert response.ok, response.text
        return name

    yield load
    requests.post(f"{server.url}/v2/repository/models/{name}/unload", timeout=PATIENCE)


def ask(server, name, datatype="FP32", more=None, **inputs):
    given = [tensor(key, datatype, rows) for key, rows in inputs.items()]
    answer = ok(infer(server, name, *given, **(more or {})))
    return {
        output["name"]: np.reshape(output["data"], output["shape"]).tolist() for output in answer["outputs"]
    }


def together(server, name, *each):
    with ThreadPoolExecutor(len(each)) as pool:
        return [answer["y"] for answer in pool.map(lambda inputs: ask(server, name, **inputs), each)]


def batching_of(server, name):
    config = config_of(server, name)
    return config["max_batch_size"], "dynamic_batching" in config


# Whose rows are whose

POSITIVES = [
    node("Constant", [], ["zero"], value_float=0.0),
    node("Greater", ["x", "zero"], ["keep"]),
    node("Constant", [], ["flat"], value_ints=[-1]),
    node("Reshape", ["keep", "flat"], ["mask"]),
    node("Compress", ["x", "mask"], ["y"]),
]


def detector(axis="batch", inside=None):
    """Gives the positive numbers of its input, whichever row they were in."""
    nodes, functions = POSITIVES, []
    if inside == "function":
        functions = [
            helper.make_function("local", "Find", ["x"], ["y"], nodes, [helper.make_opsetid("", 17)])
        ]
        nodes = [node("Find", ["x"], ["y"], domain="local")]
    if inside == "branch":
        body = [*nodes[:-1], node("Compress", ["x", "mask"], ["hits"])]
        branch = helper.make_graph(body, "branch", [], [declare("hits", [None])])
        nodes = [node("If", ["always"], ["y"], then_branch=branch, else_branch=branch)]
    return model(nodes, [declare("x", ["batch", 2])], [declare("y", [axis])], functions, always=True)


def negation(given, result):
    return model([node("Neg", ["x"], ["y"])], [declare("x", [given, 2])], [declare("y", [result, 2])])


@pytest.mark.parametrize("axes", [(None, None), ("batch", "Gemmy_dim_0")], ids=["anonymous", "renamed"])
def test_an_axis_that_follows_the_inputs_is_batched_whatever_its_name(server, load, axes):
    assert batching_of(server, load(negation(*axes))) == (4, True)


def test_proven_rows_share_a_run(server, load):
    """Each row gets the sum of the run's rows added to it."""
    nodes = [node("ReduceSum", ["x"], ["sum"]), node("Add", ["x", "sum"], ["y"])]
    name = load(model(nodes, [declare("x", [None, 1])], [declare("y", [None, 1])]), IN_PAIRS)
    for _ in ("while it is proven", "afterwards"):
        assert together(server, name, {"x": [[1]]}, {"x": [[2]]}) == [[[4]], [[5]]]


@pytest.mark.parametrize("axis, size", [("found", 0), (None, 0), ("batch", 4)])
def test_a_detector_gets_no_batcher_and_keeps_its_columns(server, load, axis, size):
    name = load(detector(axis))
    assert batching_of(server, name) == (size, False)
    assert ask(server, name, x=[[7, 0]]) == {"y": [[7]]}
    assert ask(server, name, x=[[7, 8]]) == {"y": [[7], [8]]}


def test_a_detector_without_a_batch_dimension_is_a_step_of_an_ensemble_with_one(server, load):
    wires = 'input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }'
    step = load(detector("found"))
    steps = f'ensemble_scheduling {{ step {{ model_name: "{step}" model_version: -1 {wires} }} }}'
    tensors = listed("input", "x", [2]) + listed("output", "y", [1])
    write_model(server.repository, "around", f'platform: "ensemble" max_batch_size: 4 {tensors} {steps}')
    assert request_load(server, "around").ok
    assert ask(server, "around", x=[[7, 0]]) == {"y": [[7]]}


@pytest.mark.parametrize("inside", [None, "function", "branch"])
def test_detections_that_add_up_to_a_requested_batch_are_not_shared_out(server, load, inside):
    name = load(detector(inside=inside), IN_PAIRS)
    assert together(server, name, {"x": [[1, 0]]}, {"x": [[0, 2]]}) == [[[1]], [[2]]]
    assert together(server, name, {"x": [[1, 2]]}, {"x": [[0, 0]]}) == [[[1], [2]], []]
    assert f"model '{name}' runs each request for 'y' by itself" in server.log()


def test_a_first_axis_that_equals_the_batch_size_by_chance_is_not_shared_out(server, load):
    square = ["batch", "length"]
    name = load(
        model([node("Transpose", ["x"], ["y"])], [declare("x", square)], [declare("y", square)]), IN_PAIRS
    )
    assert together(server, name, {"x": [[1, 2]]}, {"x": [[3, 4]]}) == [[[1], [2]], [[3], [4]]]
    until(lambda: "1 gave [2,1], and 2 gave [2,2]" in server.log(), what="the reason")


PRODUCTS = model(
    [node("Gemm", ["x", "keys"], ["y"], transB=1)],
    [declare("x", ["queries", 1]), declare("keys", ["keys", 1])],
    [declare("y", ["queries", "keys"])],
)


def test_inputs_that_count_different_things_get_no_batcher(server, load):
    assert batching_of(server, load(PRODUCTS)) == (4, False)


def test_nobody_gets_the_columns_of_another_request(server, load):
    each = [{"x": [[2]], "keys": [[3]]}, {"x": [[5]], "keys": [[7]]}]
    assert together(server, load(PRODUCTS, IN_PAIRS), *each) == [[[6]], [[35]]]


def test_a_written_zero_counts_in_json_and_as_the_only_change_of_a_reload(server, load):
    name = load(negation("n", "n"))
    for config, expected in [({"max_batch_size": 0}, (0, False)), ({}, (4, True))]:
        body = {"parameters": {"config": json.dumps({"instance_group": [{"count": 1}], **config})}}
        assert requests.post(f"{server.url}/v2/repository/models/{name}/load", json=body, timeout=PATIENCE).ok
        assert batching_of(server, name) == expected


# What the file leaves out or gets wrong


def test_the_runtime_tells_a_scalar_from_a_sequence_and_from_an_unknown_rank(server, load):
    nodes = [
        node("ReduceSum", ["x"], ["total"], keepdims=0),
        node("SplitToSequence", ["x"], ["parts"]),
        node("Squeeze", ["x"], ["squeezed"]),
        node("Cast", ["x"], ["whole"], to=TensorProto.INT64),
    ]
    outputs = [by_name(made.output[0]) for made in nodes]
    name = load(model(nodes, [declare("x", ["n", 2])], outputs))
    described = {
        output["name"]: (output["data_type"], output["dims"]) for output in config_of(server, name)["output"]
    }
    assert described == {
        "total": ("TYPE_FP32", [1]),
        "squeezed": ("TYPE_FP32", [-1]),
        "whole": ("TYPE_INT64", [-1, 2]),
    }
    rows = [[1, 2], [3, 4]]
    assert ask(server, name, x=rows) == {"total": [10], "squeezed": rows, "whole": rows}
    assert f"model '{name}' does not serve 'parts'" in server.log()


def test_a_scalar_that_is_added_by_name_stops_batching_and_leaves_the_columns(server, load):
    nodes = [node("Neg", ["x"], ["y"]), node("ReduceSum", ["x"], ["total"], keepdims=0)]
    name = load(model(nodes, [declare("x", ["n"])], [declare("y", ["n"]), by_name("total")]))
    assert batching_of(server, name) == (0, False)
    assert ask(server, name, x=[[1], [2]]) == {"y": [[-1], [-2]], "total": [3]}


def test_a_configuration_is_checked_against_what_the_runtime_infers(server):
    graph = model([node("Neg", ["x"], ["y"])], [declare("x", [2])], [by_name("y")])
    write_onnx(
        server.repository, "mistyped", graph, listed("input", "x", [2]) + listed("output", "y", [2], "INT32")
    )
    assert_error(request_load(server, "mistyped"), 400, "Write data_type: TYPE_FP32")


def test_a_configuration_may_be_wider_than_the_graph(server, load):
    inputs = [declare("x", [1, 2]), declare("by", [])]
    graph = model([node("Mul", ["x", "by"], ["y"])], inputs, [declare("y", [1, 2])])
    name = load(
        graph, listed("input", "x", [-1, -1]) + listed("input", "by", [-1]) + listed("output", "y", [-1, -1])
    )
    assert ask(server, name, x=[[1, 2]], by=[3]) == {"y": [[3, 6]]}
    for x, by, reason in [
        ([[1, 2, 3]], [3], "invalid dimensions"),
        ([[1, 2]], [3, 4], "exactly one element"),
    ]:
        assert_error(infer(server, name, tensor("x", "FP32", x), tensor("by", "FP32", by)), 400, reason)


def test_one_declared_label_may_be_batched_and_the_complaints_are_counted(server, load):
    nodes = [node("ArgMax", ["x"], ["y"], axis=1, keepdims=0)]
    parallel = 'parameters { key: "execution_mode" value { string_value: "1" } } max_batch_size: 8'
    name = load(model(nodes, [declare("x", [None, 2])], [declare("y", [1], "INT64")]), parallel)
    for rows in range(2, 7):
        assert ask(server, name, x=[[0, 1]] * rows) == {"y": [[1]] * rows}
    requests.post(f"{server.url}/v2/repository/models/{name}/unload", timeout=PATIENCE)
    until(lambda: f"model '{name}', 4 more of: Expected shape" in server.log(), what="the count")
    assert server.log().count(f"ONNX Runtime in model '{name}': Expected shape") == 1


# Maps and text


@pytest.mark.parametrize(
    "classes, config",
    [(["rock", "íce"], ""), ([7, -1], listed("input", "x", [-1, 2]) + listed("output", "y", [-1, 2]))],
    ids=["strings", "integers"],
)
def test_a_zipmap_is_a_tensor_in_class_order_with_labels(server, load, classes, config):
    kind = "STRING" if isinstance(classes[0], str) else "INT64"
    nodes = [node("ZipMap", ["x"], ["y"], domain=ML, **{f"classlabels_{kind.lower()}s": classes})]
    if config:
        nodes[0].output[0] = "zipped"
        nodes.append(node("Identity", ["zipped"], ["y"]))
    chances = helper.make_map_type_proto(getattr(TensorProto, kind), declare("", []).type)
    output = helper.make_value_info("y", helper.make_sequence_type_proto(chances))
    graph = model(nodes, [declare("x", [None, 2])], [output], domains=("", ML) if config else (ML,))
    name = load(graph, config)
    assert ask(server, name, x=[[0.25, 0.75], [1, 0]]) == {"y": [[0.25, 0.75], [1, 0]]}
    best = {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}
    assert np.ravel(ask(server, name, more=best, x=[[0.25, 0.75]])["y"]).tolist() == [
        f"0.750000:1:{classes[1]}"
    ]


@pytest.mark.parametrize("locale", [{}, {"locale": "de_DE.UTF-8"}], ids=["default", "named"])
def test_case_changes_inside_a_branch_and_beside_external_weights(server, load, locale):
    upper = node(
        "StringNormalizer", ["x"], ["loud"], case_change_action="UPPER", stopwords=["über"], **locale
    )
    branch = helper.make_graph([upper], "branch", [], [declare("loud", [None], "STRING")])
    nodes = [node("If", ["always"], ["y"], then_branch=branch, else_branch=branch), node("Neg", ["w"], ["z"])]
    outputs = [declare("y", [None], "STRING"), declare("z", [100])]
    graph = model(nodes, [declare("x", [3], "STRING")], outputs, always=True, w=np.ones(100, np.float32))
    name = load(graph, save_as_external_data=True, location="weights", size_threshold=100)
    assert ask(server, name, "BYTES", x=["ÜBER", "луна", "été"]) == {"y": ["ЛУНА", "ÉTÉ"], "z": [-1] * 100}


# External weights


def test_check_and_a_load_name_each_missing_or_short_file(server):
    def ones(name):
        return numpy_helper.from_array(np.ones(2, np.float32), name)

    branch = helper.make_graph(
        [node("Neg", ["inner"], ["b"])], "branch", [], [declare("b", [2])], [ones("inner")]
    )
    nodes = [
        node("Constant", [], ["a"], value=ones("constant")),
        node("If", ["x"], ["c"], then_branch=branch, else_branch=branch),
        node("Sum", ["a", "c", "outer"], ["y"]),
    ]
    graph = model(nodes, [declare("x", [1], "BOOL")], [declare("y", [2])], outer=np.ones(2, np.float32))
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    write_onnx(server.repository, "apart", graph, save_as_external_data=True, **apart)
    folder = server.repository / "apart"
    (folder / "1/constant").unlink()
    (folder / "1/inner").unlink()
    (folder / "1/outer").write_bytes(b"cut")
    check = subprocess.run([*shlex.split(SERVER_CMD), "check", folder], capture_output=True, text=True)
    assert check.returncode == 1
    for report in (check.stdout, request_load(server, "apart").text):
        for fault in ("'constant' is missing", "'inner' is missing", "'outer' has only 3 of 8 bytes"):
            assert fault in report
