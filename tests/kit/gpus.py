"""What the tests on a real GPU share with those on a stand-in driver."""

import subprocess
from pathlib import Path

from kit.metrics import metric
from kit.rest import config_of
from kit.server import CHECKOUT

HAS_CUDA_PROVIDER = any(CHECKOUT.glob("vendor/**/libonnxruntime_providers_cuda.so"))
ON_ONE_GPU = "instance_group { kind: KIND_GPU gpus: 0 }"


def compile_stand_in_driver(folder):
    """Returns the folder, for LD_LIBRARY_PATH."""
    source = Path(__file__).with_name("stand_in_driver.c")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name, source]
        subprocess.run(command, check=True)
    return folder


def kinds_of(server, model):
    return [group["kind"] for group in config_of(server, model)["instance_group"]]


def used_bytes(server):
    return sum(metric(server, "nv_gpu_memory_used_bytes"))


def workers(server, backend):
    return [each.pid for each in server.processes() if backend in each.cmdline()[-1]]


def uses_gpu(pid):
    return "/dev/nvidia-uvm" in Path(f"/proc/{pid}/maps").read_text()
