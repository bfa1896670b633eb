"""What has been done to the server and when, which decides what a client may see."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from .models import Model, weight


@dataclass
class Period:
    kind: str
    model: str
    start: float
    end: float = math.inf


class History:
    def __init__(self) -> None:
        self.start = time.monotonic()
        self.periods: list[Period] = []
        # For each model, when each of its generations may have taken a request.
        self._generations: dict[str, list[Period]] = collections.defaultdict(
            lambda: [Period("generation", "", -math.inf)]
        )

    @contextlib.contextmanager
    def during(self, kind: str, model: str = "") -> Iterator[None]:
        period = Period(kind, model, time.monotonic())
        self.periods.append(period)
        try:
            yield
        finally:
            period.end = time.monotonic()

    def between(self, start: float, end: float) -> list[Period]:
        return [period for period in self.periods if period.start <= end and period.end >= start]

    def next_generation(self, name: str) -> int:
        return len(self._generations[name])

    @contextlib.contextmanager
    def loading(self, name: str) -> Iterator[None]:
        """Around a load request. The new generation may answer from its start, and must from its end."""
        generations = self._generations[name]
        generations.append(Period("generation", name, time.monotonic()))
        yield
        generations[-2].end = time.monotonic()

    def weights(self, model: Model, start: float, end: float) -> set[int]:
        """The weights that a request may show if it was open from `start` to `end`."""
        choices = (
            [
                weight(name, number)
                for number, period in enumerate(self._generations[name])
                if period.start <= end and period.end >= start
            ]
            for name in model.weighted()
        )
        return set(map(sum, itertools.product(*choices)))

    def show(self, start: float, end: float) -> str:
        return f"{start - self.start:.2f} to {min(end, time.monotonic()) - self.start:.2f} s"
