"""The 99th percentile of latency on both servers, at half of Triton's peak rate."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

import numpy as np

from kit.server import Server
from open_loop import GrpcClient, HttpClient
from report import Row, Settings, at_most
from workloads import WORKLOADS, Workload, both_servers, grpc_message, http_bytes, measure, scratch_folder


def percentiles_ms(server: Server, work: Workload, rate: float, seconds: int) -> np.ndarray:
    """The median and the 99th."""
    grpc = work.wire == "grpc"
    client = (
        GrpcClient(server.grpc, grpc_message(work)) if grpc else HttpClient(server.http, http_bytes(work))
    )
    count = int(rate * seconds)
    with contextlib.closing(client):
        client.run(rate, seconds)
        client.await_answers(count)
    statuses, latencies = zip(*client.answers, strict=True)
    assert statuses == (200,) * count, f"{count} requests got the statuses {Counter(statuses)}"
    return np.percentile(latencies, [50, 99]) * 1000


def run(settings: Settings) -> Iterator[Row]:
    with scratch_folder() as scratch, both_servers(scratch) as servers:
        for protocol, work in ("HTTP", WORKLOADS["json-32"]), ("gRPC", WORKLOADS["grpc-32"]):
            _, (peak, _) = (measure(server, work, settings.seconds, scratch) for server in servers)
            rounds = [
                [percentiles_ms(server, work, peak / 2, settings.seconds) for server in servers]
                for _ in range(1 + settings.rounds)
            ]
            (median, ours), (ref_median, theirs) = np.median(rounds[1:], axis=0)
            detail = f"{ours:.2f} and {theirs:.2f} ms at {peak / 2:.0f}/s; medians {median:.2f} and {ref_median:.2f}"
            yield at_most(f"p99 latency over Triton's, {protocol}", ours / theirs, 1, detail)
