"""These tests need an NVIDIA GPU that nothing else uses, and a `python3` with a CUDA build of PyTorch."""

import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def gpu():
    if not torch.cuda.is_available():
        pytest.exit(f"PyTorch {torch.__version__} finds no GPU here.", returncode=1)
    # ONNX Runtime's provider takes CUDA's and cuDNN's libraries from those that came with PyTorch.
    folders = [*Path(torch.__file__).parents[1].glob("nvidia/*/lib"), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(str(folder) for folder in folders if folder)
    return torch.cuda.get_device_properties(0)
