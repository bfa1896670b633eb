"""Turns the files of a version folder into a module that is ready to run."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from backend_files import model_path
from pytorch_archive import CompiledPackage, ExportedProgram, exported_program, kind_of
from pytorch_settings import Settings

from triton_python_backend_utils import TritonModelException

Module = Callable[..., object]


def load_operators(config: dict[str, Any]) -> None:
    for library in config.get("model_operations", {}).get("op_library_filename", ()):
        torch.ops.load_library(library)


def load_module(
    config: dict[str, Any], device: torch.device | None, settings: Settings
) -> tuple[Module, torch.device]:
    """Also returns the device for its inputs. With no `device`, the module stays where it puts itself."""
    path = model_path(config)
    load_operators(config)
    kind = kind_of(path)
    if kind is CompiledPackage:
        package = CompiledPackage(path, device)
        return package, package.device
    if kind is ExportedProgram:
        program = exported_program(path)
        return program, program.place(device)
    if not path.endswith(".py"):
        return _load_script(path, device).eval(), device or torch.device("cpu")

    module = _module_class(path)()
    device = device or next((weight.device for weight in module.parameters()), torch.device("cpu"))
    weights = f"{path.removesuffix('.py')}.pt"
    if os.path.exists(weights):
        module.load_state_dict(torch.load(weights, map_location=device))
    module.to(device).eval()
    options = settings.compile_options()
    return module if options is None else torch.compile(module, **options), device


def _load_script(path: str, device: torch.device | None) -> Any:
    # PyTorch 2.16 has dropped the name torch.jit.load, but not the function. Its warning is for authors.
    from torch.jit._serialization import load

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.load`")
            return load(path, map_location=device)
    except (RuntimeError, ValueError) as raised:
        cause = str(raised).strip()
    if path.endswith(".pt2"):
        cause = "it holds no exported program."
        remedy = (
            "Write it with torch.export.save or torch._inductor.aoti_compile_and_package. If it comes from "
            "Git, run 'git lfs pull'."
        )
    elif "torchvision::" not in cause:
        remedy = (
            "It must be TorchScript, as torch.jit.script(model).save(path) writes it. If it holds weights "
            'alone, put the class beside it in model.py and set runtime: "model.py". If it comes from Git, '
            "run 'git lfs pull'."
        )
    else:
        # Importing it registers its operators, but takes as long as PyTorch itself.
        with contextlib.suppress(ModuleNotFoundError):
            if "torchvision" not in sys.modules:
                importlib.import_module("torchvision")
                return _load_script(path, device)
        remedy = "Install the torchvision that goes with this PyTorch."
    raise TritonModelException(f"failed to load '{path}': {cause}\n{remedy}")


def _module_class(path: str) -> Any:
    """As in Triton, the first by name; but one that the file defines comes before one that it imports."""
    sys.path.append(os.path.dirname(path))
    sys.dont_write_bytecode = True  # A .pyc goes by size and date, and so can miss an edit.
    code = sys.modules["pytorch_model"] = ModuleType("pytorch_model")
    code.__file__ = path
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec", dont_inherit=True), vars(code))
    classes = [
        (value.__module__ != code.__name__, name)
        for name, value in vars(code).items()
        if isinstance(value, type) and issubclass(value, torch.nn.Module) and value is not torch.nn.Module
    ]
    if not classes:
        raise TritonModelException(
            f"Cannot find a subclass of torch.nn.Module in '{path}'. Define one, or set backend: \"python\" "
            "if the file has a TritonPythonModel."
        )
    return getattr(code, min(classes)[1])
