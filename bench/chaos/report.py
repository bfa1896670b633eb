"""Puts a run's results into words."""

from __future__ import annotations

import collections
import textwrap
import time

from .footprint import ALLOWED_GROWTH, MIB
from .run import Run


def summary(run: Run, at_rest: dict[str, int], peak: dict[str, int]) -> str:
    lines = [
        f"{run.answers_by_model.total()} right answers in {time.monotonic() - run.history.start:.0f} s",
        _counts("Answers by client", run.answers_by_client),
        _counts("Answers by model", run.answers_by_model),
        _counts("Faults", run.faults),
        _counts("Jobs with an excused error", run.excused),
        *(
            f"Memory of the {name}: {at_rest[name] // MIB} MiB at rest, {size // MIB} at the peak, "
            f"{(at_rest[name] + ALLOWED_GROWTH[name]) // MIB} allowed"
            for name, size in peak.items()
        ),
    ]
    for kind, count in sorted(run.failures.items()):
        lines += [f"FAILED {count} x {kind}", *(f"    {example}" for example in run.examples[kind])]
    return "\n".join(lines)


def timeline(run: Run) -> str:
    """With the time of day, to read beside the server's log."""
    to_epoch = time.time() - time.monotonic()
    return "".join(
        f"{time.strftime('%H:%M:%S', time.gmtime(period.start + to_epoch))} UTC  "
        f"{run.history.show(period.start, period.end)}  {period.kind} {period.model}\n"
        for period in run.history.periods
    )


def _counts(title: str, counts: collections.Counter[str]) -> str:
    entries = ", ".join(f"{name} {count}" for name, count in sorted((+counts).items()))
    return textwrap.fill(f"{title}: {entries or 'none'}", 110, subsequent_indent="    ")
