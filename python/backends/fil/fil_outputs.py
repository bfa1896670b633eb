"""Turns the trees' scores into the outputs that the configuration declares."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from backend_signature import model_dims
from fil_forest import Forest, Table
from fil_settings import Settings
from fil_shap import Explainer

import triton_python_backend_utils as pb_utils

INPUT, OUTPUT, SHAP_OUTPUT = "input__0", "output__0", "treeshap_output"


def output_width(forest: Forest, settings: Settings) -> int:
    return forest.targets * (1 if settings.gives_class else forest.classes)


class Outputs:
    def __init__(self, config: dict[str, Any], forest: Forest, settings: Settings) -> None:
        self._forest = forest
        self._settings = settings
        self._layouts: dict[str, tuple[list[int], Any]] = {}
        for port in config["output"]:
            self._declare(port, config["max_batch_size"] > 0)
        if SHAP_OUTPUT in self._layouts:
            self._explainer = Explainer(forest)
        if settings.gives_class and forest.classes > 1 and settings.threshold != 0.5:
            pb_utils.Logger.log_warn(
                f"'threshold' has no effect on model '{settings.model}': it scores each of its {forest.classes} "
                "classes, and the highest wins."
            )

    def predict(self, table: Table) -> Table:
        forest, settings = self._forest, self._settings
        scores = forest.predict(table, settings.threads)
        if settings.gives_class and forest.classes > 1:
            best: Table = scores.reshape(len(table), forest.targets, forest.classes).argmax(axis=2)
            return best
        if settings.gives_class:
            return scores > settings.threshold
        if self._width == scores.shape[1]:
            return scores
        return np.hstack([1 - scores, scores]) if self._width == 2 else scores[:, 1:]

    def explain(self, table: Table) -> Table:
        return self._explainer.explain(table)

    def tensor(self, name: str, values: Table) -> pb_utils.Tensor:
        dims, dtype = self._layouts[name]
        return pb_utils.Tensor(name, values.astype(dtype).reshape(len(values), *dims))

    def _declare(self, port: dict[str, Any], batches: bool) -> None:
        name = port["name"]
        dims = model_dims(port)
        if not batches and dims[:1] == [-1]:
            del dims[0]
        widths = self._widths(name)
        if -1 in dims:
            dims[dims.index(-1)] = widths[0] // -math.prod(dims) if dims.count(-1) == 1 else 0
        if math.prod(dims) not in widths:
            raise pb_utils.TritonModelException(
                f"'{name}' has dims {[int(size) for size in port['dims']]}, but the model gives {widths[0]} for each "
                f"row. Give it dims: [ {widths[0]} ], or check 'is_classifier' and 'predict_proba'."
            )
        if name == OUTPUT:
            self._width = math.prod(dims)
        # Triton's backend leaves out dimensions of 1, whatever it declares, and its clients count on that.
        if self._settings.as_triton and "reshape" not in port:
            dims = [size for size in dims if size != 1]
        self._layouts[name] = dims, pb_utils.triton_string_to_numpy(port["data_type"])

    def _widths(self, name: str) -> list[int]:
        """The values that an output may have for each row. The first is the model's own."""
        forest, settings = self._forest, self._settings
        if name == SHAP_OUTPUT:
            return [forest.targets * forest.classes * (forest.features + 1)]
        own = output_width(forest, settings)
        is_binary = forest.targets == 1 and forest.classes <= 2
        return [own, 3 - own] if is_binary and settings.gives_probabilities else [own]
