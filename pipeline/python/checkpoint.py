"""Loads the files in `pretrained/` onto the instance's device."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import torch
import transformers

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
        _quieten_libraries(stay_offline=not self.trusts_code)
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, _usable_cores() // _instances(self.config)))
        if not {"KMP_BLOCKTIME", "OMP_WAIT_POLICY"} & os.environ.keys():
            _shorten_spinning()

    def load(self, auto_class: Any, **options: Any) -> Any:
        """A tokenizer, a processor or a configuration."""
        with self.explained():
            return auto_class.from_pretrained(self.folder, **self.trust_options(), **options)

    def load_model(self, auto_class: Any, **options: Any) -> Any:
        model, report = self.load(auto_class, output_loading_info=True, **self.weight_options() | options)
        refuse_missing_weights(model, report)
        gc.freeze()  # No later collection need walk through the libraries.
        return model.to(self.device).eval()

    def trust_options(self) -> dict[str, Any]:
        return {"trust_remote_code": self.trusts_code, "local_files_only": not self.trusts_code}

    def weight_options(self) -> dict[str, Any]:
        """Most CPUs are slow at 16 bits, so there the default is 32."""
        dtype = self.parameters.get("dtype", "float32" if self.device.type == "cpu" else "auto")
        return {"dtype": dtype, "use_safetensors": None if self.trusts_code else True, "weights_only": True}

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Names Despina's flag where a library names its own argument."""
        try:
            yield
        except ValueError as error:
            if self.trusts_code or "trust_remote_code" not in str(error):
                raise
            raise pb_utils.TritonModelException(
                "this model needs its publisher's own code. If you trust that, serve or pull it with "
                "--trust-remote-code."
            ) from None


def refuse_missing_weights(model: Any, report: dict[str, Any]) -> None:
    """transformers fills them with random numbers. Many a bare encoder is saved without its unused pooler."""
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
    if missing:
        raise pb_utils.TritonModelException(
            f"the checkpoint lacks {len(missing)} of the weights of {type(model).__name__}, such as "
            f"'{missing[0]}', so its answers would be random. Check --task, or serve a model that was "
            "trained for this task."
        )


def _quieten_libraries(stay_offline: bool) -> None:
    """They have read their environment variables by now, so this sets what they made of them."""
    transformers.logging.disable_progress_bar()
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    if stay_offline:  # A configuration can name other repositories, and kernels to fetch and run.
        huggingface_hub.constants.HF_HUB_OFFLINE = True
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    # A batch has too few texts to gain from threads, which would count the machine's cores and not the container's.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def _shorten_spinning() -> None:
    """
    In LLVM's OpenMP, which conda's PyTorch has, idle threads spin for 200 ms on cores that the server and other
    models need. 1 ms bridges the gaps within a pass. GNU's has no such function, and spins briefly.
    """
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(torch._C.__file__).kmp_set_blocktime(1)


def _instances(config: dict[str, Any]) -> int:
    return sum(group["count"] * max(1, len(group.get("gpus", ()))) for group in config["instance_group"])


def _usable_cores() -> int:
    """PyTorch counts the physical cores that it may run on, but knows nothing of a container's quota."""
    cores: int = torch.get_num_threads()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # The other version of cgroups, or the quota "max".
            words = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split()
            quota, period = map(int, words)
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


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
