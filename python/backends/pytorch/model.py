"""The `pytorch` backend: runs each batch through TorchScript, a model.pt2, or a class in the model's model.py."""

from __future__ import annotations

import json

import torch
from backend_files import model_path
from pytorch_archive import ExportedProgram, Program, exported_program, kind_of
from pytorch_batch import TorchBatcher
from pytorch_binding import Binding
from pytorch_loading import load_module, load_operators
from pytorch_program_binding import ProgramBinding, complete
from pytorch_settings import Settings

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(model_config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        config = model_config.as_dict()
        path = model_path(config)
        if kind_of(path) is ExportedProgram:
            load_operators(config)
            complete(config, exported_program(path), model_config._default_max_batch_size)
        return model_config

    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._settings = Settings(config)
        self._settings.apply()
        self._module, device = load_module(config, _device(args), self._settings)
        module = self._module
        self._binding = (
            ProgramBinding(config, module) if isinstance(module, Program) else Binding(config, module)
        )
        # TorchScript and classes may keep state in their attributes.
        self._batcher = TorchBatcher(config, device, may_rerun=isinstance(module, Program))

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> list[pb_utils.InferenceResponse]:
        with self._settings.running():
            return self._batcher.execute(requests, self._forward)

    def finalize(self) -> None:
        del self._module  # A compiled package then removes the folder that it was unpacked into.

    def _forward(self, inputs: dict[str, object]) -> dict[str, object]:
        positional, named = self._binding.arguments(inputs)
        try:
            returned = self._module(*positional, **named)
        except Exception as raised:
            raise pb_utils.TritonModelException(f"PyTorch execute failure: {raised}") from None
        return self._binding.name_results(returned)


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
