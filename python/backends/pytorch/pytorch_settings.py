"""The parameters of Triton's PyTorch backend. An instance is a process, so none reaches another model."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import torch
from backend_parameters import Parameters

from triton_python_backend_utils import Logger

_COMPILE = "TORCH_COMPILE_OPTIONAL_PARAMETERS"
# PyTorch has no public names for these.
_JIT_SWITCHES = {
    "ENABLE_JIT_EXECUTOR": "_jit_set_profiling_executor",
    "ENABLE_JIT_PROFILING": "_jit_set_profiling_mode",
    "ENABLE_TENSOR_FUSER": "_jit_set_texpr_fuser_enabled",
}


class Settings(Parameters):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._inference_mode = self.boolean("INFERENCE_MODE", True)
        self._optimized = not self.boolean("DISABLE_OPTIMIZED_EXECUTION", False)
        self._cleans_cache = self.boolean("ENABLE_CACHE_CLEANING", False)

    def apply(self) -> None:
        """Must come before the module loads: PyTorch fixes its thread pools at their first use."""
        cores = torch.get_num_threads()
        share = cores if "OMP_NUM_THREADS" in os.environ else max(1, cores // self.instances)
        torch.set_num_threads(self.threads("INTRA_OP_THREAD_COUNT", "NUM_THREADS") or share)
        torch.set_num_interop_threads(self.threads("INTER_OP_THREAD_COUNT", "NUM_INTEROP_THREADS") or share)
        torch.backends.cudnn.enabled = not self.boolean("DISABLE_CUDNN", False)
        for key, setter in _JIT_SWITCHES.items():
            if key in self.texts:
                getattr(torch._C, setter)(self.boolean(key, True))
        if self.boolean("ENABLE_WEIGHT_SHARING", False) and self.instances > 1:
            Logger.log_warn(
                f"ENABLE_WEIGHT_SHARING has no effect on model '{self.model}': each of its {self.instances} "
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
        if _COMPILE not in self.texts:
            return None
        with contextlib.suppress(ValueError):
            options = json.loads(self.texts[_COMPILE])
            if isinstance(options, dict) and "model" not in options:
                return options
        raise self.bad_value(_COMPILE, "a JSON object of the options of torch.compile")
