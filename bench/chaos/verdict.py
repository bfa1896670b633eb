"""Judges a job that has ended. An error is excused only by its cause in docs/operations/lifecycle.md."""

from __future__ import annotations

import re
from enum import Enum, auto

from .answers import Problem
from .history import History, Period
from .jobs import DROPPED, IN_STREAM, Error, Job

KILLED, HUNG, CRASH_LOOP, SHUTDOWN, OVER_BUDGET = "killed", "hung", "crash loop", "shutdown", "over budget"
CUT_OFF = "cut off"

INTERNAL = ("500", "INTERNAL", IN_STREAM)
UNAVAILABLE = ("503", "UNAVAILABLE", IN_STREAM)
# The statuses and the words of the error that each period may cause. {} is its model.
PROMISED = {
    KILLED: (INTERNAL, "the process of model '{}' was killed by SIGKILL"),
    HUNG: (INTERNAL, "of model '{}' did not finish an execution within its timeout"),
    CRASH_LOOP: (UNAVAILABLE, "model '{}' has no live instance"),
    SHUTDOWN: (UNAVAILABLE, "Server is stopping"),
}
SEQUENCE_IS_GONE = "must specify the START flag"
BROKEN_OFF = (DROPPED, "RESOURCE_EXHAUSTED", "UNAVAILABLE")
FELL_BEHIND = re.compile(r"--max-queued-bytes|\b(un)?read(s|ing)?\b")


class Conduct(Enum):
    GOOD = auto()
    SLOW = auto()  # Reads all that it asks for, but late. It may be cut off while others fill the budget.
    UNREAD = auto()  # Asks for more than the server may hold, so it may be cut off at any time.


def judge(job: Job, history: History, conduct: Conduct, left: bool) -> tuple[Problem | None, str | None]:
    """What is wrong with the job, and what excuses its errors. `left` says that its client went away."""
    if problem := job.answers.problem(complete=not job.errors and not left):
        return problem, None
    found, allowed = job.answers.weight, history.weights(job.model, job.sent, job.ended)
    if found is not None and found not in allowed:
        return (
            "wrong",
            f"its weight is {found}, and the generations in service have {sorted(allowed)}",
        ), None
    if not job.errors:
        return None, None
    periods = history.between(job.sent, job.ended)
    excuses = [_excuse(job, error, periods, conduct) for error in job.errors]
    for error, excuse in zip(job.errors, excuses, strict=True):
        # Once a sequence has failed for a good reason, the server no longer knows it.
        if not excuse and not (excuses[0] and job.model.sequences and SEQUENCE_IS_GONE in error.message):
            return (
                "lost",
                f"after {len(job.answers.indexes)} answers: [{error.status}] {error.message}",
            ), None
    return None, excuses[0]


def _excuse(job: Job, error: Error, periods: list[Period], conduct: Conduct) -> str | None:
    for period in periods:
        if period.kind == SHUTDOWN:
            applies = not job.answers.indexes  # What has been accepted must finish.
        else:
            applies = period.kind in PROMISED and period.model in job.model.weighted()
        if not applies:
            continue
        statuses, words = PROMISED[period.kind]
        if error.status in statuses and words.format(period.model) in error.message:
            return period.kind
        if period.kind in (KILLED, HUNG) and job.model.sequences and SEQUENCE_IS_GONE in error.message:
            return period.kind
    budget_is_full = any(period.kind == OVER_BUDGET for period in periods)
    may_be_cut_off = conduct is Conduct.UNREAD or (conduct is Conduct.SLOW and budget_is_full)
    is_cut_off = error.status in BROKEN_OFF or FELL_BEHIND.search(error.message)
    return CUT_OFF if may_be_cut_off and is_cut_off else None
