"""Gives an MLflow model the tensors of its signature."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas
from backend_signature import Config, check_names
from mlflow.exceptions import MlflowException
from mlflow_signature import read_specs
from table_config import EXAMPLE, Field, complete, given_example, sample_row, set_parameter
from table_model import Arrays, Predictor, count_rows, describe

from triton_python_backend_utils import TritonModelException

# The flavours that answer row by row. Somebody's code may do anything, and a forecaster sorts its rows by date.
_ROW_BY_ROW = {
    f"mlflow.{flavour}"
    for flavour in [
        "sklearn",
        "xgboost",
        "lightgbm",
        "catboost",
        "h2o",
        "onnx",
        "pytorch",
        "keras",
        "tensorflow",
        "sentence_transformers",
    ]
}
_PREDICTION = "prediction"
_MAX_EXAMPLE_CHARACTERS = 1000


class MlflowPredictor(Predictor):
    """`categories` has a value that the model accepts for each column where it may refuse others."""

    def __init__(
        self, model: Any, folder: str, categories: Mapping[str, object], has_own_steps: bool = False
    ) -> None:
        self._model = model
        self._folder = folder
        self._categories = categories
        metadata = model.metadata
        self._schema = metadata.get_input_schema()
        self._inputs = read_specs(self._schema, "input")
        outputs = metadata.get_output_schema()
        self._outputs = read_specs(outputs, _PREDICTION) if outputs else {}
        loader = metadata.flavors["python_function"]["loader_module"]
        self._is_library = loader.startswith("mlflow.") and not loader.startswith("mlflow.pyfunc.")
        self._joins = loader in _ROW_BY_ROW and not has_own_steps
        self.inputs = {name: spec.field for name, spec in self._inputs.items()}
        self.binary_inputs = {name for name, spec in self._inputs.items() if spec.kind == "binary"}
        parameters = metadata.get_params_schema()
        self.parameter_names = [each.name for each in parameters.params] if parameters else []

    def output_names(self) -> list[str]:
        return list(self._outputs) or [_PREDICTION]

    def complete(self, config: Config) -> None:
        check_names(config, "input", self.inputs)
        check_names(config, "output", self.output_names())
        example = self._example() | given_example(config)
        outputs = {name: spec.field for name, spec in self._outputs.items()} or self._find_output(example)
        complete(config, self.inputs, outputs, joins=self._joins)
        if example:
            set_parameter(config, EXAMPLE, example)

    def predict(self, inputs: Arrays, wanted: Collection[str], parameters: dict[str, Any]) -> Arrays:
        result = self._model.predict(self._data(inputs), params=parameters or None)
        if not self._outputs:
            return {_PREDICTION: np.asarray(result)}
        if (
            isinstance(result, list)
            and result
            and isinstance(result[0], dict)
            and self._outputs.keys() & result[0]
        ):
            result = pandas.DataFrame(result)
        places = {name: at for at, name in enumerate(self._outputs)}
        return {
            name: self._outputs[name].from_model(self._part(result, name, places[name])) for name in wanted
        }

    def blames_input(self, error: Exception) -> bool:
        if isinstance(error, MlflowException):
            return bool(error.error_code == "INVALID_PARAMETER_VALUE")
        return super().blames_input(error)

    def _data(self, inputs: Arrays) -> Any:
        if self._schema.is_tensor_spec():
            return inputs if self._schema.has_input_names() else next(iter(inputs.values()))
        rows = count_rows(inputs)
        columns = {}
        for name, spec in self._inputs.items():
            if name in inputs:
                columns[spec.key] = spec.to_model(name, inputs[name])
            elif self._is_library:  # It needs every column that it was fitted on.
                columns[spec.key] = pandas.Series([np.nan] * rows, dtype=spec.missing_dtype())
        return pandas.DataFrame(columns)

    def _part(self, result: Any, name: str, at: int) -> Any:
        key = self._outputs[name].key
        if isinstance(result, dict | pandas.DataFrame) and key in result:
            return result[key]
        if len(self._outputs) == 1:
            return result
        if isinstance(result, dict | pandas.DataFrame):
            raise TritonModelException(f"the model's result lacks '{name}'. Correct the model's signature.")
        return np.asarray(result)[:, at]

    def _example(self) -> dict[str, object]:
        """Only what a made-up row would get wrong."""
        example = {name: spec.sample for name, spec in self._inputs.items() if spec.sample is not None}
        saved = self._model.metadata.load_input_example(self._folder)
        for name, spec in self._inputs.items() if isinstance(saved, pandas.DataFrame) else ():
            if spec.kind in ("string", "json") and len(spec.field.shape) == 1 and spec.key in saved:
                text = next(map(str, spec.from_model(saved[spec.key].dropna())), "")
                if 0 < len(text) <= _MAX_EXAMPLE_CHARACTERS:
                    example[name] = text
        return {**example, **{name: value for name, value in self._categories.items() if name in self.inputs}}

    def _find_output(self, example: Mapping[str, object]) -> dict[str, Field]:
        try:
            results = self.predict(sample_row(self.inputs, example), [_PREDICTION], {})
        except Exception as error:
            raise TritonModelException(
                f"the signature has no outputs, and the model fails on a made-up row: {describe(error)}\n"
                "Save it with a signature that has them."
            ) from None
        return {_PREDICTION: Field.of(results[_PREDICTION])}
