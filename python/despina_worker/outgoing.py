"""The model's calls to other models (BLS)."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from triton_python_backend_utils import (
    InferenceRequest,
    InferenceResponse,
    ResponseIterator,
    TritonModelException,
)

from . import wire
from .bls_stream import Receiver, Responses
from .channel import Channel
from .executor import Executor
from .metadata import request_metadata, response_of

if TYPE_CHECKING:
    from .wire import Frame


class OutgoingCalls:
    def __init__(self, channel: Channel, work: wire.FrameReader) -> None:
        self.executor: Executor | None = None  # Set while calls are allowed.
        self.set_aside: deque[Frame] = deque()  # Work that came while `execute` waited for a response.
        self._channel = channel
        self._work = work
        self._reading_work = False
        self._call_ids = itertools.count(1)
        self._last_metadata: tuple[object, bytes] = None, b""  # Most calls say the same as the one before.
        self._receivers: dict[int, Receiver] = {}

    def call(self, request: InferenceRequest, decoupled: bool) -> InferenceResponse | ResponseIterator:
        flags = self._flags(decoupled)
        on_main = threading.current_thread() is threading.main_thread()
        if flags == wire.BLOCKING and on_main and not self._reading_work:
            return self._call_inline(request)
        responses = Responses(self._channel, next(self._call_ids))
        self._submit(request, flags, responses.call_id, responses.receiver())
        return responses if decoupled else next(responses)

    def call_async(self, request: InferenceRequest, decoupled: bool) -> Awaitable[Any]:
        """An iterator is the result once its first response has come."""
        import asyncio

        loop = asyncio.get_running_loop()
        future: asyncio.Future[object] = loop.create_future()
        responses = Responses(self._channel, next(self._call_ids))
        waiting = [(future, responses)]  # Emptied at the first response: then only the model holds them.
        keep = responses.receiver()

        def settle(future: asyncio.Future[object], responses: Responses) -> None:
            if not future.done():
                future.set_result(responses if decoupled else next(responses))

        def receive(response: InferenceResponse, last: bool) -> None:
            keep(response, last)
            if waiting:
                try:
                    loop.call_soon_threadsafe(settle, *waiting.pop())
                except RuntimeError:
                    return  # The loop has closed, so nobody waits.

        def cancel_if_cancelled(done: asyncio.Future[object]) -> None:
            if done.cancelled():
                self._channel.notify({"op": "cancel", "id": call_id})

        call_id = responses.call_id
        self._submit(request, self._flags(decoupled), call_id, receive)
        future.add_done_callback(cancel_if_cancelled)
        return future

    def responded(self, frame: Frame) -> None:
        _, flags, call_id, metadata, tensors, _ = frame
        last = bool(flags & wire.LAST)
        receive = self._receivers.pop(call_id) if last else self._receivers[call_id]
        receive(response_of(metadata, tensors), last)

    def _flags(self, decoupled: bool) -> int:
        executor = self.executor
        if executor is None:
            raise TritonModelException("BLS is only supported during the 'execute' function.")
        self._channel.check_may_wait()
        return (wire.STREAM if decoupled else 0) | (wire.BLOCKING if executor.waits_for_this_thread() else 0)

    def _frame(self, request: InferenceRequest, flags: int, call_id: int) -> bytes:
        metadata, last = request_metadata(request), self._last_metadata
        if metadata != last[0]:
            last = self._last_metadata = metadata, wire.padded_json(metadata)
        return self._channel.encode(wire.REQUEST, flags, call_id, last[1], request._inputs, request._outputs)

    def _submit(self, request: InferenceRequest, flags: int, call_id: int, receive: Receiver) -> None:
        frame = self._frame(request, flags, call_id)
        self._receivers[call_id] = receive
        self._channel.write(frame)

    def _call_inline(self, request: InferenceRequest) -> InferenceResponse:
        """Reads the response itself, which spares a switch of threads."""
        call_id = next(self._call_ids)
        self._reading_work = True
        try:
            self._channel.write(self._frame(request, wire.BLOCKING | wire.INLINE, call_id))
            while True:
                frame = self._work.read()
                if frame[0] != wire.RESPONSE:
                    self.set_aside.append(frame)
                elif frame[2] == call_id:
                    return response_of(frame[3], frame[4])
        finally:
            self._reading_work = False
