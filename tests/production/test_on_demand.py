"""200 models under a memory budget for 10."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

from kit.lab import ask, ask_grpc
from kit.rest import serving
from kit.server import assert_nothing_left
from kit.waiting import PATIENCE, later

MODELS, ROOM, CLIENTS = 200, 10, 16
ON_DEMAND = "--model-control-mode=on-demand"
WEIGHTS = "def on_initialize(self): self.weights = np.ones(16 << 20, np.uint8)"


def workers_bytes(server) -> int:
    total = 0
    for process in psutil.Process(server.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any("run_worker" in part for part in process.cmdline()):
                total += process.memory_full_info().pss
    return total


def test_two_hundred_models_take_turns_in_the_memory_of_ten(lab, serve):
    for number in range(MODELS):
        lab.model(f"m{number}", add=number, hooks=WEIGHTS)
    measured = serve(ON_DEMAND, *(f"--load-model=m{number}" for number in range(ROOM)))
    budget = int(workers_bytes(measured) * 1.05)
    assert measured.stop() == 0
    server = serve(ON_DEMAND, f"--memory-budget={budget}")
    done = threading.Event()

    def watch():
        peak = 0
        while not done.wait(0.5):
            peak = max(peak, workers_bytes(server))
        return peak

    def keep_busy():
        while not done.wait(0.02):
            assert ask(server, "m0", 1) == 1

    def visit(number):
        return (ask_grpc if number % 2 else ask)(server, f"m{number}", 1000) - 1000

    # Half of the models are asked for twice at once, and a few again about when they are evicted.
    order = [number for number in range(MODELS) for _ in range(1 + number % 2)]
    pick = random.Random(1)
    for _ in range(20):
        place = pick.randrange(40, len(order))
        order.insert(place, order[place - pick.randrange(10, 40)])
    lab.hold("m1", "execute")
    held = later(ask, server, "m1", 5, timeout=10 * PATIENCE)
    order = [number for number in order if number != 1]
    peak, busy = later(watch), later(keep_busy)
    try:
        with ThreadPoolExecutor(CLIENTS) as clients:
            assert list(clients.map(visit, order)) == order
    finally:
        done.set()
    busy.result(PATIENCE)
    lab.release("m1", "execute")
    assert held.result(PATIENCE) == 6

    loaded, loads = len(serving(server)), len(lab.events("initialize")) - ROOM
    print(f"budget {budget >> 20} MiB, peak {peak.result() >> 20} MiB, {loaded} loaded, {loads} loads")
    assert len(lab.events("initialize", "m1")) == 2  # Once on each server.
    assert loads <= MODELS + 30
    assert ROOM - 2 <= loaded <= ROOM + 1
    assert peak.result() <= budget * 1.15
    assert server.stop() == 0
    lab.assert_orderly()
    assert_nothing_left(server)
