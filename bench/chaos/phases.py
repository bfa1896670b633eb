"""A run from start to end: a baseline, the faults, a look at what is left, and a shutdown under traffic."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import signal
import time
from pathlib import Path

from kit.metrics import metric
from kit.server import assert_nothing_left

from . import bad_clients, model_faults
from .footprint import ALLOWED_GROWTH, MIB, memory, resources
from .grpc_client import open_channel, over_stream
from .http_client import over_http
from .jobs import Job
from .models import MODELS, MOST_INSTANCES
from .run import PATIENCE, Run, until
from .schedule import inject_faults
from .verdict import HUNG, KILLED, SHUTDOWN
from .workloads import LONG_ANSWERS, WORKLOADS, traffic

Memory = dict[str, int]


async def all_phases(
    run: Run, seconds: float, faults: list[str], temporary: Path, at_rest: Memory, peak: Memory
) -> None:
    """Fills `at_rest` and `peak` as it goes, so that a run which breaks off still has them."""
    await _call_each_model(run, "before the faults")
    baseline = await _settled(run, temporary)
    at_rest.update(memory(run.server))
    watching = asyncio.ensure_future(_watch_memory(run, at_rest, peak))
    try:
        async with traffic(run, "faults"):
            await inject_faults(run, seconds, faults)
        await _call_each_model(run, "after the faults")
        await _force_preemption(run)
        await _share_workers_again(run)
        await _check_given_back(run, temporary, baseline)
        _check_restarts(run)
        await _shut_down(run, temporary)
    finally:
        watching.cancel()
    _check_coverage(run, faults)


async def _call_each_model(run: Run, client: str) -> None:
    jobs = [Job(model, 4, 2 if model.decoupled or model.sequences else 1) for model in run.models]
    await run.check(client, jobs, over_stream(run.channel, jobs))


async def _force_preemption(run: Run) -> None:
    """Shows that the long answers do what they are for. A count from the faults may have gone with its worker."""
    model, random = MODELS["llama"], run.random("preemption")

    def preemptions() -> float:
        return sum(metric(run.server, "despina_preemptions_total", model=model.name))

    async def one_is_preempted() -> bool:
        await LONG_ANSWERS.once(run, model, random)
        return preemptions() > before

    before = preemptions()
    await until(one_is_preempted, "a preemption")


async def _share_workers_again(run: Run) -> None:
    """A model that was at work when a shared worker died keeps a worker of its own until its next reload."""
    for model in run.models:
        if any(model.may_share_worker(other) for other in run.models if other is not model):
            await model_faults.reload(run, model, run.random("share"))


async def _settled(run: Run, temporary: Path) -> collections.Counter[str]:
    """The lowest of several counts: a probe's connection, or a spare worker, may still be going."""
    lowest = resources(run.server, temporary)
    for _ in range(3):
        await asyncio.sleep(0.2)
        lowest &= resources(run.server, temporary)
    return lowest


async def _watch_memory(run: Run, at_rest: Memory, peak: Memory) -> None:
    was_over = dict.fromkeys(at_rest, False)
    while True:
        for name, size in (await asyncio.to_thread(memory, run.server)).items():
            peak[name] = max(peak.get(name, 0), size)
            is_over = size > at_rest[name] + ALLOWED_GROWTH[name]
            if is_over and not was_over[name]:
                run.fail(f"memory: {name}", f"it reached {size // MIB} MiB")
            was_over[name] = is_over
        await asyncio.sleep(0.2)


async def _check_given_back(run: Run, temporary: Path, baseline: collections.Counter[str]) -> None:
    async def nothing_is_left() -> bool:
        left = resources(run.server, temporary) - baseline
        # An emptied mapping goes with a full collection, which an idle server need not make. One that is held stays.
        if list(left) == ["mapped memory files"]:
            run.server.process.send_signal(signal.SIGUSR2)
        return not left

    with contextlib.suppress(AssertionError):
        await until(nothing_is_left, "the baseline")
    left = resources(run.server, temporary) - baseline
    for name, count in left.items():
        run.fail(f"left behind: {name}", f"{count} more than the {baseline[name]} before the faults")
    if left:  # Such a fault may be rare, and a heap snapshot in the run's folder shows what holds on.
        run.server.process.send_signal(signal.SIGURG)


def _check_restarts(run: Run) -> None:
    """A worker that died for no reason may have failed no request."""
    deaths = collections.Counter(p.model for p in run.history.periods if p.kind in (KILLED, HUNG))
    for model in run.models:
        restarts = sum(metric(run.server, "despina_instance_restarts_total", model=model.name))
        injected = sum(deaths[other.name] for other in run.models if model.may_share_worker(other))
        if restarts > injected * (MOST_INSTANCES if model.backend == "onnxruntime" else 1):
            evidence = f"{restarts:.0f} restarts for {injected} injected deaths"
            run.fail(f"a worker ended by itself: '{model.name}'", evidence)


async def _shut_down(run: Run, temporary: Path) -> None:
    """Two streams are accepted before the signal, and read only when all other clients have stopped.

    They must finish. They also keep the ports open, so no other client has an excuse for a broken connection.
    """
    others_stopped = asyncio.Event()
    held = [bad_clients.jobs_for(MODELS["ts_stream"], 16 * MIB, MIB) for _ in range(2)]

    def pace(job: Job):
        return lambda: others_stopped.wait() if job.answers.indexes else asyncio.sleep(0)

    async def are_accepted() -> bool:
        return all(job.answers.indexes for (job,) in held)

    async with open_channel(run.server.grpc, small_buffer=True) as channel:
        readers = asyncio.gather(
            run.check(
                "across the shutdown", held[0], over_http(run.server.http, held[0], pace=pace(*held[0]))
            ),
            run.check("across the shutdown", held[1], over_stream(channel, held[1], pace(*held[1]))),
        )
        await until(are_accepted, "two streams to start")
        with contextlib.ExitStack() as stack:
            async with traffic(run, "shutdown"):
                await asyncio.sleep(run.random("shutdown").uniform(0.5, 1.5))
                stack.enter_context(run.history.during(SHUTDOWN))
                run.server.process.send_signal(signal.SIGTERM)
                await asyncio.sleep(0.5)
            others_stopped.set()
            await readers
    start = time.monotonic()
    if status := await asyncio.to_thread(run.server.process.wait, PATIENCE):
        run.fail("exit status", f"the server exited with {status}", start)
    try:
        assert_nothing_left(run.server, PATIENCE)
    except AssertionError as error:
        run.fail("left behind: after the exit", f"{error} {run.server.processes()}")
    if left := sorted(path.name for path in temporary.iterdir()):
        run.fail("left behind: temporary files after the exit", ", ".join(left))
    run.faults["shutdown"] += 1


def _check_coverage(run: Run, faults: list[str]) -> None:
    missing = [
        *(workload.name for workload in WORKLOADS if not run.answers_by_client[workload.name]),
        *(model.name for model in run.models if not run.answers_by_model[model.name]),
        *(name for name in faults if not run.faults[name]),
    ]
    if missing:
        run.fail("never ran to a good end", ", ".join(missing))
