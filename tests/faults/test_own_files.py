"""Nothing that is done to the repository changes a loaded model, nor the instances that it starts later."""

import os
import signal

import numpy as np
import onnx
import psutil
import pytest

from kit.command import serving
from kit.graphs import graph
from kit.lab import TENSORS, ask
from kit.repository import instances, write_model
from kit.rest import assert_error, control, index, load, unload
from kit.waiting import until

EXPLICIT = "--model-control-mode=explicit"
ROW = 90_000  # Far from the start of the table, where a mapping of a shortened file has no page.
WARMUP = """model_warmup { name: "w" batch_size: 1
    inputs { key: "X" value { data_type: TYPE_INT32 dims: 1 input_data_file: "x" } } }"""
MAPS_ITS_WEIGHTS = """
def on_initialize(self):
    self.table = np.load(os.path.join(os.path.dirname(__file__), "..", "data", "table.npy"), mmap_mode="r")
def on_execute(self, requests, inputs):
    return [self.reply(self.table[x]) for x in inputs]
"""


def parameter(key, value):
    return f'parameters {{ key: "despina.{key}" value {{ string_value: "{value}" }} }}\n'


def table(value):
    """The files of a model that answers `value`, by their paths."""
    ports = [{name: ("INT32", ["n"])} for name in "XY"]
    weights = np.full(100_000, value, np.int32)
    model = graph([("Gather", ["table", "X"], "Y")], *ports, table=weights)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "parts/table.bin")
    model.graph.initializer[0].ClearField("raw_data")
    return {"model.onnx": model.SerializeToString(), "parts/table.bin": weights.tobytes()}


def overwrite(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def write_table(repository, config="", count=1):
    folder = write_model(repository, "m", TENSORS + instances(count) + config)
    overwrite(folder, table(1))
    return folder


def crash(server):
    """Kills the only worker, and waits for its replacement."""
    replaced = server.log().count("has been replaced")
    (worker,) = (p for p in psutil.Process(server.process.pid).children() if p.name() != "sh")
    worker.kill()
    until(lambda: server.log().count("has been replaced") > replaced, what="the replacement")


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def copies(scratch):
    return [name for _, _, names in os.walk(scratch) for name in names if name == "table.bin"]


@pytest.mark.parametrize("target", ["repository", "links", "lone file"])
def test_onnx_files_may_be_overwritten_truncated_and_deleted(repository, tmp_path, scratch, target):
    folder = write_table(repository, WARMUP)
    overwrite(folder.parent, {"warmup/x": bytes(4)})
    if target == "links":
        for number, name in enumerate(table(1)):
            (folder / name).symlink_to((folder / name).rename(tmp_path / f"blob{number}"))
    given = folder / "model.onnx" if target == "lone file" else repository
    with serving(given, tmp_path, env={"TMPDIR": str(scratch)}) as server:
        assert ask(server.wait(), "m", ROW) == 1
        overwrite(folder, table(2))
        assert ask(server, "m", ROW) == 1
        overwrite(folder, dict.fromkeys(table(2), b""))
        assert ask(server, "m", ROW) == 1
        folder.parent.rename(tmp_path / "gone")
        crash(server)
        assert ask(server, "m", ROW) == 1
        assert "changed since the load" not in server.log()

        assert copies(scratch) == ["table.bin"]
        server.stop(signal.SIGKILL)
        until(lambda: not list(scratch.iterdir()), what="the copy to go")


def test_a_refused_update_reaches_no_instance_and_copies_go_with_their_generations(
    repository, serve, scratch
):
    gate = parameter("gate.tolerance", 0)
    folder = write_table(repository, gate)
    server = serve(EXPLICIT, "--load-model=m", env={"TMPDIR": str(scratch)})
    assert ask(server, "m", ROW) == 1
    overwrite(folder, table(2))
    assert_error(control(server, "load", "m"), 400, "refused by its gate")
    crash(server)
    assert ask(server, "m", ROW) == 1

    overwrite(folder, {"model.onnx": table(1)["model.onnx"].replace(b"Gather", b"Gathor")})
    assert_error(control(server, "load", "m"), 400, f"failed to load '{folder}/model.onnx'")

    write_table(repository, gate, count=2)
    load(server, "m")
    assert server.log().count("loaded model") == 1 and copies(scratch) == ["table.bin"]
    overwrite(folder, table(3))
    assert [ask(server, "m", ROW) for _ in range(4)] == [1] * 4
    unload(server, "m")
    assert copies(scratch) == []


def test_without_a_temporary_folder_a_model_is_served_in_place_unless_it_asks_for_a_copy(repository, serve):
    write_table(repository)
    server = serve(EXPLICIT, "--load-model=m", env={"TMPDIR": os.devnull})
    assert ask(server, "m", ROW) == 1
    assert "cannot be copied: ENOTDIR" in server.log() and "served from the repository" in server.log()
    write_table(repository, parameter("copy_files", "true"))
    assert_error(control(server, "load", "m"), 400, "cannot be copied: ENOTDIR")


@pytest.mark.parametrize(
    ("flags", "config"), [(["--copy-model-files=false"], ""), ([], parameter("copy_files", 0))]
)
def test_the_copy_can_be_turned_off(repository, serve, scratch, flags, config):
    write_table(repository, config)
    server = serve(*flags, env={"TMPDIR": str(scratch)})
    assert ask(server, "m", ROW) == 1 and copies(scratch) == []


def test_a_python_model_that_asks_for_a_copy_keeps_the_weights_that_it_maps(lab, serve):
    lab.model("m", hooks=MAPS_ITS_WEIGHTS, config=parameter("copy_files", "true"))
    weights = lab.repository / "m/data/table.npy"
    weights.parent.mkdir()
    (weights.parent / "loop").symlink_to("..")
    np.save(weights, np.full(100_000, 1))
    server = serve(EXPLICIT, "--load-model=m")
    np.save(weights, np.full(100_000, 2))
    assert ask(server, "m", ROW) == 1
    crash(server)
    assert ask(server, "m", ROW) == 1 and not index(server)[0].get("reason")
    load(server, "m")
    assert ask(server, "m", ROW) == 2


def test_a_gated_python_models_replacement_runs_the_code_that_was_loaded(lab, serve, tmp_path, scratch):
    hooks = """
    def on_initialize(self):
        from helpers.more import MORE
        self.add += MORE
    """
    lab.model("m", hooks=hooks, config=parameter("gate.tolerance", 0))
    lab.put("m/1/helpers/__init__.py", "")
    lab.put("m/1/helpers/more.py", "MORE = 10")
    server = serve(EXPLICIT, "--load-model=m", env={"TMPDIR": str(scratch)})
    assert ask(server, "m") == 11
    lab.program("m", add=2, hooks=hooks)
    lab.put("m/1/helpers/more.py", "MORE = 20")
    assert_error(control(server, "load", "m"), 400, "refused by its gate")
    crash(server)
    assert ask(server, "m") == 11

    (lab.repository / "m").rename(tmp_path / "gone")
    crash(server)
    assert ask(server, "m") == 11
    unload(server, "m")
    assert list(scratch.glob("*/*")) == []


def test_a_python_model_that_generates_code_imports_what_it_has_just_written(lab, serve):
    hooks = """
    def on_initialize(self):
        with open(os.path.join(os.path.dirname(__file__), "generated.py"), "w") as file:
            file.write(f"ADD = {self.ticket()}")
        import generated
        self.add = generated.ADD
    """
    lab.model("m", hooks=hooks, config=parameter("gate.tolerance", 0))
    lab.put("m/1/generated.py", "ADD = 0")
    server = serve()
    assert ask(server, "m") == 1
    crash(server)
    assert ask(server, "m") == 2
