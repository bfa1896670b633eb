"""`despina check`, as a user runs it."""

import json
import re
import shlex
import subprocess

import pytest

from kit.flags import EXPLICIT
from kit.graphs import graph, write_onnx
from kit.models import COPY
from kit.repository import DECOUPLED, config, ensemble, port, step, write_model
from kit.rest import control
from kit.server import CHECKOUT, SERVER_CMD, Server

COPY_GRAPH = graph([("Identity", ["X"], "Y")], {"X": ("INT32", ["n", 4])}, {"Y": ("INT32", ["n", 4])})


def check(*arguments, cwd=CHECKOUT):
    command = [*shlex.split(SERVER_CMD), "check", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def onnx(text):
    return lambda repository, name: write_onnx(repository, name, COPY_GRAPH, text)


def python(text, source=COPY):
    return lambda repository, name: write_model(repository, name, text, source)


def steps(*given, **options):
    return python(ensemble(*given, **options), None)


def files(**contents):
    """Two underscores in a name stand for a slash, and one for a dot."""

    def write(repository, name):
        for key, text in contents.items():
            path = repository / name / key.strip("_").replace("__", "/").replace("_", ".")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    return write


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'


Y_OF_4 = port("output", "Y", dims="4")
COMPLETING = COPY + (
    "    @staticmethod\n    def auto_complete_config(config):\n"
    "        config.add_input({'name': 'X', 'data_type': 'TYPE_INT32', 'dims': [-1]})\n"
    "        config.add_output({'name': 'Y', 'data_type': 'TYPE_INT32', 'dims': [-1]})\n"
    "        return config\n"
)
WARMUP = 'model_warmup { batch_size: 1 inputs { key: "X" value { data_type: TYPE_INT32 dims: 1 input_data_file: "x" } } }'
STATE = (
    'sequence_batching { state { input_name: "I" output_name: "O" data_type: TYPE_INT32 dims: 1 '
    'initial_state { name: "s" data_type: TYPE_INT32 dims: 1 data_file: "s" } } }'
)

# Each model, and for each of its problems: the text that it must point at, and words of its message or fix.
CASES = {
    "copy": (python(config()), []),
    "bare_onnx": (onnx(None), []),
    "completing": (python('backend: "python"', COMPLETING), []),
    "floats": (python(config().replace("INT32", "FP32")), []),
    "streams": (python(config(DECOUPLED)), []),
    "pair": (python(config(port("input", "Z"))), []),
    "sound_chain": (steps(step("bare_onnx", "X", "T"), step("completing", "T", "Y"), batch=4), []),
    "by_rows": (
        steps(step("copy", "X", "Y"), batch=64, extra=parameter("despina.split_batches", "true")),
        [],
    ),
    "misspelt": (
        onnx('max_batch_sise: 4\ninput { name: "X" data_typ: TYPE_INT32 dims: 5 }\n' + Y_OF_4),
        [
            ("max_batch_sise", "'max_batch_size'?"),
            ("data_typ:", "'data_type'?"),
            ("dims: 5", "Write dims: [4]."),
        ],
    ),
    "bad_value": (python(config().replace("TYPE_INT32", "int32", 1)), [("int32", "TYPE_INT32?")]),
    "unclosed": (python('backend: "python" input { name: "X"'), [("{ name", "")]),
    "against_graph": (
        onnx("max_batch_size: 4\n" + port("input", "x", dims="4") + Y_OF_4.replace("INT32", "FP32")),
        [
            ("input", "needs the input 'X'"),
            ('name: "x"', "mean 'X'?"),
            ("data_type: TYPE_FP32", "TYPE_INT32."),
        ],
    ),
    "bad_parameter": (
        onnx(parameter("execution_mode", "7")),
        [('{ key: "execution_mode"', "0 (sequential)")],
    ),
    "pointer": (files(_1__model_onnx="version https://git-lfs"), [("", "git lfs pull")]),
    "no_version": (files(model_py=COPY), [("", "Move 'model.py' into")]),
    "v_folder": (files(config_pbtxt=config(), v1__model_py=COPY), [("backend", "Rename 'v1' to '1'")]),
    "other_file": (files(config_pbtxt=config(), _1__main_py=COPY), [("backend", "Rename 'main.py'")]),
    "no_class": (python(config(), "class Model: ..."), [("backend", "no class 'TritonPythonModel'")]),
    "policy": (
        python(config("version_policy { specific { versions: 2 } }")),
        [("version_policy", "exist: 1")],
    ),
    "many": (
        python(
            config(
                'name: "other"',
                "dynamic_batching { preferred_batch_size: 9 }",
                port("output", "L", 'label_filename: "l"'),
            )
        ),
        [
            ('name: "other"', "remove 'name'"),
            ("9 }", "<= max batch size"),
            ("label_filename", "beside config.pbtxt"),
        ],
    ),
    "warmup": (python(config(WARMUP)), [("input_data_file", "warmup/x")]),
    "state": (python(config(STATE)), [("state {", "initial_state/s")]),
    "engine": (python('platform: "tensorrt_plan"', None), [("platform", "Serve the ONNX file")]),
    "slip": (python('backend: "onnx"', None), [("backend", "mean 'onnxruntime'?")]),
    "wiring": (
        steps(step("coppy", "X", "middle"), step("copy", "midle", "Y", version=3)),
        [
            ('model_name: "coppy"', "mean 'copy'?"),
            ('{ key: "Y" value: "middle"', "mean 'midle'?"),
            ("model_version: 3", "or one of 1"),
            ('{ key: "X" value: "midle"', "mean 'middle'?"),
        ],
    ),
    "misfits": (
        steps(step("floats", "X", "T"), step("pair", "T", {"OUT": "Y"}), batch=16),
        [
            ("max_batch_size", "'floats' takes batches of at most 8"),
            ("max_batch_size", "'pair' takes batches of at most 8"),
            ('{ key: "X" value: "X"', "TYPE_INT32 as the ensemble's input, but TYPE_FP32"),
            ('{ model_name: "pair"', "nothing feeds the input 'Z'"),
            ('{ key: "X" value: "T"', "TYPE_FP32 as output 'Y' of 'floats'"),
            ('{ key: "OUT"', "Swap 'key' and 'value'"),
        ],
    ),
    "circle": (steps(step("circle", "X", "Y")), [("model_name", "circular")]),
    "unpaired": (
        steps(step("streams", "X", "T"), step("pair", {"X": "T", "Z": "X"}, "Y")),
        [("ensemble_scheduling", "different decoupled models")],
    ),
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    repository = tmp_path_factory.mktemp("check") / "models"
    for name, (write, _) in CASES.items():
        write(repository, name)
    return repository


@pytest.fixture(scope="module")
def report(cases):
    result = check(cases, "--json")
    assert (result.returncode, result.stderr) == (1, "")
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", CASES)
def test_each_problem_is_found_once_at_its_place(report, cases, name):
    found = [problem for problem in report["problems"] if problem["model"] == name]
    expected = CASES[name][1]
    assert len(found) == len(expected), found
    for problem, (place, words) in zip(found, expected, strict=True):
        assert problem["severity"] == "error" and words in f"{problem['message']} {problem['fix']}"
        if place:
            line = (cases / name / "config.pbtxt").read_text().splitlines()[problem["line"] - 1]
            assert line[problem["column"] - 1 :].startswith(place), problem


def test_the_server_loads_just_the_models_that_pass(cases):
    with Server(cases, EXPLICIT).wait() as server:
        loads = {name: control(server, "load", name).ok for name in CASES}
    assert loads == {name: not problems for name, (_, problems) in CASES.items()}


def test_the_example_prints_what_the_manual_shows():
    [shown] = re.findall(
        r"\$ despina check examples/broken\n(.*?)```", (CHECKOUT / "docs/start/check.md").read_text(), re.S
    )
    result = check("examples/broken")
    assert (result.returncode, result.stdout) == (1, shown)
    assert check("examples/models").returncode == 0


def test_one_model_is_checked_alone_and_its_steps_are_still_found(cases):
    result = check(".", cwd=cases / "sound_chain")
    assert (result.returncode, result.stdout) == (0, "0 errors and 0 warnings in 1 model\n")


def test_warnings_do_not_fail_and_no_model_code_runs(repository, tmp_path):
    ignored = 'batch_output { target_name: "Y" source_input: "X" } instance_group { kind: KIND_GPU }'
    write_model(repository, "m", config(ignored), f"open({str(tmp_path / 'ran')!r}, 'w')\n{COPY}")
    files(config_pbtxt_txt=config(), _1__model_py=COPY)(repository, "saved_as_text")
    result = check(repository)
    assert result.returncode == 0 and not (tmp_path / "ran").exists()
    assert "warning: 'batch_output' has no effect" in result.stdout
    assert "Rename it to config.pbtxt" in result.stdout


def test_several_repositories_a_named_configuration_and_a_backend_directory(tmp_path):
    write_model(tmp_path / "a", "chain", ensemble(step("custom", "X", "Y")))
    write_model(tmp_path / "b", "custom", "nonsense")
    files(configs__small_pbtxt=config().replace("python", "homemade"))(tmp_path / "b", "custom")
    files(model_py=COPY)(tmp_path / "backends", "homemade")
    flags = ["--model-config-name=small", "--backend-directory=backends"]
    assert check("a", "b", *flags, cwd=tmp_path).stdout == "0 errors and 0 warnings in 2 models\n"
    assert "no backend 'homemade'" in check("b", flags[0], cwd=tmp_path).stdout


@pytest.mark.parametrize("named", [".", "m", "m/1", "m/1/config.pbtxt"])
def test_a_configuration_in_a_version_folder_is_to_be_moved_up(repository, named):
    files(_1__config_pbtxt=config(), _1__model_py=COPY)(repository, "m")
    said = check(named, cwd=repository).stdout
    assert "'m/1/config.pbtxt' is not read" in said and "Move it up, into 'm'." in said
    assert "no version folder" not in said


def test_a_name_cannot_forge_a_line(repository):
    write_model(repository, "m", config('name: "a\\n\\033[2Jb"'), COPY)
    assert "'a\\x0a\\x1b[2Jb'" in check(repository).stdout


def test_a_file_is_said_to_be_no_folder(tmp_path):
    (tmp_path / "a.ts").touch()
    result = check("a.ts", cwd=tmp_path)
    assert result.returncode == 1 and "it is no folder" in result.stderr


@pytest.mark.parametrize(("folder", "words"), [("absent", "cannot read"), (".", "holds no models")])
def test_nothing_to_check_is_an_error(tmp_path, folder, words):
    result = check(folder, cwd=tmp_path)
    assert result.returncode == 1 and words in result.stderr


def test_a_hook_may_name_the_config_file_and_a_misspelt_parameter_is_found(repository):
    write_model(repository, "m", config(parameter("despina.execute_timeout", "30")), COPY)
    result = check(repository / "m/config.pbtxt")
    assert result.returncode == 1 and "fix: Did you mean 'despina.execute_timeout_secs'?" in result.stdout
