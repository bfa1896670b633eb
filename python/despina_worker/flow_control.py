"""
What `send` does while its request is paused. It waits where that harms no other request. Otherwise the
response goes out, and the server holds it, up to a bound.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from triton_python_backend_utils import InferenceResponse

MAX_UNREAD_MIB = 64
# A thread that serves several requests sends this much in a pause before it gives the reader its one grace.
SHARED_THREAD_SLACK_BYTES = 4 * 1024 * 1024
# How long a pause may hold up another request. A reader that is merely slower than the model catches up
# within this, and so loses nothing.
GRACE_SECS = 0.25
# Shared memory takes gigabytes at once, so a stream could run that far ahead of a busy server's pause.
PING_EVERY_BYTES = 4 * 1024 * 1024
# What a response costs to hold, beside its tensors.
_RESPONSE_OVERHEAD_BYTES = 512


def response_bytes(response: InferenceResponse) -> int:
    size = _RESPONSE_OVERHEAD_BYTES
    for tensor in response._tensors:
        size += tensor._array.nbytes if tensor._packed is None else len(tensor._packed)
    return size


def on_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio.events")
    return asyncio is not None and asyncio._get_running_loop() is not None


class Pause:
    """One pause of one call. It ends when the call is resumed, is cancelled or ends."""

    def __init__(self) -> None:
        self.since = monotonic()
        self.sent_bytes = 0
        self.had_grace = False
        self.ended = threading.Event()
        self.listeners: list[Callable[[], None]] = []

    def end(self) -> None:
        self.ended.set()
        for listener in self.listeners.copy():
            listener()

    def wait(self, others_wait_since: Callable[[], float | None]) -> None:
        """Returns at its end, or once it has held up another request for too long."""
        while True:
            since = others_wait_since()
            left = GRACE_SECS if since is None else max(since, self.since) + GRACE_SECS - monotonic()
            if left <= 0 or self.ended.wait(left):
                return

    async def wait_async(self) -> None:
        import asyncio

        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(ended.set)

        self.listeners.append(wake)
        try:
            if not self.ended.is_set():
                await ended.wait()
        finally:
            self.listeners.remove(wake)


class ThreadUse:
    """Tells, from who sends and when, whether other requests may need a thread that is about to wait."""

    def __init__(self, open_calls: set[int]) -> None:
        self._open_calls = open_calls
        self._local = threading.local()
        # The open calls that have no thread of their own, each with the time of its arrival or latest response.
        self.waiting_since: dict[int, float] = {}

    def sends_for(self, call_id: int) -> None:
        now = monotonic()
        if call_id in self.waiting_since:
            self.waiting_since[call_id] = now
        if call_id not in getattr(self._local, "calls", ()):
            self._local.calls = self._calls() | {call_id}

    def is_shared(self) -> bool:
        """Whether the calling thread has sent for several requests that are still open."""
        return len(self._calls()) > 1

    def _calls(self) -> set[int]:
        return self._open_calls.intersection(getattr(self._local, "calls", ()))
