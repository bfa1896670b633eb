"""The `pytorch` backend: runs each batch through a TorchScript file, or a class in the model's model.py."""

from __future__ import annotations

import json
import os

import triton_python_backend_utils as pb_utils

try:
    import torch
except ModuleNotFoundError as missing:
    raise pb_utils.TritonModelException(
        f"the pytorch backend needs PyTorch ({missing}). Run 'python3 -m pip install torch', or set "
        "EXECUTION_ENV_PATH in the model's config.pbtxt to an environment that has it."
    ) from None

from pytorch_batch import Batcher
from pytorch_binding import Binding
from pytorch_loading import load_module
from pytorch_settings import Settings


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        if pb_utils.using_decoupled_model_transaction_policy(config):
            raise pb_utils.TritonModelException(
                "a PyTorch model answers each request once. Remove 'decoupled'."
            )
        self._settings = Settings(config)
        self._settings.apply()
        folder = os.path.join(args["model_repository"], args["model_version"])
        self._module, device = load_module(config, folder, _device(args), self._settings)
        self._binding = Binding(config, self._module)
        self._batcher = Batcher(config, device)

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        """A module may keep state, so a batch that fails is not run again in parts."""
        try:
            with self._settings.running():
                inputs = self._batcher.merge(requests)
                outputs = self._binding.name_results(self._forward(inputs))
                return self._batcher.split(outputs, requests)
        except pb_utils.TritonModelException as fault:
            error = pb_utils.TritonError(str(fault))
            return [pb_utils.InferenceResponse(error=error) for _ in requests]

    def _forward(self, inputs: dict[str, object]) -> object:
        positional, named = self._binding.arguments(inputs)
        try:
            return self._module(*positional, **named)
        except Exception as raised:
            raise pb_utils.TritonModelException(f"PyTorch execute failure: {raised}") from None


def _device(args: dict[str, str]) -> torch.device | None:
    """None leaves the module on the devices that it names itself."""
    kind = args["model_instance_kind"]
    if kind != "GPU":
        return None if kind == "MODEL" else torch.device("cpu")
    if not torch.cuda.is_available():
        # The server knows the first words: see GPU_UNUSABLE.
        raise pb_utils.TritonModelException(
            f"the GPU cannot be used, because PyTorch {torch.__version__} finds no CUDA here. Install a CUDA "
            "build of PyTorch that fits the driver, or give the model an instance_group of KIND_CPU."
        )
    device = torch.device("cuda", int(args["model_instance_device_id"]))
    torch.cuda.set_device(device)
    return device
