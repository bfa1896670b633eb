"""These tests need PYTORCH_ENV: the folder of a Python environment with PyTorch, torchvision and NumPy."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def torch_path():
    """A PATH on which `python3` has PyTorch."""
    folder = os.environ.get("PYTORCH_ENV") or pytest.fail("Set PYTORCH_ENV, or use 'npm run test:pytorch'.")
    return f"{Path(folder, 'bin')}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(scope="session")
def scripts(tmp_path_factory, torch_path):
    """A folder with the files that torch_modules.py saves."""
    folder = tmp_path_factory.mktemp("scripts")
    program = Path(__file__).with_name("torch_modules.py")
    subprocess.run(["python3", program, folder], env={**os.environ, "PATH": torch_path}, check=True)
    return folder
