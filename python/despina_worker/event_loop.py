"""The event loop of a model with `async def execute`. Imported on first use, because asyncio is slow to load."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Optional

Outcome = tuple[object, Optional[BaseException]]

_CLOSE_SECS = 1
_MOST_STACK_LINES = 60


class EventLoop:
    """Has a thread of its own, so that the model's tasks run between requests too."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()  # The loop alone would not keep them alive.
        self._closing = False
        self.thread = threading.Thread(target=self._run, name="despina-loop", daemon=True)
        self.thread.start()

    def start(self, work: Awaitable[object], done: Callable[[Outcome], None]) -> None:
        self._loop.call_soon_threadsafe(self._begin, work, done)

    def finish(self, work: Awaitable[object]) -> object:
        """Waits for the result, or raises what the work raised."""
        outcomes: SimpleQueue[Outcome] = SimpleQueue()
        self.start(work, outcomes.put)
        result, error = outcomes.get()
        if error is not None:
            raise error
        return result

    def describe_tasks(self) -> str:
        """Where each running `execute` awaits, which no thread's stack shows."""
        lines = []
        for task in self._tasks.copy():
            lines.append("\nTask (most recent call last):\n")
            step: object = task.get_coro()
            while (frame := getattr(step, "cr_frame", None)) is not None:
                code = frame.f_code
                lines.append(f'  File "{code.co_filename}", line {frame.f_lineno} in {code.co_name}\n')
                step = getattr(step, "cr_await", None)
        return "".join(lines[:_MOST_STACK_LINES])

    def close(self) -> None:
        """Cancels the tasks that are left, and waits a moment for them."""
        self._closing = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        self.thread.join(_CLOSE_SECS)

    def _begin(self, work: Awaitable[object], done: Callable[[Outcome], None]) -> None:
        task = self._loop.create_task(self._report(work, done))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _report(self, work: Awaitable[object], done: Callable[[Outcome], None]) -> None:
        try:
            result = await work
        except BaseException as error:
            if not self._closing:
                done((None, error))
        else:
            done((result, None))

    def _run(self) -> None:
        loop = self._loop
        asyncio.set_event_loop(loop)
        while not self._closing:  # A task can stop the loop, as with sys.exit().
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                continue
        loop.call_soon(loop.stop)
        loop.run_forever()  # Uses up the request to stop, if that is still to come.
        tasks = asyncio.all_tasks(loop)
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
