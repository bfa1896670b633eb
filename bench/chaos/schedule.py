"""Which fault comes when. The groups run side by side, and each runs its own faults one at a time."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random

from . import bad_clients, model_faults
from .models import Model
from .run import Run
from .workloads import is_plain, traffic


@dataclass(frozen=True)
class Fault:
    inject: Callable[[Run, Model, Random], Awaitable[None]]
    suits: Callable[[Model], bool]

    @property
    def name(self) -> str:
        return self.inject.__name__.replace("_", "-")


@dataclass(frozen=True)
class Group:
    name: str
    faults: list[Fault]
    rest_secs: float
    # Its faults get extra traffic to their model, and no model suffers two of them at once.
    changes_models: bool = False


def _named(*names: str) -> Callable[[Model], bool]:
    return lambda model: model.name in names


def _has_workers(model: Model) -> bool:
    return model.backend != "ensemble"


def _is_onnx(model: Model) -> bool:
    """These share a worker, until it dies while they run."""
    return model.backend == "onnxruntime"


def _is_code(model: Model) -> bool:
    return model.backend in ("python", "typescript")


def _is_language(model: Model) -> bool:
    return model.is_language


def _is_wide(model: Model) -> bool:
    return model.repeat > 1


GROUPS = [
    Group(
        "loads",
        [
            *[Fault(model_faults.reload, _has_workers)] * 3,
            *[Fault(model_faults.resize, _has_workers)] * 2,
            *[Fault(model_faults.roll_out, _is_code)] * 2,
            Fault(model_faults.reload, _is_language),
            Fault(model_faults.resize, _is_language),
            Fault(model_faults.overwrite, _is_language),
            Fault(model_faults.overwrite, _is_onnx),
            Fault(model_faults.overwrite, _has_workers),
        ],
        rest_secs=0.5,
        changes_models=True,
    ),
    Group(
        "signals",
        [
            *[Fault(model_faults.kill, _has_workers)] * 5,
            Fault(model_faults.kill, _is_onnx),
            Fault(model_faults.kill, _is_language),
            Fault(model_faults.stop_and_continue, _is_language),
            *[Fault(model_faults.stop_and_continue, _has_workers)] * 2,
            Fault(model_faults.crash_loop, _has_workers),
            Fault(model_faults.hang, lambda model: model.has_timeout),
        ],
        rest_secs=0.5,
        changes_models=True,
    ),
    Group(
        "readers",
        [
            Fault(bad_clients.slow_reader, lambda model: model.decoupled or _is_wide(model)),
            Fault(bad_clients.unread_stream, _named("py_async_stream")),
            Fault(bad_clients.unread_stream, _named("py_bls_stream")),
            Fault(bad_clients.slow_reader, _named("llama_wide")),
            Fault(bad_clients.unread_stream, _named("llama_wide")),
            Fault(bad_clients.vanishing_clients, _is_language),
            *[Fault(bad_clients.unread_stream, lambda model: model.decoupled)] * 2,
            *[Fault(bad_clients.vanishing_clients, lambda model: model.decoupled)] * 3,
            *[Fault(bad_clients.vanishing_clients, is_plain)] * 3,
        ],
        rest_secs=0.2,
    ),
    Group(
        "budget",
        [
            # It takes turns with these, which would have it cut off before its pause was over.
            Fault(bad_clients.pausing_reader, _named("py_stream")),
            Fault(bad_clients.unread_http, _is_wide),
            Fault(bad_clients.unread_connections, _is_wide),
            Fault(bad_clients.unread_grpc_stream, _is_wide),
            Fault(bad_clients.unread_grpc_calls, _is_wide),
            Fault(bad_clients.stalled_http_uploads, _named("py", "ts", "onnx")),
            Fault(bad_clients.stalled_grpc_uploads, _named("py", "ts", "onnx")),
        ],
        rest_secs=1,
    ),
]


FAULT_NAMES = sorted({fault.name for group in GROUPS for fault in group.faults})


async def inject_faults(run: Run, seconds: float, names: list[str]) -> None:
    """Goes on for `seconds`, and then until each of the named faults has had its turn."""
    deadline = time.monotonic() + seconds
    locks: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    async def inject(group: Group, fault: Fault, model: Model, random: Random) -> None:
        async with contextlib.AsyncExitStack() as stack:
            if group.changes_models:
                await stack.enter_async_context(locks[model.name])
                await stack.enter_async_context(traffic(run, f"{random.random()}", focus=model))
            start = time.monotonic()
            try:
                with run.history.during(f"[{fault.name}]", model.name):
                    await fault.inject(run, model, random)
                run.faults[fault.name] += 1
            except Exception as error:
                run.fail(f"{fault.name} did not finish", f"'{model.name}': {error!r}", start)

    async def work(group: Group) -> None:
        random = run.random(group.name)
        # Each fault goes through all the models that suit it before it repeats one.
        targets: dict[Fault, list[Model]] = collections.defaultdict(list)
        is_first_round = True
        faults = [fault for fault in group.faults if fault.name in names]
        while faults and run.server.process.poll() is None:
            for fault in random.sample(faults, len(faults)):
                if not is_first_round and time.monotonic() > deadline:
                    return
                if not targets[fault]:
                    suited = list(filter(fault.suits, run.models))
                    targets[fault] = random.sample(suited, len(suited))
                await inject(group, fault, targets[fault].pop(), Random(random.random()))
                await asyncio.sleep(random.uniform(0, 2 * group.rest_secs))
            is_first_round = False

    await asyncio.gather(*map(work, GROUPS))
