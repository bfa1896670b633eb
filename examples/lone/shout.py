"""A whole model in one file: `despina serve examples/lone/shout.py --watch`."""

from __future__ import annotations

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        config.add_input({"name": "text", "data_type": "TYPE_STRING", "dims": [1]})
        config.add_output({"name": "shout", "data_type": "TYPE_STRING", "dims": [1]})
        return config

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        texts = (request.inputs()[0].as_numpy()[0].decode() for request in requests)
        shouts = (np.array([text.upper()], dtype=object) for text in texts)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("shout", shout)]) for shout in shouts]
