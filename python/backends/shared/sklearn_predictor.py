"""Gives a scikit-learn estimator its tensors."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from backend_signature import Config, check_names
from scipy import sparse
from sklearn.base import is_classifier
from sklearn_columns import Column, column_names, find_columns
from sklearn_own_code import has_own_code
from table_config import EXAMPLE, STRING, Field, complete, given_example, sample_row, set_parameter
from table_model import Arrays, Predictor, count_rows, describe

from triton_python_backend_utils import TritonModelException

_NUMBER = "TYPE_FP64"
_CATEGORY_TYPES = {bool: "TYPE_BOOL", int: "TYPE_INT64"}


class SklearnPredictor(Predictor):
    """`hint` is a likelier cause of failure than the input, if there is one."""

    def __init__(self, estimator: Any, config: Config, hint: str = "") -> None:
        self._estimator = estimator
        self._hint = hint
        self._methods = _methods(estimator)
        given = given_example(config)
        declared = {entry["name"]: entry for entry in config.get("input", ())}
        width = getattr(estimator, "n_features_in_", 0)
        names = column_names(estimator)
        # A first step of one's own seldom records its columns.
        if not names and not width and len(listed := list(declared or given)) > 1:
            names = listed
        self._is_named = names is not None
        self._columns = find_columns(estimator, names or [f"x{at}" for at in range(width)] or ["text"])
        # A vectorizer takes a list of texts, not a table.
        self._is_list = not names and not width and self._columns["text"].is_text

        types = {name: _data_type(column, given.get(name)) for name, column in self._columns.items()}
        example = _first_categories(self._columns)

        # The name of the one input that holds all columns, if there is one.
        self._matrix: str | None = None
        first = next(iter(declared), "input")
        is_whole = len(declared) == 1 and first not in self._columns
        texts = {kind == STRING for kind in types.values()}
        if is_whole or not (declared or names or self._is_list or len(texts) > 1):
            self._matrix = first
            dims = declared.get(first, {}).get("dims") or [0]
            shape = (-1,) if self._is_list else (-1, len(names or ()) or width or dims[-1])
            if 0 in shape:
                raise TritonModelException(
                    f"the {type(estimator).__name__} does not tell how many columns it takes. Fit it before "
                    f"saving it. Or, in config.pbtxt, give a value for each column in '{EXAMPLE}', or list one "
                    "input with its 'dims'."
                )
            fields = {first: Field(STRING if texts == {True} else _NUMBER, shape)}
            example = {first: [example.get(name, 1) for name in self._columns]} if example else {}
        else:
            fields = {
                name: Field(types[name])
                for name, column in self._columns.items()
                if column.is_used or name in declared
            }
        self.inputs = {name: _as_declared(field, declared.get(name, {})) for name, field in fields.items()}
        self.example = example | given
        if self._matrix and self.inputs[self._matrix].data_type == STRING:
            _refuse_numeric_categories(self._matrix, self._columns)

    def output_names(self) -> list[str]:
        return list(self._methods)

    def complete(self, config: Config) -> None:
        check_names(config, "input", self.inputs)
        check_names(config, "output", self._methods)
        wanted = [entry["name"] for entry in config.get("output", ())] or self.output_names()
        try:
            results = self.predict(sample_row(self.inputs, self.example), wanted, {})
        except Exception as error:
            remedy = self._hint or (
                f"If a column needs text or a certain value, give that in config.pbtxt: parameters {{ key: "
                f"""'{EXAMPLE}' value {{ string_value: '{{"COLUMN": "VALUE"}}' }} }}"""
            )
            raise TritonModelException(
                f"the model fails on a made-up row, which was to show its outputs: {describe(error)}\n{remedy}"
            ) from None
        outputs = {name: Field.of(array) for name, array in results.items()}
        complete(config, self.inputs, outputs, joins=not has_own_code(self._estimator))
        if self.example:
            set_parameter(config, EXAMPLE, self.example)
        if "label" in self._methods and isinstance(
            classes := getattr(self._estimator, "classes_", None), np.ndarray
        ):
            set_parameter(config, "classes", classes.tolist())

    def predict(self, inputs: Arrays, wanted: Collection[str], parameters: dict[str, Any]) -> Arrays:
        table = self._table(inputs)
        # A step may change its table in place.
        return {
            name: _dense(getattr(self._estimator, method)(table.copy() if len(wanted) > 1 else table))
            for name, method in self._methods.items()
            if name in wanted
        }

    def _table(self, inputs: Arrays) -> Any:
        if self._is_list:
            return next(iter(inputs.values())).tolist()
        if self._matrix:
            matrix = inputs[self._matrix]
            if not self._is_named and matrix.dtype != object:
                return matrix
            inputs = dict(zip(self._columns, matrix.T))
        rows = count_rows(inputs)
        columns = {name: self._values(name, inputs.get(name), rows) for name in self._columns}
        if not self._is_named:
            return np.column_stack(list(columns.values()))
        import pandas  # A model that was fitted on arrays does without it.

        return pandas.DataFrame(
            {
                name: pandas.Series(each, dtype=object) if each.dtype == object else each
                for name, each in columns.items()
            }
        )

    def _values(self, name: str, values: Any, rows: int) -> Any:
        """An empty string is a missing value, as in a CSV file, unless the estimator knows it as text."""
        if values is None:
            is_string = name in self.inputs and self.inputs[name].data_type == STRING
            values = np.full(rows, "", object) if is_string else np.full(rows, np.nan)
        column = self._columns[name]
        if (
            values.dtype != object
            or column.is_text
            or not (is_empty := values == "").any()
            or "" in column.values
        ):
            return values
        filled = values.copy()
        filled[is_empty] = None if None in column.values else np.nan
        return filled


def known_categories(estimator: Any) -> dict[str, object]:
    """One for each named column that has any."""
    return _first_categories(find_columns(estimator, names)) if (names := column_names(estimator)) else {}


def _first_categories(columns: dict[str, Column]) -> dict[str, object]:
    categories = {name: column.present_values() for name, column in columns.items() if column.is_categorical}
    return {
        name: values[0]
        for name, values in categories.items()
        if values and isinstance(values[0], str | int | float)
    }


def _refuse_numeric_categories(matrix: str, columns: dict[str, Column]) -> None:
    """An encoder would take "2" for a category other than 2, and may ignore it."""
    for name, category in _first_categories(columns).items():
        if not isinstance(category, str):
            raise TritonModelException(
                f"input '{matrix}' holds text, but the categories of column '{name}' are not text. Remove the "
                "input from config.pbtxt, and each column gets one of its own type."
            )


def _methods(estimator: Any) -> dict[str, str]:
    """By output."""
    if not hasattr(estimator, "predict"):
        return {"transformed": "transform"}
    if not (hasattr(estimator, "classes_") and is_classifier(estimator)):
        return {"prediction": "predict"}
    if hasattr(estimator, "predict_proba"):
        return {"label": "predict", "probabilities": "predict_proba"}
    return {"label": "predict"} | (
        {"scores": "decision_function"} if hasattr(estimator, "decision_function") else {}
    )


def _data_type(column: Column, example: object) -> str:
    if isinstance(example, str) or column.is_text:
        return STRING
    kinds = {type(value) for value in column.present_values()}
    if str in kinds:
        return STRING
    if len(kinds) != 1 or len(column.present_values()) < len(column.values):
        return _NUMBER  # No other type has a missing value.
    return _CATEGORY_TYPES.get(kinds.pop(), _NUMBER)


def _as_declared(field: Field, entry: dict[str, Any]) -> Field:
    data_type = entry.get("data_type", "TYPE_INVALID")
    return field if data_type == "TYPE_INVALID" else Field(data_type, field.shape)


def _dense(result: Any) -> Any:
    if isinstance(result, list) and all(np.ndim(each) == 2 for each in result):
        return np.hstack(result)  # The probabilities of several targets.
    array = result.toarray() if sparse.issparse(result) else np.asarray(result)
    if array.dtype == object and not any(isinstance(value, str) for value in array.flat):
        return array.astype(np.float64)
    return array
