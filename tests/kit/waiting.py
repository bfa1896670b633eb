"""Waiting for things that happen in another process."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future

PATIENCE = 30  # Seconds for something that must happen. Only a hung server takes this long.
SOON = 6  # Seconds for something that should be immediate.
GLANCE = 0.4  # Seconds to watch for something that must not happen.


def until(condition, timeout: float = PATIENCE, what: str = "", interval: float = 0.01):
    """Returns the first true value of condition(), or fails."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s for {what or condition}"
        time.sleep(interval)
    return value


def eventually(read, expected) -> None:
    """Asserts that read() comes to equal `expected`: counters may trail the response a little."""
    deadline = time.monotonic() + 10
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert found == expected, f"{found!r} never became {expected!r}"


def later(function, *args, **kwargs) -> Future:
    """Calls the function on a thread that can never hold up the end of the run."""
    future: Future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
