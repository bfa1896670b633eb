"""Runs the rows of several requests as one batch. Bad input fails only its own request."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

import triton_python_backend_utils as pb_utils

# By the name of an input that was sent: its one element.
Row = dict[str, Any]
# By the name of an output: a number, a string, or an array of them.
Result = dict[str, Any]


class BadInput(Exception):
    """The client's fault."""


class RowModel:
    """A model says how to `prepare` one row, and how to `run` many."""

    def prepare(self, row: Row, request: pb_utils.InferenceRequest) -> Any:
        raise NotImplementedError

    def run(self, prepared: list[Any]) -> list[Result]:
        raise NotImplementedError

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        jobs = [self._prepare_all(request) for request in requests]
        prepared = [row for job in jobs if isinstance(job, list) for row in job]
        with torch.inference_mode():
            results = iter(self.run(prepared) if prepared else [])
        return [
            _response(request, [next(results) for _ in job])
            if isinstance(job, list)
            else pb_utils.InferenceResponse(error=job)
            for request, job in zip(requests, jobs, strict=True)
        ]

    def _prepare_all(self, request: pb_utils.InferenceRequest) -> list[Any] | pb_utils.TritonError:
        if request.is_cancelled():
            return pb_utils.TritonError("the request was cancelled", pb_utils.TritonError.CANCELLED)
        columns = {tensor.name(): tensor.as_numpy()[:, 0] for tensor in request.inputs()}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        try:
            return [self.prepare(row, request) for row in rows]
        except BadInput as fault:
            return pb_utils.TritonError(str(fault), pb_utils.TritonError.INVALID_ARG)


def text_in(row: Row, name: str) -> str | None:
    try:
        return row[name].decode() if name in row else None
    except UnicodeDecodeError as error:
        raise BadInput(f"input '{name}' is not UTF-8: {error}") from None


def _response(request: pb_utils.InferenceRequest, results: list[Result]) -> pb_utils.InferenceResponse:
    wanted = request.requested_output_names()
    return pb_utils.InferenceResponse(
        [_tensor(name, [result[name] for result in results]) for name in results[0] if name in wanted]
    )


def _tensor(name: str, values: list[Any]) -> pb_utils.Tensor:
    array = np.array(values, dtype=object if isinstance(values[0], str) else None)
    dtype = {"i": np.int32, "f": np.float32}.get(array.dtype.kind, object)
    return pb_utils.Tensor(name, array.astype(dtype, copy=False).reshape(len(values), -1))
