"""Clients that read slowly, do not read, stop in the middle of an upload, or vanish."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from random import Random

from .footprint import BUDGET, MIB
from .grpc_client import open_channel, over_calls, over_stream
from .http_client import Pace, over_http
from .jobs import Job
from .models import EXECUTE_TIMEOUT_SECS, WIDE_TOKEN_BYTES, Model
from .relay import stalling_relay
from .run import PATIENCE, Run, until
from .verdict import OVER_BUDGET, Conduct
from .workloads import LARGE, new_job

STALL_SECS = 2.5
PART = 1 << 14  # Elements in one response of a stream: 64 KiB.
FLOOD = 8 * BUDGET  # Bytes that a client asks for and never reads.
UNREAD_ANSWER = 8 * MIB  # More than the kernel buffers for a connection.
UPLOADS = 16
LONGEST_ANSWER = 900  # Tokens, which leaves room for a prompt.


async def send(run: Run, jobs: list[Job], over_grpc: bool, pace: Pace | None = None) -> None:
    """On one connection of their own."""
    if not over_grpc:
        return await over_http(run.server.http, jobs, pipelined=True, pace=pace, chat=jobs[0].tag % 2 == 0)
    async with open_channel(run.server.grpc, small_buffer=True) as channel:
        await over_stream(channel, jobs, pace)


def jobs_for(model: Model, size: int, answer_size: int) -> list[Job]:
    """Jobs whose answers come to `size` bytes, or to as many tokens as would if they were wide."""
    if model.is_language:
        tokens = size // WIDE_TOKEN_BYTES
        return [Job(model, 4, min(tokens, LONGEST_ANSWER)) for _ in range(max(tokens // LONGEST_ANSWER, 1))]
    if model.decoupled:
        return [Job(model, PART, size // (4 * PART))]
    return [Job(model, answer_size // 4 // model.repeat) for _ in range(size // answer_size)]


async def slow_reader(run: Run, model: Model, random: Random) -> None:
    jobs = jobs_for(model, 8 * MIB, MIB)
    rest = STALL_SECS / sum(job.count for job in jobs)
    sending = send(run, jobs, random.random() < 0.5, lambda: asyncio.sleep(rest))
    await run.check("slow reader", jobs, sending, Conduct.SLOW)


async def pausing_reader(run: Run, model: Model, random: Random) -> None:
    """Reads one answer, pauses for longer than an execution may take, and then reads the rest."""
    jobs = [Job(model, 1024, 4000)]  # In small parts, so that the model is still at work when it is paused.
    rests = iter([0, EXECUTE_TIMEOUT_SECS + 1.5])
    sending = send(run, jobs, random.random() < 0.5, lambda: asyncio.sleep(next(rests, 0)))
    await run.check("pausing reader", jobs, sending, Conduct.SLOW)


async def vanishing_clients(run: Run, model: Model, random: Random) -> None:
    """Each goes at some point between connecting and its last answer."""

    async def vanish(jobs: list[Job], over_grpc: bool, after_reads: int, after_secs: float) -> None:
        reads, has_read = itertools.count(), asyncio.Event()

        async def pace() -> None:
            if next(reads) == after_reads:
                has_read.set()
                await _never()

        async with _leaving(run.check("vanishing client", jobs, send(run, jobs, over_grpc, pace))):
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(has_read.wait(), after_secs)

    for _ in range(8):
        jobs = [new_job(model, random, LARGE) for _ in range(8)]
        await vanish(jobs, random.random() < 0.5, random.randint(1, 7), random.choice([0.002, 0.02, 0.5]))


async def unread_http(run: Run, model: Model, random: Random) -> None:
    jobs = jobs_for(model, FLOOD, UNREAD_ANSWER)
    await _stall(run, model, jobs, send(run, jobs, False, _never))


async def unread_grpc_stream(run: Run, model: Model, random: Random) -> None:
    jobs = jobs_for(model, FLOOD, UNREAD_ANSWER)
    await _stall(run, model, jobs, send(run, jobs, True, _never))


async def unread_stream(run: Run, model: Model, random: Random) -> None:
    await random.choice([unread_http, unread_grpc_stream])(run, model, random)


async def unread_connections(run: Run, model: Model, random: Random) -> None:
    jobs = jobs_for(model, FLOOD, UNREAD_ANSWER)
    await _stall(run, model, jobs, _each(jobs, lambda job: send(run, [job], False, _never)))


async def unread_grpc_calls(run: Run, model: Model, random: Random) -> None:
    jobs = jobs_for(model, FLOOD, UNREAD_ANSWER)
    async with stalling_relay(run.server.grpc, down=MIB) as relay, open_channel(relay.address) as channel:
        await _stall(run, model, jobs, over_calls(channel, jobs))


async def stalled_http_uploads(run: Run, model: Model, random: Random) -> None:
    await _stall_uploads(run, model, run.server.http, over_http)


async def stalled_grpc_uploads(run: Run, model: Model, random: Random) -> None:
    async def upload(address: str, jobs: list[Job]) -> None:
        async with open_channel(address) as channel:
            await over_calls(channel, jobs)

    await _stall_uploads(run, model, run.server.grpc, upload)


async def _stall_uploads(
    run: Run, model: Model, address: str, upload: Callable[[str, list[Job]], Awaitable[None]]
) -> None:
    """Fills the budget in two halves. A budget full of uploads that still move is overload, and earns a 503."""
    share = BUDGET // UPLOADS
    jobs: list[Job] = []

    async def have_stalled() -> bool:
        return relay.stalled + sum(bool(job.errors) for job in jobs) >= len(jobs)

    async with stalling_relay(address, up=share) as relay, contextlib.AsyncExitStack() as stack:
        for _ in range(2):
            half = [Job(model, share // 4 + 256) for _ in range(UPLOADS // 2)]
            jobs += half
            sending = _each(half, lambda job: upload(relay.address, [job]))
            await stack.enter_async_context(_stalled(run, half, sending))
            await until(have_stalled, "the uploads to stall")
            await asyncio.sleep(STALL_SECS)
        await _serve_another(run, model)


async def _each(jobs: list[Job], sender: Callable[[Job], Awaitable[None]]) -> None:
    await asyncio.gather(*map(sender, jobs))


async def _never() -> None:
    await asyncio.Event().wait()


@contextlib.asynccontextmanager
async def _leaving(client: Awaitable[None]) -> AsyncIterator[None]:
    task = asyncio.ensure_future(client)
    try:
        yield
    finally:
        await asyncio.sleep(0)  # A task that has not started would never clean up.
        task.cancel()
        await asyncio.wait([task])


@contextlib.asynccontextmanager
async def _stalled(run: Run, jobs: list[Job], sending: Awaitable[None]) -> AsyncIterator[None]:
    with run.history.during(OVER_BUDGET):
        async with _leaving(run.check("stalled client", jobs, sending, Conduct.UNREAD, 4 * PATIENCE)):
            yield


async def _stall(run: Run, model: Model, jobs: list[Job], sending: Awaitable[None]) -> None:
    async with _stalled(run, jobs, sending):
        await asyncio.sleep(STALL_SECS)
        await _serve_another(run, model)


async def _serve_another(run: Run, model: Model) -> None:
    """A stalled client stays until this has ended, so no speed is asserted."""
    for over_grpc in (False, True):
        # Twice as large as a stalled client's answers or uploads, so that it fits in no gap between them.
        jobs = jobs_for(model, MIB, MIB) if model.decoupled else jobs_for(model, 16 * MIB, 16 * MIB)
        sending = over_stream(run.channel, jobs) if over_grpc else over_http(run.server.http, jobs)
        await run.check("beside a stalled client", jobs, sending)
        if not jobs[0].ended_requests:
            return  # One long wait is enough.
