"""Finds a model's own file."""

from __future__ import annotations

import os
from typing import Any

from triton_python_backend_utils import TritonModelException, get_model_dir


def model_path(config: dict[str, Any]) -> str:
    path = os.path.join(get_model_dir(), config["default_model_filename"])
    if not os.path.exists(path):
        raise TritonModelException(
            f"unable to find '{path}' for model '{config['name']}'. Put the model there, or name it in "
            "'default_model_filename'."
        )
    return path
