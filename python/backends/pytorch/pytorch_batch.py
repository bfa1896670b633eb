"""Joins the requests of a batch into one set of PyTorch values, and gives each its part of the results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from triton_python_backend_utils import (
    InferenceRequest,
    InferenceResponse,
    Tensor,
    TritonModelException,
    get_input_tensor_by_name,
    triton_to_numpy_type,
)

Shapes = Sequence[Sequence[int]]

# The other types have the same names in PyTorch as in a configuration.
_FLOATS = {torch.float16: "FP16", torch.float32: "FP32", torch.float64: "FP64", torch.bfloat16: "BF16"}


def _counts(shapes: Shapes) -> list[int]:
    return [math.prod(shape) for shape in shapes]


def _item_shapes(shapes: Shapes) -> list[list[int]]:
    return [item for rows, *item in shapes for _ in range(rows)]


# What each kind of `batch_input` says about the shapes of its source in the requests.
_BATCH_INPUTS: dict[str, Callable[[Shapes], object]] = {
    "BATCH_ELEMENT_COUNT": _counts,
    "BATCH_ACCUMULATED_ELEMENT_COUNT": lambda shapes: [*itertools.accumulate(_counts(shapes))],
    "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO": lambda shapes: [0, *itertools.accumulate(_counts(shapes))],
    "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE": lambda shapes: [0] * max(_counts(shapes)),
    "BATCH_ITEM_SHAPE": _item_shapes,
    "BATCH_ITEM_SHAPE_FLATTEN": lambda shapes: [*itertools.chain(*_item_shapes(shapes))],
}


class Batcher:
    """The scheduler puts in one batch only requests that fit together."""

    def __init__(self, config: dict[str, Any], device: torch.device) -> None:
        self._device = device
        self._batches = config["max_batch_size"] > 0
        self._ragged = {port["name"] for port in config["input"] if port.get("allow_ragged_batch")}
        self._batch_inputs = config.get("batch_input", ())
        self._scattered = {
            name: entry["source_input"][0]
            for entry in config.get("batch_output", ())
            for name in entry["target_name"]
        }
        states = config.get("sequence_batching", {}).get("state", ())
        self._output_types = {state["output_name"]: state["data_type"] for state in states}
        self._output_types |= {port["name"]: port["data_type"] for port in config["output"]}
        # A list of strings has no shape, so the configuration gives the dimensions after the first.
        self._string_dims = {
            port["name"]: port["reshape"].get("shape", []) if "reshape" in port else port["dims"]
            for port in config["output"]
        } | {state["output_name"]: state["dims"] for state in states}

    def merge(self, requests: Sequence[InferenceRequest]) -> dict[str, object]:
        parts: dict[str, list[Tensor]] = {}
        for request in requests:
            for tensor in request.inputs():
                parts.setdefault(tensor.name(), []).append(tensor)
        merged = {name: self._joined(tensors, name in self._ragged) for name, tensors in parts.items()}
        for entry in self._batch_inputs:
            numbers = _BATCH_INPUTS[entry["kind"]](_shapes_of(requests, entry["source_input"][0]))
            dtype = torch.float32 if entry["data_type"] == "TYPE_FP32" else torch.int32
            for name in entry["target_name"]:
                merged[name] = torch.tensor(numbers, dtype=dtype, device=self._device)
        return merged

    def split(
        self, outputs: dict[str, object], requests: Sequence[InferenceRequest]
    ) -> list[InferenceResponse]:
        rows = [request.inputs()[0].shape()[0] for request in requests] if self._batches else []
        wanted = [request.requested_output_names() for request in requests]
        shares: list[list[Tensor]] = [[] for _ in requests]
        for name, value in outputs.items():
            if not any(name in names for names in wanted):
                continue
            whole = self._array(name, value, sum(rows))
            for share, names, part in zip(shares, wanted, self._parts(name, whole, requests, rows)):
                if name in names:
                    is_array = isinstance(part, np.ndarray)
                    share.append(Tensor(name, part) if is_array else Tensor.from_dlpack(name, part))
        return [InferenceResponse(share) for share in shares]

    def _joined(self, tensors: list[Tensor], ragged: bool) -> object:
        kind = triton_to_numpy_type(tensors[0].triton_dtype())
        if kind is np.object_:
            # A client's bytes need not be text, and must not fail the others in its batch.
            return [item.decode(errors="replace") for tensor in tensors for item in tensor.as_numpy().flat]
        parts = [torch.from_numpy(each.as_numpy()) if kind else torch.from_dlpack(each) for each in tensors]
        if ragged:
            parts = [part.reshape(-1) for part in parts]
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).to(self._device)

    def _array(self, name: str, value: Any, rows: int) -> Any:
        """On the CPU: NumPy's, but for BF16, which NumPy lacks."""
        if isinstance(value, torch.Tensor):
            actual = _FLOATS.get(value.dtype) or str(value.dtype).removeprefix("torch.").upper()
        elif isinstance(value, list) and all(isinstance(item, str) for item in value):
            actual = "STRING"
        else:
            raise TritonModelException(
                f"output '{name}' must be of type Tensor or List[str], not {type(value).__name__}."
            )
        if f"TYPE_{actual}" != self._output_types[name]:
            raise TritonModelException(
                f"configuration expects datatype {self._output_types[name]} for output '{name}', model "
                f"provides TYPE_{actual}. Change 'data_type'."
            )
        if actual == "STRING":
            return self._shaped_strings(name, np.array(value, object), rows)
        tensor = value.detach().cpu().contiguous()
        tensor = tensor if tensor.dim() > 0 else tensor.reshape(1)
        return tensor if actual == "BF16" else tensor.numpy()

    def _shaped_strings(self, name: str, strings: Any, rows: int) -> Any:
        shape = [*([rows] if self._batches else []), *self._string_dims[name]]
        try:
            return strings if name in self._scattered else strings.reshape(shape)
        except ValueError:
            raise _misfit(name, strings, f"the configuration makes it {shape}") from None

    def _parts(
        self, name: str, whole: Any, requests: Sequence[InferenceRequest], rows: list[int]
    ) -> list[Any]:
        source = self._scattered.get(name)
        if source is not None:
            shapes = _shapes_of(requests, source)
            counts = _counts(shapes)
            if sum(counts) != math.prod(whole.shape):
                raise _misfit(
                    name, whole, f"its 'batch_output' needs the {sum(counts)} elements of '{source}'"
                )
            return [part.reshape(shape) for part, shape in zip(_cut(whole.reshape(-1), counts), shapes)]
        if not self._batches:
            return [whole]
        if len(whole) != sum(rows):
            need = f"the batch size is {sum(rows)}. If the model does not batch, set 'max_batch_size' to 0"
            raise _misfit(name, whole, need)
        return _cut(whole, rows)


def _shapes_of(requests: Sequence[InferenceRequest], name: str) -> Shapes:
    tensors = [get_input_tensor_by_name(request, name) for request in requests]
    if None in tensors:
        raise TritonModelException(
            f"the request lacks the input '{name}', which the model needs for batching"
        )
    return [tensor.shape() for tensor in tensors if tensor]


def _cut(whole: Any, sizes: Sequence[int]) -> list[Any]:
    return [whole[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes))]


def _misfit(name: str, whole: Any, need: str) -> TritonModelException:
    return TritonModelException(
        f"failed to split the output tensor '{name}': it has the shape {list(whole.shape)}, but {need}."
    )
