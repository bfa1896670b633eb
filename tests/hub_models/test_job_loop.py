"""The thread that generation and transcription share, at moments that real clients cannot choose."""

import queue

import pytest

from kit.server import CHECKOUT


class Client:
    """A request and its sender."""

    def __init__(self):
        self.responses = queue.Queue()
        self.pauses = []
        self.faults = []

    def get_response_sender(self):
        return self

    def is_cancelled(self):
        return False

    def is_paused(self):
        return self.pauses.pop(0) if self.pauses else False

    def send(self, response, flags):
        if self.faults:
            raise self.faults.pop()
        self.responses.put(response)

    def answer(self):
        return self.responses.get(timeout=10)


@pytest.fixture
def start(monkeypatch):
    for folder in ("python", "pipeline/python"):
        monkeypatch.syspath_prepend(CHECKOUT / folder)
    from job_loop import JobLoop, Work

    def steps(_):
        yield Work()
        return "finished"

    loops = []

    def start_loop(step):
        loops.append(loop := JobLoop(step, 4))
        return lambda client: loop.submit(client, steps)

    yield start_loop
    for loop in loops:
        loop.close()


def test_finished_work_is_not_run_again_when_a_pause_ends(start):
    client, stepped = Client(), []

    def step(wanted):
        for work in wanted:
            stepped.append(work)
            # Paused when the loop next looks for jobs, and no longer when it collects their work.
            work.done, client.pauses = True, [True]

    start(step)(client)
    assert client.answer() == "finished"
    assert len(stepped) == 1


def test_a_fault_in_a_step_or_in_sending_fails_its_request_and_no_later_one(start):
    faults = [MemoryError("no room")]

    def step(wanted):
        for work in wanted:
            if faults:
                raise faults.pop()
            work.done = True

    submit = start(step)
    first, second, third = Client(), Client(), Client()
    second.faults = [OSError("cannot write")]
    for client, message in [(first, "no room"), (second, "cannot write")]:
        submit(client)
        assert message in client.answer().error().message()
    submit(third)
    assert third.answer() == "finished"
