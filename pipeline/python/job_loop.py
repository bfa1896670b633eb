"""Works on many long requests at once, a short step at a time, on one thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import torch

import triton_python_backend_utils as pb_utils
from checkpoint import Checkpoint
from rows import Cancelled, failure

# A sender has no event for the end of a pause that a thread could wait on.
PAUSE_POLL_SECS = 0.05


class Work:
    """What a request needs from the network before it can go on."""

    done = False
    error: Exception | None = None

    @property
    def is_open(self) -> bool:
        return not self.done and self.error is None


# Yields work and goes on once that is done, or yields None to let the others have a turn.
# It returns the request's last response.
Steps = Generator[Work | None, None, pb_utils.InferenceResponse]


@dataclass(eq=False)
class Job:
    sender: pb_utils.InferenceResponseSender
    steps: Steps
    work: Work | None = None


class JobLoop:
    """`step` gets all the work that is wanted now, oldest first, and lets go of any other that it holds."""

    def __init__(self, step: Callable[[list[Any]], None], max_jobs: int) -> None:
        self._step = step
        self._max_jobs = max_jobs
        self._jobs: list[Job] = []
        self._changed = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="jobs")
        self._thread.start()

    def submit(
        self, request: pb_utils.InferenceRequest, prepare: Callable[[pb_utils.InferenceRequest], Steps]
    ) -> None:
        """Waits for room, so that further requests stay in the server's queue, under its limits."""
        sender = request.get_response_sender()
        with self._changed:
            while len(self._unpaused()) >= self._max_jobs and not sender.is_cancelled():
                self._changed.wait(PAUSE_POLL_SECS)
        try:
            job = Job(sender, prepare(request))
        except Exception as error:
            _finish(sender, failure(error))
            return
        with self._changed:
            self._jobs.append(job)
            self._changed.notify_all()

    def close(self) -> None:
        """Returns once every job has ended."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()

    def _unpaused(self) -> list[Job]:
        return [job for job in self._jobs if not job.sender.is_paused()]

    def _run(self) -> None:
        with torch.inference_mode():
            while self._wait_for_jobs():
                with self._changed:
                    jobs = self._unpaused()
                for job in jobs:
                    self._advance(job)
                self._work()
                if not jobs:
                    time.sleep(PAUSE_POLL_SECS)

    def _work(self) -> None:
        with self._changed:
            # A job whose pause has just ended may hold work that was finished before it.
            wanted = [job.work for job in self._unpaused() if job.work is not None and job.work.is_open]
        try:
            self._step(wanted)
        except Exception as error:  # If this thread ended, every later request would wait for ever.
            for work in wanted:
                work.error = error

    def _wait_for_jobs(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closing)
            return bool(self._jobs)

    def _advance(self, job: Job) -> None:
        if job.sender.is_cancelled():
            self._end(job, failure(Cancelled("the request was cancelled")))
        elif job.work is not None and job.work.error is not None:
            self._end(job, failure(job.work.error))
        elif job.work is None or job.work.done:
            try:
                job.work = next(job.steps)
            except StopIteration as end:
                self._end(job, end.value)
            except Exception as error:
                self._end(job, failure(error))
            else:
                with self._changed:
                    self._jobs.remove(job)
                    self._jobs.append(job)

    def _end(self, job: Job, response: pb_utils.InferenceResponse) -> None:
        try:
            job.steps.close()
            _finish(job.sender, response)
        except Exception as error:
            _finish(job.sender, failure(error))
        with self._changed:
            self._jobs.remove(job)
            self._changed.notify_all()


def limit_in(checkpoint: Checkpoint, name: str) -> int:
    text = checkpoint.parameters.get(name, "")
    if not text.strip().isdecimal() or int(text) < 1:
        raise pb_utils.TritonModelException(
            f"parameter '{name}' is '{text}', but must be a whole number above 0. Set it in config.pbtxt."
        )
    return int(text)


def _finish(sender: pb_utils.InferenceResponseSender, response: pb_utils.InferenceResponse) -> None:
    sender.send(response, pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
