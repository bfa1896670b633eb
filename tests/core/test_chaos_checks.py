"""The checks of `npm run chaos` reject what they must, and excuse no more than they should."""

import pytest
from bench.chaos.history import History
from bench.chaos.jobs import DROPPED, IN_STREAM, Error, Job
from bench.chaos.models import MODELS, weight
from bench.chaos.verdict import HUNG, KILLED, OVER_BUDGET, SHUTDOWN, Conduct, judge

KILL = Error("500", "the process of model 'onnx' was killed by SIGKILL")
STOPPING = Error("503", "Server is stopping and takes no new requests.")
GONE = Error(DROPPED, "the connection ended")


def sent(model, count=1):
    job = Job(MODELS[model], 8, count)
    job.send(0)
    return job


def answer(job, index=0, generation=0):
    return job.expected(index) + sum(weight(name, generation) for name in job.model.weighted())


def verdict(job, history=None, conduct=Conduct.GOOD, left=False):
    problem, excuse = judge(job, history or History(), conduct, left)
    return problem[0] if problem else excuse or "right"


@pytest.mark.parametrize("model", ["py_stream", "stream_to_cached", "ts_sequence"])
@pytest.mark.parametrize(
    "indexes, expected",
    [
        ([0, 1, 2, 3], "right"),
        ([0, 1, 1, 2, 3], "doubled"),
        ([0, 1, 2, 3, 3], "doubled"),
        ([0, 2, 1, 3], "misordered"),
        ([0, 1, 3], "lost"),
        ([0, 1, 2], "lost"),
        ([], "lost"),
        ([0, 1, 2, 3, 4], "wrong"),
    ],
)
def test_the_count_and_the_order_of_answers(model, indexes, expected):
    job = sent(model, 4)
    for index in indexes:
        job.answer(answer(job, index))
    assert verdict(job) == expected


@pytest.mark.parametrize("at", range(8))
def test_one_wrong_element_is_found(at):
    job = sent("chain")
    values = answer(job)
    values[at] += 1
    job.answer(values)
    assert verdict(job) == "wrong"


@pytest.mark.parametrize("spoil", [lambda job: answer(sent("py")), lambda job: answer(job)[:-1]])
def test_an_answer_to_another_request_or_a_short_one_is_wrong(spoil):
    job = sent("py")
    job.answer(spoil(job))
    assert verdict(job) == "wrong"


@pytest.mark.parametrize("indexes, expected", [([0, 1], "right"), ([0, 2], "lost")])
def test_a_client_that_leaves_may_lack_only_its_last_answers(indexes, expected):
    job = sent("py_stream", 4)
    for index in indexes:
        job.answer(answer(job, index))
    assert verdict(job, left=True) == expected


def test_a_generation_answers_only_while_it_is_in_service():
    def verdicts():
        found = []
        for generation in (0, 1):
            job = sent("onnx")
            job.answer(answer(job, generation=generation))
            job.end_request()
            found.append(verdict(job, history))
        return found

    history = History()
    assert verdicts() == ["right", "wrong"]
    with history.loading("onnx"):
        assert verdicts() == ["right", "right"]
    assert verdicts() == ["wrong", "right"]


def test_a_stream_is_wholly_of_one_generation():
    job, history = sent("py_stream", 2), History()
    with history.loading("py_stream"):
        job.answer(answer(job, 0, generation=0))
        job.answer(answer(job, 1, generation=1))
    assert verdict(job, history) == "wrong"


@pytest.mark.parametrize(
    "model, error, period, conduct, expected",
    [
        ("onnx", KILL, (KILLED, "onnx"), Conduct.GOOD, KILLED),
        ("chain", KILL, (KILLED, "onnx"), Conduct.GOOD, KILLED),
        ("ts", KILL, (KILLED, "onnx"), Conduct.GOOD, "lost"),
        ("onnx", KILL, (HUNG, "onnx"), Conduct.GOOD, "lost"),
        ("onnx", KILL, ("[reload]", "onnx"), Conduct.GOOD, "lost"),
        ("onnx", Error("503", KILL.message), (KILLED, "onnx"), Conduct.GOOD, "lost"),
        ("onnx", GONE, (KILLED, "onnx"), Conduct.GOOD, "lost"),
        ("onnx", STOPPING, (SHUTDOWN,), Conduct.GOOD, SHUTDOWN),
        ("onnx", GONE, (SHUTDOWN,), Conduct.GOOD, "lost"),
        ("onnx", GONE, (OVER_BUDGET,), Conduct.GOOD, "lost"),
        ("onnx", GONE, (OVER_BUDGET,), Conduct.SLOW, "cut off"),
        ("onnx", GONE, ("[reload]", "onnx"), Conduct.SLOW, "lost"),
    ],
)
def test_an_error_is_excused_only_by_its_own_fault(model, error, period, conduct, expected):
    job, history = sent(model), History()
    with history.during(*period):
        job.break_off(error)
    assert verdict(job, history, conduct) == expected


def test_a_fault_that_was_over_before_the_request_excuses_nothing():
    history = History()
    with history.during(KILLED, "onnx"):
        pass
    job = sent("onnx")
    job.break_off(KILL)
    assert verdict(job, history) == "lost"


def test_a_shutdown_does_not_excuse_a_stream_that_has_begun():
    job, history = sent("py_stream", 2), History()
    job.answer(answer(job))
    with history.during(SHUTDOWN):
        job.break_off(Error(IN_STREAM, STOPPING.message))
    assert verdict(job, history) == "lost"
