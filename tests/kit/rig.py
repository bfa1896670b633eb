"""The kit of the scheduler and Python backend tests.

Unless a test says otherwise, a model has one INT32 input X and one INT32 output Y.

Order is made deterministic with two devices that live in a folder shared with the models:
a gate holds a model inside `execute`, and a journal lists what each `execute` received.
"""

from __future__ import annotations

import contextlib
import json
import textwrap
import time
from pathlib import Path

import requests
from tritonclient.utils import np_to_triton_dtype

from kit.calls import Call, Reply, Stream, message, tensors
from kit.metrics import metric, metrics_page
from kit.repository import write_model
from kit.rest import get, infer, is_ready, post, request_load, statistics, tensor, unload
from kit.rig_models import PRELUDE, RECORDER
from kit.rpc import grpc_stub
from kit.server import Server
from kit.waiting import PATIENCE, until


class Rig:
    """A model repository, the server that runs it, and a client."""

    def __init__(self, folder: Path) -> None:
        self.repository = folder / "repository"
        self.shared = folder / "shared"
        self.repository.mkdir()
        self.shared.mkdir()
        self._streams: list[Stream] = []
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Rig:
        return self

    def __exit__(self, *_: object) -> None:
        self.reset()
        self._cleanup.close()

    def source(self, text: str) -> str:
        return f"SHARED = {str(self.shared)!r}{PRELUDE}\n{textwrap.dedent(text)}"

    def add(
        self, name: str, configuration: str | None, source: str | None = RECORDER, version: int = 1
    ) -> Path:
        """Writes a model and returns its version folder."""
        if configuration and "ensemble_scheduling" in configuration:
            source = None
        configuration = configuration and f'name: "{name}"\n{configuration}'
        return write_model(self.repository, name, configuration, source and self.source(source), version)

    def start(self, *flags: str) -> Rig:
        self.server = self._cleanup.enter_context(Server(self.repository, *flags)).wait(timeout=120)
        self.stub = self._cleanup.enter_context(grpc_stub(self.server))
        return self

    def reset(self) -> Rig:
        """Ends the streams and clears the journals that an earlier test left."""
        while self._streams:
            self._streams.pop().cancel()
        for journal in self.shared.glob("*.journal"):
            journal.unlink()
        return self

    # Model control

    def load(self, name: str, timeout: float = 2 * PATIENCE) -> requests.Response:
        return request_load(self.server, name, timeout)

    def deploy(self, name: str, configuration: str | None, source: str | None = RECORDER) -> None:
        self.add(name, configuration, source)
        response = self.load(name)
        assert response.ok, response.text

    def request_unload(self, name: str) -> requests.Response:
        return post(self.server, f"/v2/repository/models/{name}/unload")

    def unload(self, name: str) -> None:
        """Unloads a model and waits until the unloading is over."""
        unload(self.server, name)

    def get(self, model: str, what: str) -> requests.Response:
        return get(self.server, f"/v2/models/{model}/{what}")

    def ready(self, model: str) -> bool:
        return is_ready(self.server, model)

    def statistics(self, model: str) -> dict:
        return statistics(self.server, model)

    # Inference

    def submit(self, model, inputs=0, **options) -> Call:
        return Call(self.stub.ModelInfer.future(message(model, inputs, **options), timeout=PATIENCE))

    def infer(self, model, inputs=0, **options) -> Reply:
        return self.submit(model, inputs, **options).reply()

    def enqueue(self, model, inputs, **options) -> Call:
        """Submits a request that has to wait, and returns once the server counts it as pending."""
        before = self.pending(model)
        call = self.submit(model, inputs, **options)
        until(
            lambda: self.pending(model) > before or call.future.done(), what=f"a request to queue at {model}"
        )
        return call

    def stream(self) -> Stream:
        self._streams.append(Stream(self.stub))
        return self._streams[-1]

    def post(self, model, inputs=0, **parameters) -> requests.Response:
        """Infers over HTTP with a JSON body."""
        entries = [
            tensor(name, np_to_triton_dtype(v.dtype), v.ravel().tolist(), v.shape)
            for name, v in tensors(inputs).items()
        ]
        return infer(self.server, model, *entries, parameters=parameters)

    # Scripted models

    def script(self, body: str, model: str = "scripted") -> None:
        """Sets the body of `execute`. It sees `self`, `requests` and `request`, the first of them."""
        text = textwrap.indent(textwrap.dedent(body), "    ")
        (self.shared / f"{model}.script").write_text(f"def body(self, requests, request):\n{text}\n", "utf-8")

    def evaluate(self, body: str, inputs=0, model: str = "scripted", **options):
        """Runs the body inside `execute` for one request, and returns its result by way of JSON."""
        text = textwrap.indent(textwrap.dedent(body), "    ")
        self.script(f"def value():\n{text}\nnote('evaluated', value())\nreturn [reply(Y=0)]", model)
        reply = self.infer(model, inputs, **options)
        assert reply.code == "OK", reply.error
        return self.journal("evaluated")[-1]

    # Gates and journals

    @contextlib.contextmanager
    def gate(self, model: str, *values: object):
        """Inside the block, the model stops when it meets one of the values."""
        paths = [self.shared / f"{model}-{value}.gate" for value in values]
        for path in paths:
            path.touch()
        try:
            yield
        finally:
            for path in paths:
                path.unlink()

    @contextlib.contextmanager
    def busy(self, model: str, value: int = 0, **options):
        """Inside the block, one instance of a RECORDER is occupied by a request for `value`."""
        with self.gate(model, value):
            call = self.submit(model, value, **options)
            self.reached(model, value)
            yield call
            time.sleep(0.1)  # a request is counted as pending a moment before it has its place
        assert call.reply().code == "OK"

    def journal(self, name: str) -> list:
        path = self.shared / f"{name}.journal"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def batches(self, model: str) -> list[list[int]]:
        """For each execution of a RECORDER so far, the first value of each request in it."""
        return [entry["values"] for entry in self.journal(model)]

    def seen(self, model: str) -> list[int]:
        return [value for batch in self.batches(model) for value in batch]

    def reached(self, model: str, value: int) -> None:
        until(lambda: value in self.seen(model), what=f"{model} to receive {value}")

    # Metrics

    def metrics(self) -> str:
        return metrics_page(self.server)

    def metric(self, name: str, /, **labels: str) -> float | None:
        """The value of the one sample that has this name and at least these labels."""
        values = metric(self.server, name, **labels)
        assert len(values) <= 1, f"{name} has {len(values)} samples for {labels}"
        return values[0] if values else None

    def pending(self, model: str) -> float:
        return self.metric("nv_inference_pending_request_count", model=model) or 0
