"""Python models and the pytorch backend on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kit.flags import LOAD_ALL
from kit.gpus import ON_ONE_GPU, kinds_of, used_bytes, uses_gpu
from kit.metrics import metric
from kit.models import COPY_CONFIG, model_source
from kit.repository import port, write_model
from kit.rest import X, assert_error, infer, outputs, tensor, unload
from kit.server import running

SETUP = """
    import os, torch
    from torch.utils.dlpack import to_dlpack
    torch.cuda.set_device(int(args["model_instance_device_id"]))
    self.names = {"os": os, "torch": torch, "to_dlpack": to_dlpack, "pb": pb, "np": np}
"""
# It runs the code that it is sent, and responds with the tensor `y`.
RUNS_CODE = """
    names = dict(self.names)
    exec(json.loads(request.parameters())["code"], names)
    return pb.InferenceResponse([pb.Tensor.from_dlpack("Y", names["y"])])
"""
PID = "y = torch.tensor([os.getpid()], dtype=torch.int32, device='cuda')"


def runner(repository):
    write_model(repository, "runner", COPY_CONFIG + ON_ONE_GPU, model_source(RUNS_CODE, SETUP))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [runner]) as server:
        yield server


def run(server, code):
    return infer(server, "runner", X, parameters={"code": code}, timeout=120)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "int64", "float16", "bfloat16", "float32", "float64"]
)
def test_from_dlpack_copies_each_type(server, dtype):
    code = f"""
sent = (torch.rand(3, 5, 7, device="cuda") * 100).sub(20).clamp(min=0).to(torch.{dtype})
for source in (sent, to_dlpack(sent)):
    back = torch.from_dlpack(pb.Tensor.from_dlpack("T", source))
    assert back.dtype == sent.dtype and torch.equal(back, sent.cpu())
y = torch.tensor(back.shape, dtype=torch.int32)
"""
    assert outputs(run(server, code)) == {"Y": [3, 5, 7]}


def test_from_dlpack_takes_views_and_pinned_memory_and_refuses_strides(server):
    whole = "torch.arange(12, dtype=torch.int32, device='cuda')"
    assert outputs(run(server, f"y = {whole}[9:]")) == {"Y": [9, 10, 11]}
    assert outputs(run(server, f"y = {whole}[:0]")) == {"Y": []}
    assert outputs(run(server, f"y = {whole}[:2].cpu().pin_memory()")) == {"Y": [0, 1]}
    assert_error(run(server, f"y = {whole}[::2]"), 500, "not contiguous")


@pytest.mark.parametrize("source", ["late", "to_dlpack(late)"])
def test_from_dlpack_waits_for_a_kernel_on_another_stream(server, source):
    code = f"""
late = torch.zeros(4, dtype=torch.int32, device="cuda").add_(0)
torch.cuda.synchronize()
with torch.cuda.stream(torch.cuda.Stream()):
    torch.cuda._sleep(500_000_000)
    late += 7
    y = pb.Tensor.from_dlpack("T", {source}).as_numpy()
"""
    assert outputs(run(server, code)) == {"Y": [7] * 4}


def test_from_dlpack_keeps_none_of_the_gpus_memory(server):
    code = """
before = torch.cuda.memory_allocated()
kept = [pb.Tensor.from_dlpack("T", wrap(torch.ones(2**20, device="cuda"))) for wrap in (to_dlpack, torch.clone)]
y = np.array([torch.cuda.memory_allocated() - before], np.int32)
"""
    assert outputs(run(server, code)) == {"Y": [0]}


def test_running_out_of_gpu_memory_costs_no_worker(server):
    pid = outputs(run(server, PID))
    assert_error(run(server, "torch.empty(2**40, device='cuda')"), 500, "out of memory")
    assert outputs(run(server, PID)) == pid


BREAKS = {
    "CUDA_ERROR_ASSERT": "y = torch.zeros(4, dtype=torch.int32, device='cuda')[torch.tensor([9], device='cuda')]",
    "CUDA_ERROR_ILLEGAL_ADDRESS": """
gone = torch.empty(2**28, device="cuda")
class Wild:
    __cuda_array_interface__ = {"shape": (4,), "typestr": "<i4", "data": (gone.data_ptr(), False), "version": 2}
wild = torch.as_tensor(Wild())
y = torch.zeros(4, dtype=torch.int32, device="cuda")
del gone
torch.cuda.empty_cache()
torch.add(wild, 1, out=y)
""",
}


@pytest.mark.parametrize("error", BREAKS)
def test_a_broken_context_costs_only_the_request_that_broke_it(serve, repository, error):
    runner(repository)
    server = serve(*LOAD_ALL)
    (first,) = outputs(run(server, PID))["Y"]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda code: run(server, code), [PID] * 20 + [BREAKS[error]] + [PID] * 40))
    assert answers.pop(20).status_code == 500
    (second,) = {outputs(answer)["Y"][0] for answer in answers} - {first}
    assert "its CUDA context is broken" in server.log() and error in server.log()
    assert metric(server, "despina_instance_restarts_total") == [1]
    assert uses_gpu(second)


def test_an_unload_gives_the_gpus_memory_back(serve, repository):
    runner(repository)
    server = serve(*LOAD_ALL)
    before = used_bytes(server)
    outputs(run(server, f"torch.kept = torch.ones(2**28, device='cuda'); {PID}"))
    assert used_bytes(server) > before + 2**30
    unload(server, "runner")
    assert used_bytes(server) < before + 2**26


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.dense = torch.nn.Embedding(100, 16), torch.nn.Linear(16, 4)

    def forward(self, ids):
        assert ids.is_cuda == self.dense.weight.is_cuda
        return self.dense(self.table(ids).mean(1)) + float(ids.is_cuda)


def lookup(repository):
    module = Lookup()
    ports = port("input", "ids", data_type="INT64", dims="3") + port(
        "output", "Y", data_type="FP32", dims="4"
    )
    folder = write_model(
        repository, "lookup", f'backend: "pytorch" max_batch_size: 8 dynamic_batching {{}} {ports}'
    )
    torch.jit.script(module).save(folder / "model.pt")
    return module


def test_torchscript_is_batched_on_the_gpu_and_outlives_an_id_out_of_range(serve, repository):
    module = lookup(repository)
    server = serve()
    assert kinds_of(server, "lookup") == ["KIND_GPU"]

    def check(first):
        ids = [[first, 5, 99 - first]]
        found = outputs(infer(server, "lookup", tensor("ids", "INT64", ids)))["Y"]
        np.testing.assert_allclose(found, module(torch.tensor(ids))[0].detach() + 1, atol=1e-5)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(check, range(100)))
    assert_error(infer(server, "lookup", tensor("ids", "INT64", [[0, 0, 100]])), 500, "device-side assert")
    check(0)


def test_a_pytorch_that_cannot_use_the_gpu_runs_on_the_cpu(serve, repository, tmp_path):
    module = lookup(repository)
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    server = serve(env={"PYTHONPATH": str(tmp_path)})
    assert kinds_of(server, "lookup") == ["KIND_CPU"]
    assert server.log().count("Install a CUDA build of PyTorch") == 1
    found = outputs(infer(server, "lookup", tensor("ids", "INT64", [[1, 2, 3]])))["Y"]
    np.testing.assert_allclose(found, module(torch.tensor([[1, 2, 3]]))[0].detach(), atol=1e-5)


@pytest.mark.parametrize("kind", ["exported on the CPU", "exported on the GPU", "compiled"])
def test_a_pt2_file_runs_on_the_gpu(serve, repository, kind):
    module, rows = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh()), torch.rand(32, 4)
    expected = module(rows).detach()
    device = "cpu" if kind == "exported on the CPU" else "cuda"
    free_rows = [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(module.to(device), (rows.to(device),), dynamic_shapes=free_rows)
    ports = port("input", "INPUT__0", data_type="FP32", dims="4")
    ports += port("output", "OUTPUT__0", data_type="FP32", dims="8")
    config = f'backend: "pytorch" max_batch_size: 8 dynamic_batching {{}} {ports}'
    file = write_model(repository, "program", config) / "model.pt2"
    if kind == "compiled":
        torch._inductor.aoti_compile_and_package(program, package_path=str(file))
    else:
        torch.export.save(program, file)
    server = serve()
    assert kinds_of(server, "program") == ["KIND_GPU"]

    def ask(row):
        return outputs(infer(server, "program", tensor("INPUT__0", "FP32", [row])))["OUTPUT__0"]

    with ThreadPoolExecutor(16) as pool:
        np.testing.assert_allclose(list(pool.map(ask, rows.tolist())), expected, atol=1e-5)
