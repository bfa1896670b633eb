"""Opens a model.pt2: a program that torch.export.save wrote, or a package that AOT Inductor compiled."""

from __future__ import annotations

import contextlib
import functools
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from backend_signature import TensorSpec
from pytorch_batch import data_type_of_tensor
from torch.utils import _pytree as pytree

from triton_python_backend_utils import TritonModelException


class Program:
    """Takes and returns flat lists of tensors. The trees say where each one is in `forward`'s own values."""

    in_tree: Any
    out_tree: Any
    # By their places among the leaves of the trees. A spec is None where the file does not describe it.
    inputs: dict[int, TensorSpec | None]
    outputs: dict[int, TensorSpec | None]
    # The names of the inputs in `forward`, where the file has them.
    arguments: Mapping[int, str] = {}

    def __call__(self, tensors: Mapping[int, Any]) -> Sequence[Any]:
        raise NotImplementedError


class ExportedProgram(Program):
    def __init__(self, path: str) -> None:
        with _failing_clearly(path):
            self._program = torch.export.load(path)
        self.in_tree, self.out_tree = self._program.call_spec
        signature = self._program.graph_signature
        given = [spec.arg for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
        returned = [spec.arg for spec in signature.output_specs if spec.kind.name == "USER_OUTPUT"]
        examples = {node.name: node.meta.get("val") for node in self._program.graph.nodes}
        taken, results = (
            {
                place: examples[each.name]
                for place, each in enumerate(side)
                if isinstance(examples.get(each.name), torch.Tensor)
            }
            for side in (given, returned)
        )
        self.inputs = {place: _spec(tensor) for place, tensor in taken.items()}
        self.outputs = {place: _spec(tensor) for place, tensor in results.items()}
        self.arguments = {place: given[place].name for place in taken}
        # The export fixed every argument that is no tensor.
        self._constants = [getattr(each, "value", None) for each in given]
        self._shapes = [tensor.shape for tensor in (*taken.values(), *results.values())]

    def most_rows(self) -> float:
        """How long a batch may be. 0 unless every tensor has one and the same free first axis, and no other."""
        firsts = {str(shape[0]) if shape else "" for shape in self._shapes}
        others = {str(size) for shape in self._shapes for size in shape[1:]}
        for symbol, sizes in self._program.range_constraints.items():
            # PyTorch writes 2 for a size that may be anything, and accepts 1 there.
            if firsts == {str(symbol)} and not firsts & others and sizes.lower <= 2:
                return float(sizes.upper)
        return 0

    def place(self, device: torch.device | None) -> torch.device:
        """Returns the device for its inputs. With no `device`, it stays where it was exported."""
        from torch.export.passes import move_to_device_pass

        self._module = (move_to_device_pass(self._program, device) if device else self._program).module()
        return device or next((weight.device for weight in self._module.parameters()), torch.device("cpu"))

    def __call__(self, tensors: Mapping[int, Any]) -> Sequence[Any]:
        leaves = [tensors.get(place, constant) for place, constant in enumerate(self._constants)]
        positional, named = pytree.tree_unflatten(leaves, self.in_tree)
        return list(pytree.tree_leaves(self._module(*positional, **named)))


class CompiledPackage(Program):
    def __init__(self, path: str, device: torch.device | None) -> None:
        # Compiled code trusts its inputs' shapes and types, and would read beyond a tensor that is too small.
        os.environ.setdefault("AOTI_RUNTIME_CHECK_INPUTS", "1")
        index = device.index if device and device.type == "cuda" else -1
        with _failing_clearly(path):
            # Not aoti_load_package, which imports the compiler and has it try out the machine's C++ compiler.
            self._loader = torch._C._aoti.AOTIModelPackageLoader(path, "model", False, 1, index)
            self.in_tree, self.out_tree = map(pytree.treespec_loads, self._loader.get_call_spec())
        self.inputs = dict.fromkeys(range(self.in_tree.num_leaves))
        self.outputs = dict.fromkeys(range(self.out_tree.num_leaves))
        target = self._loader.get_metadata()["AOTI_DEVICE_KEY"]
        if device and device.type != target:
            # The server knows the first words: see GPU_UNUSABLE.
            cause = "the GPU cannot be used, because " if target == "cpu" else ""
            raise TritonModelException(
                f"{cause}'{path}' was compiled for the device '{target}'. Compile it for '{device.type}', or "
                "change the 'kind' of the model's instance_group."
            )
        self.device = device or torch.device(target)

    def __call__(self, tensors: Mapping[int, Any]) -> Sequence[Any]:
        return list(self._loader.run([tensors[place] for place in self.inputs]))


def kind_of(path: str) -> type[Program] | None:
    """By what the archive holds. None for any other file, such as TorchScript."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        names = [f"/{name}" for name in archive.namelist()]
    if any("/data/aotinductor/" in name for name in names):
        return CompiledPackage
    is_exported = any(
        name.endswith(("/models/model.json", "/serialized_exported_program.json")) for name in names
    )
    return ExportedProgram if is_exported else None


@functools.cache
def exported_program(path: str) -> ExportedProgram:
    """The worker that completes the configuration goes on to be an instance, and reads the file once."""
    return ExportedProgram(path)


@contextlib.contextmanager
def _failing_clearly(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as raised:  # PyTorch has many kinds, and private ones.
        raise TritonModelException(
            f"failed to load '{path}': {raised}\nThis is PyTorch {torch.__version__}. Export the model with "
            "that version, or set EXECUTION_ENV_PATH to the environment that exported it."
        ) from None


def _spec(example: Any) -> TensorSpec:
    sizes = [size if isinstance(size, int) else -1 for size in example.shape]
    return TensorSpec(data_type_of_tensor(example), sizes)
