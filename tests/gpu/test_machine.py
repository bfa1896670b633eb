"""What the server finds and measures, beside what PyTorch says."""

import pytest
import torch

from kit.gpus import kinds_of
from kit.metrics import metric, metrics_page
from kit.models import COPY, COPY_CONFIG
from kit.repository import write_model
from kit.server import assert_nothing_left, exit_status
from kit.waiting import until


def test_the_gpu_is_found_and_measured(serve, repository, gpu):
    write_model(repository, "copy", COPY_CONFIG, COPY)
    server = serve()
    assert f"found GPU 0: {gpu.name}, {round(gpu.total_memory / 2**20)} MiB" in server.log()
    assert "model 'copy' runs 'copy_0' on GPU 0" in server.log()

    def value(name):
        (found,) = metric(server, name, gpu_uuid=f"GPU-{gpu.uuid}")
        return found

    assert value("nv_gpu_memory_total_bytes") == pytest.approx(gpu.total_memory, rel=0.05)
    assert 1 < value("nv_gpu_power_usage") < value("nv_gpu_power_limit") < 3000
    matrix = torch.rand(8192, 8192, device="cuda")
    used = value("nv_gpu_memory_used_bytes")
    held = torch.empty(2**30, dtype=torch.uint8, device="cuda")
    assert value("nv_gpu_memory_used_bytes") - used == pytest.approx(len(held), rel=0.05)
    until(
        lambda: (
            [(matrix @ matrix).sum() for _ in range(8)][-1].item() and 0.5 < value("nv_gpu_utilization") <= 1
        )
    )
    assert 0 < value("nv_energy_consumption") < 3000 * 60

    server.process.terminate()
    assert exit_status(server) == 0
    assert_nothing_left(server)


def test_a_hidden_gpu_is_neither_used_nor_measured(serve, repository):
    write_model(repository, "copy", COPY_CONFIG, COPY)
    server = serve(env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert "shows no GPU, with CUDA_VISIBLE_DEVICES set to '-1'" in server.log()
    assert kinds_of(server, "copy") == ["KIND_CPU"]
    assert "gpu_uuid" not in metrics_page(server)
