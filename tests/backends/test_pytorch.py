"""The pytorch backend, against real PyTorch."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from kit.calls import Call, message
from kit.flags import EXPLICIT
from kit.repository import parameters, port, sequences, write_model
from kit.rest import assert_error, config_of, control, infer, load, outputs, statistics, tensor, unload
from kit.rpc import grpc_request, raw_outputs
from kit.samples import SAMPLES
from kit.server import Server
from kit.waiting import PATIENCE, eventually

PYTORCH = 'backend: "pytorch"\n'
# A batch leaves only when it is full.
BATCHED = "max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 60000000 }"


def ports(inputs, outputs, **options):
    sides = {"input": inputs, "output": outputs}
    return "".join(port(side, name, **options) for side, names in sides.items() for name in names.split())


@pytest.fixture(scope="module")
def server(tmp_path_factory, torch_path):
    repository = tmp_path_factory.mktemp("pytorch") / "models"
    repository.mkdir()
    with Server(repository, EXPLICIT, "--gpu-fallback=cpu", env={"PATH": torch_path}) as server:
        yield server.wait()


@pytest.fixture
def try_load(server, scripts):
    """Loads a saved module as the model `m`, which is gone when the test ends."""

    def attempt(script, config, source=None):
        shutil.copyfile(
            scripts / f"{script}.pt", write_model(server.repository, "m", config, source) / "model.pt"
        )
        return control(server, "load", "m")

    yield attempt
    unload(server, "m")
    shutil.rmtree(server.repository / "m")


@pytest.fixture
def loaded(try_load):
    def start(*arguments):
        response = try_load(*arguments)
        assert response.status_code == 200, response.text

    return start


@pytest.fixture
def send(stub):
    return lambda inputs, **options: Call(
        stub.ModelInfer.future(message("m", inputs, **options), timeout=PATIENCE)
    )


def flat(*numbers):
    return np.array(numbers, np.int32)


def test_a_traced_resnet_that_asks_for_a_gpu_is_batched_and_agrees_with_pytorch(
    server, loaded, send, scripts
):
    loaded(
        "resnet",
        f'platform: "pytorch_libtorch" {BATCHED} instance_group {{ kind: KIND_GPU }}'
        + port("input", "INPUT__0", data_type="FP32", dims="3, 64, 64")
        + port("output", "OUTPUT__0", data_type="FP32", dims="1000"),
    )
    expected = np.load(scripts / "expected.npz")
    calls = [send({"INPUT__0": part}) for part in np.split(expected["images"], [1])]
    found = np.concatenate([call.reply()["OUTPUT__0"] for call in calls])
    np.testing.assert_allclose(found, expected["resnet"], atol=1e-4)
    eventually(lambda: statistics(server, "m")["execution_count"], 1)
    assert config_of(server, "m")["backend"] == "pytorch"


@pytest.mark.parametrize(
    ("inputs", "outputs", "left", "right", "difference"),
    [
        ("right left", "sum difference", "left", "right", "difference"),
        ("B__1 A__0", "D__1 S__0", "A__0", "B__1", "D__1"),
        ("right B__0", "S__1 other", "right", "B__0", "other"),
    ],
    ids=["arguments", "indices", "order"],
)
def test_tensors_are_matched_by_tritons_conventions(loaded, send, inputs, outputs, left, right, difference):
    loaded("Arithmetic", PYTORCH + ports(inputs, outputs))
    assert send({right: flat(1, 2), left: flat(10, 20)}).reply()[difference] == [9, 18]


def test_a_batch_is_one_call_whose_rows_and_outputs_go_to_those_who_asked(loaded, send):
    loaded("Arithmetic", PYTORCH + BATCHED + ports("left right", "sum difference rows"))
    one = send({"left": [[5, 6]], "right": [[1, 1]]}, outputs=["rows"])
    two = send({"left": [[10, 20], [30, 40]], "right": [[1, 2], [3, 4]]})
    assert {name: array.tolist() for name, array in one.reply().outputs.items()} == {"rows": [[3, 3]]}
    assert (two.reply()["sum"], two.reply()["difference"]) == ([[11, 22], [33, 44]], [[9, 18], [27, 36]])


def test_optional_inputs_scalars_and_failures(loaded, send):
    config = ports("left right", "S__0 T__3") + port("input", "scale", "optional: true")
    config += port("output", "WRONG__1", data_type="FP32") + "instance_group { kind: KIND_MODEL }"
    switches = parameters(INFERENCE_MODE="false", DISABLE_OPTIMIZED_EXECUTION="true", ENABLE_JIT_EXECUTOR="0")
    switches += parameters(ENABLE_JIT_PROFILING="0", ENABLE_TENSOR_FUSER="0", ENABLE_CACHE_CLEANING="1")
    loaded(
        "Arithmetic",
        PYTORCH + config.replace('"T__3" data_type: TYPE_INT32', '"T__3" data_type: TYPE_INT64') + switches,
    )
    given = {"left": flat(1, 2), "right": flat(1, 1)}

    failure = send({**given, "left": flat(-1, 2)}).reply()
    assert failure.failed("INTERNAL", "PyTorch execute failure") and "left is negative" in failure.error
    assert (
        send(given).reply().failed("INTERNAL", "TYPE_FP32 for output 'WRONG__1', model provides TYPE_INT32")
    )
    reply = send(given, outputs=["S__0", "T__3"]).reply()
    assert (reply["S__0"], reply["T__3"]) == ([2, 3], [3])
    assert send({**given, "scale": flat(10)}, outputs=["S__0"]).reply()["S__0"] == [11, 21]


def test_every_numeric_datatype_passes_through_a_dictionary(loaded, stub):
    widths = {name: int(name.lstrip("UINTFPBOL") or 8) // 8 for name in [*SAMPLES, "BF16"] if name != "BYTES"}
    loaded("Keyed", PYTORCH + BATCHED + "".join(ports(name, name, data_type=name) for name in widths))
    sent = [
        [
            (name, name, [rows, 2], bytes([1, 0][: 3 - rows] * width * rows * rows))
            for name, width in widths.items()
        ]
        for rows in (1, 2)
    ]
    calls = [stub.ModelInfer.future(grpc_request("m", *inputs), timeout=PATIENCE) for inputs in sent]
    for inputs, call in zip(sent, calls, strict=True):
        assert [(o.name, o.datatype, o.shape) for o in call.result().outputs] == [i[:3] for i in inputs]
        assert raw_outputs(call.result()) == {name: raw for name, *_, raw in inputs}


def test_strings_are_lists_and_each_request_of_a_batch_gets_its_own(loaded, send):
    scalar = {"extra": "reshape { shape: [] }", "dims": "1"}
    config = ports("words", "loud", data_type="STRING", **scalar)
    loaded("Words", PYTORCH + BATCHED + config + port("output", "count", data_type="INT64", **scalar))
    one = send({"words": np.array([[b"bad \xff"]], object)})
    two = send({"words": np.array([["größer als 海".encode()], [b""]], object)})
    assert one.reply()["loud"] == [["bad \ufffd!".encode()]]
    assert two.reply()["loud"] == [["größer als 海!".encode()], [b"!"]]
    assert (one.reply()["count"], two.reply()["count"]) == ([[2]], [[3], [1]])


def test_controls_and_implicit_state_go_by_their_indices(loaded, send):
    batching = sequences(
        'control_input { name: "START__2" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } }',
        'state { input_name: "IN__1" output_name: "OUT__1" data_type: TYPE_INT32 dims: 1 }',
    )
    loaded("Accumulator", f"{PYTORCH} max_batch_size: 2 {batching}" + ports("X__0", "Y__0", dims="1"))
    start, end = {"sequence_start": True}, {"sequence_end": True}
    steps = [(1, 3, start), (2, 100, start), (2, 1, end), (1, 4, {}), (1, 5, start | end)]
    replies = [send({"X__0": x}, sequence_id=id, **flags).reply() for id, x, flags in steps]
    assert [reply["Y__0"] for reply in replies] == [[[30]], [[1000]], [[1010]], [[70]], [[50]]]
    assert list(replies[0].outputs) == ["Y__0"]


def test_ragged_inputs_batch_inputs_and_batch_outputs(loaded, send):
    config = port("input", "flat", "allow_ragged_batch: true") + port("output", "Y")
    for name, kind in {"ends": "ACCUMULATED_ELEMENT_COUNT", "counts": "ELEMENT_COUNT"}.items():
        config += f'batch_input {{ kind: BATCH_{kind} target_name: "{name}" data_type: TYPE_INT32 source_input: "flat" }}'
    loaded("Ragged", PYTORCH + BATCHED + config + 'batch_output { target_name: "Y" source_input: "flat" }')
    one, two = send({"flat": [[10, 20, 30]]}), send({"flat": [[100], [200]]})
    either_order = [([[13, 23, 33]], [[105], [205]]), ([[15, 25, 35]], [[102], [202]])]
    assert (one.reply()["Y"], two.reply()["Y"]) in either_order


def test_torchvisions_operators_are_found(server, loaded):
    config = port("input", "boxes", data_type="FP32", dims="-1, 4") + port(
        "input", "scores", data_type="FP32"
    )
    loaded("Suppression", PYTORCH + config + port("output", "kept", data_type="INT64"))
    boxes = tensor("boxes", "FP32", [[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    assert outputs(infer(server, "m", boxes, tensor("scores", "FP32", [0.5, 0.9, 0.7]))) == {"kept": [1, 2]}


CLASS = """
import torch
from torch.nn import Dropout, Linear

class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(Linear(4, 3), Dropout(0.5))

    def forward(self, rows):
        return super().forward(rows), self.settings()

    @torch.compiler.disable
    def settings(self):
        threads = [torch.get_num_threads(), torch.get_num_interop_threads()]
        return torch.tensor([*threads, torch.is_inference_mode_enabled(), torch.backends.cudnn.enabled])
"""


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ({"INTRA_OP_THREAD_COUNT": 1, "INTER_OP_THREAD_COUNT": 5}, [1, 5, 1, 1]),
        (
            {"NUM_THREADS": 2, "NUM_INTEROP_THREADS": 3, "INFERENCE_MODE": "false", "DISABLE_CUDNN": "true"}
            | {"TORCH_COMPILE_OPTIONAL_PARAMETERS": '{"backend": "eager"}'},
            [2, 3, 0, 0],
        ),
    ],
    ids=["eager", "compiled"],
)
def test_a_class_in_model_py_takes_its_weights_and_parameters(loaded, send, scripts, given, seen):
    config = ports("X", "Y", data_type="FP32", dims="-1, -1") + port("output", "SEEN", data_type="INT64")
    loaded("weights", f'{PYTORCH} runtime: "model.py" {config} {parameters(**given)}', CLASS)
    expected = np.load(scripts / "expected.npz")
    reply = send(expected["rows"]).reply()
    np.testing.assert_allclose(reply["Y"], expected["linear"], atol=1e-6)
    assert reply["SEEN"] == seen


@pytest.mark.parametrize(
    ("script", "config", "words"),
    [
        ("weights", ports("X", "Y"), "It must be TorchScript"),
        ("Arithmetic", ports("left", "Y"), "arguments of forward(), 'left', 'right', 'scale'"),
        ("Words", ports("words", "Y"), "is of type List[str]"),
        ("Words", None, "at least one input"),
        ("Words", parameters(INFERENCE_MODE="maybe"), "'INFERENCE_MODE' of model 'm' is 'maybe'"),
    ],
    ids=["weights alone", "too few inputs", "wrong type", "no configuration", "bad parameter"],
)
def test_a_load_that_fails_says_why(try_load, script, config, words):
    assert_error(try_load(script, config and PYTORCH + config), 400, words)


def test_a_missing_pytorch_is_named_and_execution_env_path_supplies_it(
    serve, repository, scripts, torch_path
):
    server = serve(EXPLICIT, env={"XDG_CACHE_HOME": str(repository.parent / "cache")})
    config = PYTORCH + ports("left right", "sum")
    shutil.copyfile(scripts / "Arithmetic.pt", write_model(repository, "m", config) / "model.pt")
    assert_error(
        control(server, "load", "m"),
        400,
        "python3 lacks torch. To install it, start with --python-install-requirements",
    )

    write_model(
        repository, "m", config + parameters(EXECUTION_ENV_PATH=Path(torch_path.split(":")[0]).parent)
    )
    load(server, "m")
    assert outputs(infer(server, "m", tensor("left", "INT32", [4]), tensor("right", "INT32", [3]))) == {
        "sum": [7]
    }
