"""What a request costs when the same load is spread over many small ONNX models, and over a few."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from kit.rest import statistics
from kit.server import Server
from networks import add_model, load_command, rate_and_cost
from report import Row, Settings, at_most
from workloads import scratch_folder

FEW, MANY = 5, 50
CLIENTS = 64
IN_TURN = """
local requests, last = {}, 0
function init()
  for n = 1, %d do requests[n] = wrk.format(nil, "/v2/models/m" .. (n - 1) .. "/infer") end
end
function request()
  last = last %% #requests + 1
  return requests[last]
end
"""


def cost_us(server: Server, count: int, seconds: int) -> float:
    command = load_command(server, "m0", "tabular", "http", CLIENTS, seconds, IN_TURN % count)
    _, cost = rate_and_cost(server, command, seconds)
    assert statistics(server, f"m{count - 1}")["inference_count"], "the load must reach every model"
    return cost


def run(settings: Settings) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        servers = {}
        for count in FEW, MANY:
            repository = stack.enter_context(scratch_folder()) / "models"
            for number in range(count):
                add_model(repository, f"m{number}", "tabular")
            servers[count] = stack.enter_context(Server(repository)).wait()
        rounds = [
            [cost_us(server, count, settings.seconds) for count, server in servers.items()]
            for _ in range(1 + settings.rounds)
        ]
    few, many = np.median(rounds[1:], axis=0)
    yield at_most(
        f"CPU a request with {MANY} busy ONNX models, over {FEW}",
        many / few,
        1.3,
        f"{many:.0f} and {few:.0f} us",
    )
