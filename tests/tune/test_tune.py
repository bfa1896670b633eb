"""`despina tune` on real servers. What it finds depends on the machine, so these assert what must always hold."""

import json
import shlex
import signal
import subprocess

import psutil
import pytest

from kit import command
from kit.graphs import graph, write_onnx
from kit.repository import DECOUPLED, config, ensemble, sequences, step, write_model
from kit.rest import config_of
from kit.server import SERVER_CMD, Server, is_alive
from kit.waiting import until

NAME = "a<i>&b"

# It calls a neighbour, and writes beside its code.
CALLER = """
import os
import triton_python_backend_utils as pb

class TritonPythonModel:
    def initialize(self, args):
        open(os.path.join(os.path.dirname(__file__), "litter"), "w").close()

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        call = pb.InferenceRequest(model_name="neighbour", inputs=request.inputs(), requested_output_names=["Y"])
        y = pb.get_output_tensor_by_name(call.exec(), "Y").as_numpy()
        return pb.InferenceResponse([pb.Tensor("Y", y + 1)])
"""


def negation(kind):
    return graph([("Neg", ["X"], "Y")], {"X": (kind, ["rows", "n"])}, {"Y": (kind, ["rows", "n"])})


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tune(*arguments, status=0):
    done = subprocess.run(
        [*shlex.split(SERVER_CMD), "tune", *map(str, arguments)], capture_output=True, text=True, timeout=180
    )
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def models(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    yield tmp_path / "models"
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_model_without_a_config_gets_one_that_loads_and_a_report(models, tmp_path):
    write_onnx(models, NAME, negation("FLOAT"))
    before = files_in(models)
    report = tmp_path / "report.html"
    flags = ["--time-budget-secs=3", "--shape=X:2-9", f"--report={report}", "--write", "--json"]
    result = json.loads(tune(models / NAME, *flags).stdout)

    assert result["present"]["accuracy"]["summary"] == result["winner"]["accuracy"]["summary"] == "identical"
    assert result["winner"]["rate"] > 0 and result["winner"]["p99Ms"] > 0
    assert result["changed"] == bool(result["confirmation"] and result["confirmation"]["confirmed"])
    assert any("made up" in note for note in result["notes"])
    page = report.read_text()
    assert "<svg" in page and NAME not in page and "NaN" not in page

    tuned = models / NAME / "configs/tuned.pbtxt"
    assert result["written"] == [str(tuned)]
    assert files_in(models) == {**before, f"{NAME}/configs/tuned.pbtxt": tuned.read_bytes()}
    with Server(models, "--model-config-name=tuned", env={"TMPDIR": str(tmp_path)}).wait() as server:
        served = config_of(server, NAME)
    assert served["max_batch_size"] >= 4
    assert served["instance_group"][0]["count"] == result["winner"]["settings"][0]["instances"]

    edited = tuned.read_text() + "# Mine.\n"
    tuned.write_text(edited)
    assert "edited by hand" in tune(models / NAME, "--write", status=1).stderr
    assert tuned.read_text() == edited


def test_an_ensembles_step_is_tuned_and_a_target_out_of_reach_saves_nothing(models):
    write_onnx(models, "neighbour", negation("INT32"))
    write_model(models, "caller", config(), CALLER)
    write_model(models, "whole", ensemble(step("caller", "X", "Y")))
    before = files_in(models)
    flags = ["--time-budget-secs=3", "--p99-ms=0.001", "--write", "--json"]
    result = json.loads(tune(models / "whole", *flags, status=1).stdout)

    assert [each["model"] for each in result["present"]["settings"]] == ["caller"]
    assert result["verdict"].startswith("No setting was found to meet the p99 target of 0.001 ms")
    assert not result["changed"]
    assert files_in(models) == before


def test_an_interrupt_leaves_no_process_and_no_file(models):
    write_onnx(models, "m", negation("FLOAT"))
    process = command.start("tune", models / "m", "--write", "--time-budget-secs=100")
    try:
        assert any("now:" in line for line in process.stdout)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
    finally:
        output = command.finish(process, 130)
    assert "Nothing was written" in output
    until(lambda: not any(is_alive(child.pid) for child in children), what="the end of its processes")
    assert list(files_in(models)) == ["m/1/model.onnx"]


def test_what_cannot_be_tuned_is_refused_before_any_load(models):
    write_model(models, "stateful", config(sequences()), "")
    write_model(models, "streams", config(DECOUPLED), "")
    write_model(models, "whole", ensemble(step("streams", "X", "Y")))
    assert "serves sequences" in tune(models / "stateful", status=1).stderr
    assert "'streams' cannot be tuned: it is decoupled" in tune(models / "whole", status=1).stderr
    assert "Give one model's folder" in tune(models, status=1).stderr
    theirs = models / "whole/config.pbtxt"
    assert "no report of despina tune" in tune(models / "whole", f"--report={theirs}", status=1).stderr
