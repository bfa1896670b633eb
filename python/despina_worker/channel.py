"""The way to the server, which all threads share."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections import deque
from queue import SimpleQueue
from typing import Any

from triton_python_backend_utils import TritonError, TritonModelException

from . import wire
from .notes import error_note, error_of
from .shared_memory import SharedMemory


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
        self._question_ids = itertools.count(1)
        self._answers: dict[int, SimpleQueue[dict[str, Any]]] = {}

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

    def tell(self, op: str, **arguments: object) -> None:
        self.write(telling(op, **arguments))

    def ask(self, op: str, **arguments: object) -> Any:
        """Waits for the server's answer. Its refusal is raised as a TritonModelException."""
        self.check_may_wait()
        question_id = next(self._question_ids)
        answers = self._answers[question_id] = SimpleQueue()
        self.write(wire.plain_frame(wire.ASK, 0, question_id, {"op": op, **arguments}))
        note = answers.get()
        if "error" in note:
            raise TritonModelException(error_of(note).message())
        return note.get("value")

    def check_may_wait(self) -> None:
        if threading.get_ident() in (self.control_thread, self._writer) or sys.is_finalizing():
            raise TritonModelException(
                "This destructor runs at a moment when it cannot wait for the server. Move the call to finalize()."
            )

    def answered(self, question_id: int, note: dict[str, Any]) -> None:
        self._answers.pop(question_id).put(note)

    def answer(self, question_id: int, outcome: object) -> None:
        note = error_note(outcome) if isinstance(outcome, TritonError) else {"value": outcome}
        self.write(wire.plain_frame(wire.ANSWER, 0, question_id, note))

    def disown(self) -> None:
        """For a forked child: whatever it writes goes nowhere, and it holds no socket open."""
        self.disowned = True
        self._lock, self._writer = threading.RLock(), None
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (wire.WORK, wire.CONTROL, wire.REPLY):
            os.dup2(nowhere, descriptor, inheritable=False)
        os.close(nowhere)


def telling(op: str, **arguments: object) -> bytes:
    """The frame of a question that wants no answer."""
    return wire.plain_frame(wire.ASK, 0, 0, {"op": op, **arguments})


def _write_all(frames: bytes) -> None:
    done = os.write(wire.REPLY, frames)
    while done < len(frames):
        done += os.write(wire.REPLY, memoryview(frames)[done:])
