"""ONNX models on a GPU. Which of these run depends on whether `npm run install-cuda` has been run."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from kit.command import finish, start
from kit.flags import EXPLICIT
from kit.gpus import HAS_CUDA_PROVIDER, compile_stand_in_driver, kinds_of, used_bytes, uses_gpu, workers
from kit.graphs import graph, write_onnx
from kit.metrics import metric
from kit.rest import assert_error, control, load, unload
from kit.rpc import grpc_input
from kit.server import assert_nothing_left, exit_status
from kit.waiting import eventually, until

with_provider = pytest.mark.skipif(not HAS_CUDA_PROVIDER, reason="needs 'npm run install-cuda'")
without_provider = pytest.mark.skipif(HAS_CUDA_PROVIDER, reason="the CUDA provider is installed")

RANDOM = np.random.default_rng(1)
KERNELS = RANDOM.normal(size=(16, 3, 3, 3)).astype(np.float32)
DENSE = RANDOM.normal(size=(16, 10)).astype(np.float32)
NETWORK = graph(
    [
        ("Conv", ["X", "KERNELS"], "A"),
        ("Relu", ["A"], "B"),
        ("ReduceMean", ["B"], "C", {"axes": [2, 3], "keepdims": 0}),
        ("MatMul", ["C", "DENSE"], "Y"),
    ],
    {"X": ("FLOAT", ["n", 3, 64, 64])},
    {"Y": ("FLOAT", ["n", 10])},
    KERNELS=KERNELS,
    DENSE=DENSE,
)


def accelerator(name, **options):
    entries = "".join(f'parameters {{ key: "{key}" value: "{value}" }}' for key, value in options.items())
    return f'optimization {{ execution_accelerators {{ gpu_execution_accelerator {{ name: "{name}" {entries} }} }} }}'


def check(server, name, seed=0, requests=1):
    """Each image is different, so an answer that belongs to another request is wrong."""
    random = np.random.default_rng(seed)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        for _ in range(requests):
            images = (random.normal(size=(random.integers(1, 4), 3, 64, 64)) + random.normal()).astype(
                np.float32
            )
            features = torch.conv2d(torch.from_numpy(images), torch.from_numpy(KERNELS)).relu().mean((2, 3))
            found = client.infer(name, [grpc_input("X", images)], client_timeout=120).as_numpy("Y")
            np.testing.assert_allclose(found, features.numpy() @ DENSE, atol=0.1, rtol=0.01)  # TF32


@without_provider
def test_without_the_provider_a_model_runs_on_the_cpu(serve, repository):
    write_onnx(repository, "network", NETWORK)
    server = serve()
    check(server, "network")
    assert kinds_of(server, "network") == ["KIND_CPU"]
    assert server.log().count("npm run install-cuda") == 1


@with_provider
@pytest.mark.parametrize(
    "config",
    [
        None,
        "max_batch_size: 16 dynamic_batching {} instance_group { kind: KIND_GPU count: 4 gpus: 0 }",
        "instance_group [{ kind: KIND_GPU count: 2 }, { kind: KIND_CPU }]"
        + accelerator("cuda", gpu_mem_limit=2**30, cudnn_conv_algo_search="HEURISTIC", use_tf32="false"),
    ],
    ids=["default", "four instances", "options"],
)
def test_many_clients_get_their_own_answers(serve, repository, config):
    write_onnx(repository, "network", NETWORK, config)
    server = serve()
    assert kinds_of(server, "network")[0] == "KIND_GPU"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: check(server, "network", seed, 50), range(8)))
    assert any(map(uses_gpu, workers(server, "onnx")))
    server.process.terminate()
    assert exit_status(server) == 0
    assert_nothing_left(server)


@with_provider
def test_reloads_under_traffic_lose_nothing_and_an_unload_gives_the_memory_back(serve, repository):
    write_onnx(repository, "network", NETWORK)
    server = serve(EXPLICIT)
    before = used_bytes(server)
    load(server, "network")
    with ThreadPoolExecutor(1) as pool:
        settings = [
            '"max_batch_size": 4',
            '"max_batch_size": 8',
            '"max_batch_size": 8, "instance_group": [{"count": 3}]',
        ]
        reloads = pool.submit(
            lambda: [load(server, "network", {"config": f"{{{each}}}"}) for each in settings]
        )
        while not reloads.done():
            check(server, "network", requests=10)
        reloads.result()
    unload(server, "network")
    assert workers(server, "onnx") == []
    assert used_bytes(server) < before + 2**26


@with_provider
def test_what_cannot_work_is_refused_by_name(serve, repository):
    write_onnx(repository, "graph", NETWORK, accelerator("cuda", enable_cuda_graph=1))
    write_onnx(repository, "typo", NETWORK, accelerator("cuda", use_tf33=1))
    server = serve(EXPLICIT)
    assert_error(control(server, "load", "graph"), 400, "'enable_cuda_graph' is not supported")
    assert_error(control(server, "load", "typo"), 400, "use_tf33")


@with_provider
def test_a_broken_context_is_replaced(serve, repository, tmp_path):
    write_onnx(repository, "network", NETWORK, "instance_group { kind: KIND_GPU count: 2 gpus: 0 }")
    library = tmp_path / "wild_kernel.so"
    source = Path(__file__).with_name("wild_kernel.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl", "-pthread"], check=True)
    server = serve(env={"LD_PRELOAD": str(library), "WILD_KERNEL": str(tmp_path)})
    check(server, "network")
    (broken,) = workers(server, "onnx")
    (tmp_path / str(broken)).touch()
    until(lambda: "the wild kernel ended with 700" in server.log())
    with pytest.raises(InferenceServerException, match="its CUDA context is broken"):
        check(server, "network")
    check(server, "network", requests=10)
    assert broken not in workers(server, "onnx")
    eventually(lambda: metric(server, "despina_instance_restarts_total"), [2])


@with_provider
def test_with_a_driver_that_is_too_old_a_model_runs_on_the_cpu(serve, repository, tmp_path):
    write_onnx(repository, "network", NETWORK)
    libraries = f"{compile_stand_in_driver(tmp_path)}:{os.environ['LD_LIBRARY_PATH']}"
    server = serve(env={"LD_LIBRARY_PATH": libraries})
    assert kinds_of(server, "network") == ["KIND_CPU"]
    assert "the GPU cannot be used" in server.log()
    check(server, "network")


@with_provider
def test_tune_keeps_a_model_on_the_gpu(serve, repository):
    write_onnx(repository, "network", NETWORK)
    finish(start("tune", repository / "network", "--time-budget-secs=10", "--write"), timeout=120)
    server = serve("--model-config-name=tuned")
    assert kinds_of(server, "network") == ["KIND_GPU"]
    check(server, "network")
