"""`despina serve` on files and folders, and --watch."""

import json
import shutil

import onnx
import pytest

from kit.command import ANY_PORTS, finish, run_printed_curl, serving, start
from kit.graphs import graph
from kit.rest import assert_error, is_ready, ok, post
from kit.rest import serving as ready_models
from kit.server import CHECKOUT, assert_nothing_left
from kit.waiting import GLANCE, eventually, later, until

EXAMPLES = CHECKOUT / "examples"
SHOUT = (EXAMPLES / "lone/shout.py").read_text()


def generate(server, model, **inputs):
    return ok(post(server, f"/v2/models/{model}/generate", inputs))


def save_by_rename(path, text):
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_text(text)
    draft.replace(path)


@pytest.mark.parametrize(
    ("target", "answer"),
    [
        ("lone/shout.py", '"shout":"HELLO, WORLD"'),
        ("lone/whisper.ts", '"whisper":"hello, world"'),
        ("models/countdown", '"number":1'),
        ("models/digits/1/model.onnx", '"model_name":"digits"'),
    ],
)
def test_the_printed_curl_line_works(tmp_path, target, answer):
    with serving(EXAMPLES / target, tmp_path) as server:
        assert answer in run_printed_curl(server.wait())
        assert len(ready_models(server)) == 1


def test_the_curl_line_works_for_large_inputs_with_awkward_names(tmp_path):
    inputs = {"it's $HOME": ("FLOAT", ["n", 3, 224, 224]), "flags": ("BOOL", ["n", 100])}
    nodes = [("ReduceSum", ["it's $HOME"], "sum", {"keepdims": 0}), ("Not", ["flags"], "opposite")]
    outputs = {"sum": ("FLOAT", []), "opposite": ("BOOL", ["n", 100])}
    onnx.save(graph(nodes, inputs, outputs), str(tmp_path / "Bob's net.v2.onnx"))
    with serving(tmp_path / "Bob's net.v2.onnx", tmp_path) as server:
        answer = json.loads(run_printed_curl(server.wait()))
    found = {output["name"]: output["data"] for output in answer["outputs"]}
    assert found == {"sum": [3 * 224 * 224], "opposite": [False] * 100}


def test_an_ensemble_brings_its_steps_and_no_other_model(tmp_path):
    with serving(EXAMPLES / "models/read_sketch", tmp_path, "--watch") as server:
        assert ready_models(server.wait()) == {"read_sketch", "sketch_to_pixels", "digits"}
        assert len(generate(server, "read_sketch", sketch="#." * 32)["probabilities"]) == 10


def test_a_lone_file_takes_the_config_beside_it_and_the_servers_flags(tmp_path):
    folder = tmp_path / "flat"
    shutil.copytree(EXAMPLES / "models/word_count/1", folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(EXAMPLES / "models/word_count/config.pbtxt", folder)
    with serving(folder, tmp_path, "--name=words", "--model-control-mode=explicit") as server:
        assert generate(server.wait(), "words", text="a moon of Neptune")["words"] == 4
        assert server.stop() == 0
        assert_nothing_left(server)
    with serving(folder, tmp_path) as server:
        assert ready_models(server.wait()) == {"flat"}
    assert sorted(path.name for path in folder.iterdir()) == ["config.pbtxt", "model.py"]


def test_a_traceback_names_the_lone_file_itself(tmp_path):
    model = tmp_path / "faulty.py"
    model.write_text(SHOUT.replace("text.upper()", "text.uper()"))
    with serving(model, tmp_path) as server:
        assert_error(post(server.wait(), "/v2/models/faulty/generate", {"text": "hi"}), 500, f"{model}(")


def test_watch_follows_saves_and_outlives_broken_ones(tmp_path):
    model, helper = tmp_path / "my-model.py", tmp_path / "helpers/style.py"
    helper.parent.mkdir()
    helper.write_text("END = '!'")
    source = SHOUT.replace("import numpy", "from helpers.style import END\nimport numpy")
    source = source.replace("text.upper()", "text.upper() + END")
    model.write_text("broken from the start")

    def shout():
        return generate(server, "my-model", text="hi")["shout"]

    # The server's own log lies beside the model, and must not set off reloads.
    with serving(model, tmp_path, "--watch") as server:
        until(lambda: "has started" in server.log())
        model.write_text(source)
        until(lambda: is_ready(server, "my-model"))
        assert shout() == "HI!"

        save_by_rename(helper, "END = '?'")
        eventually(shout, "HI?")

        save_by_rename(model, "import absent_package")
        until(lambda: "absent_package" in server.log())
        assert f"{model}(1)" in server.log() and shout() == "HI?"

        model.unlink()
        until(lambda: "not found" in server.log())
        assert shout() == "HI?"
        model.write_text(source.replace("upper", "title"))
        eventually(shout, "Hi?")

        loads = server.log().count("loaded model")
        (tmp_path / "results.csv").write_text("1")
        with pytest.raises(AssertionError):
            until(lambda: server.log().count("loaded model") > loads, 3 * GLANCE)


def test_watch_follows_what_a_typescript_model_imports(tmp_path):
    source = (EXAMPLES / "lone/whisper.ts").read_text().replace("each.toLowerCase()", "each + END")
    (tmp_path / "tail.ts").write_text(f'import {{ END }} from "./end.ts";\n{source}')
    (tmp_path / "end.ts").write_text('export const END = "!";')
    with serving(tmp_path / "tail.ts", tmp_path, "--watch") as server:
        assert generate(server.wait(), "tail", text="hi")["whisper"] == "hi!"
        save_by_rename(tmp_path / "end.ts", 'export const END = "?";')
        eventually(lambda: generate(server, "tail", text="hi")["whisper"], "hi?")


def test_every_port_is_on_loopback_by_default(tmp_path):
    process = start("serve", tmp_path, *ANY_PORTS)
    try:
        lines = (
            line.split() for line in process.stdout if line.split()[:1] in (["HTTP"], ["gRPC"], ["Metrics"])
        )
        addresses = later(lambda: [next(lines)[1] for _ in range(3)]).result(30)
    finally:
        process.terminate()
    finish(process)
    assert [address.split(":")[0] for address in addresses] == ["127.0.0.1"] * 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["modle.onnx"], "'modle.onnx' does not exist. Did you mean model.onnx?"),
        (["acme/tiny"], "write hf:acme/tiny"),
        (["notes.txt"], "no kind of model"),
        (["model.onnx"], "model.onnx' cannot be read as an ONNX model"),
        (["hf:acme/tiny", "--watch"], "despina pull hf:acme/tiny models"),
    ],
)
def test_a_mistake_comes_back_in_a_few_lines_with_its_cause_first(tmp_path, arguments, cause):
    for name in ("model.onnx", "notes.txt"):
        (tmp_path / name).write_text("not a model")
    process = start("serve", *arguments, *ANY_PORTS, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    lines = finish(process, 1).splitlines()
    assert cause in lines[0] and len(lines) <= 2
