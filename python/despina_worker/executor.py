"""Runs batches through the model's `execute`, and answers them."""

from __future__ import annotations

import os
import threading
from collections.abc import Awaitable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from triton_python_backend_utils import InferenceResponse, TritonError, TritonModelException

from . import wire
from .channel import notification
from .faults import ModelFault, describe
from .incoming import IncomingCalls, IncomingRequest, failure_frame

if TYPE_CHECKING:
    from .event_loop import EventLoop, Outcome


class Executor:
    def __init__(self, model: Any, instance_name: str, calls: IncomingCalls) -> None:
        self.model = model
        self.running = False
        self._instance_name = instance_name
        self._calls = calls
        self._channel = calls.channel
        self._loop: EventLoop | None = None
        self._making_loop = threading.Lock()

    def run(self, batch: list[IncomingRequest], began: float) -> None:
        """All that the batch has to say leaves in one write."""
        self._calls.first_running_id = batch[0].call_id
        self.running = True
        error = None
        threads = None
        if self._calls.decoupled:
            threads = threading.enumerate()
            for request in batch:
                request.get_response_sender()  # From now on, a paused send knows that it waits.
        started = perf_counter()
        try:
            returned = self.model.execute(batch.copy())
            if type(returned) is not list and isinstance(returned, Awaitable):
                returned = self._await(returned, batch)
            if returned is not None:
                self._check(batch, returned)
        except BaseException as raised:
            if self._channel.disowned:
                raise
            error = self._report(raised)
        ended = perf_counter()
        self.running = False
        if self._channel.disowned:
            os._exit(0)  # A forked child has returned from execute.

        if threads is not None:
            self._find_own_threads(batch, threads)

        before, after = b"", []
        if error is not None:
            after = self._fail(batch, error)
        else:
            for index, request in enumerate(batch):
                response = None if returned is None else returned[index]
                if response is not None:
                    after.append(self._answer(request, response))
                    continue
                sender = request.get_response_sender()
                if request._reschedule:
                    sender.rescheduled = True
                    self._calls.threads.waiting_since.pop(request.call_id, None)
                    self._calls.end_pause(request.call_id)
                    before += notification({"op": "reschedule", "id": request.call_id})
        executed = wire.executed_frame(0, started - began, ended - started, perf_counter() - ended)
        self._channel.write(b"".join([before, executed, *after]))

    def event_loop(self) -> EventLoop:
        with self._making_loop:
            if self._loop is None:
                from .event_loop import EventLoop

                self._loop = EventLoop()
            return self._loop

    def waits_for_this_thread(self) -> bool:
        """Whether the running execution is known not to end before the calling thread goes on."""
        thread = threading.current_thread()
        on_loop = self._loop is not None and thread is self._loop.thread and not self._calls.decoupled
        return self.running and (on_loop or thread is threading.main_thread())

    def describe_tasks(self) -> str:
        return "" if self._loop is None else self._loop.describe_tasks()

    def close(self) -> None:
        self.model = None
        if self._loop is not None:
            self._loop.close()

    def _find_own_threads(self, batch: list[IncomingRequest], before: list[threading.Thread]) -> None:
        """A request that was given a thread of its own needs no other, however slowly it responds."""
        waiting = self._calls.threads.waiting_since
        if waiting and len(set(threading.enumerate()).difference(before)) >= len(batch):
            for request in batch:
                waiting.pop(request.call_id, None)

    def _await(self, work: Awaitable[object], batch: list[IncomingRequest]) -> object:
        if not self._calls.decoupled:
            return self.event_loop().finish(work)

        def done(outcome: Outcome) -> None:
            returned, raised = outcome
            if raised is None and returned is not None:
                raised = self._must_return_none()
            if raised is not None:
                self._channel.write(b"".join(self._fail(batch, self._report(raised))))

        # The instance is free again at once, so that the requests of a decoupled model overlap.
        self.event_loop().start(work, done)
        return None

    def _check(self, batch: list[IncomingRequest], returned: object) -> None:
        if self._calls.decoupled:
            raise self._must_return_none()
        if not isinstance(returned, list):
            raise ModelFault(f"Expected a list in the execute return, found type '{type(returned)}'.")
        if len(returned) != len(batch):
            raise ModelFault(
                "Number of InferenceResponse objects do not match the number of InferenceRequest objects. "
                f"InferenceRequest(s) size is:{len(batch)}, and InferenceResponse(s) size is:{len(returned)}"
            )
        for request, response in zip(batch, returned):
            if response is None:
                continue
            if request._reschedule:
                raise ModelFault(
                    "Expected a None object in the execute function return list for reschduled request, "
                    f"found type '{type(response)}'."
                )
            if not isinstance(response, InferenceResponse):
                raise ModelFault(
                    "Expected an 'InferenceResponse' object in the execute function return list, "
                    f"found type '{type(response)}'."
                )
            if request._sender is not None:
                request._sender._check(response)

    def _must_return_none(self) -> ModelFault:
        return ModelFault(
            f"Python model '{self._instance_name}' is using the decoupled mode and the execute function must "
            "return None."
        )

    def _answer(self, request: IncomingRequest, response: InferenceResponse) -> bytes:
        request.answered = True
        if request._sender is not None:
            request._sender.close(responded=True)
        try:
            return self._calls.response_frame(request.call_id, wire.LAST, request._outputs, response)
        except (TritonModelException, MemoryError) as raised:
            return failure_frame(request.call_id, self._report(raised))

    def _fail(self, batch: list[IncomingRequest], error: TritonError) -> list[bytes]:
        return [
            failure_frame(request.call_id, error)
            for request in batch
            if request.get_response_sender().close()
        ]

    def _report(self, raised: BaseException) -> TritonError:
        self._calls.has_failed = True
        message = (
            f"Failed to process the request(s) for model '{self._instance_name}', message: {describe(raised)}"
        )
        self._channel.notify({"op": "log", "level": "error", "message": message})
        return TritonError(message)
