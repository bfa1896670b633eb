"""Reloads and resizes models, and signals their workers. Each fault waits until its model has recovered."""

from __future__ import annotations

import asyncio
import contextlib
import shutil
import signal
import time
from random import Random

import psutil
import requests

from kit.rest import get, load, ok, post

from .grpc_client import over_stream
from .jobs import Job
from .models import MOST_INSTANCES, Model
from .repository import write_config, write_weight
from .run import Run, until
from .verdict import CRASH_LOOP, HUNG, KILLED
from .workloads import LARGE

CRASH_LOOP_DEATHS = 3


async def reload(run: Run, model: Model, random: Random) -> None:
    write_weight(run.server.repository, model, run.history.next_generation(model.name))
    await _load_generation(run, model)


async def overwrite(run: Run, model: Model, random: Random) -> None:
    """Until the load, the new weights must not show."""
    write_weight(run.server.repository, model, run.history.next_generation(model.name), in_place=True)
    await asyncio.sleep(0.5)
    await _load_generation(run, model)


async def resize(run: Run, model: Model, random: Random) -> None:
    for count in (
        random.choice([n for n in range(1, MOST_INSTANCES + 1) if n != model.instances]),
        model.instances,
    ):
        write_config(run.server.repository, model, count)
        await asyncio.to_thread(load, run.server, model.name)
        await _has_instances(run, model, count)
        await asyncio.sleep(0.3)


async def roll_out(run: Run, model: Model, random: Random) -> None:
    """A copy of the model is a shadow, then a canary, then has all traffic, and is rolled back and removed."""
    repository = run.server.repository
    path = f"/v2/models/{model.name}/traffic"

    async def configure(**rollout: str) -> None:
        write_config(repository, model, model.instances, **rollout)
        await asyncio.to_thread(load, run.server, model.name)
        await asyncio.sleep(random.uniform(0, 0.4))

    shutil.copytree(repository / model.name / "1", repository / model.name / "2")
    try:
        await configure(shadow="2")
        await configure(traffic="1:50,2:50")
        for shares in ("2:100", "1:100"):
            ok(await asyncio.to_thread(post, run.server, path, {"traffic": shares}))
            await asyncio.sleep(random.uniform(0, 0.4))
        await configure(shadow="2")
    finally:
        ok(await asyncio.to_thread(requests.delete, run.server.url + path, timeout=60))
        shutil.rmtree(repository / model.name / "2")
        await configure()


async def kill(run: Run, model: Model, random: Random) -> None:
    worker = await _some_worker(run, model, random)
    # Long work, so that the worker is likely to die in the middle of some.
    is_long = model.decoupled or model.sequences
    jobs = [Job(model, 64, 200)] if is_long else [Job(model, LARGE // model.repeat) for _ in range(6)]
    work = asyncio.ensure_future(run.check("beside a kill", jobs, over_stream(run.channel, jobs)))
    try:
        await asyncio.sleep(random.uniform(0, 0.04))
        if random.random() < 0.3:
            worker.send_signal(signal.SIGSTOP)  # More work is sent to it, which it never starts.
            await asyncio.sleep(0.2)
        await _end(run, model, worker, KILLED, signal.SIGKILL)
    finally:
        await work


async def crash_loop(run: Run, model: Model, random: Random) -> None:
    for _ in range(CRASH_LOOP_DEATHS):
        await kill(run, model, random)


async def stop_and_continue(run: Run, model: Model, random: Random) -> None:
    worker = await _some_worker(run, model, random)
    worker.send_signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(random.uniform(0.1, 1))
    finally:
        worker.send_signal(signal.SIGCONT)


async def hang(run: Run, model: Model, random: Random) -> None:
    """The worker stays stopped until the model's execute timeout replaces it."""
    await _end(run, model, await _some_worker(run, model, random), HUNG, signal.SIGSTOP)


async def _end(run: Run, model: Model, worker: psutil.Process, kind: str, how: int) -> None:
    async def is_gone() -> bool:
        sharing = [other for other in run.models if model.may_share_worker(other)]
        return not any([worker.pid in await _pids(run, other) for other in sharing])

    recent = run.history.between(time.monotonic() - 60, time.monotonic())
    deaths = 1 + sum(period.model == model.name and period.kind in (KILLED, HUNG) for period in recent)
    may_loop = deaths >= CRASH_LOOP_DEATHS
    with run.history.during(CRASH_LOOP, model.name) if may_loop else contextlib.nullcontext():
        with run.history.during(kind, model.name):
            worker.send_signal(how)
            await until(is_gone, f"the server to give up worker {worker.pid}")
        await _has_instances(run, model, model.instances)


async def _load_generation(run: Run, model: Model) -> None:
    with run.history.loading(model.name):
        await asyncio.to_thread(load, run.server, model.name)


async def _pids(run: Run, model: Model) -> list[int | None]:
    """None is an instance that is being replaced."""
    activity = ok(await asyncio.to_thread(get, run.server, "/console/internal/activity"))
    (entry,) = (entry for entry in activity["models"] if entry["name"] == model.name)
    return [instance["pid"] for instance in entry["instances"]]


async def _has_instances(run: Run, model: Model, count: int) -> None:
    async def has_them() -> bool:
        pids = await _pids(run, model)
        return len(pids) == count and all(pids)

    await until(has_them, f"{count} instances")


async def _some_worker(run: Run, model: Model, random: Random) -> psutil.Process:
    await _has_instances(run, model, model.instances)
    pid = random.choice(await _pids(run, model))
    assert pid, "a worker ended by itself"
    worker = psutil.Process(pid)
    assert worker.ppid() == run.server.process.pid, f"process {pid} is not this server's worker"
    return worker
