"""Clients that keep one connection each, and count every failure."""

from __future__ import annotations

import contextlib
import http.client
import json
import threading
import time
from dataclasses import dataclass

import grpc
from tritonclient.grpc import service_pb2_grpc

from kit.rest import X
from kit.rpc import RAW_X, grpc_request
from kit.waiting import PATIENCE, later, until


@contextlib.contextmanager
def http_caller(address: str):
    # Unlike requests, this does not replace a connection that the server closed without notice.
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:

        def call(model: str) -> str:
            connection.request("POST", f"/v2/models/{model}/infer", json.dumps({"inputs": [X]}))
            response = connection.getresponse()
            body = response.read()
            assert response.status == 200, (response.status, body)
            return json.loads(body)["outputs"][0]["data"][0]

        yield call


@contextlib.contextmanager
def grpc_caller(address: str):
    # No retry policy. gRPC itself moves a call that crossed a GOAWAY, which the server then never took.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        yield (
            lambda model: (
                infer(grpc_request(model, RAW_X), timeout=PATIENCE).raw_output_contents[0][4:].decode()
            )
        )


CALLERS = {"http": http_caller, "grpc": grpc_caller}


@dataclass
class Outcome:
    door: str
    sent: float
    answer: str | None = None
    error: Exception | None = None


class Traffic:
    """Three clients at each door, each sending one request after another."""

    def __init__(self, doors: dict[str, str], model: str) -> None:
        self.outcomes: list[Outcome] = []
        self._doors = doors
        self._stop = threading.Event()
        self._clients = [later(self._send, door, model) for door in doors for _ in range(3)]

    def _send(self, door: str, model: str) -> None:
        with CALLERS[door.split("-")[0]](self._doors[door]) as call:
            while not self._stop.is_set():
                outcome = Outcome(door, time.monotonic())
                try:
                    outcome.answer = call(model)
                except Exception as error:
                    outcome.error = error
                self.outcomes.append(outcome)

    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]

    def wait_for_answers(self, answers: set[str]) -> None:
        """Until every door's latest requests have had no other answers, and all of these have been seen."""

        def settled() -> bool:
            recent = self.outcomes[start:]
            latest = [[o.answer for o in recent if o.door == door][-20:] for door in self._doors]
            return all(len(some) == 20 for some in latest) and set().union(*latest) == answers

        start = len(self.outcomes)
        until(settled, what=f"the answers {answers}", interval=0.05)

    def __enter__(self) -> Traffic:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for client in self._clients:
            client.result(2 * PATIENCE)
