"""What a section of the benchmark is given, and what it yields."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    rounds: int
    seconds: int
    workloads: list[str]
    chart: Path | None
    contenders: list[str]
    # Of the tune section. Empty for all.
    parts: list[str]
    budget: int | None


@dataclass(frozen=True)
class Row:
    measure: str
    value: float
    detail: str = ""
    target: str = ""
    met: bool = True

    def __str__(self) -> str:
        figure = f"{self.value:.2f}" if abs(self.value) < 10 else f"{self.value:.0f}"
        return f"{self.measure:58}{figure:>7}  {self.target:8}{'' if self.met else 'MISSED':8}{self.detail}"


def at_least(measure: str, value: float, target: float, detail: str = "") -> Row:
    return Row(measure, value, detail, f">= {target}", value >= target)


def at_most(measure: str, value: float, target: float, detail: str = "") -> Row:
    return Row(measure, value, detail, f"<= {target}", value <= target)
