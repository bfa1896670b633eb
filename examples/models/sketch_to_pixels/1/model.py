"""Turns a sketch, eight rows of eight `#` or `.`, into the pixels that the digits model reads."""

from __future__ import annotations

import numpy as np

import triton_python_backend_utils as pb_utils

INK = {ord("."): 0, ord("#"): 16}


class TritonPythonModel:
    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        return [self.respond(request) for request in requests]

    def respond(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        (sketches,) = request.inputs()
        rows = [[INK[cell] for cell in sketch if cell in INK] for sketch in sketches.as_numpy().flat]
        if any(len(row) != 64 for row in rows):
            # An error response fails this request alone. An exception would fail its whole batch.
            message = "a sketch needs eight rows of eight '#' or '.'"
            return pb_utils.InferenceResponse(
                error=pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG)
            )
        return pb_utils.InferenceResponse([pb_utils.Tensor("pixels", np.array(rows, np.float32))])
