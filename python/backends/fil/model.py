"""The `fil` backend: runs XGBoost, LightGBM and Treelite files with Treelite's own predictor."""

from __future__ import annotations

import functools
import json
from typing import Any

import numpy as np
from backend_files import model_path
from fil_forest import Forest, Table
from fil_loading import load_forest
from fil_outputs import INPUT, OUTPUT, SHAP_OUTPUT, Outputs, output_width
from fil_settings import Settings

import triton_python_backend_utils as pb_utils

# For a model whose configuration declares no input.
_TABLE_ROWS = 32768


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        written = config.as_dict()
        if written.get("input") and written.get("output"):
            return config
        settings, forest = _open(written)
        if not written.get("input"):
            config.set_max_batch_size(written.get("max_batch_size") or _TABLE_ROWS)
            if "sequence_batching" not in written:
                config.set_dynamic_batching()
            config.add_input({"name": INPUT, "data_type": "TYPE_FP32", "dims": [forest.features]})
            if forest.feature_names:
                names = ", ".join(forest.feature_names)
                pb_utils.Logger.log_info(f"model '{written['name']}' takes these columns: {names}")
        if not written.get("output"):
            dims = [*([] if written.get("max_batch_size") else [-1]), output_width(forest, settings)]
            config.add_output({"name": OUTPUT, "data_type": "TYPE_FP32", "dims": dims})
        return config

    def initialize(self, args: dict[str, str]) -> None:
        if args["model_instance_kind"] == "GPU":
            # The server knows the first words: see GPU_UNUSABLE.
            raise pb_utils.TritonModelException(
                "the GPU cannot be used, because the fil backend runs on the CPU. Give the model an "
                "instance_group of KIND_CPU, or start with --gpu-fallback=cpu."
            )
        config = json.loads(args["model_config"])
        settings, self._forest = _open(config)
        self._outputs = Outputs(config, self._forest, settings)
        (port,) = config["input"]
        columns = int((port.get("reshape", {}).get("shape") or port["dims"])[-1])
        if columns not in (-1, self._forest.features):
            raise pb_utils.TritonModelException(
                f"'{INPUT}' has {columns} columns, but the model has {self._forest.features} features. "
                f"Give it dims: [ {self._forest.features} ]."
            )

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        """All the sound requests go through the trees as one table."""
        tables = [self._table(request) for request in requests]
        sound = [table for table in tables if not isinstance(table, pb_utils.TritonError)]
        if sound:
            predictions = self._outputs.predict(sound[0] if len(sound) == 1 else np.concatenate(sound))
        responses, start = [], 0
        for request, table in zip(requests, tables):
            if isinstance(table, pb_utils.TritonError):
                responses.append(pb_utils.InferenceResponse(error=table))
                continue
            tensors = [self._outputs.tensor(OUTPUT, predictions[start : start + len(table)])]
            start += len(table)
            if SHAP_OUTPUT in request.requested_output_names():
                tensors.append(self._outputs.tensor(SHAP_OUTPUT, self._outputs.explain(table)))
            responses.append(pb_utils.InferenceResponse(tensors))
        return responses

    def _table(self, request: pb_utils.InferenceRequest) -> Table | pb_utils.TritonError:
        features = self._forest.features
        values = request.inputs()[0].as_numpy()
        # Treelite would pad a short row and misread a long one. An empty `reshape` leaves no axis for columns.
        if values.shape[-1:] == (features,) or (features == 1 and values.ndim <= 1):
            return values.reshape(-1, features)
        return pb_utils.TritonError(
            f"'{INPUT}' has shape {list(values.shape)}, but the model has {features} features. "
            "Send each row whole, with NaN for a missing value.",
            pb_utils.TritonError.INVALID_ARG,
        )


def _open(config: dict[str, Any]) -> tuple[Settings, Forest]:
    settings = Settings.of(config)
    return settings, _load(model_path(config), settings)


# The first instance starts in the process that has completed the configuration.
_load = functools.cache(load_forest)
