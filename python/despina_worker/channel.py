"""The way to the server, which all threads share."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections import deque
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from triton_python_backend_utils import TritonError, TritonModelException

from . import wire
from .metadata import error_metadata, error_of
from .shared_memory import SharedMemory

if TYPE_CHECKING:
    from .messages import WorkerMessage


class Channel:
    """
    A destructor can run between any two steps of any thread, and may use the channel itself. So a write
    that interrupts another only joins its queue, and a wait that could never end is refused.
    """

    def __init__(self, memory: SharedMemory) -> None:
        self.encode = wire.FrameEncoder(memory).encode
        self.disowned = False
        self.control_thread: int | None = None
        self._lock = threading.RLock()
        self._writer: int | None = None
        self._unsent: deque[bytes] = deque()
        self._message_ids = itertools.count(1)
        self._results: dict[int, SimpleQueue[dict[str, Any]]] = {}

    def write(self, frames: bytes) -> None:
        lock = self._lock
        # When the interpreter ends, it freezes daemon threads where they are, lock in hand.
        if not lock.acquire(False) and (sys.is_finalizing() or not lock.acquire()):
            return
        try:
            unsent = self._unsent
            unsent.append(frames)
            while unsent and self._writer is None:
                try:
                    self._writer = threading.get_ident()
                    if unsent:
                        _write_all(unsent.popleft())
                finally:
                    self._writer = None
        finally:
            lock.release()

    def notify(self, message: WorkerMessage) -> None:
        self.write(notification(message))

    def invoke(self, message: WorkerMessage) -> Any:
        """Waits for the server's result. Its refusal is raised as a TritonModelException."""
        self.check_may_wait()
        message_id = next(self._message_ids)
        results = self._results[message_id] = SimpleQueue()
        self.write(wire.plain_frame(wire.MESSAGE, 0, message_id, message))
        metadata = results.get()
        if "error" in metadata:
            raise TritonModelException(error_of(metadata).message())
        return metadata.get("value")

    def check_may_wait(self) -> None:
        if threading.get_ident() in (self.control_thread, self._writer) or sys.is_finalizing():
            raise TritonModelException(
                "This destructor runs at a moment when it cannot wait for the server. Move the call to finalize()."
            )

    def settle(self, message_id: int, metadata: dict[str, Any]) -> None:
        self._results.pop(message_id).put(metadata)

    def send_result(self, message_id: int, outcome: object) -> None:
        metadata = error_metadata(outcome) if isinstance(outcome, TritonError) else {"value": outcome}
        self.write(wire.plain_frame(wire.RESULT, 0, message_id, metadata))

    def disown(self) -> None:
        """For a forked child: whatever it writes goes nowhere, and it holds no socket open."""
        self.disowned = True
        self._lock, self._writer = threading.RLock(), None
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (wire.WORK, wire.CONTROL, wire.REPLY):
            os.dup2(nowhere, descriptor, inheritable=False)
        os.close(nowhere)


def notification(message: WorkerMessage) -> bytes:
    """The frame of a message that wants no result."""
    return wire.plain_frame(wire.MESSAGE, 0, 0, message)


def _write_all(frames: bytes) -> None:
    done = os.write(wire.REPLY, frames)
    while done < len(frames):
        done += os.write(wire.REPLY, memoryview(frames)[done:])
