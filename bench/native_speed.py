"""ONNX models beside Triton's compiled backend, with the same config.pbtxt, in alternating rounds."""

from __future__ import annotations

import contextlib
import itertools
import statistics
import subprocess
import time
from collections.abc import Iterator

import numpy as np

from kit.server import SERVER_CMD, Server
from native import answer, native_command
from networks import FEEDS, add_model, load_command, rate_and_cost
from report import Row, Settings, at_least
from workloads import scratch_folder

CONFIGS = {"": "", "-tuned": 'parameters { key: "intra_op_thread_count" value { string_value: "1" } }'}
LOADS = [("http", 1), ("http", 32), ("grpc", 1), ("grpc", 32)]
SPINNING_SECS = 0.3
TRIES = 4


def compare(
    servers: list[Server], name: str, kind: str, wire: str, clients: int, settings: Settings
) -> np.ndarray:
    """Each server's median rate and CPU time, after a round to warm up."""

    def measure(server: Server) -> tuple[float, float]:
        time.sleep(SPINNING_SECS)
        command = load_command(server, name, kind, wire, clients, settings.seconds)
        figures = rate_and_cost(server, command, settings.seconds)
        assert server.process.poll() is None, server.log()[-1500:]
        return figures

    ours, theirs = (answer(server, name, kind) for server in servers)
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    return np.median([list(map(measure, servers)) for _ in range(1 + settings.rounds)][1:], axis=0)


def run(settings: Settings) -> Iterator[Row]:
    """Also prints a row for each workload."""
    if not (native := native_command()):
        return
    ratios: dict[str, dict[str, float]] = {suffix: {} for suffix in CONFIGS}
    with scratch_folder() as scratch, contextlib.ExitStack() as stack:
        for kind, suffix in itertools.product(FEEDS, CONFIGS):
            add_model(scratch / "models", kind + suffix, kind, CONFIGS[suffix])
        servers = [
            stack.enter_context(Server(scratch / "models", command=c)).wait() for c in (SERVER_CMD, native)
        ]
        print(f"{'workload':24}{'req/s':>8}{'ref':>8}{'ratio':>7}{'CPU us':>8}{'ref':>8}")
        for kind, suffix, (wire, clients) in itertools.product(FEEDS, CONFIGS, LOADS):
            for tries_left in reversed(range(TRIES)):
                try:
                    (rate, cpu), (ref_rate, ref_cpu) = compare(
                        servers, kind + suffix, kind, wire, clients, settings
                    )
                    break
                except Exception:
                    # Triton 2.51 sometimes crashes after a round of gRPC. Only that repeats a workload.
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        servers[1].process.wait(3)
                    if not tries_left or [s.process.poll() is None for s in servers] != [True, False]:
                        raise
                    print("Triton died, and is started again", flush=True)
                    servers[1] = stack.enter_context(Server(scratch / "models", command=native)).wait()
            title = f"{kind}{suffix} {wire}-{clients}"
            ratios[suffix][title] = rate / ref_rate
            print(
                f"{title:24}{rate:8.0f}{ref_rate:8.0f}{rate / ref_rate:7.2f}{cpu:8.0f}{ref_cpu:8.0f}",
                flush=True,
            )
    plain, tuned = (statistics.geometric_mean(found.values()) for found in ratios.values())
    worst, ratio = min((ratios[""] | ratios["-tuned"]).items(), key=lambda pair: pair[1])
    yield at_least("throughput over the compiled backend's, geometric mean", plain, 1.25)
    yield at_least("the same with one thread an instance", tuned, 1)
    yield at_least("the worst workload", ratio, 0.85, worst)
