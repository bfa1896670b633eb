"""Faults that users have met with real model files, and with the clients around them.

`server#N` and `onnxruntime_backend#N` are in triton-inference-server, `onnxruntime#N` is microsoft/onnxruntime,
`TEI#N` is huggingface/text-embeddings-inference and `infinity#N` is michaelfeil/infinity.
"""

import http.client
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

from kit.repository import write_model
from kit.server import SERVER_CMD

EXPLICIT = "--model-control-mode=explicit"

ECHO = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", r.inputs()[0].as_numpy())]) for r in requests]
"""


def port(name, shape, kind="FLOAT"):
    return helper.make_tensor_value_info(name, getattr(TensorProto, kind), shape)


def graph(nodes, inputs, outputs, **weights):
    constants = [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    body = helper.make_graph(nodes, "graph", inputs, outputs, constants)
    return helper.make_model(body, opset_imports=opsets, ir_version=8)


def write_onnx(repository, name, model, config=None):
    onnx.save(model, write_model(repository, name, config) / "model.onnx")


def ports(dims, batch=0, output=""):
    tensor = f"data_type: TYPE_FP32 dims: {dims}"
    return (
        f'max_batch_size: {batch}\ninput {{ name: "x" {tensor} }}\noutput {{ name: "y" {tensor} {output} }}\n'
    )


def write_echo(repository, name, config, source=ECHO):
    return write_model(
        repository, name, 'backend: "python"\ninstance_group { kind: KIND_CPU }\n' + config, source
    )


def write_chain(repository, name, config, members):
    tensors = ["x", *(f"after_{member}" for member in members[:-1]), "y"]
    steps = "".join(
        f'step {{ model_name: "{member}" model_version: -1 input_map {{ key: "x" value: "{source}" }} '
        f'output_map {{ key: "y" value: "{target}" }} }}\n'
        for member, source, target in zip(members, tensors, tensors[1:], strict=False)
    )
    write_model(repository, name, f'platform: "ensemble"\n{config}ensemble_scheduling {{\n{steps}}}\n')


def tensor(data, datatype="FP32", **more):
    return {"name": "x", "datatype": datatype, "shape": list(np.shape(data)), "data": data, **more}


def post(server, name, x, **more):
    return requests.post(f"{server.url}/v2/models/{name}/infer", json={"inputs": [x], **more}, timeout=30)


def outputs(response):
    assert response.ok, response.text
    return {o["name"]: np.reshape(o["data"], o["shape"]).tolist() for o in response.json()["outputs"]}


def load(server, name):
    response = requests.post(f"{server.url}/v2/repository/models/{name}/load", timeout=60)
    assert response.ok, response.text
    return server


def command(*arguments):
    argv = [*shlex.split(SERVER_CMD), *map(str, arguments)]
    return subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60)


# One row for each positive number of the input, whichever row it was in.
DETECTOR = graph(
    [
        node("Reshape", ["x", "flat"], ["all"]),
        node("Greater", ["all", "zero"], ["keep"]),
        node("Compress", ["all", "keep"], ["kept"], axis=0),
        node("Unsqueeze", ["kept", "last"], ["hits"]),
    ],
    [port("x", ["batch", 3])],
    [port("hits", ["found", 1])],
    flat=[-1],
    zero=np.float32(0),
    last=[1],
)
SUM = graph(
    [node("MatMul", ["x", "weight"], ["y"])],
    [port("x", ["batch", 3])],
    [port("y", ["batch", 1])],
    weight=np.ones((3, 1), np.float32),
)


@pytest.mark.onnx
def test_detections_stay_with_the_request_that_caused_them(repository, serve):
    """server#8107: the first axis of a detector's output counts objects, not requests. No config.pbtxt."""
    write_onnx(repository, "detector", DETECTOR)
    server = serve()
    rows = [[n, n + 0.5, 0] if n % 2 else [0, 0, 0] for n in range(1, 401)]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda row: post(server, "detector", tensor([row])), rows))
    served = [(row, outputs(answer)["hits"]) for row, answer in zip(rows, answers, strict=True) if answer.ok]
    wrong = [(row, hits) for row, hits in served if hits != [[value] for value in row if value]]
    assert not wrong, f"{len(wrong)} answers are wrong; the first is {wrong[0]}"
    assert len(served) == len(rows), next(answer.text for answer in answers if not answer.ok)


@pytest.mark.onnx
def test_a_written_max_batch_size_of_zero_is_kept(repository, serve):
    """server#6165, #458: auto-complete replaces the 0, although the error for such a graph says to write it."""
    write_onnx(repository, "detector", DETECTOR, "max_batch_size: 0\n")
    server = serve()
    assert outputs(post(server, "detector", tensor([[4, 0, 5]]))) == {"hits": [[4], [5]]}
    assert requests.get(f"{server.url}/v2/models/detector/config", timeout=10).json()["max_batch_size"] == 0


def test_an_ensemble_takes_labels_from_the_step_that_makes_the_output(repository, serve):
    """server#1524: only the classifier names a label file, as in Triton's own ensemble example."""
    write_echo(repository, "prepare", ports([3], 4))
    folder = write_echo(repository, "classifier", ports([3], 4, 'label_filename: "moons.txt"'))
    (folder.parent / "moons.txt").write_text("naiad\nthalassa\ngalatea\n")
    write_chain(repository, "inner", ports([3], 4), ["prepare", "classifier"])
    write_chain(repository, "outer", ports([3], 4), ["inner"])
    server = serve()
    best = [{"name": "y", "parameters": {"classification": 1}}]
    for name in ("classifier", "inner", "outer"):
        got = outputs(post(server, name, tensor([[1, 7, 2]]), outputs=best))
        assert got == {"y": [["7.000000:1:thalassa"]]}, name


@pytest.mark.onnx
@pytest.mark.parametrize("declared", ["name", "name_with_config", "name_and_type"])
def test_an_output_that_the_file_leaves_to_inference_is_served(repository, serve, declared):
    """onnxruntime#1455, #2119: a hidden layer is made an output by name. The runtime works out the rest."""
    hidden = port("y", None) if declared == "name_and_type" else onnx.ValueInfoProto(name="y")
    nodes = [node("Relu", ["x"], ["y"]), node("Neg", ["y"], ["final"])]
    model = graph(nodes, [port("x", ["batch", 3])], [port("final", ["batch", 3]), hidden])
    write_onnx(repository, "tapped", model, ports([3], 4) if declared == "name_with_config" else None)
    server = load(serve(EXPLICIT), "tapped")
    assert outputs(post(server, "tapped", tensor([[-1, 2, 3]]))).get("y") == [[0, 2, 3]]


@pytest.mark.onnx
def test_a_text_pipeline_loads_without_an_english_locale(repository, serve):
    """onnxruntime_backend#153: exported TF-IDF models lower their text with en_US.UTF-8, which slim images lack.

    This proves nothing on a machine that has that locale.
    """
    nodes = [node("StringNormalizer", ["x"], ["y"], case_change_action="LOWER")]
    write_onnx(repository, "lower", graph(nodes, [port("x", [2], "STRING")], [port("y", [2], "STRING")]))
    server = load(serve(EXPLICIT), "lower")
    assert outputs(post(server, "lower", tensor(["Moon", "ÉTÉ"], "BYTES"))) == {"y": ["moon", "été"]}


@pytest.mark.onnx
def test_a_misdeclared_output_is_not_logged_for_every_request(repository, serve):
    """onnxruntime#20908: converted tree models misdeclare outputs. LightGBM's has one label for any batch."""
    nodes = [node("ArgMax", ["x"], ["label"], axis=1, keepdims=0)]
    write_onnx(repository, "trees", graph(nodes, [port("x", [None, 3])], [port("label", [1], "INT64")]))
    server = serve()
    before = len(server.log())
    for _ in range(50):
        assert outputs(post(server, "trees", tensor([[0, 1, 0], [0, 0, 1]]))) == {"label": [1, 2]}
    server.stop()
    lines = [line for line in server.log()[before:].splitlines() if "label" in line]
    assert len(lines) <= 3, f"{len(lines)} lines, such as {lines[-1]!r}"
    assert not any("\x1b" in line for line in lines)


@pytest.mark.onnx
def test_check_finds_that_external_weights_are_missing(repository):
    """Beside onnxruntime#27353: the graph was copied without the file that holds its weights."""
    folder = write_model(repository, "sum", None)
    model = onnx.ModelProto.FromString(SUM.SerializeToString())
    onnx.save(
        model, folder / "model.onnx", save_as_external_data=True, location="sum.weights", size_threshold=0
    )
    assert command("check", repository).returncode == 0
    (folder / "sum.weights").unlink()
    result = command("check", repository)
    assert result.returncode == 1 and "sum.weights" in result.stdout, result.stdout


@pytest.mark.parametrize("side", ["input", "output"])
def test_unknown_parameters_of_a_tensor_are_ignored_whatever_they_hold(repository, serve, side):
    """Beside server#4919: one client for several v2 servers attaches its own notes to tensors."""
    write_echo(repository, "echo", ports([2]))
    notes = {"parameters": {"content_type": "np", "columns": ["a", "b"]}}
    x, y = tensor([1, 2]), {"name": "y"}
    (x if side == "input" else y).update(notes)
    assert outputs(post(serve(), "echo", x, outputs=[y])) == {"y": [1, 2]}


WORDS = ["[PAD]", "[UNK]", "moon", "ring"]
TOKENS = [port(name, ["batch", "length"], "INT64") for name in ("input_ids", "attention_mask")]


def pull(repository, name, model, config):
    """Makes a folder in the hub's layout, with a tokenizer of four words, and adds its pipeline."""
    folder = repository.parent / name
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    words = {
        "type": "WordPiece",
        "vocab": {word: number for number, word in enumerate(WORDS)},
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    unused = dict.fromkeys(["normalizer", "post_processor", "decoder", "truncation", "padding"])
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": words,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | unused))
    (folder / "config.json").write_text(json.dumps(config))
    result = command("pull", folder, repository)
    assert result.returncode == 0, result.stdout


@pytest.mark.onnx
def test_a_reranker_answers_on_the_route_that_rerank_clients_use(repository, serve):
    """infinity#342, TEI#797: applications send a query, documents and top_n to /v1/rerank, and nothing else."""
    nodes = [
        node("Gather", ["worth", "input_ids"], ["each"]),
        node("ReduceSum", ["each", "axis"], ["logits"]),
    ]
    model = graph(nodes, TOKENS, [port("logits", ["batch", 1])], worth=np.float32([0, 0, 1, -1]), axis=[1])
    pull(
        repository,
        "ranker",
        model,
        {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "fit"}},
    )
    server = serve()
    documents = ["ring", "moon moon", "moon"]
    pairs = {"query": ["moon"] * 3, "text": documents}
    scores = requests.post(f"{server.url}/v2/models/ranker/generate", json=pairs, timeout=30).json()["score"]
    assert scores[1] > scores[2] > scores[0]
    body = {"model": "ranker", "query": "moon", "documents": documents, "top_n": 2}
    response = requests.post(f"{server.url}/v1/rerank", json=body, timeout=30)
    assert response.ok, response.text
    ranked = [(result["index"], result["relevance_score"]) for result in response.json()["results"]]
    assert ranked == [(1, pytest.approx(scores[1])), (2, pytest.approx(scores[2]))]


@pytest.mark.onnx
def test_a_classifier_with_a_map_of_probabilities_still_gives_its_labels(repository, serve):
    """onnxruntime_backend#94: scikit-learn's default export ends in ZipMap, which is not a tensor."""
    names = ["ice", "rock"]
    classify = {"classlabels_strings": names, "coefficients": [1.0, 0.0, 0.0, 1.0], "intercepts": [0.0, 0.0]}
    nodes = [
        node("LinearClassifier", ["x"], ["label", "scores"], domain="ai.onnx.ml", **classify),
        node("ZipMap", ["scores"], ["chances"], domain="ai.onnx.ml", classlabels_strings=names),
    ]
    by_name = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    chances = helper.make_value_info("chances", helper.make_sequence_type_proto(by_name))
    write_onnx(
        repository, "kind", graph(nodes, [port("x", [None, 2])], [port("label", [None], "STRING"), chances])
    )
    assert outputs(post(serve(), "kind", tensor([[0, 3], [3, 0]])))["label"] == [["rock"], ["ice"]]


@pytest.mark.onnx
def test_external_weights_load_through_the_links_of_a_download_cache(repository, serve):
    """onnxruntime#27353: the graph and its weights are links to files that are named by checksum."""
    saved, blobs = repository.parent / "saved", repository.parent / "blobs"
    saved.mkdir()
    blobs.mkdir()
    model = onnx.ModelProto.FromString(SUM.SerializeToString())
    onnx.save(
        model, saved / "model.onnx", save_as_external_data=True, location="model.onnx_data", size_threshold=0
    )
    folder = write_model(repository, "sum", None)
    for name, checksum in (("model.onnx", "0a1b"), ("model.onnx_data", "2c3d")):
        (folder / name).symlink_to((saved / name).rename(blobs / checksum))
    assert outputs(post(serve(), "sum", tensor([[1, 2, 3]]))) == {"y": [[6]]}


def test_an_ensemble_step_may_change_the_number_of_rows(repository, serve):
    """server#1055, #7189: a step without batching, between two with it, turns one picture into several."""
    write_echo(repository, "before", ports([2], 8))
    write_echo(repository, "crop", ports([-1, 2]), ECHO.replace("as_numpy()", "as_numpy().repeat(3, 0)"))
    write_echo(repository, "after", ports([2], 8))
    write_chain(repository, "chain", ports([-1, 2]), ["before", "crop", "after"])
    assert outputs(post(serve(), "chain", tensor([[1, 2]]))) == {"y": [[1, 2]] * 3}


@pytest.mark.beyond("imports the copy, and fails to load")
def test_files_beside_a_model_neither_hide_nor_are_hidden_by_the_server(repository, serve):
    """server#3332, #3009: an old copy of pb_utils, and a module that has the repository folder's name."""
    source = "from models import FACTOR\n" + ECHO.replace("as_numpy()", "as_numpy() * FACTOR")
    folder = write_echo(repository, "scale", ports([2]), source)
    (folder / "models.py").write_text("FACTOR = 3\n")
    (folder / "triton_python_backend_utils.py").write_text("OUTDATED = True\n")
    assert outputs(post(load(serve(EXPLICIT), "scale"), "scale", tensor([1, 2]))) == {"y": [3, 6]}


def test_a_chunked_request_that_offers_http2_keeps_its_body(repository, serve):
    """Kludex/uvicorn#2722: Java's client offers an upgrade to h2c with every request."""
    write_echo(repository, "echo", ports([2]))
    connection = http.client.HTTPConnection(serve().http, timeout=10)
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAAAK"}
    for data in ([1, 2], [3, 4]):
        body = json.dumps({"inputs": [tensor(data)]}).encode()
        connection.request("POST", "/v2/models/echo/infer", iter([body[:9], body[9:]]), offer)
        response = connection.getresponse()
        assert response.status == 200
        assert json.load(response)["outputs"][0]["data"] == data
