"""The calls that the server hands to the model, and their way back."""

from __future__ import annotations

import threading
from contextlib import suppress
from time import monotonic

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
from .flow_control import (
    MAX_UNREAD_MIB,
    PING_EVERY_BYTES,
    SHARED_THREAD_SLACK_BYTES,
    Pause,
    ThreadUse,
    on_event_loop,
    response_bytes,
)
from .metadata import error_metadata, parameters_metadata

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
        self.paused: dict[int, Pause] = {}
        self.threads = ThreadUse(self.with_sender)
        # Since when requests in the server's queue have waited for the running execution.
        self.contended_since: float | None = None
        # Since the worker last looked at its CUDA contexts.
        self.has_failed = False
        self._sweep_at = _MARKS_BEFORE_SWEEP
        self._has_warned = False
        self._bytes_since_ping = 0

    def cancel(self, call_id: int) -> None:
        self.cancelled.add(call_id)
        self.set_paused(call_id, False)

    def set_paused(self, call_id: int, paused: bool) -> None:
        if paused and call_id not in self.cancelled:
            self.paused.setdefault(call_id, Pause())
        else:
            self.end_pause(call_id)
        if len(self.cancelled) + len(self.paused) > self._sweep_at:
            self._sweep()

    def end_pause(self, call_id: int) -> None:
        if (pause := self.paused.pop(call_id, None)) is not None:
            pause.end()

    def keep_pace(self, size: int) -> None:
        """Now and then, waits until the server has seen what was sent and has said what to pause."""
        if self._bytes_since_ping >= PING_EVERY_BYTES and not self.channel.disowned:
            self._bytes_since_ping = 0
            with suppress(TritonModelException):  # A destructor may be unable to wait.
                self.channel.invoke({"op": "ping"})
        self._bytes_since_ping += size

    def wait_for_reader(self, call_id: int, pause: Pause) -> None:
        """Waits for the end of the pause, but not for long once another request needs the calling thread."""
        on_main = threading.current_thread() is threading.main_thread()
        if on_event_loop() or self.threads.is_shared() or (on_main and call_id < self.first_running_id):
            if pause.had_grace or pause.sent_bytes < SHARED_THREAD_SLACK_BYTES:
                return
            pause.had_grace = True

        def others_wait_since() -> float | None:
            # `execute` may wait for any thread that works for its batch.
            queued = self.contended_since if call_id >= self.first_running_id else None
            waiting = self.threads.waiting_since.copy().items()
            times = [since for other, since in waiting if other not in self.paused]
            return min(times if queued is None else [queued, *times], default=None)

        self.channel.check_may_wait()
        pause.wait(others_wait_since)

    def response_frame(
        self, call_id: int, flags: int, wanted: frozenset[str], response: InferenceResponse
    ) -> bytes:
        if response._error is not None:
            self.has_failed = True
            return wire.plain_frame(wire.RESPONSE, flags, call_id, error_metadata(response._error))
        tensors = response._tensors
        for tensor in tensors:
            if tensor._name not in wanted:
                tensors = [tensor for tensor in tensors if tensor._name in wanted]
                break
        metadata = parameters_metadata(response._parameters) if response._parameters else None
        return self.channel.encode(wire.RESPONSE, flags, call_id, metadata, tensors)

    def warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self.channel.notify({"op": "log", "level": "warn", "message": message})

    def _sweep(self) -> None:
        """Forgets the marks of calls that have ended."""
        for call_id in [*self.cancelled, *self.paused]:
            if call_id < self.first_running_id and call_id not in self.with_sender:
                self.cancelled.discard(call_id)
                self.end_pause(call_id)
        self._sweep_at = _MARKS_BEFORE_SWEEP + 2 * (len(self.cancelled) + len(self.paused))


def failure_frame(call_id: int, error: TritonError) -> bytes:
    return wire.plain_frame(wire.RESPONSE, wire.LAST, call_id, error_metadata(error))


class Sender(InferenceResponseSender):
    """Whoever holds it can still answer the call. Once nobody does, the call ends."""

    def __init__(self, calls: IncomingCalls, call_id: int, wanted: frozenset[str], answered: bool) -> None:
        self._calls = calls
        self._call_id = call_id
        self._wanted = wanted
        self._has_responded = self.closed = self._ended = answered
        self.rescheduled = False
        self._overflowed = False
        if not answered:
            calls.with_sender.add(call_id)
            calls.threads.waiting_since[call_id] = monotonic()

    def is_cancelled(self) -> bool:
        return self._overflowed or self._call_id in self._calls.cancelled

    def is_paused(self) -> bool:
        return self._pause() is not None

    async def wait_until_resumed(self) -> None:
        if (pause := self._pause()) is not None:
            await pause.wait_async()

    def _pause(self) -> Pause | None:
        """A rescheduled call goes on under another id, so this one would hear of no resume."""
        pause = self._calls.paused.get(self._call_id)
        return (
            None
            if pause is None or self._ended or self.rescheduled or self._calls.channel.disowned
            else pause
        )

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
            if not last and not self._make_room(response):
                return
            frame = calls.response_frame(call_id, wire.LAST if last else 0, self._wanted, response)
            self._has_responded = True
        if last:
            self._end()
        calls.channel.write(frame)

    def _make_room(self, response: InferenceResponse) -> bool:
        """False if the call has ended instead."""
        calls, call_id = self._calls, self._call_id
        size = response_bytes(response)
        calls.threads.sends_for(call_id)
        calls.keep_pace(size)
        pause = self._pause() if calls.paused else None
        if pause is None:
            return True
        calls.wait_for_reader(call_id, pause)
        if pause.sent_bytes < MAX_UNREAD_MIB * 1024 * 1024:
            pause.sent_bytes += size
        elif not pause.ended.is_set():
            self._overflowed = True
            self._end()
            message = (
                f"the reader of this stream fell more than {MAX_UNREAD_MIB} MiB behind, and model "
                f"'{calls.model_name}' could not wait for it without holding up other requests. Read "
                "responses as they come, or have the model skip a request while its sender is_paused()."
            )
            calls.channel.write(failure_frame(call_id, TritonError(message, TritonError.UNAVAILABLE)))
        return not self._ended

    def _end(self) -> None:
        calls, call_id = self._calls, self._call_id
        self._ended = True
        calls.with_sender.discard(call_id)
        calls.threads.waiting_since.pop(call_id, None)
        calls.end_pause(call_id)

    def __del__(self) -> None:
        if self._ended:
            return
        calls, call_id = self._calls, self._call_id
        fault = (
            f"model '{calls.model_name}' let go of a request without ending it. Return its response, or send "
            "one with flags=TRITONSERVER_RESPONSE_COMPLETE_FINAL."
        )
        if self.rescheduled:
            calls.channel.notify({"op": "forget", "id": call_id})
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
        return self._sender.is_cancelled() if self._sender else self.call_id in self._calls.cancelled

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
