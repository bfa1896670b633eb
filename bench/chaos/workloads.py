"""The well-behaved clients. Each reads its answers at once, and only a fault in its own models excuses an error."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from random import Random

from .grpc_client import over_calls, over_stream
from .http_client import over_http
from .jobs import Job
from .models import SEQUENCE_SLOTS, Model
from .repository import available_models
from .run import Run

LARGE = 1 << 18  # Elements: 1 MiB, which travels through shared memory.
LARGE_AS_TEXT = 1 << 14


def new_job(model: Model, random: Random, largest: int) -> Job:
    """Mostly small, and of few widths, so that requests can share a batch."""
    size = random.choices([4, 64, largest // 16, largest], [12, 5, 2, 1])[0]
    if model.decoupled or model.sequences:
        count = random.randint(1, 12)
        return Job(model, max(4, size // 4), count)
    return Job(model, max(4, size // model.repeat))


def some_jobs(most: int, largest: int = LARGE) -> Callable[[Model, Random], list[Job]]:
    return lambda model, random: [new_job(model, random, largest) for _ in range(random.randint(1, most))]


def sequences(shortest: int, longest: int) -> Callable[[Model, Random], list[Job]]:
    """More than there are slots."""
    return lambda model, random: [
        Job(model, 4, random.randint(shortest, longest)) for _ in range(SEQUENCE_SLOTS + 1)
    ]


def long_answers(model: Model, random: Random) -> list[Job]:
    """Three of them start together, and then outgrow the KV cache."""
    return [Job(model, 4, random.randint(400, 500)) for _ in range(4)]


def mixed(model: Model, random: Random) -> list[Job]:
    """So that answers which are ready wait behind those of a slower model."""
    others = random.sample([other for other in available_models() if not other.sequences], 3)
    return [new_job(each, random, LARGE_AS_TEXT if each.decoupled else LARGE) for each in (model, *others)]


def is_plain(model: Model) -> bool:
    return not model.decoupled and not model.sequences


@dataclass(frozen=True)
class Workload:
    name: str
    suits: Callable[[Model], bool]
    jobs: Callable[[Model, Random], list[Job]]
    send: Callable[[Run, list[Job]], Awaitable[None]]
    mean_rest_secs: float = 0.8

    async def once(self, run: Run, model: Model, random: Random) -> None:
        jobs = self.jobs(model, random)
        await run.check(self.name, jobs, self.send(run, jobs))


def _http(**options: bool) -> Callable[[Run, list[Job]], Awaitable[None]]:
    return lambda run, jobs: over_http(run.server.http, jobs, **options)


def _calls(run: Run, jobs: list[Job]) -> Awaitable[None]:
    return over_calls(run.channel, jobs)


def _stream(run: Run, jobs: list[Job]) -> Awaitable[None]:
    return over_stream(run.channel, jobs)


LONG_ANSWERS = Workload("gRPC long answers", lambda m: m.name == "llama", long_answers, _stream, 5)
WORKLOADS = [
    Workload("HTTP JSON", is_plain, some_jobs(3, LARGE_AS_TEXT), _http(binary=False)),
    Workload("HTTP binary", is_plain, some_jobs(3), _http()),
    Workload("HTTP pipelined", lambda m: not m.sequences, some_jobs(6, LARGE_AS_TEXT), _http(pipelined=True)),
    Workload("HTTP generate_stream", lambda m: m.decoupled, some_jobs(2, LARGE_AS_TEXT), _http()),
    Workload("HTTP generate", lambda m: m.is_language, some_jobs(2), _http(streamed=False)),
    Workload("HTTP chat", lambda m: m.is_language, some_jobs(2), _http(chat=True, streamed=False)),
    Workload("HTTP chat stream", lambda m: m.is_language, some_jobs(4), _http(chat=True, pipelined=True)),
    Workload("HTTP sequence", lambda m: m.sequences, some_jobs(1), _http(), 0.3),
    Workload("HTTP pipelined to several models", is_plain, mixed, _http(pipelined=True), 3),
    Workload("gRPC stream to several models", lambda m: True, mixed, _stream, 3),
    Workload("gRPC unary", is_plain, some_jobs(4), _calls),
    Workload("gRPC stream", is_plain, some_jobs(6), _stream),
    Workload("gRPC decoupled stream", lambda m: m.decoupled, some_jobs(3), _stream),
    Workload("gRPC unary sequences", lambda m: m.sequences, sequences(1, 8), _calls),
    Workload("gRPC sequences on one stream", lambda m: m.sequences, sequences(1, 20), _stream),
    # Together they have more requests than the 1,024 that a stream may leave unanswered.
    Workload("gRPC long sequences", lambda m: m.sequences, sequences(400, 500), _stream, 10),
    LONG_ANSWERS,
]


@contextlib.asynccontextmanager
async def traffic(run: Run, name: str, focus: Model | None = None) -> AsyncIterator[None]:
    """A client for each workload and model, or clients that hardly rest for one model. Each finishes its jobs."""
    stop = asyncio.Event()

    async def client(workload: Workload, model: Model) -> None:
        random = run.random(f"{name} {workload.name} {model.name}")
        while not stop.is_set():
            await workload.once(run, model, random)
            rest = random.uniform(0, 2 * workload.mean_rest_secs) / (25 if focus else 1)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(stop.wait(), rest)

    workloads = [workload for workload in WORKLOADS if not focus or workload.mean_rest_secs < 1]
    models = [focus] if focus else run.models
    clients = asyncio.gather(*(client(w, model) for w in workloads for model in models if w.suits(model)))
    try:
        yield
    finally:
        stop.set()
        await clients
