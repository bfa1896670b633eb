"""The parameters of Triton's PyTorch backend. An instance is a process, so none reaches another model."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import torch

from triton_python_backend_utils import Logger, TritonModelException

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_COMPILE = "TORCH_COMPILE_OPTIONAL_PARAMETERS"
# A slip of the finger must not use up the machine's threads.
_MAX_THREADS = 1024
# PyTorch has no public names for these.
_JIT_SWITCHES = {
    "ENABLE_JIT_EXECUTOR": "_jit_set_profiling_executor",
    "ENABLE_JIT_PROFILING": "_jit_set_profiling_mode",
    "ENABLE_TENSOR_FUSER": "_jit_set_texpr_fuser_enabled",
}


class Settings:
    def __init__(self, config: dict[str, Any]) -> None:
        self._model: str = config["name"]
        self._texts = {key: value["string_value"] for key, value in config.get("parameters", {}).items()}
        self._instances = sum(
            group["count"] * max(1, len(group.get("gpus", ()))) for group in config["instance_group"]
        )
        self._inference_mode = self._boolean("INFERENCE_MODE", True)
        self._optimized = not self._boolean("DISABLE_OPTIMIZED_EXECUTION", False)
        self._cleans_cache = self._boolean("ENABLE_CACHE_CLEANING", False)

    def apply(self) -> None:
        """Must come before the module loads: PyTorch fixes its thread pools at their first use."""
        cores = torch.get_num_threads()
        share = cores if "OMP_NUM_THREADS" in os.environ else max(1, cores // self._instances)
        torch.set_num_threads(self._threads("INTRA_OP_THREAD_COUNT", "NUM_THREADS") or share)
        torch.set_num_interop_threads(self._threads("INTER_OP_THREAD_COUNT", "NUM_INTEROP_THREADS") or share)
        torch.backends.cudnn.enabled = not self._boolean("DISABLE_CUDNN", False)
        for key, setter in _JIT_SWITCHES.items():
            if key in self._texts:
                getattr(torch._C, setter)(self._boolean(key, True))
        if self._boolean("ENABLE_WEIGHT_SHARING", False) and self._instances > 1:
            Logger.log_warn(
                f"ENABLE_WEIGHT_SHARING has no effect on model '{self._model}': each of its {self._instances} "
                "instances is a process with its own copy of the weights."
            )

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        mode = torch.inference_mode() if self._inference_mode else torch.no_grad()
        try:
            with mode, torch.jit.optimized_execution(self._optimized):
                yield
        finally:
            if self._cleans_cache:
                torch.cuda.empty_cache()

    def compile_options(self) -> dict[str, Any] | None:
        """For `torch.compile`. None if the model does not ask for it."""
        if _COMPILE not in self._texts:
            return None
        with contextlib.suppress(ValueError):
            options = json.loads(self._texts[_COMPILE])
            if isinstance(options, dict) and "model" not in options:
                return options
        raise self._bad_value(_COMPILE, "a JSON object of the options of torch.compile")

    def _boolean(self, key: str, otherwise: bool) -> bool:
        if key not in self._texts:
            return otherwise
        value = _BOOLEANS.get(self._texts[key].strip().lower())
        if value is None:
            raise self._bad_value(key, '"true" or "false"')
        return value

    def _threads(self, *synonyms: str) -> int:
        """0 leaves the choice to the backend."""
        for key in synonyms:
            if key in self._texts:
                with contextlib.suppress(ValueError):
                    if (count := int(self._texts[key])) <= _MAX_THREADS:
                        return max(count, 0)
                raise self._bad_value(key, f"a whole number up to {_MAX_THREADS}")
        return 0

    def _bad_value(self, key: str, expected: str) -> TritonModelException:
        return TritonModelException(
            f"parameter '{key}' of model '{self._model}' is '{self._texts[key]}', but must be {expected}"
        )
