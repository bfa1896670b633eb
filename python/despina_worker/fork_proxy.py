"""
Lets a process that the model has forked reach the server, through the worker. Imported at the first fork.

All descendants inherit one socket. For each call a child passes a new socket through it, so
threads and further forks share nothing, and a child that dies spoils no call but its own.
"""

from __future__ import annotations

import itertools
import pickle
import socket
import threading
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from triton_python_backend_utils import (
    InferenceRequest,
    InferenceResponse,
    ResponseIterator,
    TritonModelException,
)
from triton_python_backend_utils._server_api import MetricUpdate, ServerApi

from .bls_stream import Responses


class ForkProxy:
    """The worker's end. It makes each call on `api`, on a thread of its own."""

    def __init__(self, api: ServerApi) -> None:
        self._api = api
        self._worker_end, self._child_end = socket.socketpair()
        for end in (self._worker_end, self._child_end):
            end.setblocking(True)  # The model may have set a default timeout for sockets.
        self._streams: dict[int, ResponseIterator] = {}
        self._stream_ids = itertools.count(1)
        threading.Thread(target=self._accept, name="despina-fork-proxy", daemon=True).start()

    def api_for_child(self) -> ServerApi:
        self._worker_end.close()
        return ForkedServerApi(self._api.model_dir(), self._child_end)

    def _accept(self) -> None:
        while True:
            for descriptor in socket.recv_fds(self._worker_end, 1, 1)[1]:
                threading.Thread(target=self._serve, args=(descriptor,), daemon=True).start()

    def _serve(self, descriptor: int) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), socket.socket(fileno=descriptor) as child:
            child.setblocking(True)
            child.set_inheritable(False)
            with child.makefile("rb") as reader:
                operation, arguments = pickle.load(reader)
            try:
                outcome = self._outcome(operation, arguments)
            except TritonModelException as refusal:
                outcome = refusal
            if isinstance(outcome, Responses):
                self._stream(outcome, child)
            else:
                _send(child, outcome)

    def _outcome(self, operation: str, arguments: Sequence[Any]) -> object:
        if operation != "cancel":
            return getattr(self._api, operation)(*arguments)
        if (responses := self._streams.get(arguments[0])) is not None:
            responses.cancel()
        return None

    def _stream(self, responses: Responses, child: socket.socket) -> None:
        """Its id, each response, then None."""
        stream_id = next(self._stream_ids)
        self._streams[stream_id] = responses
        try:
            for item in itertools.chain([stream_id], responses.unread(), [None]):
                _send(child, item)
        finally:
            del self._streams[stream_id]


class ForkedServerApi(ServerApi):
    def __init__(self, model_dir: str, child_end: socket.socket) -> None:
        super().__init__(model_dir)
        self._child_end = child_end

    def log(self, level: str, message: str) -> None:
        self.invoke("log", level, message)

    def open_family(self, handle: int, name: str, description: str, kind: str) -> None:
        raise _not_in_a_child()

    def open_metric(
        self, handle: int, family: int, labels: Mapping[str, str], buckets: Sequence[float] | None
    ) -> None:
        raise _not_in_a_child()

    def update_metric(self, handle: int, operation: MetricUpdate, value: float) -> None:
        self.invoke("update_metric", handle, operation, value)

    def metric_value(self, handle: int) -> float:
        return float(self.invoke("metric_value", handle))

    def call(self, request: InferenceRequest, decoupled: bool) -> InferenceResponse | ResponseIterator:
        results = self._results("call", request, decoupled)
        first = next(results)
        return _ProxiedResponses(self, first, results) if decoupled else first

    def call_async(
        self, request: InferenceRequest, decoupled: bool
    ) -> Awaitable[InferenceResponse | ResponseIterator]:
        import asyncio

        return asyncio.get_running_loop().run_in_executor(None, self.call, request, decoupled)

    def is_model_ready(self, name: str, version: int) -> bool:
        return bool(self.invoke("is_model_ready", name, version))

    def load_model(self, name: str, config: str, files: Mapping[str, bytes]) -> None:
        self.invoke("load_model", name, config, files)

    def unload_model(self, name: str, dependents: bool) -> None:
        self.invoke("unload_model", name, dependents)

    def invoke(self, operation: str, *arguments: object) -> Any:
        return next(self._results(operation, *arguments))

    def _results(self, operation: str, *arguments: object) -> Iterator[Any]:
        """The socket closes when the iterator is dropped."""
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        with ours, ours.makefile("rb") as reader:
            try:
                with theirs:
                    socket.send_fds(self._child_end, [b"?"], [theirs.fileno()])
                _send(ours, (operation, arguments))
                while not isinstance(result := pickle.load(reader), TritonModelException):
                    yield result
            except (EOFError, OSError, pickle.UnpicklingError) as error:
                raise TritonModelException(
                    "This forked process has lost the model's own, and with it the server."
                ) from error
        raise result


class _ProxiedResponses(ResponseIterator):
    def __init__(self, api: ForkedServerApi, stream_id: int, results: Iterator[Any]) -> None:
        self._api = api
        self._stream_id = stream_id
        self._responses: Iterator[InferenceResponse] = iter(results.__next__, None)

    def __next__(self) -> InferenceResponse:
        return next(self._responses)

    def cancel(self) -> None:
        self._api.invoke("cancel", self._stream_id)


def _send(peer: socket.socket, value: object) -> None:
    peer.sendall(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def _not_in_a_child() -> TritonModelException:
    return TritonModelException("A forked process can update a metric but not create one. Create it first.")
