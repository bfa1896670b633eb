"""The `sklearn` backend: runs a pickled scikit-learn estimator or pipeline."""

from __future__ import annotations

import json

from backend_signature import Config
from sklearn_file import load_estimator
from sklearn_predictor import SklearnPredictor
from table_model import TableModel

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        _predictor(config.as_dict()).complete(config.as_dict())
        return config

    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._model = TableModel(config, _predictor(config))

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        return self._model.execute(requests)


def _predictor(config: Config) -> SklearnPredictor:
    estimator, mismatch = load_estimator(config.get("default_model_filename", ""))
    return SklearnPredictor(estimator, config, mismatch)
