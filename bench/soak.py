"""Loads and unloads a model over and over under traffic, and reports what was lost or left behind.

    npm run soak -- [--cycles 100] [--seconds 600] [--backend python|onnx|fil|openvino|tensorflow]

Two models share one rate-limited resource. "steady" stays loaded; "cycled" is loaded, used and
unloaded. Both are called over HTTP and gRPC the whole time. Python models keep custom metrics.

A request is *lost* if it fails in any way, except for a plain refusal from "cycled" while that
model is not meant to be loaded. A request that a Python model ran but that got no answer is lost too.

The footprint is sampled after each unload. The first fifth of the samples is warm-up. Growth is
the lowest sample of the last third of the rest, less the lowest of its first third, so that the
sawtooth of a garbage collector does not count. BOUNDS says how much growth is allowed. Memory is
judged only from 300 cycles up: before that, a JIT compiler and its heap are still warming up.
V8 can go dozens of cycles without a full collection, which is much of a window in a short
run, so confirm a failure of memory with 1,000 cycles. "heap_pss_kib_by_process" says where memory
grew. Each kind of process has its own floors, so they need not add up to the total's.
Only Python models can report a clean exit; other workers must simply be gone.

Prints one line of JSON. Exits 1 if its "failures" list is not empty.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import requests
import tritonclient.grpc as grpcclient
from numpy.typing import NDArray
from tritonclient.utils import InferenceServerException

from kit.flags import EXPLICIT, RATE_LIMIT
from kit.metrics import metrics_page
from kit.rest import REFUSALS, control, load, states
from kit.rpc import grpc_input
from kit.server import Server, is_alive
from kit.waiting import PATIENCE, until
from soak_models import ADDERS, ADDS, Adder

# Growth allowed between the two windows: (once, for each cycle between them).
# pss_kib is reported but has no bound, because a process's share of the libraries it maps moves
# whenever anything else on the machine maps them. heap_pss_kib is PSS without those pages.
BOUNDS = {
    "heap_pss_kib": (16384, 4),
    "memfd_kib": (4096, 0),
    "fds": (4, 0),
    "threads": (4, 0),
    "processes": (0, 0),
    "shm_files": (0, 0),
    "metric_series": (0, 0),
}
HEAP_OF = "heap_pss_kib of "  # before a kind of process, in a sample
MIN_CYCLES = 15  # with fewer, the windows are too close for a leak of one per cycle to pass a bound
MIN_CYCLES_FOR_MEMORY = 300
LARGE = 1 << 18  # elements: enough to travel through shared memory
ANSWERS_PER_CYCLE = 20
SHUTDOWNS = 3


def noted(journal: Path, event: str) -> list[int]:
    rows = (line.split() for line in journal.read_text().split("\n")[:-1])
    return [int(number) for _, what, number in rows if what == event]


def wait(condition, what: str) -> None:
    until(condition, what=what, interval=0.005)  # Short, because it is part of the time of an unload.


class Traffic:
    """One HTTP and one gRPC caller for each model."""

    def __init__(self, server: Server, adder: Adder) -> None:
        self.server = server
        self.adder = adder
        self.phase = 0  # odd from the return of a load until the next unload is asked for
        self.counts: collections.Counter[str] = collections.Counter()
        self.errors: list[str] = []
        self._lock, self._stop, self._numbers = threading.Lock(), threading.Event(), itertools.count()
        self._threads = [
            threading.Thread(target=self._run, args=(name, protocol), daemon=True)
            for name in ADDS
            for protocol in (self._over_http, self._over_grpc)
        ]

    @contextlib.contextmanager
    def _over_http(self, name: str):
        def call(x: NDArray) -> int | None:
            tensor = {"name": self.adder.input, "datatype": self.adder.datatype, "shape": x.shape}
            body = {"inputs": [{**tensor, "data": x.tolist()}]}
            response = connection.post(
                f"{self.server.url}/v2/models/{name}/infer", json=body, timeout=PATIENCE
            )
            if response.status_code in REFUSALS:
                return None
            response.raise_for_status()
            return response.json()["outputs"][0]["data"][0]

        with requests.Session() as connection:
            yield call

    @contextlib.contextmanager
    def _over_grpc(self, name: str):
        def call(x: NDArray) -> int | None:
            tensor = grpc_input(self.adder.input, x)
            try:
                return (
                    client.infer(name, [tensor], client_timeout=PATIENCE).as_numpy(self.adder.output).item()
                )
            except InferenceServerException as error:
                if error.status() in ("StatusCode.NOT_FOUND", "StatusCode.UNAVAILABLE"):
                    return None
                raise

        with grpcclient.InferenceServerClient(self.server.grpc) as client:
            yield call

    def _run(self, name: str, protocol) -> None:
        with protocol(name) as call:
            while not self._stop.wait(0.01):
                x, phase = self.adder.tensor(np.array(next(self._numbers))), self.phase
                try:
                    y = call(x)
                except Exception as error:
                    outcome, detail = "lost", repr(error)
                else:
                    if y is not None:
                        outcome, detail = (
                            "answered" if y == x.item() + ADDS[name] else "wrong",
                            f"{x} gave {y}",
                        )
                    elif name == "steady" or (phase % 2 and phase == self.phase):
                        outcome, detail = "lost", "refused while loaded"
                    else:
                        outcome, detail = "refused", ""
                self.record(name, outcome, detail)

    def record(self, name: str, outcome: str, detail: str) -> None:
        with self._lock:
            self.counts.update(("sent", outcome, f"{name} {outcome}"))
            if outcome in ("lost", "wrong") and len(self.errors) < 5:
                self.errors.append(f"{name}: {detail[:200]}")

    def __enter__(self) -> Traffic:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()


def send_large(server: Server, traffic: Traffic) -> None:
    x = traffic.adder.tensor(np.arange(LARGE))
    tensor = grpc_input(traffic.adder.input, x)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        for name, add in ADDS.items():
            y = client.infer(name, [tensor], client_timeout=PATIENCE).as_numpy(traffic.adder.output)
            traffic.record(name, "answered" if np.array_equal(y, x + add) else "wrong", "a large tensor")


def memfd_kib(pid: int) -> int:
    """Anonymous shared memory that a process holds open, mapped or not."""
    total = 0
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            total += fd.stat().st_blocks // 2 if os.readlink(fd).startswith("/memfd:") else 0
    return total


def kind_of(process: psutil.Process, server: Server) -> str:
    if process.pid == server.process.pid:
        return "server"
    return "reaper" if "despina-reaper" in process.cmdline() else f"{process.name()} workers"


def footprint(server: Server) -> collections.Counter[str]:
    sample: collections.Counter[str] = collections.Counter()
    tagged = server.processes()
    for process in tagged:
        with contextlib.suppress(psutil.Error, OSError):
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            kib = {name: int(size) for name, size in re.findall(r"^(\w+): +(\d+) kB", rollup, re.MULTILINE)}
            heap_kib = kib["Pss"] - kib.get("Pss_File", 0) + kib.get("SwapPss", 0)
            sample.update(
                pss_kib=kib["Pss"],
                heap_pss_kib=heap_kib,
                memfd_kib=memfd_kib(process.pid),
                fds=process.num_fds(),
                threads=process.num_threads(),
            )
            sample[HEAP_OF + kind_of(process, server)] += heap_kib
    with contextlib.suppress(psutil.Error):  # children that were never reaped have no environment to tag
        tagged += psutil.Process(server.process.pid).children(recursive=True)
    lines = metrics_page(server).splitlines()
    sample.update(
        processes=len({process.pid for process in tagged}),
        shm_files=len(server.segments()),
        metric_series=sum(1 for line in lines if line and not line.startswith("#")),
    )
    return sample


def growth(samples: list[collections.Counter[str]]) -> tuple[dict, list[str]]:
    """The floors of the early and late windows of each measure, and the bounds that were passed."""
    steady = samples[len(samples) // 5 :]
    width = len(steady) // 3
    distance = len(steady) - width

    def floors(name: str) -> dict:
        early, late = (min(sample[name] for sample in window) for window in (steady[:width], steady[-width:]))
        return {"early": early, "late": late, "per_cycle": round((late - early) / distance, 2)}

    figures, failures = {}, []
    for name in ("pss_kib", *BOUNDS):
        figures[name] = floors(name)
        rise = figures[name]["late"] - figures[name]["early"]
        if name in BOUNDS and (name != "heap_pss_kib" or len(samples) >= MIN_CYCLES_FOR_MEMORY):
            allowed = figures[name]["allowed_rise"] = BOUNDS[name][0] + BOUNDS[name][1] * distance
            if rise > allowed:
                failures.append(f"{name} rose by {rise} in {distance} cycles, and {allowed} is allowed")
    figures["heap_pss_kib_by_process"] = {
        name.removeprefix(HEAP_OF): {**floors(name), "peak": max(sample[name] for sample in steady)}
        for name in sorted({name for sample in steady for name in sample if name.startswith(HEAP_OF)})
    }
    return figures, failures


def cycle(server: Server, traffic: Traffic, times: dict[str, list[float]]) -> None:
    known = {process.pid for process in server.processes()}
    began = time.monotonic()
    load(server, "cycled")
    times["load"].append(time.monotonic() - began)
    traffic.phase += 1
    goal = traffic.counts["cycled answered"] + ANSWERS_PER_CYCLE
    wait(lambda: traffic.counts["cycled answered"] >= goal, "answers from the loaded model")
    send_large(server, traffic)
    workers = {process.pid for process in server.processes()} - known
    server.segments()
    traffic.phase += 1
    began = time.monotonic()
    response = control(server, "unload", "cycled", timeout=PATIENCE)
    assert response.ok, f"unload answered {response.status_code}: {response.text}"
    wait(
        lambda: not any(map(is_alive, workers)) and states(server, "cycled") <= {None, "UNAVAILABLE"},
        "the model and its workers to go",
    )
    times["unload"].append(time.monotonic() - began)


def shut_down(server: Server, times: dict[str, list[float]]) -> list[str]:
    """Sends SIGINT with both models loaded. Returns what went wrong."""
    load(server, "cycled")
    server.segments()
    began = time.monotonic()
    status = server.stop(timeout=2 * PATIENCE)
    times["shutdown"].append(time.monotonic() - began)
    failures = [f"the server exited with status {status}"] if status else []
    with contextlib.suppress(AssertionError):
        wait(lambda: not server.processes(), "the last process")
    for what, left in (("processes", server.processes()), ("files in /dev/shm", server.segments())):
        if left:
            failures.append(f"{len(left)} {what} outlived the server")
    return failures


def soak(folder: Path, backend: str, cycles: int, seconds: float) -> dict:
    repository, journal = folder / "models", folder / "journal"
    journal.touch()
    ADDERS[backend].write(repository, journal)
    flags = (EXPLICIT, "--load-model=steady", *RATE_LIMIT)
    times: dict[str, list[float]] = {"load": [], "unload": [], "shutdown": []}
    samples, failures, finished = [], [], False
    with Server(repository, *flags) as server:
        traffic = Traffic(server, ADDERS[backend])
        try:
            server.wait()
            deadline = time.monotonic() + seconds
            with traffic:
                while len(samples) < cycles and time.monotonic() < deadline:
                    cycle(server, traffic, times)
                    samples.append(footprint(server))
            failures += shut_down(server, times)
            finished = True
            for _ in range(SHUTDOWNS - 1):
                with Server(repository, *flags) as again:
                    failures += shut_down(again.wait(), times)
        except (
            AssertionError,
            RuntimeError,
            InferenceServerException,
            OSError,
            subprocess.TimeoutExpired,
        ) as error:
            failures.append(f"the run could not go on: {str(error)[:300]}")
            print(server.log()[-3000:], file=sys.stderr)

    counts = {name: traffic.counts[name] for name in ("sent", "answered", "refused", "lost", "wrong")}
    if finished:
        ran_in_vain = sum(noted(journal, "ran")) - counts["answered"] - counts["wrong"]
        counts["lost"] = max(counts["lost"], ran_in_vain)
    failures += [f"{counts[name]} requests {name}" for name in ("lost", "wrong") if counts[name]]
    workers = {event: len(noted(journal, event)) for event in ("started", "ran", "exited")}
    if finished and len(set(workers.values())) > 1:
        failures.append(f"{workers['started'] - min(workers.values())} workers did not exit cleanly")
    figures = {}
    if len(samples) >= MIN_CYCLES:
        figures, passed = growth(samples)
        failures += passed
    else:
        failures.append(f"{len(samples)} cycles are too few to judge growth: {MIN_CYCLES} are needed")
    return {
        "backend": backend,
        "cycles": len(samples),
        "requests": counts,
        "workers": {
            "started": workers["started"],
            "finalized": workers["ran"],
            "clean_exits": workers["exited"],
        },
        "growth": figures,
        "median_ms": {name: round(1000 * statistics.median(x)) if x else None for name, x in times.items()},
        "first_errors": traffic.errors,
        "failures": failures,
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--cycles", type=int, help="stop after this many cycles (100, if --seconds is not given)"
    )
    parser.add_argument("--seconds", type=float, help="start no cycle after this long")
    parser.add_argument("--backend", choices=ADDERS, default="python")
    args = parser.parse_args()
    cycles = args.cycles or (sys.maxsize if args.seconds else 100)
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        report = soak(Path(folder), args.backend, cycles, args.seconds or float("inf"))
    print(json.dumps(report))
    return 1 if report["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
