"""Latency and CPU time at an everyday rate: one client, 25 requests a second, from a fresh start.

The two servers take turns, request by request.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import time
from collections.abc import Callable, Iterator

import grpc
import numpy as np
from tritonclient.grpc import service_pb2, service_pb2_grpc

from kit.server import Server
from report import Row, Settings, at_most
from workloads import both_servers, cpu_seconds, scratch_folder

REQUESTS = 900
PAUSE_SECS = 0.02
TENSOR = {"name": "IN", "datatype": "FP32", "shape": [1, 16]}


def over_http(server: Server, stack: contextlib.ExitStack) -> Callable[[], object]:
    connection = stack.enter_context(contextlib.closing(http.client.HTTPConnection(server.http)))
    body = json.dumps({"inputs": [{**TENSOR, "data": [0.5] * 16}]}).encode()

    def call() -> None:
        connection.request("POST", "/v2/models/plain/infer", body)
        assert b'"OUT"' in connection.getresponse().read()

    return call


def over_grpc(server: Server, stack: contextlib.ExitStack) -> Callable[[], object]:
    stub = service_pb2_grpc.GRPCInferenceServiceStub(stack.enter_context(grpc.insecure_channel(server.grpc)))
    message = service_pb2.ModelInferRequest(
        model_name="plain", inputs=[TENSOR], raw_input_contents=[bytes(64)]
    )
    return lambda: stub.ModelInfer(message)


def timed_us(call: Callable[[], object]) -> float:
    time.sleep(PAUSE_SECS)
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6


def run(_: Settings) -> Iterator[Row]:
    for protocol, connect in ("HTTP", over_http), ("gRPC", over_grpc):
        with scratch_folder() as scratch, both_servers(scratch) as servers, contextlib.ExitStack() as stack:
            calls = [connect(server, stack) for server in servers]
            time.sleep(1)
            before = np.array([cpu_seconds(server) for server in servers])
            medians = np.median([[timed_us(call) for call in calls] for _ in range(REQUESTS)], axis=0)
            costs = (np.array([cpu_seconds(server) for server in servers]) - before) / REQUESTS * 1e6
        for measure, (ours, theirs), target in ("median latency", medians, 1.1), ("CPU time", costs, 1.5):
            detail = f"{ours:.0f} and {theirs:.0f} us"
            yield at_most(
                f"{measure} over Triton's at 25 a second, {protocol}", ours / theirs, target, detail
            )
