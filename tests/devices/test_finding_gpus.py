"""Which GPUs the server finds, where it puts instances, and what it measures."""

import signal

import pytest

from kit.flags import EXPLICIT
from kit.gpus import HAS_CUDA_PROVIDER, kinds_of
from kit.graphs import graph, write_onnx
from kit.metrics import metric, metrics_page
from kit.models import COPY, COPY_CONFIG, model_source
from kit.repository import write_model
from kit.rest import X, assert_error, config_of, control, infer, load, outputs
from kit.server import assert_nothing_left, exit_status
from kit.waiting import until

IDENTITY = graph([("Identity", ["X"], "Y")], {"X": ("INT32", [2])}, {"Y": ("INT32", [2])})
ON_A_GPU = "instance_group { kind: KIND_GPU }"
without_provider = pytest.mark.skipif(HAS_CUDA_PROVIDER, reason="the CUDA provider is installed")


def probes(server):
    return [each for each in server.processes() if "probe-main" in "".join(each.cmdline())]


def test_the_gpus_and_each_instances_device_are_logged(serve_on_gpus, repository):
    write_model(repository, "copy", COPY_CONFIG, COPY)
    server = serve_on_gpus()
    assert "found GPU 1: Stand-in 1, 8192 MiB, at 1:00.0, with a driver for CUDA 12.8" in server.log()
    assert "model 'copy' runs 'copy_0' on GPU 0, 'copy_0' on GPU 1" in server.log()
    assert config_of(server, "copy")["instance_group"][0]["gpus"] == [0, 1]
    server.process.terminate()
    assert exit_status(server) == 0
    assert_nothing_left(server)


@pytest.mark.parametrize(
    ("fault", "env", "words"),
    [
        (
            "mismatch",
            {},
            "failed, so the server has none: stand-in fault (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)",
        ),
        (
            "crash",
            {},
            "failed, so the server has none: the process that asks the driver was killed by SIGKILL",
        ),
        ("none", {"CUDA_VISIBLE_DEVICES": ""}, "shows no GPU, with CUDA_VISIBLE_DEVICES set to ''"),
    ],
)
def test_a_search_that_finds_nothing_says_why(serve_on_gpus, repository, faults, fault, env, words):
    write_model(repository, "copy", COPY_CONFIG, COPY)
    (faults / fault).touch()
    server = serve_on_gpus(**env)
    assert words in server.log()
    assert kinds_of(server, "copy") == ["KIND_CPU"]
    assert "nv_gpu" not in metrics_page(server)


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_a_search_that_hangs_ends_with_the_server(serve_on_gpus, faults, how, status):
    (faults / "hang").touch()
    server = serve_on_gpus(probe=None)
    until(lambda: any("libcuda" in each.path for probe in probes(server) for each in probe.memory_maps()))
    server.process.send_signal(how)
    assert exit_status(server) == status
    assert "did not answer" not in server.log()
    assert_nothing_left(server)


@without_provider
def test_without_the_cuda_provider_onnx_models_use_the_cpu_with_one_warning(serve_on_gpus, repository):
    for name in ("first", "second"):
        write_onnx(repository, name, IDENTITY)
    write_onnx(repository, "insists", IDENTITY, ON_A_GPU)
    server = serve_on_gpus(EXPLICIT, "--load-model=first", "--load-model=second")
    load(server, "first")
    for name in ("first", "second"):
        assert outputs(infer(server, name, X)) == {"Y": [1, 2]}
        assert kinds_of(server, name) == ["KIND_CPU"]
    assert server.log().count("npm run install-cuda") == 1
    assert "model 'second' runs 'second_0' on the CPU, 'second_1' on the CPU" in server.log()
    assert_error(control(server, "load", "insists"), 400, "npm run install-cuda")

    lenient = serve_on_gpus("--gpu-fallback=cpu")
    assert kinds_of(lenient, "insists") == ["KIND_CPU"]


def test_a_load_that_fails_for_another_reason_is_not_tried_on_the_cpu(serve_on_gpus, repository):
    setup = 'assert args["model_instance_kind"] == "CPU", "out of memory"'
    write_model(repository, "picky", COPY_CONFIG, model_source("pass", setup))
    assert_error(control(serve_on_gpus(EXPLICIT), "load", "picky"), 400, "out of memory")


def gpu_series(server):
    return sorted(line for line in metrics_page(server).splitlines() if "gpu_uuid" in line)


def test_each_gpu_has_tritons_series_but_for_what_it_does_not_report(serve_on_gpus, faults):
    server = serve_on_gpus()
    assert metric(server, "nv_energy_consumption") == [0, 0]
    (faults / "later").touch()
    values = {
        "energy_consumption": 2.5,
        "gpu_memory_total_bytes": 8 << 30,
        "gpu_memory_used_bytes": 5 << 30,
        "gpu_power_limit": 300,
        "gpu_power_usage": 71.5,
    }
    both = [f'nv_{name}{{gpu_uuid="GPU-{gpu}"}} {value}' for name, value in values.items() for gpu in (0, 1)]
    assert gpu_series(server) == [*both, 'nv_gpu_utilization{gpu_uuid="GPU-0"} 0.37']
    assert gpu_series(serve_on_gpus("--allow-gpu-metrics=false")) == []


def test_a_sick_driver_costs_only_its_own_series_and_cannot_hold_up_a_shutdown(serve_on_gpus, faults):
    server = serve_on_gpus()
    (faults / "lost").touch()
    until(lambda: len(metric(server, "nv_gpu_power_usage")) == 1)
    assert metric(server, "nv_gpu_power_usage", gpu_uuid="GPU-1") == [71.5]
    (faults / "lost").unlink()
    (probe,) = probes(server)
    probe.kill()
    until(lambda: len(metric(server, "nv_gpu_power_usage")) == 2)
    assert server.log().count("GPU metrics are missing: the GPU at 0:00.0") == 1

    (faults / "hang").touch()
    page = metrics_page(server)
    assert "nv_cpu_memory_total_bytes" in page and "nv_gpu" not in page
    server.process.terminate()
    assert exit_status(server) == 0
    assert_nothing_left(server)


def test_a_model_that_exports_one_of_those_names_itself_keeps_it(serve_on_gpus, repository):
    setup = """
        self.family = pb.MetricFamily("nv_gpu_utilization", "Mine", pb.MetricFamily.GAUGE)
        self.metric = self.family.Metric(labels={"by": "model"})
        self.metric.set(0.5)
    """
    write_model(
        repository, "own", COPY_CONFIG + "instance_group { kind: KIND_CPU }", model_source("pass", setup)
    )
    server = serve_on_gpus()
    assert metric(server, "nv_gpu_utilization") == [0.5]
    assert metric(server, "nv_gpu_power_limit") == [300, 300]
