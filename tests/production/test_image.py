"""The Dockerfile's steps, as an unprivileged user in a clean folder, and the KServe runtime's arguments."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

import psutil
import pytest
import tritonclient.grpc as grpcclient
import yaml
from image import Builder, as_user
from installing import assert_serves_examples, copy_examples, copy_sources, user_environment

from chart import any_ports
from kit.models import COPY_CONFIG, model_source
from kit.repository import write_model
from kit.rest import X, infer, outputs
from kit.server import CHECKOUT, HOST
from kit.waiting import PATIENCE, until
from programs import Daemon, run

ORPHAN = """
    import subprocess
    said = subprocess.run("sleep 60 >/dev/null & echo $!", shell=True, stdout=subprocess.PIPE).stdout
    return reply(Y=np.array([int(said)], np.int32))
"""
# The real one would rewrite this machine's cache. This one records the folders that it would have read.
LDCONFIG = """#!/bin/sh
cat "$HOME"/../etc/ld.so.conf.d/*.conf >"$HOME/../etc/ld.so.cache"
"""
NVIDIA_PACKAGES = {"cublas": 13, "cuda_nvrtc": 13, "cuda_runtime": 13, "cufft": 12, "curand": 10}


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.fixture(scope="module")
def builder():
    # Not pytest's folder, and a copy of the base: other users may be unable to reach either.
    with tempfile.TemporaryDirectory() as name, user_environment() as env:
        folder = Path(name)
        folder.chmod(0o755)
        base = folder / "base"
        shutil.copytree(os.environ["BASE_IMAGE_ENV"], base, symlinks=True, copy_function=link_or_copy)
        shutil.copy(shutil.which("tini"), base / "bin")
        (base / "bin/ldconfig").write_text(LDCONFIG)
        (base / "bin/ldconfig").chmod(0o755)
        env = {k: v for k, v in env.items() if not k.startswith(("XDG_", "PYTHON"))}
        env["PATH"] = f"{base}/bin:/usr/bin:/bin"
        env["PIP_COMPILE"] = "0"  # It only saves time.
        yield Builder(copy_sources(folder / "sources"), folder, env)


@pytest.fixture(scope="module")
def image(builder):
    return builder.build()


@contextlib.contextmanager
def kserve_container(image, tmp_path):
    runtime = yaml.safe_load((CHECKOUT / "deploy/kserve-runtime.yaml").read_text())
    (container,) = runtime["spec"]["containers"]
    ports = any_ports()
    args = [
        re.sub(r"^--(\w+)-port=\d+", lambda m: f"--{m[1]}-port={ports[m[1]]}", a) for a in container["args"]
    ]
    argv = [*image.command, *map(image.moved, args), f"--metrics-port={ports['metrics']}"]
    argv += [f"--{name}-address={HOST}" for name in ports]
    options = {"env": image.env, "cwd": image.root, **as_user(image.user)}
    with Daemon(argv, tmp_path / "log", f"http://{HOST}:{ports['http']}", **options) as server:
        server.grpc = f"{HOST}:{ports['grpc']}"
        server.wait_for("/v2/health/ready")
        yield server


def test_it_serves_as_tritonserver_reaps_orphans_and_stops_cleanly(image, tmp_path):
    repository = copy_examples(image.root / "mnt/models")
    write_model(repository, "orphan", COPY_CONFIG, model_source(ORPHAN))
    with kserve_container(image, tmp_path) as server:
        first = psutil.Process(server.process.pid)
        assert image.user != 0 and first.uids().effective != 0
        assert_serves_examples(server)
        with grpcclient.InferenceServerClient(server.grpc) as client:
            assert client.is_model_ready("digits")

        orphan = psutil.Process(outputs(infer(server, "orphan", X))["Y"][0])
        assert orphan.parent() == first
        orphan.kill()
        until(lambda: not psutil.pid_exists(orphan.pid), what="the orphan to be reaped")

        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0, server.log()


def test_it_holds_one_onnx_runtime_and_no_build_tools(image):
    package = image.root / "opt/despina"
    assert len(list(package.rglob("libonnxruntime*"))) == 1
    assert not (package / "node_modules/typescript").exists() and not (package / "src").exists()
    assert run("despina", "--version", env=image.env, cwd=image.root, **as_user(image.user)).strip()


def write_wheel(folder, name, version, files):
    tag = "py3-none-linux_x86_64"
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
        for file in files:
            wheel.writestr(file, version)


@pytest.fixture
def small_wheels(builder, image):
    """pip finds only these, which stand for 2 GB of NVIDIA's and ONNX Runtime's. Gives that one's version."""
    manifest = image.root / "opt/despina/vendor/onnxruntime-node/package.json"
    version = json.loads(manifest.read_text())["version"]
    with builder.trial(image):
        folder = image.root / "wheels"
        folder.mkdir()
        image.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(folder))
        parts = ("shared", "cuda", "tensorrt")
        providers = [f"onnxruntime/capi/libonnxruntime_providers_{part}.so" for part in parts]
        for each in (version, "99.0"):
            write_wheel(folder, "onnxruntime_gpu", each, providers)
        for name, major in NVIDIA_PACKAGES.items():
            for each in (f"{major}.1", f"{major}.2", f"{major + 1}.0"):
                write_wheel(folder, f"nvidia_{name}", each, [f"nvidia/cu13/lib/{name}"])
        for cuda in (12, 13):
            write_wheel(folder, f"nvidia_cudnn_cu{cuda}", "9.1", ["nvidia/cudnn/lib/cudnn"])
        yield version


def test_the_gpu_target_adds_the_provider_and_cuda_and_keeps_what_pytorch_pins(builder, image, small_wheels):
    image.run("pip install nvidia-cuda-runtime==13.1")
    gpu = builder.build("gpu")
    (library,) = (gpu.root / "opt/despina").rglob("libonnxruntime.so.1")
    assert library.with_name("libonnxruntime_providers_cuda.so").read_text() == small_wheels
    folders = (gpu.root / "etc/ld.so.cache").read_text().splitlines()
    assert {file.name: file.read_text() for folder in folders for file in Path(folder).iterdir()} == {
        **{name: f"{major}.2" for name, major in NVIDIA_PACKAGES.items()},
        "cuda_runtime": "13.1",
        "cudnn": "9.1",
    }
    assert gpu.user != 0 and not list((gpu.root / "tmp").rglob("*.whl"))
    assert run("despina", "--version", env=gpu.env, cwd=gpu.root, **as_user(gpu.user)).strip()


def test_the_gpu_target_refuses_to_overwrite_the_cudnn_of_cuda_12(builder, image, small_wheels):
    image.run("pip install nvidia-cudnn-cu12")
    with pytest.raises(AssertionError, match="PYTHON_PACKAGES brought cuDNN for CUDA 12"):
        builder.build("gpu")
