"""The responses of a call to another model, from their arrival until the model reads them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from triton_python_backend_utils import InferenceResponse, ResponseIterator

from .channel import Channel
from .flow_control import response_bytes

# Takes a response and whether it is the last, on the control thread.
Receiver = Callable[[InferenceResponse, bool], None]

# The other model is paused while this much is unread, and resumed when half of it has been read.
_PAUSE_AT_BYTES = 4 * 1024 * 1024


class Responses(ResponseIterator):
    """As in Triton, it keeps what it has yielded, and starts again if it is iterated after its end."""

    def __init__(self, channel: Channel, call_id: int) -> None:
        self.call_id = call_id
        self._channel = channel
        self._arrivals: SimpleQueue[tuple[InferenceResponse, bool, int]] = SimpleQueue()
        self._lock = threading.Lock()  # Keeps each pause and its resume in order.
        self._unread_bytes = 0
        self._paused = False
        self._yielded: list[InferenceResponse] = []
        self._position = 0
        self._complete = False

    def __iter__(self) -> Responses:
        if self._complete and self._position == len(self._yielded):
            self._position = 0
        return self

    def __next__(self) -> InferenceResponse:
        if self._position == len(self._yielded):
            if self._complete:
                raise StopIteration
            self._yielded.append(self._take())
        self._position += 1
        return self._yielded[self._position - 1]

    def unread(self) -> Iterator[InferenceResponse]:
        """For a reader that never starts again, so that nothing is kept."""
        while not self._complete:
            yield self._take()

    def cancel(self) -> None:
        self._channel.notify({"op": "cancel", "id": self.call_id})

    def receiver(self) -> Receiver:
        """The call runs on if the model drops the iterator, but nothing is kept for it."""
        iterator = weakref.ref(self)

        def receive(response: InferenceResponse, last: bool) -> None:
            if (alive := iterator()) is not None:
                size = 0 if last else response_bytes(response)
                alive._count(size)
                alive._arrivals.put((response, last, size))

        return receive

    def _take(self) -> InferenceResponse:
        response, self._complete, size = self._arrivals.get()
        self._count(-size)
        return response

    def _count(self, change: int) -> None:
        with self._lock:
            self._unread_bytes += change
            self._set_paused(
                self._unread_bytes >= (_PAUSE_AT_BYTES // 2 if self._paused else _PAUSE_AT_BYTES)
            )

    def _set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            self._channel.notify({"op": "pause", "id": self.call_id, "paused": paused})

    def __del__(self) -> None:
        self._set_paused(False)
