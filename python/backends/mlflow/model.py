"""The `mlflow` backend: runs the `python_function` flavour of an MLflow model's folder."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

# MLflow reads this when it is imported.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import mlflow.pyfunc
from backend_signature import Config
from mlflow_predictor import MlflowPredictor
from table_model import Predictor, TableBackend

import triton_python_backend_utils as pb_utils


def _predictor(config: Config) -> Predictor:
    path = os.path.join(pb_utils.get_model_dir(), config.get("default_model_filename") or "MLmodel")
    # MLflow refuses a link.
    folder = os.path.realpath(os.path.dirname(path) if os.path.basename(path) == "MLmodel" else path)
    model = _load(folder)
    has_signature = model.metadata.get_input_schema() is not None
    if "sklearn" not in model.metadata.flavors:
        if has_signature:
            return MlflowPredictor(model, folder, {})
        raise pb_utils.TritonModelException(
            f"'{folder}/MLmodel' has no signature, so its tensors are unknown. Save the model with a "
            "'signature' or an 'input_example'."
        )
    # Other flavours may lack scikit-learn.
    from sklearn_own_code import has_own_code
    from sklearn_predictor import SklearnPredictor, known_categories

    estimator = model.get_raw_model()
    if has_signature:
        return MlflowPredictor(model, folder, known_categories(estimator), has_own_code(estimator))
    return SklearnPredictor(estimator, config)


@functools.cache
def _load(folder: str) -> Any:
    if not os.path.isfile(os.path.join(folder, "MLmodel")):
        raise pb_utils.TritonModelException(
            f"unable to find '{folder}/MLmodel'. Put the files of the MLflow model there, or name their folder "
            "in 'default_model_filename'."
        )
    sys.dont_write_bytecode = True  # The model's code lies in its folder.
    return mlflow.pyfunc.load_model(folder)


class TritonPythonModel(TableBackend):
    predictor_for = staticmethod(_predictor)
