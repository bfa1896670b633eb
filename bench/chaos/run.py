"""What the clients and the faults of one run share, and where their results are counted."""

from __future__ import annotations

import asyncio
import collections
import random
import time
from collections.abc import Awaitable, Callable

from kit.server import Server

from .grpc_client import open_channel
from .history import History
from .jobs import Job
from .models import Model
from .verdict import Conduct, judge

# Seconds for anything that must happen. It covers a wait behind several faults on a busy machine.
PATIENCE = 60
# A job whose answers keep coming may take this many times as long.
MOST_PATIENCES = 3
EXAMPLES = 3


class Run:
    def __init__(self, server: Server, models: list[Model], seed: int) -> None:
        self.server, self.models, self.seed = server, models, seed
        self.history = History()
        self.channel = open_channel(server.grpc)  # For all well-behaved clients.
        self.answers_by_client: collections.Counter[str] = collections.Counter()
        self.answers_by_model: collections.Counter[str] = collections.Counter()
        self.faults: collections.Counter[str] = collections.Counter()
        self.excused: collections.Counter[str] = collections.Counter()
        self.failures: collections.Counter[str] = collections.Counter()
        self.examples: dict[str, list[str]] = collections.defaultdict(list)

    def random(self, name: str) -> random.Random:
        """Each client has its own, so that its choices do not depend on the others' timing."""
        return random.Random(f"{self.seed} {name}")

    def fail(self, kind: str, evidence: str, start: float | None = None, end: float | None = None) -> None:
        self.failures[kind] += 1
        if len(self.examples[kind]) < EXAMPLES:
            start, end = start or time.monotonic(), end or time.monotonic()
            beside = sorted({f"{p.kind} {p.model}".strip() for p in self.history.between(start, end)})
            when = self.history.show(start, end)
            self.examples[kind].append(
                f"{' '.join(evidence.split())[:500]} ({when}, during: {', '.join(beside) or 'no fault'})"
            )

    async def check(
        self,
        client: str,
        jobs: list[Job],
        sending: Awaitable[None],
        conduct: Conduct = Conduct.GOOD,
        patience: float = PATIENCE,
    ) -> None:
        """Waits for `sending` and judges its jobs. Cancelling this is how a client goes away."""
        start, left = time.monotonic(), True
        try:
            await _while_answered(sending, jobs, patience)
            left = False
        except asyncio.TimeoutError:
            job = next((job for job in jobs if job.ended_requests < job.requests), jobs[-1])
            progress = f"{job} had {len(job.answers.indexes)} answers"
            self.fail(f"lost: no end, '{job.model.name}'", f"{client}: {progress}", start)
        except Exception as error:
            self.fail("wrong: unreadable response", f"{client}: {jobs[0]}: {error!r}", start)
        finally:
            for job in jobs:
                self._count(client, job, conduct, left)

    def _count(self, client: str, job: Job, conduct: Conduct, left: bool) -> None:
        problem, excuse = judge(job, self.history, conduct, left)
        if problem:
            kind, evidence = problem
            self.fail(f"{kind}: '{job.model.name}'", f"{client}: {job}: {evidence}", job.sent, job.ended)
            return
        if excuse:
            self.excused[excuse] += 1
        self.answers_by_client[client] += len(job.answers.indexes)
        self.answers_by_model[job.model.name] += len(job.answers.indexes)


async def _while_answered(sending: Awaitable[None], jobs: list[Job], patience: float) -> None:
    """Slow is not lost: the clients share one thread, which a busy machine starves."""
    task, answered = asyncio.ensure_future(sending), 0
    try:
        for _ in range(MOST_PATIENCES):
            await asyncio.wait([task], timeout=patience)
            if task.done():
                return task.result()
            before, answered = answered, sum(len(job.answers.indexes) for job in jobs)
            if answered == before:
                break
        raise asyncio.TimeoutError
    finally:
        task.cancel()
        await asyncio.wait([task])


async def until(condition: Callable[[], Awaitable[object]], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not await condition():
        assert time.monotonic() < deadline, f"still waiting after {PATIENCE} s for {what}"
        await asyncio.sleep(0.1)
