"""The parameters of Triton's OpenVINO backend, and OpenVINO's own precision hint."""

from __future__ import annotations

from typing import Any

from backend_parameters import Parameters

_PERFORMANCE = {name: name for name in ("LATENCY", "THROUGHPUT", "CUMULATIVE_THROUGHPUT")}
_PRECISIONS = {"F32": "f32", "FP32": "f32", "F16": "f16", "FP16": "f16", "BF16": "bf16"}


class Settings(Parameters):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.device = self.texts.get("TARGET_DEVICE", "").upper() or "CPU"
        self.extension = self.texts.get("CPU_EXTENSION_PATH", "")
        self.reshapes = self.boolean("RESHAPE_IO_LAYERS", False)
        self.pads = self.boolean("ENABLE_BATCH_PADDING", False) | self.boolean(
            "SKIP_OV_DYNAMIC_BATCHSIZE", False
        )

    def properties(self) -> dict[str, object]:
        """For `compile_model`."""
        bf16 = "bf16" if self.boolean("HINT_BF16", False) else None
        given: dict[str, object] = {
            "INFERENCE_PRECISION_HINT": self.choice("INFERENCE_PRECISION_HINT", _PRECISIONS) or bf16,
            "PERFORMANCE_HINT": self.choice("PERFORMANCE_HINT", _PERFORMANCE),
            "INFERENCE_NUM_THREADS": self.threads("INFERENCE_NUM_THREADS"),
            "COMPILATION_NUM_THREADS": self.threads("COMPILATION_NUM_THREADS"),
            "NUM_STREAMS": self._streams(),
        }
        if self.device == "CPU":
            given |= {
                # OpenVINO's own choice is BF16 or F16 on some CPUs, so answers would differ by machine.
                "INFERENCE_PRECISION_HINT": given["INFERENCE_PRECISION_HINT"] or "f32",
                # An instance is a process that runs one batch at a time, so the instances are the streams.
                "NUM_STREAMS": "1",
                "INFERENCE_NUM_THREADS": self.share_of(self.threads("INFERENCE_NUM_THREADS")),
                # Every process would pin its threads to the same cores.
                "ENABLE_CPU_PINNING": "NO",
                "COMPILATION_NUM_THREADS": None,  # The CPU plugin has no such setting.
            }
        return {key: value for key, value in given.items() if value}

    def _streams(self) -> str:
        text = self.texts.get("NUM_STREAMS", "").strip().upper()
        if text not in ("", "AUTO", "NUMA") and not text.isdecimal():
            raise self.bad_value("NUM_STREAMS", "AUTO, NUMA or a whole number")
        return text
