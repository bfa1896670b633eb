"""How the CPU time for a byte or a request changes when one thing is ten times as large."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from kit.repository import write_model
from kit.server import Server
from kit.wire import Wire
from report import Row, Settings, at_most
from workloads import (
    ADD_ONE,
    PYTHON,
    WORKLOADS,
    Workload,
    completed,
    cpu_seconds,
    http_bytes,
    http_request,
    measure,
    scratch_folder,
    wrk_command,
)

SMALL = replace(WORKLOADS["json-32"], model="m0")
FLOATS_IN_6_MB = {"binary": 1_500_000, "json": 290_000}
BYTES_IN_A_ROUND = 360_000_000
TAKE_TURNS = """
local requests, turn = {}, 0
init = function() for m = 1, %d do requests[m] = wrk.format(nil, "/v2/models/m" .. m - 1 .. "/infer") end end
request = function() turn = turn %% #requests + 1; return requests[turn] end
"""


def ns_per_byte(server: Server, request: bytes) -> float:
    count = round(BYTES_IN_A_ROUND / len(request))
    with Wire(server) as wire:
        cpu = cpu_seconds(server)
        for _ in range(count):
            wire.send(request)
            assert wire.response()[0] == 200
        return (cpu_seconds(server) - cpu) / (count * len(request)) * 1e9


def us_across_models(server: Server, models: int, seconds: int, scratch: Path) -> float:
    _, headers, body = http_request(SMALL)
    command = wrk_command(server.url, headers, body, SMALL.clients, seconds, scratch, TAKE_TURNS % models)
    cpu = cpu_seconds(server)
    count = completed(command)
    return (cpu_seconds(server) - cpu) / count * 1e6


def growth(what: str, unit: str, costs: list[Callable[[], float]], rounds: int) -> Row:
    small, large = np.median([[cost() for cost in costs] for _ in range(1 + rounds)][1:], axis=0)
    return at_most(f"cost of {what}", large / small, 1.3, f"{large:.1f} and {small:.1f} {unit}")


def with_models(folder: Path, count: int) -> Server:
    for index in range(count):
        write_model(folder, f"m{index}", PYTHON, ADD_ONE)
    return Server(folder).wait()


def run(settings: Settings) -> Iterator[Row]:
    rounds, seconds = settings.rounds, settings.seconds
    with scratch_folder() as scratch, with_models(scratch / "few", 5) as few:
        for wire, floats in FLOATS_IN_6_MB.items():
            requests = [http_bytes(Workload(wire, "m0", floats * times, 1)) for times in (1, 10)]
            costs = [partial(ns_per_byte, few, request) for request in requests]
            yield growth(f"60 MB over 6 MB, {wire}", "ns a byte", costs, rounds)

        def with_clients(clients: int) -> float:
            return measure(few, replace(SMALL, clients=clients), seconds, scratch)[1]

        costs = [partial(with_clients, clients) for clients in (100, 1000)]
        yield growth("1,000 connections over 100", "us a request", costs, rounds)

        with with_models(scratch / "many", 50) as many:
            for what, busy in (
                ("50 loaded models over 5, with 5 in use", 5),
                ("50 models over 5, all in use", 50),
            ):
                costs = [
                    partial(us_across_models, *each, seconds, scratch) for each in ((few, 5), (many, busy))
                ]
                yield growth(what, "us a request", costs, rounds)
