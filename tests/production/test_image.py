"""The Dockerfile's steps, as an unprivileged user in a clean folder, and the KServe runtime's arguments."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest
import tritonclient.grpc as grpcclient
import yaml
from image import as_user, build_image
from installing import assert_serves_examples, copy_examples, copy_sources, user_environment
from programs import Daemon, run

from chart import any_ports
from kit.models import COPY_CONFIG, model_source
from kit.repository import write_model
from kit.rest import X, infer, outputs
from kit.server import CHECKOUT, HOST
from kit.waiting import PATIENCE, until

ORPHAN = """
    import subprocess
    said = subprocess.run("sleep 60 >/dev/null & echo $!", shell=True, stdout=subprocess.PIPE).stdout
    return reply(Y=np.array([int(said)], np.int32))
"""


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.fixture(scope="module")
def image():
    # Not pytest's folder, and a copy of the base: other users may be unable to reach either.
    with tempfile.TemporaryDirectory() as name, user_environment() as env:
        folder = Path(name)
        folder.chmod(0o755)
        base = folder / "base"
        shutil.copytree(os.environ["BASE_IMAGE_ENV"], base, symlinks=True, copy_function=link_or_copy)
        shutil.copy(shutil.which("tini"), base / "bin")
        env = {k: v for k, v in env.items() if not k.startswith(("XDG_", "PYTHON"))}
        env["PATH"] = f"{base}/bin:/usr/bin:/bin"
        env["PIP_COMPILE"] = "0"  # It only saves time.
        yield build_image(copy_sources(folder / "sources"), folder, env)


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
