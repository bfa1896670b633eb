"""Joins the requests of a batch into one set of tensors, and gives each its part of the results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from backend_signature import data_type_of

from triton_python_backend_utils import (
    InferenceRequest,
    InferenceResponse,
    Tensor,
    TritonError,
    TritonModelException,
    get_input_tensor_by_name,
    using_decoupled_model_transaction_policy,
)

Shapes = Sequence[Sequence[int]]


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
    """The scheduler puts in one batch only requests that fit together. Tensors are NumPy's arrays."""

    def __init__(self, config: dict[str, Any], may_rerun: bool = True) -> None:
        if using_decoupled_model_transaction_policy(config):
            raise TritonModelException(
                f"a model of the {config['backend']} backend answers each request once. Remove 'decoupled'."
            )
        # A run that has failed may have changed the state of a sequence.
        self._may_rerun = may_rerun and "sequence_batching" not in config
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

    def execute(
        self, requests: Sequence[InferenceRequest], run: Callable[[dict[str, Any]], Mapping[str, Any]]
    ) -> list[InferenceResponse]:
        """A batch that fails runs again in halves, so that only the requests that cause the failure get it."""
        try:
            return self._split(run(self._merge(requests)), requests)
        except TritonModelException as fault:
            error = TritonError(str(fault))
        if len(requests) == 1 or not self._may_rerun:
            return [InferenceResponse(error=error) for _ in requests]
        middle = len(requests) // 2
        return self.execute(requests[:middle], run) + self.execute(requests[middle:], run)

    def _merge(self, requests: Sequence[InferenceRequest]) -> dict[str, Any]:
        parts: dict[str, list[Tensor]] = {}
        for request in requests:
            for tensor in request.inputs():
                parts.setdefault(tensor.name(), []).append(tensor)
        merged = {name: self._joined(tensors, name in self._ragged) for name, tensors in parts.items()}
        for entry in self._batch_inputs:
            numbers = _BATCH_INPUTS[entry["kind"]](_shapes_of(requests, entry["source_input"][0]))
            dtype = np.float32 if entry["data_type"] == "TYPE_FP32" else np.int32
            for name in entry["target_name"]:
                merged[name] = self._from_numpy(np.array(numbers, dtype))
        return merged

    def _split(
        self, outputs: Mapping[str, Any], requests: Sequence[InferenceRequest]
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

    def _joined(self, tensors: list[Tensor], ragged: bool) -> Any:
        parts = [each.as_numpy().reshape(-1) if ragged else each.as_numpy() for each in tensors]
        return self._from_numpy(parts[0] if len(parts) == 1 else np.concatenate(parts))

    def _from_numpy(self, array: Any) -> Any:
        return array

    def _array(self, name: str, value: Any, rows: int) -> Any:
        """A scalar travels as one element."""
        array = np.atleast_1d(np.array(value, object) if isinstance(value, bytes) else value)
        self._check_type(name, data_type_of(array.dtype.name))
        return array

    def _check_type(self, name: str, actual: str) -> None:
        if actual != self._output_types[name]:
            raise TritonModelException(
                f"configuration expects datatype {self._output_types[name]} for output '{name}', model "
                f"provides {actual}. Change 'data_type'."
            )

    def _parts(
        self, name: str, whole: Any, requests: Sequence[InferenceRequest], rows: list[int]
    ) -> list[Any]:
        source = self._scattered.get(name)
        if source is not None:
            shapes = _shapes_of(requests, source)
            counts = _counts(shapes)
            if sum(counts) != math.prod(whole.shape):
                raise misfit(
                    name, whole, f"its 'batch_output' needs the {sum(counts)} elements of '{source}'"
                )
            return [part.reshape(shape) for part, shape in zip(_cut(whole.reshape(-1), counts), shapes)]
        if not self._batches:
            return [whole]
        if len(whole) != sum(rows):
            need = f"the batch size is {sum(rows)}. If the model does not batch, set 'max_batch_size' to 0"
            raise misfit(name, whole, need)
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


def misfit(name: str, whole: Any, need: str) -> TritonModelException:
    return TritonModelException(
        f"failed to split the output tensor '{name}': it has the shape {list(whole.shape)}, but {need}."
    )
