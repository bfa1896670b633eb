"""A model's parameters. The server has checked them: see src/backends/fil/config.ts."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from backend_parameters import Parameters


@dataclass(frozen=True)
class Settings:
    model: str
    # Triton demands `is_classifier`. A model without it has no clients of Triton's, and answers as its library does.
    as_triton: bool
    gives_class: bool
    gives_probabilities: bool
    threshold: float
    allows_unknown_fields: bool
    threads: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> Settings:
        parameters = Parameters(config)
        texts = parameters.texts
        is_classifier = parameters.boolean("output_class", parameters.boolean("is_classifier", False))
        gives_probabilities = parameters.boolean("predict_proba", False)
        return cls(
            model=parameters.model,
            as_triton="output_class" in texts or "is_classifier" in texts,
            gives_class=is_classifier and not gives_probabilities,
            gives_probabilities=gives_probabilities,
            threshold=float(texts.get("threshold", 0.5)),
            allows_unknown_fields=parameters.boolean("xgboost_allow_unknown_field", False),
            threads=_threads(int(texts.get("cpu_nthread", -1)), parameters.instances),
        )


def _threads(wanted: int, instances: int) -> int:
    """Treelite refuses more than OpenMP allows."""
    cores = len(os.sched_getaffinity(0))
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        cores, instances = min(cores, int(limit)), 1
    return min(wanted, cores) if wanted > 0 else max(1, cores // instances)
