"""Runs the rows of several requests as one batch. Bad input fails only its own request."""

from __future__ import annotations

import traceback
from typing import Any

import numpy as np
import torch

import triton_python_backend_utils as pb_utils

# By the name of an input that was sent: its one element.
Row = dict[str, Any]
# By the name of an output: a number, a string, or an array of them.
Result = dict[str, Any]
# A request, and its prepared rows.
Job = tuple[pb_utils.InferenceRequest, list[Any]]


class BadInput(Exception):
    """The client's fault."""


class Cancelled(Exception):
    """The client has left."""


class RowModel:
    """A model says how to `prepare` one row, and how to `run` many."""

    def prepare(self, row: Row, request: pb_utils.InferenceRequest) -> Any:
        raise NotImplementedError

    def run(self, prepared: list[Any]) -> list[Result]:
        raise NotImplementedError

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        responses: dict[int, pb_utils.InferenceResponse] = {}
        jobs: dict[int, Job] = {}
        with torch.inference_mode():
            for at, request in enumerate(requests):
                try:
                    jobs[at] = request, self._prepare_all(request)
                except Exception as error:
                    responses[at] = failure(error)
            if jobs:
                responses.update(zip(jobs, self._answer(list(jobs.values())), strict=True))
        return [responses[at] for at in range(len(requests))]

    def _prepare_all(self, request: pb_utils.InferenceRequest) -> list[Any]:
        stop_if_cancelled(request)
        return [self.prepare(row, request) for row in rows_of(request)]

    def _answer(self, jobs: list[Job]) -> list[pb_utils.InferenceResponse]:
        try:
            results = iter(self.run([row for _, rows in jobs for row in rows]))
            return [_response(request, [next(results) for _ in rows]) for request, rows in jobs]
        except Exception as error:
            if len(jobs) == 1:
                return [failure(error)]
        # Nothing says whose row it was, so each request runs again by itself. The traceback is gone by now, and
        # with it the failed batch's memory.
        return [response for job in jobs for response in self._answer([job])]


def rows_of(request: pb_utils.InferenceRequest) -> list[Row]:
    columns = {tensor.name(): tensor.as_numpy()[:, 0] for tensor in request.inputs()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def stop_if_cancelled(request: pb_utils.InferenceRequest) -> None:
    if request.is_cancelled():
        raise Cancelled("the request was cancelled")


def text_in(row: Row, name: str) -> str | None:
    try:
        return row[name].decode() if name in row else None
    except UnicodeDecodeError as error:
        raise BadInput(f"input '{name}' is not UTF-8: {error}") from None


def failure(error: Exception) -> pb_utils.InferenceResponse:
    if isinstance(error, BadInput):
        fault = pb_utils.TritonError(str(error), pb_utils.TritonError.INVALID_ARG)
    elif isinstance(error, Cancelled):
        fault = pb_utils.TritonError(str(error), pb_utils.TritonError.CANCELLED)
    else:
        pb_utils.Logger.log_error("".join(traceback.format_exception(error)))
        fault = pb_utils.TritonError(f"{type(error).__name__}: {error}", pb_utils.TritonError.INTERNAL)
    return pb_utils.InferenceResponse(error=fault)


def _response(request: pb_utils.InferenceRequest, results: list[Result]) -> pb_utils.InferenceResponse:
    wanted = request.requested_output_names()
    return pb_utils.InferenceResponse(
        [_tensor(name, [result[name] for result in results]) for name in results[0] if name in wanted]
    )


def _tensor(name: str, values: list[Any]) -> pb_utils.Tensor:
    array = np.array(values, dtype=object if isinstance(values[0], str) else None)
    dtype = {"i": np.int32, "f": np.float32}.get(array.dtype.kind, object)
    return pb_utils.Tensor(name, array.astype(dtype, copy=False).reshape(len(values), -1))
