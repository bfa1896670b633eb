"""
Lets a process that the model has forked reach the server, through the worker. Imported at the first fork.

All descendants inherit one socket, the door. For each question a child passes a new socket through it, so
threads and further forks share nothing, and a child that dies spoils no question but its own.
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
from triton_python_backend_utils._link import Link


class Relay:
    """The worker's end. It puts each question to `link`, on a thread of its own."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._inside, self._door = socket.socketpair()
        for end in (self._inside, self._door):
            end.setblocking(True)  # The model may have set a default timeout for sockets.
        self._streams: dict[int, ResponseIterator] = {}
        self._stream_ids = itertools.count(1)
        threading.Thread(target=self._accept, name="despina-relay", daemon=True).start()

    def link_for_child(self) -> Link:
        self._inside.close()
        return ChildLink(self._link.model_dir(), self._door)

    def _accept(self) -> None:
        while True:
            for descriptor in socket.recv_fds(self._inside, 1, 1)[1]:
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
            if isinstance(outcome, ResponseIterator):
                self._stream(outcome, child)
            else:
                _send(child, outcome)

    def _outcome(self, operation: str, arguments: Sequence[Any]) -> object:
        if operation != "cancel":
            return getattr(self._link, operation)(*arguments)
        if (responses := self._streams.get(arguments[0])) is not None:
            responses.cancel()
        return None

    def _stream(self, responses: ResponseIterator, child: socket.socket) -> None:
        """Its id, each response, then None."""
        stream_id = next(self._stream_ids)
        self._streams[stream_id] = responses
        try:
            for item in itertools.chain([stream_id], responses, [None]):
                _send(child, item)
        finally:
            del self._streams[stream_id]


class ChildLink(Link):
    def __init__(self, model_dir: str, door: socket.socket) -> None:
        super().__init__(model_dir)
        self._door = door

    def log(self, level: str, message: str) -> None:
        self.ask("log", level, message)

    def open_family(self, handle: int, name: str, description: str, kind: str) -> None:
        raise _not_in_a_child()

    def open_metric(
        self, handle: int, family: int, labels: Mapping[str, str], buckets: Sequence[float] | None
    ) -> None:
        raise _not_in_a_child()

    def update_metric(self, handle: int, operation: str, value: float) -> None:
        self.ask("update_metric", handle, operation, value)

    def metric_value(self, handle: int) -> float:
        return float(self.ask("metric_value", handle))

    def call(self, request: InferenceRequest, decoupled: bool) -> InferenceResponse | ResponseIterator:
        answers = self._answers("call", request, decoupled)
        first = next(answers)
        return _RelayedResponses(self, first, answers) if decoupled else first

    def call_async(
        self, request: InferenceRequest, decoupled: bool
    ) -> Awaitable[InferenceResponse | ResponseIterator]:
        import asyncio

        return asyncio.get_running_loop().run_in_executor(None, self.call, request, decoupled)

    def is_model_ready(self, name: str, version: int) -> bool:
        return bool(self.ask("is_model_ready", name, version))

    def load_model(self, name: str, config: str, files: Mapping[str, bytes]) -> None:
        self.ask("load_model", name, config, files)

    def unload_model(self, name: str, dependents: bool) -> None:
        self.ask("unload_model", name, dependents)

    def ask(self, operation: str, *arguments: object) -> Any:
        return next(self._answers(operation, *arguments))

    def _answers(self, operation: str, *arguments: object) -> Iterator[Any]:
        """The socket closes when the iterator is dropped."""
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        with ours, ours.makefile("rb") as reader:
            try:
                with theirs:
                    socket.send_fds(self._door, [b"?"], [theirs.fileno()])
                _send(ours, (operation, arguments))
                while not isinstance(answer := pickle.load(reader), TritonModelException):
                    yield answer
            except (EOFError, OSError, pickle.UnpicklingError) as error:
                raise TritonModelException(
                    "This forked process has lost the model's own, and with it the server."
                ) from error
        raise answer


class _RelayedResponses(ResponseIterator):
    def __init__(self, link: ChildLink, stream_id: int, answers: Iterator[Any]) -> None:
        self._link = link
        self._stream_id = stream_id
        self._responses: Iterator[InferenceResponse] = iter(answers.__next__, None)

    def __next__(self) -> InferenceResponse:
        return next(self._responses)

    def cancel(self) -> None:
        self._link.ask("cancel", self._stream_id)


def _send(peer: socket.socket, value: object) -> None:
    peer.sendall(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def _not_in_a_child() -> TritonModelException:
    return TritonModelException("A forked process can update a metric but not create one. Create it first.")
