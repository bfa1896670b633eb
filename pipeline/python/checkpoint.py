"""Loads the files in `pretrained/` onto the instance's device."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

# Before transformers is imported. All that the model needs is here, unless its own code asks for more.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")

import torch

import triton_python_backend_utils as pb_utils


class Checkpoint:
    def __init__(self, args: dict[str, str]) -> None:
        self.config = json.loads(args["model_config"])
        self.parameters: dict[str, str] = {
            key: value["string_value"] for key, value in self.config.get("parameters", {}).items()
        }
        self.folder = Path(args["model_repository"], args["model_version"], "pretrained")
        self.trusts_code = self.parameters.get("trust_remote_code") == "true"
        self.device = _device(args)

    def load(self, auto_class: Any, **options: Any) -> Any:
        """A tokenizer, a processor or a configuration."""
        try:
            return auto_class.from_pretrained(
                self.folder,
                trust_remote_code=self.trusts_code,
                local_files_only=not self.trusts_code,
                **options,
            )
        except ValueError as error:
            if self.trusts_code or "trust_remote_code" not in str(error):
                raise
            raise pb_utils.TritonModelException(
                "this model needs its publisher's own code. If you trust that, serve or pull it with "
                "--trust-remote-code."
            ) from None

    def load_model(self, auto_class: Any, **options: Any) -> Any:
        return self.load(auto_class, **self.weight_options(), **options).to(self.device).eval()

    def weight_options(self) -> dict[str, Any]:
        """Most CPUs are slow at 16 bits, so there the default is 32."""
        dtype = self.parameters.get("dtype", "float32" if self.device.type == "cpu" else "auto")
        return {"dtype": dtype, "use_safetensors": None if self.trusts_code else True}


def _device(args: dict[str, str]) -> torch.device:
    if args["model_instance_kind"] != "GPU":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        # The server knows the first words, and then uses the CPU unless the configuration asks for a GPU.
        raise pb_utils.TritonModelException(
            f"the GPU cannot be used, because PyTorch {torch.__version__} finds no CUDA here. Install a CUDA "
            "build of PyTorch that fits the driver, or give the model an instance_group of KIND_CPU."
        )
    device = torch.device("cuda", int(args["model_instance_device_id"]))
    torch.cuda.set_device(device)
    return device
