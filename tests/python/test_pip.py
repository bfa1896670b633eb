"""The two examples that need pip, and so the package index."""

import os
import shutil
import subprocess
import sys

from kit.rest import infer, outputs, tensor
from kit.server import CHECKOUT, Server

EXAMPLES = CHECKOUT / "examples"


def test_a_model_gets_its_requirements_once(repository, tmp_path):
    shutil.copytree(EXAMPLES / "requirements", repository, dirs_exist_ok=True)
    requirements = repository / "slug/requirements.txt"
    # As PowerShell saves it.
    requirements.write_text(requirements.read_text(), "utf-16", newline="\r\n")
    # Compiling all of NumPy would be a quarter of the test's work.
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PIP_COMPILE": "0"}
    for installs in (True, False):
        with Server(repository, "--python-install-requirements", env=env) as server:
            server.wait(timeout=240)
            response = infer(server, "slug", tensor("title", "BYTES", ["Déjà Vu, Again!"]))
            assert outputs(response) == {"slug": ["deja-vu-again"]}
            assert ("installing" in server.log()) == installs


def test_the_module_installs_typed_and_tests_models_with_no_server(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    shutil.copytree(CHECKOUT / "python", source)  # pip builds inside the folder.
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", target, source], check=True)
    assert (target / "triton_python_backend_utils/py.typed").exists()
    assert not (target / "despina_worker").exists()

    pytest = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", EXAMPLES / "unit_test"]
    done = subprocess.run(pytest, env={**os.environ, "PYTHONPATH": target}, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
