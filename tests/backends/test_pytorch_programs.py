"""A model.pt2, exported or compiled, against real PyTorch."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from test_pytorch import BATCHED, ports

from kit.calls import Call, message
from kit.command import finish, run_printed_curl, serving, start
from kit.repository import port, write_model
from kit.rest import config_of, index, infer, outputs, statistics, tensor
from kit.server import Server
from kit.waiting import PATIENCE, eventually

AOTI = 'platform: "torch_aoti"\n'
SCORES = port("output", "RESULT[scores]", data_type="FP32", dims="2")
LABEL = port("output", "OUTPUT__1", "reshape { shape: [] }", "INT64", "1")
PATHS = ports("ARGS[0] INPUT__1", "RESULT[0] RESULT[1][both][0]", data_type="INT64")
MODELS = {
    "compiled": ("compiled", AOTI + BATCHED + port("input", "ARGS[0]", data_type="FP32") + SCORES + LABEL),
    "nested": ("nested", AOTI + PATHS + port("input", "KWARGS[shift]", data_type="INT64", dims="1")),
    "bare": ("compiled", None),
    "misnamed": ("nested", AOTI + ports("X", "OUTPUT__0")),
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory, torch_path):
    folder = tmp_path_factory.mktemp("programs")
    program = Path(__file__).with_name("torch_programs.py")
    subprocess.run(["python3", program, folder], env={**os.environ, "PATH": torch_path}, check=True)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, programs, torch_path):
    repository = tmp_path_factory.mktemp("pt2") / "models"
    for name, (file, config) in MODELS.items():
        shutil.copyfile(programs / f"{file}.pt2", write_model(repository, name, config) / "model.pt2")
    flags = ("--exit-on-error=false", "--strict-readiness=false")
    with Server(repository, *flags, env={"PATH": torch_path}) as server:
        yield server.wait(timeout=200)


@pytest.fixture
def send(stub):
    return lambda model, inputs: Call(stub.ModelInfer.future(message(model, inputs), timeout=PATIENCE))


def test_a_compiled_package_is_batched_and_agrees_with_pytorch(server, send, programs):
    expected = np.load(programs / "expected.npz")
    calls = [send("compiled", {"ARGS[0]": part}) for part in np.split(expected["rows"], [1])]
    scores, label = (
        np.concatenate([call.reply()[name] for call in calls]) for name in ("RESULT[scores]", "OUTPUT__1")
    )
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-5)
    assert label.ravel().tolist() == expected["label"].tolist()
    eventually(lambda: statistics(server, "compiled")["execution_count"], 1)


def test_compiled_code_is_not_given_a_tensor_that_is_too_small(send):
    reply = send("compiled", {"ARGS[0]": np.zeros((3, 1), np.float32)}).reply()
    assert reply.failed("INTERNAL", "PyTorch execute failure")


def test_nested_arguments_and_results_go_by_tritons_names(send):
    given = {"ARGS[0]": [10, 20], "INPUT__1": [1, 2], "KWARGS[shift]": [7]}
    reply = send("nested", {name: np.array(value, np.int64) for name, value in given.items()}).reply()
    assert (reply["RESULT[0]"], reply["RESULT[1][both][0]"]) == ([37, 67], [9, 18])


def test_a_load_that_fails_says_why_and_check_agrees(server):
    reasons = {entry["name"]: entry.get("reason") for entry in index(server)}
    assert "AOT Inductor does not describe its tensors" in reasons["bare"]
    assert "input 'X', allowed inputs are: left, options_right, shift, INPUT__0" in reasons["misnamed"]
    assert "Add each 'input'" in finish(start("check", server.repository / "bare"), 1)
    finish(start("check", server.repository / "compiled"))


def test_serve_takes_an_exported_program_with_no_configuration(programs, tmp_path, torch_path):
    expected = np.load(programs / "expected.npz")
    with serving(programs / "classifier.pt2", tmp_path, env={"PATH": torch_path}) as server:
        config = config_of(server.wait(), "classifier")
        assert (config["max_batch_size"], config["input"][0]["dims"]) == (4, [4])
        for count in (1, 3):
            rows = tensor("rows", "FP32", expected["rows"][:count].tolist())
            answer = outputs(infer(server, "classifier", rows))
            np.testing.assert_allclose(answer["scores"], expected["scores"][:count].ravel(), atol=1e-5)
            assert answer["label"] == expected["label"][:count].tolist()
        assert '"scores"' in run_printed_curl(server)
