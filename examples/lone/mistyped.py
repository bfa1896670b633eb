"""A deliberate mistake for --strict-outputs to catch: it declares FP32, but NumPy's mean of integers is FP64."""

from __future__ import annotations

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        config.add_input({"name": "numbers", "data_type": "TYPE_INT32", "dims": [-1]})
        config.add_output({"name": "mean", "data_type": "TYPE_FP32", "dims": [1]})
        return config

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        means = (request.inputs()[0].as_numpy().mean(keepdims=True) for request in requests)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("mean", mean)]) for mean in means]
