"""What other clients see during a huge request, an overload, and a stream that nobody reads."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kit.repository import write_model
from kit.rest import statistics
from kit.server import Server
from kit.waiting import later, until
from kit.wire import Wire
from open_loop import HttpClient
from report import Row, Settings, at_least, at_most
from workloads import (
    ADD_ONE,
    PYTHON,
    STREAM_CONFIG,
    WORKLOADS,
    Workload,
    http_bytes,
    measure,
    pss_mib,
    scratch_folder,
)

CAPACITY = 200
OVERLOAD_SECS = 12
STREAM_ROUNDS = 5
SLOW = ADD_ONE.replace("        arrays", f"        import time; time.sleep(1 / {CAPACITY})\n        arrays")
# One thread serves every request, as in an engine, and it does not ask whether a request is paused.
ONE_THREAD_STREAM = """
import asyncio
import numpy as np
import triton_python_backend_utils as pb
class TritonPythonModel:
    async def execute(self, requests):
        for r in requests:
            sender = r.get_response_sender()
            for i in range(r.inputs()[0].as_numpy()[0]):
                if sender.is_cancelled():
                    break
                sender.send(pb.InferenceResponse([pb.Tensor("OUT", np.array([b"token"], dtype=object))]))
                await asyncio.sleep(0)
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def fairness(server: Server) -> Row:
    request, waits = http_bytes(Workload("json", "plain", 2_900_000, 1)), []
    with Wire(server) as large, Wire(server) as probe:

        def send_large() -> int:
            large.send(request)
            return large.response()[0]

        status = later(send_large)
        while not status.done():
            start = time.perf_counter()
            probe.send(Wire.head("GET", "/v2/health/ready"))
            assert probe.response()[0] == 200
            waits.append(time.perf_counter() - start)
            time.sleep(0.002)
        assert status.result() == 200
    return at_most("longest health check beside 60 MB of JSON, ms", max(waits) * 1000, 100)


def overload(server: Server) -> Iterator[Row]:
    halfway = []
    client = HttpClient(server.http, http_bytes(Workload("binary", "slow", 4096, 1)))
    with contextlib.closing(client):
        client.run(10 * CAPACITY, OVERLOAD_SECS, lambda: halfway.append(later(pss_mib, server)))
        middle, end = halfway[0].result(), pss_mib(server)
    assert {status for status, _ in client.answers} == {200, 503}
    refusals = [latency for status, latency in client.answers if status == 503]
    served = (len(client.answers) - len(refusals)) / OVERLOAD_SECS
    detail = f"{len(refusals)} refused, {served:.0f}/s served"
    yield at_most("p99 of a 503 at ten times capacity, ms", np.percentile(refusals, 99) * 1000, 100, detail)
    yield at_most("memory at its end over halfway", end / middle, 1.2, f"{end:.0f} and {middle:.0f} MiB")


def slow_reader(server: Server, twin: Server, scratch: Path) -> Iterator[Row]:
    """The twin has no stalled reader. Each round has a new one, since the model soon takes it past its bound."""

    def produced() -> int:
        return sum(
            each["success"]["count"] for each in statistics(server, "stream")["response_stats"].values()
        )

    def has_stopped() -> bool:
        before = produced()
        time.sleep(0.5)
        return produced() == before

    def rates() -> list[float]:
        return [measure(each, WORKLOADS["stream"], 1, scratch)[0] for each in (server, twin)]

    for _ in range(4):
        rates()  # Warm-up.
    rounds = []
    for _ in range(STREAM_ROUNDS):
        with Wire(server) as stalled:
            stalled.send(Wire.post("/v2/models/stream/generate_stream", {"IN": 2**31 - 1}))
            until(has_stopped, what="the model to stop for its stalled reader")
            rounds.append(rates())
    beside, alone = np.median(rounds, axis=0)
    yield at_least(
        "other streams beside it over alone", beside / alone, 0.9, f"{beside:.0f} and {alone:.0f}/s"
    )


def run(_: Settings) -> Iterator[Row]:
    with scratch_folder() as scratch:
        write_model(scratch / "models", "plain", PYTHON, ADD_ONE)
        write_model(scratch / "models", "slow", PYTHON, SLOW)
        write_model(scratch / "models", "stream", STREAM_CONFIG, ONE_THREAD_STREAM)
        with Server(scratch / "models").wait() as server:
            with Server(scratch / "models").wait() as twin:
                yield from slow_reader(server, twin, scratch)
            yield fairness(server)
        with Server(scratch / "models").wait() as server:
            yield from overload(server)
