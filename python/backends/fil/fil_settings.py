"""A model's parameters. The server has checked them: see src/backends/fil/config.ts."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any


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
        texts = {key: value["string_value"].strip() for key, value in config.get("parameters", {}).items()}
        is_classifier = texts.get("output_class", texts.get("is_classifier"))
        instances = sum(group["count"] for group in config["instance_group"])
        return cls(
            model=config["name"],
            as_triton=is_classifier is not None,
            gives_class=_is_true(is_classifier) and not _is_true(texts.get("predict_proba")),
            gives_probabilities=_is_true(texts.get("predict_proba")),
            threshold=float(texts.get("threshold", 0.5)),
            allows_unknown_fields=_is_true(texts.get("xgboost_allow_unknown_field")),
            threads=_threads(int(texts.get("cpu_nthread", -1)), instances),
        )


def _is_true(text: str | None) -> bool:
    return text is not None and text.lower() in ("true", "yes", "on", "1")


def _threads(wanted: int, instances: int) -> int:
    """Treelite refuses more than OpenMP allows."""
    cores = len(os.sched_getaffinity(0))
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        cores, instances = min(cores, int(limit)), 1
    return min(wanted, cores) if wanted > 0 else max(1, cores // instances)
