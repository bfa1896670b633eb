"""Ordinary accidents of operation never change an answer in silence, and never outlast their cause."""

import contextlib
import resource
import time

import numpy as np
import onnx
import psutil
import pytest
import requests
from onnx import TensorProto, helper, numpy_helper
from test_flow_control import BASE, ECHO, IMPORTS

from kit.repository import write_model

EXPLICIT = "--model-control-mode=explicit"
WORDS = (
    IMPORTS
    + """
class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for value in request.inputs()[0].as_numpy():
                sender.send(pb.InferenceResponse([pb.Tensor("Y", np.array([value], np.int32))]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
)


def infer(server, name, *values, timeout=30):
    inputs = [{"name": "X", "datatype": "INT32", "shape": [len(values)], "data": values}]
    response = requests.post(f"{server.url}/v2/models/{name}/infer", json={"inputs": inputs}, timeout=timeout)
    assert response.ok, response.text
    return response.json()["outputs"][0]["data"]


def load(server, name):
    return requests.post(f"{server.url}/v2/repository/models/{name}/load", timeout=60)


def write_table(folder, value):
    """An ONNX model that looks X up in a table of `value`, which lies in model.onnx.data."""
    ports = [[helper.make_tensor_value_info(name, TensorProto.INT32, ["n"])] for name in "XY"]
    table = numpy_helper.from_array(np.full(100_000, value, np.int32), "table")
    graph = helper.make_graph([helper.make_node("Gather", ["table", "X"], ["Y"])], "g", *ports, [table])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    return folder / "model.onnx.data"


@pytest.mark.onnx
def test_weights_copied_over_a_loaded_model_do_not_change_it(repository, serve, tmp_path):
    weights = write_table(write_model(repository, "m", BASE.replace("python", "onnxruntime")), 1)
    server = serve(EXPLICIT, "--load-model=m")
    assert infer(server, "m", 90_000) == [1]
    weights.write_bytes(write_table(tmp_path, 2).read_bytes())
    assert [infer(server, "m", 90_000) for _ in range(4)] == [[1]] * 4
    assert load(server, "m").ok
    assert infer(server, "m", 90_000) == [2]


def streamed_through(repository, serve, later_step, source=ECHO):
    """Returns a function that streams values through an ensemble, and gives them in the order that they came."""
    write_model(repository, "words", BASE + "model_transaction_policy { decoupled: true }", WORDS)
    write_model(repository, "later", later_step, source)
    steps = "".join(
        f'step {{ model_name: "{name}" model_version: -1 input_map {{ key: "X" value: "{given}" }} '
        f'output_map {{ key: "Y" value: "{made}" }} }}'
        for name, given, made in (("words", "X", "word"), ("later", "word", "Y"))
    )
    tensors = "\n".join(line for line in BASE.splitlines() if line.startswith(("input", "output")))
    write_model(repository, "both", f'platform: "ensemble"\n{tensors}\nensemble_scheduling {{ {steps} }}')
    url = f"{serve('--cache-config=local,size=1000000').url}/v2/models/both/generate_stream"

    def stream(values):
        text = requests.post(url, json={"X": values}, timeout=30).text
        return [int(event.rsplit(":", 1)[1].strip("}[] ")) for event in text.splitlines() if event]

    return stream


@pytest.mark.beyond("Triton promises no order here")
def test_a_stream_keeps_its_order_through_a_cached_step(repository, serve):
    stream = streamed_through(repository, serve, BASE + "response_cache { enable: true }")
    for start in range(100, 500, 20):
        values = [value for fresh in range(start, start + 8) for value in (fresh, 1)]
        assert stream(values) == values


@pytest.mark.beyond("Triton loads it")
def test_an_emptied_config_does_not_replace_a_working_model(repository, serve):
    folder = write_model(repository, "m", BASE, ECHO)
    server = serve(EXPLICIT, "--load-model=m")
    (folder.parent / "config.pbtxt").write_text("")
    assert not load(server, "m").ok
    assert infer(server, "m", 5) == [5]


def starve_of_descriptors(server, attempt):
    """Runs `attempt` again and again, with from 1 to 12 descriptors left to the server."""
    process = psutil.Process(server.process.pid)
    before = process.rlimit(resource.RLIMIT_NOFILE)
    for spare in range(1, 13):
        process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + spare, before[1]))
        with contextlib.suppress(requests.RequestException):
            attempt()
        time.sleep(0.1)
    process.rlimit(resource.RLIMIT_NOFILE, before)


def test_a_moment_without_descriptors_breaks_no_later_load(repository, serve):
    write_model(repository, "m", BASE, ECHO)
    server = serve(EXPLICIT)
    starve_of_descriptors(server, lambda: load(server, "m"))
    answer = load(server, "m")
    assert answer.ok, answer.text
    assert infer(server, "m", 5) == [5]


@pytest.mark.beyond("Triton says nothing")
def test_a_worker_that_stops_answering_is_named_within_a_minute(repository, serve):
    write_model(repository, "stuck", BASE, ECHO.replace("return [", "time.sleep(3600)\n        return ["))
    server = serve()
    seen = len(server.log())
    with pytest.raises(requests.Timeout):
        infer(server, "stuck", 1, timeout=1)
    deadline = time.monotonic() + 65
    while "time.sleep(3600)" not in server.log()[seen:] and "model.py" not in server.log()[seen:]:
        assert time.monotonic() < deadline, "the log should give the model's name and where its code stands"
        time.sleep(0.5)
    assert "stuck" in server.log()[seen:]
