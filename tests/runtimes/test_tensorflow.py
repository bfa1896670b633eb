"""The tensorflow backend, beside TensorFlow itself."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kit.calls import Call, message
from kit.command import finish, serving, start
from kit.repository import instances, parameters, port, write_model
from kit.rest import config_of, index, infer, outputs, statistics, tensor
from kit.server import Server
from kit.waiting import PATIENCE, eventually

BATCHED = "max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 60000000 }"
THREADS = parameters(TF_NUM_INTRA_THREADS=1, TF_NUM_INTER_THREADS=2, TF_USE_PER_SESSION_THREADS="yes")
GRAPH = 'platform: "tensorflow_graphdef" max_batch_size: 8 ' + port("input", "X", dims="2")
MODELS = {
    "keras": ("keras", f'platform: "tensorflow_savedmodel" {BATCHED} {THREADS}'),
    "look_up": ("words/model.savedmodel", parameters(TF_SIGNATURE_DEF="look_up")),
    "parse": ("words", parameters(TF_SIGNATURE_DEF="parse")),
    "tagged": ("tagged", parameters(TF_GRAPH_TAG="edge") + port("input", "X", dims="-1, 2")),
    "graph": ("graph", GRAPH + port("output", "Y", dims="2") + parameters(TF_INIT_OPS_FILE="init_ops.json")),
    "finder": ("finder", ""),
    "unbatched": ("finder", "max_batch_size: 0 "),
    "reader": ("reader", BATCHED),
    "ambiguous": ("words", ""),
    "mistyped": ("keras", port("input", "x", dims="4")),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    subprocess.run([sys.executable, Path(__file__).with_name("tensorflow_models.py"), folder], check=True)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, files):
    repository = tmp_path_factory.mktemp("tensorflow") / "models"
    for name, (kind, config) in MODELS.items():
        shutil.copytree(
            files / kind, write_model(repository, name, config + instances(1)), dirs_exist_ok=True
        )
    with Server(repository, "--exit-on-error=false", "--strict-readiness=false") as server:
        yield server.wait(timeout=200)


@pytest.fixture
def send(stub):
    return lambda model, inputs, **options: Call(
        stub.ModelInfer.future(message(model, inputs, **options), timeout=PATIENCE)
    )


def test_a_trained_keras_model_is_batched_and_agrees_with_keras(server, send, files):
    expected = np.load(files / "expected.npz")
    calls = [send("keras", {"x": part}) for part in np.split(expected["rows"], [1])]
    found = np.concatenate([call.reply()["output_0"] for call in calls])
    np.testing.assert_allclose(found, expected["scores"], atol=1e-6)
    eventually(lambda: statistics(server, "keras")["execution_count"], 1)


def test_strings_a_table_from_an_asset_and_a_batch_size_from_the_signature(server, send):
    config = config_of(server, "look_up")
    assert (config["max_batch_size"], "dynamic_batching" in config) == (4, True)
    assert config["platform"] == "tensorflow_savedmodel"
    reply = send("look_up", {"words": np.array([["海".encode()], [b"\xff\0"]], object)}).reply()
    assert (reply["ids"], reply["loud"]) == ([[1], [-1]], [["海!".encode()], [b"\xff\0!"]])


def test_scalars_travel_as_one_element_and_a_failed_operator_is_named(send):
    word = {"text": np.array([b"two\0"], object)}
    assert send("parse", word).reply().failed("INTERNAL", "could not correctly convert string")
    reply = send("parse", {"text": np.array([b"2.5"], object)}).reply()
    assert (reply["number"], reply["same"]) == ([2.5], [b"2.5"])


def test_rows_that_depend_on_values_are_not_joined_and_a_written_zero_is_kept(server, send):
    assert "dynamic_batching" not in config_of(server, "finder")
    rows = np.array([[1, 2], [-3, 4]], np.float32)
    assert send("unbatched", {"x": rows}).reply()["found"] == [1, 2, 4]


def test_a_bad_request_does_not_fail_its_batch(send):
    calls = [send("reader", {"x": np.array([[text]], object)}) for text in (b"1", b"two", b"3")]
    first, bad, last = (call.reply() for call in calls)
    assert bad.failed("INTERNAL", "could not correctly convert string")
    assert (first["number"], last["number"]) == ([[1]], [[3]])


@pytest.mark.parametrize(("model", "limit"), [("tagged", 0), ("graph", 8)])
def test_the_files_of_tensorflow_1(server, send, model, limit):
    assert config_of(server, model)["max_batch_size"] == limit
    assert send(model, {"X": [[1, 2], [3, 4]]}).reply()["Y"] == [[11, 12], [13, 14]]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("ambiguous", "Set TF_SIGNATURE_DEF to one of: look_up, parse"),
        ("mistyped", "expects datatype TYPE_INT32 for input 'x', model provides TYPE_FP32"),
    ],
)
def test_a_load_that_fails_says_why(server, model, words):
    (entry,) = (each for each in index(server) if each["name"] == model)
    assert words in entry["reason"]


def test_serve_takes_the_folder_of_a_saved_model(files, tmp_path):
    expected = np.load(files / "expected.npz")
    folder = shutil.copytree(files / "keras/model.savedmodel", tmp_path / "classifier")
    with serving(folder, tmp_path) as server:
        answer = infer(server.wait(timeout=200), "classifier", tensor("x", "FP32", expected["rows"].tolist()))
    np.testing.assert_allclose(outputs(answer)["output_0"], expected["scores"].ravel(), atol=1e-6)


def test_check_knows_both_formats(server, files, repository):
    finish(start("check", server.repository))
    write_model(
        repository, "empty", 'platform: "tensorflow_savedmodel" model_transaction_policy { decoupled: true }'
    )
    shutil.copytree(files / "graph", repository / "bare/1")
    report = finish(start("check", repository), 1)
    assert "unable to find a SavedModel" in report and "Add each 'output'" in report
    assert "Remove 'decoupled'" in report
