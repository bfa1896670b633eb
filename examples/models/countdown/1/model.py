"""Streams the numbers from `start` down to 1, ten a second."""

from __future__ import annotations

import time

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        for request in requests:
            (start,) = request.inputs()
            sender = request.get_response_sender()
            for number in range(start.as_numpy()[0], 0, -1):
                if sender.is_cancelled():
                    break
                sender.send(
                    pb_utils.InferenceResponse([pb_utils.Tensor("number", np.array([number], np.int32))])
                )
                time.sleep(0.1)
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
