"""Under the limits that an operator may set, every backend works or names the limit."""

import contextlib
import resource

import psutil
import pytest
import requests
from onnx import TensorProto, helper

from kit.repository import port, write_model
from kit.server import SERVER_CMD, Server, descriptors
from kit.waiting import until

MODELS = ("python", "typescript", "onnx")
EXPLICIT = "--model-control-mode=explicit"
PYTHON = """
import triton_python_backend_utils as pb
class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("Y", r.inputs()[0].as_numpy())]) for r in requests]
"""
TYPESCRIPT = """
const spec = { datatype: "INT32", dims: [-1] };
export default { inputs: { X: spec }, outputs: { Y: spec }, execute: ({ X }) => ({ Y: X }) };
"""


@pytest.fixture(autouse=True)
def models(repository):
    config = port("input", "X") + port("output", "Y") + "instance_group { kind: KIND_CPU count: 1 }"
    write_model(repository, "python", config, PYTHON)
    (write_model(repository, "typescript", None) / "model.ts").write_text(TYPESCRIPT)
    ends = [[helper.make_tensor_value_info(name, TensorProto.INT32, ["n"])] for name in "XY"]
    graph = helper.make_graph([helper.make_node("Identity", ["X"], ["Y"])], "g", *ends)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    (write_model(repository, "onnx", config) / "model.onnx").write_bytes(model.SerializeToString())


def load(server, name):
    return requests.post(f"{server.url}/v2/repository/models/{name}/load", timeout=60)


def assert_serves(server, name):
    answer = load(server, name)
    assert answer.ok, answer.text
    for values in ([7], list(range(20_000)), list(range(300_000))):
        inputs = [{"name": "X", "datatype": "INT32", "shape": [len(values)], "data": values}]
        answer = requests.post(f"{server.url}/v2/models/{name}/infer", json={"inputs": inputs}, timeout=60)
        assert answer.ok, answer.text
        assert answer.json()["outputs"][0]["data"] == values


def test_every_backend_works_under_limits_on_file_size_and_address_space(repository):
    limited = f"prlimit --fsize={2**20} --as={4 * 2**30} {SERVER_CMD}"
    with contextlib.closing(Server(repository, EXPLICIT, command=limited).wait()) as server:
        for name in MODELS:
            assert_serves(server, name)


def test_a_limit_that_is_too_low_is_named(serve):
    server = serve(EXPLICIT)
    process = psutil.Process(server.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    for name in MODELS:
        assert "ulimit -f" in load(server, name).text


def test_without_a_temporary_folder_a_model_works_or_names_tmpdir(serve):
    server = serve(EXPLICIT, env={"TMPDIR": "/sys/despina"})  # Not even root may write there.
    assert_serves(server, "python")
    assert "TMPDIR" in load(server, "typescript").text
    answer = load(server, "onnx")
    assert answer.ok or "TMPDIR" in answer.text


def test_a_moment_without_descriptors_breaks_nothing_and_leaks_none(serve):
    server = serve(EXPLICIT)
    process = psutil.Process(server.process.pid)
    pages = [f"{server.url}/{path}" for path in ("", "openapi.json", "console/internal/activity")]

    def sockets_and_memory():
        return sum(target.startswith(("socket:", "/memfd:")) for target in descriptors(process.pid).values())

    before, limit = sockets_and_memory(), process.rlimit(resource.RLIMIT_NOFILE)
    with requests.Session() as session:
        session.get(f"{server.url}/v2")
        for spare in range(12):
            process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + spare, limit[1]))
            for page in pages:
                session.get(page)
            for name in MODELS:
                assert "ulimit -n" in session.post(f"{server.url}/v2/repository/models/{name}/load").text
    process.rlimit(resource.RLIMIT_NOFILE, limit)
    until(lambda: sockets_and_memory() <= before)
    assert all(requests.get(page).ok for page in pages)
    for name in MODELS:
        assert_serves(server, name)
