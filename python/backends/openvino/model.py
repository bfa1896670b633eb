"""The `openvino` backend: runs each batch through a model that OpenVINO has compiled."""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np

import triton_python_backend_utils as pb_utils

# Importing OpenVINO would report to its makers. Without this package, it reports nothing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

from backend_batch import Batcher  # noqa: E402
from backend_signature import complete_batching, complete_tensors, with_scalars  # noqa: E402
from openvino_graph import fit, has_batch_layout, read, signature_of, summary  # noqa: E402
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

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        return self._batcher.execute(requests, self._run)

    def _run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        if missing := self._signature.inputs.keys() - inputs.keys():
            # OpenVINO would use what the batch before had there.
            raise pb_utils.TritonModelException(f"the model needs the input '{min(missing)}'. Send it.")
        rows = slice(len(next(iter(inputs.values()))) if self._padded_rows else None)
        given = {name: self._prepared(array) for name, array in inputs.items()}
        try:
            results = self._request.infer(with_scalars(given, self._signature.inputs), decode_strings=False)
        except RuntimeError as raised:
            raise pb_utils.TritonModelException(f"OpenVINO execute failure: {summary(raised)}") from None
        arrays = {name: np.atleast_1d(results[name])[rows] for name in self._signature.outputs}
        return {
            name: each.astype(object) if each.dtype.kind == "S" else each for name, each in arrays.items()
        }

    def _prepared(self, array: Any) -> Any:
        if array.dtype == object:
            array = array.astype(bytes)
        if len(array) >= self._padded_rows:
            return array
        return np.pad(array, [(0, self._padded_rows - len(array))] + [(0, 0)] * (array.ndim - 1), "edge")
