"""Imports a model's code."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

import triton_python_backend_utils
from triton_python_backend_utils import ModelConfig

from .faults import ModelFault
from .kept_sources import KeptSources


def load_model_class(
    file: str, module_name: str, folders: Sequence[str], home: str, kept: KeptSources
) -> Any:
    """`folders` are the model's own. As in Triton, they come after the installed packages."""
    sys.path += [*folders, home, *kept.stand_ins(folders)]
    # Triton defines its classes in this module, and models import them from it for their annotations.
    sys.modules["c_python_backend_utils"] = triton_python_backend_utils
    _always_compile(folders, kept)

    package_name, _, short_name = module_name.rpartition(".")
    package = importlib.import_module(package_name) if package_name else None
    module = sys.modules.get(module_name)
    if module is None:
        spec = importlib.util.spec_from_file_location(module_name, file)
        assert spec is not None and spec.loader is not None
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        if package is not None:
            setattr(package, short_name, module)
    if not hasattr(module, "TritonPythonModel"):
        raise ModelFault(f"{file} must define the class 'TritonPythonModel'.")
    return module.TritonPythonModel


def complete_config(model_class: Any, config: str, default_max_batch_size: int) -> str | None:
    """Configurations are JSON. None if the model has nothing to add."""
    if not hasattr(model_class, "auto_complete_config"):
        return None
    given = ModelConfig(config)
    given._default_max_batch_size = default_max_batch_size
    completed = model_class.auto_complete_config(given)
    if not isinstance(completed, ModelConfig):
        raise ModelFault("auto_complete_config function must return a valid pb.ModelConfig object.")
    return json.dumps(completed.as_dict(), default=_plain)


def _plain(value: Any) -> object:
    """Sizes are often NumPy's integers."""
    if not hasattr(value, "tolist"):
        raise ModelFault(f"auto_complete_config put {value!r} in the configuration, which JSON cannot hold.")
    return value.tolist()


def _always_compile(folders: Sequence[str], kept: KeptSources) -> None:
    """
    Keeps the model's own files away from .pyc files, which go by size and date and so can miss an edit.
    An environment inside the model's folder keeps its cache.
    """
    own = tuple({os.path.join(path, "") for folder in folders for path in (folder, os.path.realpath(folder))})
    environment = os.path.join(sys.prefix, "")
    exempt = (environment,) if environment.startswith(own) else ()
    cached_code = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        path = os.path.abspath(self.path)
        if not path.startswith(own) or path.startswith(exempt):
            return cached_code(self, fullname)
        return self.source_to_code(kept.read(path), self.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
