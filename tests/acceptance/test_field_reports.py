"""Faults that users have met in the field. `server#N` is issue N of triton-inference-server/server."""

import http.client
import itertools
import json
import textwrap
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from kit.flags import EXPLICIT
from kit.lab import grpc_x
from kit.repository import port, scheduling, step, write_model
from kit.rest import infer, load, outputs, tensor
from kit.waiting import until

PRELUDE = """
import os, pathlib, threading, time
import numpy as np
import triton_python_backend_utils as pb_utils

def read(request):
    return pb_utils.get_input_tensor_by_name(request, "X").as_numpy()

def reply(values, dtype=np.int32):
    return pb_utils.InferenceResponse([pb_utils.Tensor("Y", np.asarray(values, dtype))])

def call(name, array):
    response = pb_utils.InferenceRequest(
        model_name=name, inputs=[pb_utils.Tensor("X", array)], requested_output_names=["Y"]
    ).exec()
    if response.has_error():
        raise pb_utils.TritonModelException(response.error().message())
    return pb_utils.get_output_tensor_by_name(response, "Y").as_numpy()
"""

ECHO = """
class TritonPythonModel:
    def execute(self, requests):
        return [reply(read(r), read(r).dtype) for r in requests]
"""


def model(repository, name, source, extra="", kind="INT32", dims="-1", outputs=("Y",), version=1):
    """A Python model with one input, X. `source` may use np, pb_utils, read() and reply()."""
    tensor = f"data_type: TYPE_{kind} dims: [{dims}]"
    config = f'backend: "python"\ninput {{ name: "X" {tensor} }}\n'
    config += "".join(f'output {{ name: "{output}" {tensor} }}\n' for output in outputs)
    if "instance_group" not in extra:
        config += "instance_group { kind: KIND_CPU }\n"
    return write_model(repository, name, config + extra, PRELUDE + textwrap.dedent(source), version)


def answer(server, name, data=(0,), datatype="INT32", shape=None, **options):
    return outputs(infer(server, name, tensor("X", datatype, list(data), shape), **options))


def write_ensemble(repository, name, steps, output_names):
    ports = port("input", "X") + "".join(port("output", output) for output in output_names)
    write_model(repository, name, f'platform: "ensemble"\n{ports}{scheduling(*steps)}')


@pytest.mark.beyond("answers 400, claiming a deadlock, for 10 of the 15 subsets")
def test_ensemble_answers_any_subset_of_its_outputs(repository, serve):
    """server#7482, #7280: outputs that also feed later steps, asked for in every combination."""
    model(
        repository,
        "fork",
        outputs=("Y", "Z"),
        source="""
        class TritonPythonModel:
            def execute(self, requests):
                pairs = [(pb_utils.Tensor("Y", read(r) + 1), pb_utils.Tensor("Z", read(r) * 2)) for r in requests]
                return [pb_utils.InferenceResponse(list(pair)) for pair in pairs]
    """,
    )
    model(
        repository,
        "negate",
        """
        class TritonPythonModel:
            def execute(self, requests):
                time.sleep(0.01)
                return [reply(-read(r)) for r in requests]
    """,
    )
    steps = [step("fork", "X", {"Y": "A", "Z": "B"}), step("negate", "A", "C"), step("negate", "B", "D")]
    write_ensemble(repository, "graph", steps, "ABCD")
    server = serve()
    expected = {"A": [6], "B": [10], "C": [-6], "D": [-10]}
    for size in range(1, 5):
        for names in itertools.combinations("ABCD", size):
            got = answer(server, "graph", [5], outputs=[{"name": name} for name in names])
            assert got == {name: expected[name] for name in names}


@pytest.mark.beyond("takes __pycache__ for an edit and restarts the member")
def test_loading_an_ensemble_leaves_its_running_member_alone(repository, serve):
    """server#7489: Python's own bytecode cache is not a change to the model."""
    folder = model(
        repository,
        "counter",
        """
        import stride

        class TritonPythonModel:
            count = 0
            def execute(self, requests):
                self.count += stride.SIZE
                return [reply([self.count]) for _ in requests]
    """,
    )
    (folder / "stride.py").write_text("SIZE = 1\n")
    write_ensemble(repository, "outer", [step("counter", "X", "Y")], "Y")
    server = serve(EXPLICIT, env={"PYTHONDONTWRITEBYTECODE": ""})
    load(server, "counter")
    assert answer(server, "counter") == {"Y": [1]}
    load(server, "outer")
    assert answer(server, "outer") == {"Y": [2]}


def test_polling_goes_on_after_a_broken_edit(repository, serve):
    """server#6534: after one syntax error, neither the repair nor new models were noticed."""
    constant = (
        "class TritonPythonModel:\n    def execute(self, requests): return [reply([%d]) for _ in requests]\n"
    )
    attempted = repository.parent / "attempted"
    model(repository, "edited", constant % 1)
    server = serve("--model-control-mode=poll", "--repository-poll-secs=1")

    def answers(name, value):
        response = infer(server, name, tensor("X", "INT32", [0]))
        return response.ok and response.json()["outputs"][0]["data"] == [value]

    (repository / "edited/1/typo.py").write_text("def unfinished(:\n")
    model(repository, "edited", f"pathlib.Path({str(attempted)!r}).touch()\nimport typo\n")
    until(attempted.exists, timeout=20)
    time.sleep(1)
    model(repository, "edited", constant % 22)
    model(repository, "added", constant % 3)
    until(lambda: answers("edited", 22), timeout=20)
    until(lambda: answers("added", 3), timeout=20)


@pytest.mark.beyond("its embedded Python uses ASCII whatever the locale")
def test_model_reads_and_prints_utf8(repository, serve):
    """server#4708, #5321, #6086: Python fell back to ASCII although the locale was UTF-8."""
    folder = model(
        repository,
        "words",
        kind="STRING",
        source="""
        class TritonPythonModel:
            def execute(self, requests):
                with open(os.path.join(os.path.dirname(__file__), "語彙.txt")) as file:
                    text = file.read()
                print(text, flush=True)
                return [reply([text], object) for _ in requests]
    """,
    )
    (folder / "語彙.txt").write_text("größe 海王星", encoding="utf-8")
    server = serve(env={"LC_ALL": "C.UTF-8"})
    assert answer(server, "words", [""], datatype="BYTES") == {"Y": ["größe 海王星"]}
    until(lambda: "größe 海王星".encode() in server.log_path.read_bytes(), timeout=20)


@pytest.mark.beyond("the text stays in a buffer")
def test_print_reaches_the_output_without_a_flush(repository, serve):
    """server#2860, #3515, #4481, #4745: the first thing people try when they debug a model."""
    model(
        repository,
        "chatty",
        """
        class TritonPythonModel:
            def execute(self, requests):
                print("seen", int(read(requests[0])[0]))
                return [reply([0])]
    """,
    )
    server = serve(env={"PYTHONUNBUFFERED": ""})
    answer(server, "chatty", [40417])
    until(lambda: "seen 40417" in server.log(), timeout=10)


def test_one_response_object_may_answer_a_whole_batch(repository, serve):
    """server#5949: `[response] * len(requests)` crashed the server."""
    batching = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 20000000 }"
    model(
        repository,
        "same",
        extra=batching,
        dims="1",
        source="""
        class TritonPythonModel:
            def execute(self, requests):
                return [reply([[len(requests)]])] * len(requests)
    """,
    )
    server = serve()
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            answers = pool.map(lambda _: answer(server, "same", shape=[1, 1], timeout=15), range(4))
            assert list(answers) == [{"Y": [4]}] * 4


@pytest.mark.beyond("deadlocks")
def test_model_holding_a_resource_can_call_one_that_needs_none(repository, serve):
    """server#8358: an instance waiting for the resource blocked every model behind it."""
    group = """instance_group { kind: KIND_CPU count: 2
        rate_limiter { resources { name: "licence" global: true count: 1 } } }"""
    model(repository, "leaf", ECHO)
    model(
        repository,
        "holder",
        extra=group,
        source="""
        class TritonPythonModel:
            def execute(self, requests):
                time.sleep(0.2)
                return [reply(call("leaf", read(r))) for r in requests]
    """,
    )
    server = serve("--rate-limit=execution_count")
    for _ in range(10):  # Having run more often puts `leaf` last in the rate limiter's order.
        answer(server, "leaf")
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: answer(server, "holder", [n], timeout=15), range(4))
        assert list(answers) == [{"Y": [n]} for n in range(4)]


def test_background_thread_runs_and_calls_models_between_requests(repository, serve):
    """server#4678, #5815: a refresh thread stood still unless execute() was running."""
    result = repository.parent / "result"
    model(repository, "leaf", ECHO)
    model(
        repository,
        "refresher",
        f"""
        class TritonPythonModel:
            def initialize(self, args):
                threading.Thread(target=self.refresh, daemon=True).start()
            def refresh(self):
                while not os.path.exists({str(result)!r}):
                    time.sleep(0.05)
                total = sum(int(call("leaf", np.array([n], np.int32))[0]) for n in range(10))
                pathlib.Path({str(result)!r}).write_text(str(total))
            def execute(self, requests):
                return [reply([0]) for _ in requests]
    """,
    )
    serve()
    result.touch()
    until(lambda: result.read_text() == "45", timeout=20)


def test_plain_virtual_environment_serves_as_execution_environment(repository, serve):
    """server#7012, #6467: a package installed for one model, with no conda involved."""
    folder = model(
        repository,
        "own",
        """
        import only_here

        class TritonPythonModel:
            def execute(self, requests):
                return [reply([only_here.VALUE]) for _ in requests]
    """,
        'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "$$TRITON_MODEL_DIRECTORY/env" } }',
    )
    venv.create(folder.parent / "env", symlinks=True)
    packages = next(folder.parent.glob("env/lib/python*/site-packages"))
    (packages / "numpy.pth").write_text(str(Path(np.__file__).parents[1]))
    (packages / "only_here.py").write_text("VALUE = 71\n")
    assert answer(serve(), "own") == {"Y": [71]}


@pytest.mark.beyond("never marks the request as cancelled")
def test_closing_the_http_connection_cancels_the_request(repository, serve):
    """server#7077: the model kept working for a client that had gone."""
    started, cancelled = repository.parent / "started", repository.parent / "cancelled"
    model(
        repository,
        "patient",
        f"""
        class TritonPythonModel:
            def execute(self, requests):
                pathlib.Path({str(started)!r}).touch()
                while read(requests[0])[0] and not requests[0].is_cancelled():
                    time.sleep(0.05)
                pathlib.Path({str(cancelled)!r}).touch()
                return [reply([0])]
    """,
    )
    server = serve()
    connection = http.client.HTTPConnection(server.http)
    body = {"inputs": [{"name": "X", "datatype": "INT32", "shape": [1], "data": [1]}]}
    connection.request("POST", "/v2/models/patient/infer", json.dumps(body))
    until(started.exists, timeout=20)
    connection.close()
    until(cancelled.exists, timeout=10)
    assert answer(server, "patient") == {"Y": [0]}


@pytest.mark.beyond("sends it whole, so the client sees RESOURCE_EXHAUSTED and no message")
def test_very_long_error_reaches_a_grpc_client(repository, serve):
    """grpc-node#2033: the message travels in a header, and clients limit headers to a few KiB."""
    model(
        repository,
        "verbose",
        """
        class TritonPythonModel:
            def execute(self, requests):
                if read(requests[0])[0]:
                    raise ValueError("row-17-is-bad " + "é" * 100_000)
                return [reply([0])]
    """,
    )
    with grpcclient.InferenceServerClient(serve().grpc) as client:
        with pytest.raises(InferenceServerException) as error:
            client.infer("verbose", grpc_x(1), client_timeout=20)
        result = client.infer("verbose", grpc_x(0), client_timeout=20)
    assert result.as_numpy("Y").tolist() == [0]
    assert error.value.status() == "StatusCode.INTERNAL"
    assert "row-17-is-bad" in error.value.message()
