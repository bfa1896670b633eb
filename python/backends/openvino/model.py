"""The `openvino` backend: runs each batch through a model that OpenVINO has compiled."""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np

import triton_python_backend_utils as pb_utils

# Importing OpenVINO would report to its makers. Without this package, it reports nothing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

from backend_batch import Batcher, misfit  # noqa: E402
from backend_signature import complete_batching, complete_tensors, with_scalars  # noqa: E402
from openvino_graph import fit, has_batch_layout, narrowed_inputs, read, signature_of, summary  # noqa: E402
from openvino_settings import Settings  # noqa: E402


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(model_config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        config = model_config.as_dict()
        _, model = read(config, Settings(config))
        signature = signature_of(model, config)
        if has_batch_layout(model, config):
            complete_batching(config, model_config._default_max_batch_size)
        for side, specs in signature.sides():
            complete_tensors(config, side, specs, adds=not config.get(side))
        return model_config

    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        if args["model_instance_kind"] == "GPU":
            raise pb_utils.TritonModelException(
                "the GPU cannot be used, because the openvino backend has no instances of KIND_GPU. Use "
                "KIND_CPU. For Intel's GPUs, also set the parameter TARGET_DEVICE."
            )
        settings = Settings(config)
        self._batcher = Batcher(config)
        core, model = read(config, settings)
        model, self._padded_rows = fit(model, config, settings)
        self._signature = signature_of(model, config)
        try:
            compiled = core.compile_model(model, settings.device, settings.properties())
        except RuntimeError as raised:
            raise pb_utils.TritonModelException(
                f"OpenVINO cannot compile model '{config['name']}' for the TARGET_DEVICE {settings.device}: "
                f"{summary(raised)}\nThis machine has: {', '.join(core.available_devices)}."
            ) from None
        self._request = compiled.create_infer_request()
        # Outside a sequence, what the graph's variables hold is another client's.
        self._forgets = bool(model.get_variables()) and "sequence_batching" not in config
        self._narrowed = narrowed_inputs(model) if settings.device == "CPU" else set()

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        return self._batcher.execute(requests, self._run)

    def _run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        if missing := self._signature.inputs.keys() - inputs.keys():
            # OpenVINO would use what the batch before had there.
            raise pb_utils.TritonModelException(f"the model needs the input '{min(missing)}'. Send it.")
        for name in self._narrowed & inputs.keys():
            _check_fits_int32(name, inputs[name])
        if self._forgets:
            self._request.reset_state()
        rows = len(next(iter(inputs.values())))
        given = {name: self._prepared(array) for name, array in inputs.items()}
        try:
            results = self._request.infer(with_scalars(given, self._signature.inputs), decode_strings=False)
        except RuntimeError as raised:
            raise pb_utils.TritonModelException(f"OpenVINO execute failure: {summary(raised)}") from None
        return {name: self._result(name, results[name], rows) for name in self._signature.outputs}

    def _result(self, name: str, value: Any, rows: int) -> Any:
        array = np.atleast_1d(value)
        if self._padded_rows:
            if len(array) != self._padded_rows:
                raise misfit(name, array, f"the batch was padded to {self._padded_rows} rows")
            array = array[:rows]
        return array.astype(object) if array.dtype.kind == "S" else array

    def _prepared(self, array: Any) -> Any:
        if array.dtype == object:
            array = array.astype(bytes)
        if len(array) >= self._padded_rows:
            return array
        return np.pad(array, [(0, self._padded_rows - len(array))] + [(0, 0)] * (array.ndim - 1), "edge")


def _check_fits_int32(name: str, array: Any) -> None:
    """OpenVINO would drop the upper bits without a word."""
    if (array != array.astype(np.int32)).any():
        raise pb_utils.TritonModelException(
            f"input '{name}' has a value beyond INT32, in which OpenVINO computes on a CPU. Send smaller "
            "values, or serve the model with another backend."
        )
