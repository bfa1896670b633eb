"""The calls that the server hands to the model, and their way back."""

from __future__ import annotations

import threading

from triton_python_backend_utils import (
    InferenceRequest,
    InferenceResponse,
    InferenceResponseSender,
    InferenceTrace,
    Tensor,
    TritonError,
    TritonModelException,
)

from . import wire
from .channel import Channel
from .notes import error_note, parameters_note

_MARKS_BEFORE_SWEEP = 256


class IncomingCalls:
    """
    What the calls of one instance share. A call has an entry here only once it has a sender or a mark,
    so that a plain one costs nothing. Marks come on the control thread, even before their call does.
    """

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.model_name = ""
        self.decoupled = False
        self.first_running_id = 0
        self.with_sender: set[int] = set()
        self.cancelled: set[int] = set()
        self.paused: dict[int, threading.Event] = {}
        self._sweep_at = _MARKS_BEFORE_SWEEP
        self._has_warned = False

    def cancel(self, call_id: int) -> None:
        self.cancelled.add(call_id)
        self.set_paused(call_id, False)

    def set_paused(self, call_id: int, paused: bool) -> None:
        if paused and call_id not in self.cancelled:
            self.paused.setdefault(call_id, threading.Event())
        elif call_id in self.paused:
            self.paused.pop(call_id).set()
        if len(self.cancelled) + len(self.paused) > self._sweep_at:
            self._sweep()

    def response_frame(
        self, call_id: int, flags: int, wanted: frozenset[str], response: InferenceResponse
    ) -> bytes:
        if response._error is not None:
            return wire.plain_frame(wire.RESPONSE, flags, call_id, error_note(response._error))
        tensors = response._tensors
        for tensor in tensors:
            if tensor._name not in wanted:
                tensors = [tensor for tensor in tensors if tensor._name in wanted]
                break
        note = parameters_note(response._parameters) if response._parameters else None
        return self.channel.encode(wire.RESPONSE, flags, call_id, note, tensors)

    def warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self.channel.tell("log", level="warn", message=message)

    def _sweep(self) -> None:
        """Forgets the marks of calls that have ended."""
        for call_id in [*self.cancelled, *self.paused]:
            if call_id < self.first_running_id and call_id not in self.with_sender:
                self.cancelled.discard(call_id)
                if call_id in self.paused:
                    self.paused.pop(call_id).set()
        self._sweep_at = _MARKS_BEFORE_SWEEP + 2 * (len(self.cancelled) + len(self.paused))


def failure_frame(call_id: int, error: TritonError) -> bytes:
    return wire.plain_frame(wire.RESPONSE, wire.LAST, call_id, error_note(error))


class Sender(InferenceResponseSender):
    """Whoever holds it can still answer the call. Once nobody does, the call ends."""

    def __init__(self, calls: IncomingCalls, call_id: int, wanted: frozenset[str], answered: bool) -> None:
        self._calls = calls
        self._call_id = call_id
        self._wanted = wanted
        self._has_responded = self.closed = self._ended = answered
        self.rescheduled = False
        if not answered:
            calls.with_sender.add(call_id)

    def is_cancelled(self) -> bool:
        return self._call_id in self._calls.cancelled

    def close(self, responded: bool = False) -> bool:
        """For the executor, which then writes the last frame itself. False if the call has had that."""
        was_open = not self._ended
        self.closed = True
        self._has_responded |= responded
        self._end()
        return was_open

    def _check(self, response: InferenceResponse | None) -> None:
        if not self._calls.decoupled and (response is not None) == self._has_responded:
            fault = (
                "complete final before sending a response" if response is None else "more than one response"
            )
            raise TritonModelException(f"Unable to send response. Non-decoupled model cannot send {fault}.")
        super()._check(response)

    def _deliver(self, response: InferenceResponse | None, final: bool) -> None:
        calls, call_id = self._calls, self._call_id
        if self._ended:
            return
        # The one response of a model that is not decoupled ends the call, whatever its flags.
        last = final or not calls.decoupled
        if response is None:
            frame = wire.plain_frame(wire.RESPONSE, wire.LAST | wire.EMPTY, call_id, None)
        else:
            resumed = None if last else calls.paused.get(call_id)
            if resumed is not None and not calls.channel.disowned:
                calls.channel.check_may_wait()
                resumed.wait()
            frame = calls.response_frame(call_id, wire.LAST if last else 0, self._wanted, response)
            self._has_responded = True
        if last:
            self._end()
        calls.channel.write(frame)

    def _end(self) -> None:
        self._ended = True
        self._calls.with_sender.discard(self._call_id)

    def __del__(self) -> None:
        if self._ended:
            return
        calls, call_id = self._calls, self._call_id
        fault = (
            f"model '{calls.model_name}' let go of a request without ending it. Return its response, or send "
            "one with flags=TRITONSERVER_RESPONSE_COMPLETE_FINAL."
        )
        if self.rescheduled:
            calls.channel.tell("forget", id=call_id)
        elif self.is_cancelled():
            calls.channel.write(
                failure_frame(call_id, TritonError("the request was cancelled", TritonError.CANCELLED))
            )
        elif self._has_responded:
            calls.warn_once(fault)
            self._deliver(None, True)
        else:
            calls.channel.write(failure_frame(call_id, TritonError(fault)))
        self._end()


class IncomingRequest(InferenceRequest):
    _outputs: frozenset[str]
    _sender: Sender | None = None
    answered = False

    def __init__(
        self, calls: IncomingCalls, call_id: int, inputs: list[Tensor], wanted: frozenset[str]
    ) -> None:
        self._calls = calls
        self.call_id = call_id
        self._inputs = inputs
        self._outputs = wanted

    def is_cancelled(self) -> bool:
        return self.call_id in self._calls.cancelled

    def trace(self) -> InferenceTrace:
        return InferenceTrace(self.call_id, self._trace_context)

    def get_response_sender(self) -> Sender:
        if self._sender is None:
            with _making_sender:
                if self._sender is None:
                    self._sender = Sender(self._calls, self.call_id, self._outputs, self.answered)
        return self._sender


# A model's thread and the executor may both ask at once, and a second sender would end the call as it went.
_making_sender = threading.RLock()
