"""The `sklearn` backend: runs a pickled scikit-learn estimator or pipeline."""

from __future__ import annotations

from backend_signature import Config
from sklearn_file import load_estimator
from sklearn_predictor import SklearnPredictor
from table_model import TableBackend


def _predictor(config: Config) -> SklearnPredictor:
    estimator, mismatch = load_estimator(config.get("default_model_filename", ""))
    return SklearnPredictor(estimator, config, mismatch)


class TritonPythonModel(TableBackend):
    predictor_for = staticmethod(_predictor)
