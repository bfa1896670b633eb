"""Runs the requests of a batch as one table, and gives each its rows of the results."""

from __future__ import annotations

import itertools
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from backend_signature import Config, check_names
from table_config import STRING, Field

from triton_python_backend_utils import (
    InferenceRequest,
    InferenceResponse,
    ModelConfig,
    Tensor,
    TritonError,
    TritonModelException,
    triton_string_to_numpy,
    using_decoupled_model_transaction_policy,
)

Arrays = dict[str, Any]


class Predictor(ABC):
    """A loaded model, with the tensors that it has under one configuration."""

    inputs: Mapping[str, Field]
    # The inputs whose strings stay bytes.
    binary_inputs: Collection[str] = ()
    # The parameters of a request that the model reads.
    parameter_names: Collection[str] = ()

    @abstractmethod
    def complete(self, config: Config) -> None: ...

    @abstractmethod
    def output_names(self) -> list[str]: ...

    @abstractmethod
    def predict(self, inputs: Arrays, wanted: Collection[str], parameters: dict[str, Any]) -> Arrays:
        """An optional input may be absent."""

    def blames_input(self, error: Exception) -> bool:
        return isinstance(error, ValueError)


class TableModel:
    def __init__(self, config: Config, predictor: Predictor) -> None:
        if using_decoupled_model_transaction_policy(config):
            raise TritonModelException("the model answers each request once. Remove 'decoupled'.")
        check_names(config, "input", predictor.inputs)
        check_names(config, "output", predictor.output_names())
        listed = {entry["name"] for entry in config["input"]}
        if absent := [
            name for name, field in predictor.inputs.items() if name not in listed and not field.optional
        ]:
            raise TritonModelException(f"the model has more inputs. Add {', '.join(absent)} to config.pbtxt.")
        self._predictor = predictor
        self._batches = config["max_batch_size"] > 0
        self._outputs = {entry["name"]: entry for entry in config["output"]}

    def execute(self, requests: Sequence[InferenceRequest]) -> list[InferenceResponse]:
        responses = []
        for (_, parameters), group in itertools.groupby(requests, self._kind):
            responses += self._answer(list(group), parameters)
        return responses

    def _kind(self, request: InferenceRequest) -> tuple[set[str], dict[str, Any]]:
        """Requests of one kind can share a call."""
        names = self._predictor.parameter_names
        given = json.loads(request.parameters()) if names else {}
        return {each.name() for each in request.inputs()}, {key: given[key] for key in names if key in given}

    def _answer(
        self, requests: list[InferenceRequest], parameters: dict[str, Any]
    ) -> list[InferenceResponse]:
        """A batch that fails is halved until the bad requests stand alone."""
        try:
            return self._run(requests, parameters)
        except Exception as error:
            if len(requests) == 1:
                code = (
                    TritonError.INVALID_ARG if self._predictor.blames_input(error) else TritonError.INTERNAL
                )
                return [InferenceResponse(error=TritonError(describe(error), code))]
        half = len(requests) // 2
        return self._answer(requests[:half], parameters) + self._answer(requests[half:], parameters)

    def _run(self, requests: list[InferenceRequest], parameters: dict[str, Any]) -> list[InferenceResponse]:
        parts: dict[str, list[Any]] = {}
        for request in requests:
            for tensor in request.inputs():
                parts.setdefault(tensor.name(), []).append(tensor.as_numpy())
        if not parts:
            raise ValueError("the request has no input. Give at least one.")
        inputs = {name: self._input(name, np.concatenate(arrays)) for name, arrays in parts.items()}
        rows = [len(array) for array in next(iter(parts.values()))]
        wanted = [request.requested_output_names() for request in requests]
        names = set().union(*wanted)
        results = self._predictor.predict(inputs, names, parameters)
        outputs = {name: self._output(name, results[name], sum(rows)) for name in names}
        cuts = [slice(end - size, end) for size, end in zip(rows, itertools.accumulate(rows))]
        return [
            InferenceResponse([Tensor(name, outputs[name][cut]) for name in own])
            for own, cut in zip(wanted, cuts if self._batches else [slice(None)])
        ]

    def _input(self, name: str, array: Any) -> Any:
        if array.dtype == object and name not in self._predictor.binary_inputs:
            try:
                array = np.frompyfunc(bytes.decode, 1, 1)(array)
            except UnicodeDecodeError:
                raise ValueError(f"input '{name}' is not UTF-8. Send it in that encoding.") from None
        shape = self._predictor.inputs[name].shape
        return array if array.ndim == len(shape) else array.reshape(shape)

    def _output(self, name: str, array: Any, rows: int) -> Any:
        entry = self._outputs[name]
        array = np.atleast_1d(array)
        if self._batches and len(array) != rows:
            raise TritonModelException(
                f"output '{name}' has {len(array)} rows for the input's {rows}. If the model does not answer "
                "row by row, list an input in config.pbtxt with -1 first in its 'dims'."
            )
        shape = [rows] * self._batches + entry["dims"]
        if array.ndim != len(shape):
            array = array.reshape(shape)
        if entry["data_type"] == STRING:
            return np.frompyfunc(_text, 1, 1)(array.astype(str) if array.dtype.kind == "M" else array)
        with np.errstate(invalid="ignore"):
            typed = array.astype(triton_string_to_numpy(entry["data_type"]), copy=False)
        if typed.dtype.kind != "f" and array.dtype.kind in "iuf" and not np.array_equal(typed, array):
            raise TritonModelException(
                f"output '{name}' has values that {entry['data_type']} cannot hold. Give it another "
                "'data_type' in config.pbtxt."
            )
        return typed


class TableBackend(ABC):
    """The `TritonPythonModel` of a backend whose models are predictors."""

    @staticmethod
    @abstractmethod
    def predictor_for(config: Config) -> Predictor: ...

    @classmethod
    def auto_complete_config(cls, config: ModelConfig) -> ModelConfig:
        cls.predictor_for(config.as_dict()).complete(config.as_dict())
        return config

    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._model = TableModel(config, self.predictor_for(config))

    def execute(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        return self._model.execute(requests)


def count_rows(columns: Arrays) -> int:
    """Without a batch dimension, the server has not compared them."""
    counts = {len(values) for values in columns.values()}
    if len(counts) > 1:
        raise ValueError("the inputs have different numbers of rows. Give each column a value for each row.")
    return counts.pop()


def describe(error: Exception) -> str:
    return (
        str(error)
        if isinstance(error, ValueError | TritonModelException)
        else f"{type(error).__name__}: {error}"
    )


def _text(value: object) -> str | bytes:
    """A missing value is empty, as it is in a request."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return value if isinstance(value, bytes) else str(value)
