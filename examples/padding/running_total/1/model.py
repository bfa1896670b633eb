"""Running totals of lists of any length, computed for a whole batch at once."""

from __future__ import annotations

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        # The server has padded them to one length, so they stack.
        lists = [request.inputs()[0].as_numpy() for request in requests]
        totals = np.concatenate(lists).cumsum(axis=1, dtype=np.int32)
        shares = np.split(totals, np.cumsum([len(rows) for rows in lists])[:-1])
        return [pb_utils.InferenceResponse([pb_utils.Tensor("totals", share)]) for share in shares]
