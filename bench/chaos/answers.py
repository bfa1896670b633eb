"""Checks the value, the count and the order of one job's answers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

Problem = tuple[str, str]  # Its kind, and the evidence.


class Answers:
    """An answer is `expected(index)` plus a weight. Its first element is that weight, and its third the index."""

    def __init__(self, count: int, expected: Callable[[int], np.ndarray]) -> None:
        self._count, self._expected = count, expected
        self._rejected: Problem | None = None
        self.indexes: list[int] = []
        self.weight: int | None = None

    def reject(self, kind: str, evidence: str) -> None:
        self._rejected = self._rejected or (kind, evidence)

    def add(self, values: np.ndarray) -> None:
        weight, index = (int(values[0]), int(values[2]) - int(values[0])) if values.size > 2 else (0, -1)
        if not 0 <= index < self._count:
            return self.reject("wrong", f"{values[:6]} is none of its answers")
        expected = self._expected(index) + weight
        if values.shape != expected.shape:
            return self.reject("wrong", f"answer {index} has {values.size} elements, not {expected.size}")
        if not np.array_equal(values, expected):
            at = int(np.argmax(values != expected))
            return self.reject("wrong", f"element {at} of answer {index} is {values[at]}, not {expected[at]}")
        if self.weight not in (None, weight):
            return self.reject("wrong", f"the weight went from {self.weight} to {weight} at answer {index}")
        self.weight = weight
        self.indexes.append(index)

    def problem(self, complete: bool) -> Problem | None:
        """A job that failed or was given up is not `complete`: it may lack its last answers, but no others."""
        if self._rejected:
            return self._rejected
        for at, index in enumerate(self.indexes):
            if index != at:
                kind = "doubled" if index < at else "misordered" if at in self.indexes else "lost"
                return kind, f"from position {at} came the answers {self.indexes[at : at + 8]}"
        if complete and len(self.indexes) < self._count:
            return "lost", f"it ended without an error after {len(self.indexes)} of {self._count} answers"
        return None
