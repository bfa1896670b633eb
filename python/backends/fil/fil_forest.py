"""A loaded model, whichever library trained it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import treelite
from numpy.typing import NDArray

Table = NDArray[Any]

# With fewer rows for it, waking a thread costs more than it saves.
_ROWS_PER_THREAD = 256
# LightGBM's kZeroThreshold.
_ZERO = float(np.float32(1e-35))


class Forest:
    def __init__(
        self, trees: treelite.Model, feature_names: Sequence[str] = (), zero_is_missing: Sequence[int] = ()
    ) -> None:
        self.trees = trees
        self.feature_names = feature_names
        self.features: int = trees.num_feature
        self.targets = int(self.header("num_target")[0])
        self.classes = int(self.header("num_class").max())
        self._zero_is_missing = (
            np.isin(np.arange(self.features), zero_is_missing) if zero_is_missing else None
        )

    def header(self, field: str) -> Table:
        return np.array(self.trees.get_header_accessor().get_field(field))

    def as_trees_see(self, table: Table) -> Table:
        if self._zero_is_missing is None:
            return table
        return np.where(self._zero_is_missing & (np.abs(table) <= _ZERO), np.nan, table)

    def predict(self, table: Table, threads: int) -> Table:
        """A column for each class of each target. Most binary classifiers have one: the chance of class 1."""
        threads = max(1, min(threads, len(table) // _ROWS_PER_THREAD))
        scores: Table = treelite.gtil.predict(self.trees, self.as_trees_see(table), nthread=threads)
        return scores.reshape(len(table), self.targets * self.classes)
