"""The `tensorflow` backend: runs each batch through a session, which takes TensorFlow 1's files as well as 2's."""

from __future__ import annotations

import json
from typing import Any

from backend_batch import Batcher
from backend_signature import (
    Config,
    Signature,
    complete_batching,
    complete_tensors,
    model_dims,
    with_scalars,
)
from tensorflow_session import GRAPHDEF, Session, outline

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(model_config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        config = model_config.as_dict()
        if config["platform"] == GRAPHDEF:
            return model_config
        signature, keeps_rows = outline(config)
        if config.get("max_batch_size", 0) > 0 or _can_batch(config, signature):
            complete_batching(config, model_config._default_max_batch_size, may_join=keeps_rows)
        complete_tensors(config, "input", signature.inputs, adds=True)
        complete_tensors(config, "output", signature.outputs, adds=not config.get("output"))
        return model_config

    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._batcher = Batcher(config)
        self._session = Session(config, args["model_instance_kind"], int(args["model_instance_device_id"]))

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        wanted = {name for request in requests for name in request.requested_output_names()}

        def run(inputs: dict[str, Any]) -> dict[str, Any]:
            return self._session.run(with_scalars(inputs, self._session.signature.inputs), wanted)

        return self._batcher.execute(requests, run)


def _can_batch(config: Config, signature: Signature) -> bool:
    """Whether every first axis is free, and the configuration has not spelled it out in any `dims`."""
    for side, specs in signature.sides():
        if any(spec.shape is not None and spec.shape[:1] != [-1] for spec in specs.values()):
            return False
        for entry in config.get(side, ()):
            if entry.get("dims") and entry["name"] in specs:
                shape = specs[entry["name"]].shape
                if shape is None or len(shape) != len(model_dims(entry)) + 1:
                    return False
    return True
