"""Calls to other models that are malformed, or that come from a process which the model has forked."""

import textwrap

import pytest

from kit.repository import DECOUPLED, config, port
from kit.rig import Rig
from kit.rig_models import COUNTER, SCRIPTED
from kit.waiting import eventually, until

# A pool's jobs must be functions of the module. This one runs whatever it is given.
JOB = """
def job(source, n=0):
    scope = dict(globals())
    exec(source, scope)
    return scope["work"](n)
"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("bls_edges")) as rig:
        rig.add("scripted", config(), JOB + SCRIPTED)
        rig.add("double", config(times=2))
        rig.add("pair", config(port("input", "W")))
        rig.add("counter", config(DECOUPLED), COUNTER)
        yield rig.start()


def in_children(rig, body, count=1, before=""):
    """The body's result for each n below `count`, from as many forked processes."""
    source = f"def work(n):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    return rig.evaluate(f"""
        import multiprocessing
        {before}
        with multiprocessing.get_context("fork").Pool({count}) as pool:
            return pool.starmap(job, [({source!r}, n) for n in range({count})], chunksize=1)
    """)


def test_a_missing_input_is_reported_before_a_wrong_datatype(rig):
    message = rig.evaluate("return call('pair', np.zeros((1, 1))).exec().error().message()")
    assert (
        "expected 2 inputs but got 1 inputs for model 'pair'. "
        "Got input(s) ['X'], but missing required input(s) ['W']. Please provide all required input(s)."
    ) in message


def test_children_call_a_model_side_by_side_and_own_the_results(rig):
    body = """
        y = call("double", np.full((1, 100_000), n, np.int32)).exec().output_tensors()[0].as_numpy()
        y += 1
        return np.unique(y).tolist()
    """
    assert in_children(rig, body, 4) == [[1], [3], [5], [7]]


def test_a_child_awaits_calls_and_reads_streams(rig):
    body = """
        async def both():
            one, many = call("double", 4).async_exec(), call("counter", 3).async_exec(decoupled=True)
            return result(await one), [result(r) for r in await many if r.output_tensors()]
        return asyncio.run(both())
    """
    assert in_children(rig, body) == [[8, [0, 1, 2]]]


def test_a_child_cancels_a_stream(rig):
    body = """
        responses = call("counter", 3).exec(decoupled=True)
        first = result(next(responses))
        responses.cancel()
        return [first, *(result(r) for r in responses if r.output_tensors())]
    """
    with rig.gate("counter", 1):
        assert in_children(rig, body) == [[0]]
        eventually(lambda: rig.journal("counter"), ["cancelled"])


def test_a_child_gets_errors_as_its_parent_does(rig):
    body = """
        failed = call("double", -1).exec().error()
        return failed.code().name, pb.is_model_ready("double"), raised(lambda: pb.load_model("absent"))
    """
    assert in_children(rig, body) == [["INVALID_ARG", True, "TritonModelException"]]


def test_a_grandchild_calls_a_model(rig):
    body = """
        if (pid := os.fork()) == 0:
            os._exit(result(call("double", 21).exec()))
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    """
    assert in_children(rig, body) == [42]


def test_children_log_and_update_metrics_but_create_none(rig):
    before = "pb.jobs = pb.MetricFamily('jobs', 'Jobs', pb.MetricFamily.COUNTER); pb.done = pb.jobs.Metric()"
    body = """
        pb.done.increment(5)
        pb.Logger.log_info(f"child {n} is done")
        return raised(lambda: pb.jobs.Metric({"new": "label"}))
    """
    assert in_children(rig, body, 2, before) == ["TritonModelException"] * 2
    eventually(lambda: rig.metric("jobs"), 10)
    until(lambda: "child 1 is done" in rig.server.log())


def test_a_child_that_dies_during_a_call_harms_no_other(rig):
    with rig.gate("double", 7):
        rig.evaluate("""
            if (pid := os.fork()) == 0:
                call("double", 7).exec()
                os._exit(0)
            wait_for(lambda: os.path.exists(f"{SHARED}/double.journal"))
            os.kill(pid, 9)
            os.waitpid(pid, 0)
        """)
    assert in_children(rig, "return result(call('double', 1).exec())") == [2]
