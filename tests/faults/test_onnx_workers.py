"""Which ONNX models share a worker, and that none suffers for it."""

import os
import signal

import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto, helper

from kit.graphs import accumulator, graph, write_onnx
from kit.metrics import metric
from kit.repository import instances
from kit.rest import control, get, infer, load, serving, states, tensor, unload
from kit.server import SERVER_CMD, Server, descriptors, is_alive
from kit.waiting import later, until

MIB = 1 << 20
FOR_EVER = 1 << 60
EXPLICIT = ("--model-control-mode=explicit", "--load-model=*")


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'


def adder(repository, name, amount, config="", table_bytes=8):
    nodes = [
        ("Mul", ["X", "ZERO"], "ROW"),
        ("Gather", ["TABLE", "ROW"], "AMOUNT"),
        ("Add", ["X", "AMOUNT"], "Y"),
    ]
    table = np.full(table_bytes // 8, amount, np.int64)
    model = graph(nodes, {"X": ("INT64", [1])}, {"Y": ("INT64", [1])}, TABLE=table, ZERO=np.int64(0))
    write_onnx(repository, name, model, config)


def looper(repository, name, config=""):
    """Doubles its input by adding one that many times."""

    def ports(**kinds):
        return [
            helper.make_tensor_value_info(key, kind, [1] if key.isupper() else [])
            for key, kind in kinds.items()
        ]

    number, flag = TensorProto.INT64, TensorProto.BOOL
    body = helper.make_graph(
        [helper.make_node("Add", ["BEFORE", "one"], ["AFTER"]), helper.make_node("Identity", ["go"], ["on"])],
        "body",
        ports(round=number, go=flag, BEFORE=number),
        ports(on=flag, AFTER=number),
        [onnx.numpy_helper.from_array(np.int64([1]), "one")],
    )
    nodes = [("Loop", ["X", "", "X"], "Y", {"body": body})]
    write_onnx(repository, name, graph(nodes, {"X": ("INT64", [1])}, {"Y": ("INT64", [1])}), config)


def ask(server, name, value):
    return infer(server, name, tensor("X", "INT64", [value]))


def answer(response):
    return response.json()["outputs"][0]["data"][0] if response.ok else response.text


def step(server, value, **flags):
    column = tensor("X", "INT32", [value], [1, 1])
    return answer(infer(server, "accumulator", column, parameters={"sequence_id": 1, **flags}))


def pids(server, name):
    (model,) = (
        each for each in get(server, "/console/internal/activity").json()["models"] if each["name"] == name
    )
    return {instance["pid"] for instance in model["instances"]}


def start_endless(server, name):
    running = later(ask, server, name, FOR_EVER)
    until(lambda: sum(metric(server, "despina_execution_age_seconds", model=name)) > 0, what="the run")
    return running


def test_small_models_share_a_worker_and_its_memory_is_counted_once(repository, serve):
    adder(repository, "a", 1)
    adder(repository, "b", 2, instances(3))
    adder(repository, "apart", 3, parameter("despina.share_worker", "false"))
    adder(repository, "large", 4, instances(4), table_bytes=64 * MIB)
    server = serve(*EXPLICIT)
    names = ["a", "b", "apart", "large"]
    assert [answer(ask(server, name, 10)) for name in names] == [11, 12, 13, 14]
    (a,), (b,), (apart,), (large,) = (pids(server, name) for name in names)
    assert a == b and len({a, apart, large, server.process.pid}) == 4

    def resident(pid):
        return psutil.Process(pid).memory_info().rss

    def reported(*models):
        return sum(sum(metric(server, "despina_model_memory_bytes", model=name)) for name in models)

    until(lambda: resident(large) - resident(apart) < 100 * MIB, what="one copy of the weights")
    assert reported("a", "b") == pytest.approx(resident(a), rel=0.2)
    assert reported("large") == pytest.approx(resident(large), rel=0.2)
    assert metric(server, "despina_model_instances", model="b") == [3]

    unload(server, "a")
    until(lambda: states(server, "a") == {"UNAVAILABLE"})
    assert (answer(ask(server, "b", 10)), pids(server, "b")) == (12, {a})
    unload(server, "b")
    until(lambda: not is_alive(a), what="the worker to go with its last model")


def test_concurrent_runs_on_one_session_get_their_own_answers(repository, serve):
    looper(repository, "looper", instances(4))
    server = serve()
    values = range(2000, 2064)
    asked = [later(ask, server, "looper", value) for value in values]
    assert [answer(each.result()) for each in asked] == [2 * value for value in values]


def test_when_a_shared_worker_is_killed_only_the_culprit_fails(repository, serve):
    adder(repository, "a", 1)
    looper(repository, "culprit")
    accumulator(repository)
    server = serve()
    (shared,) = pids(server, "a")
    assert step(server, 3, sequence_start=True) == 3
    endless = start_endless(server, "culprit")
    assert answer(ask(server, "a", 1)) == 2, "a slow run holds up no other model"

    os.kill(shared, signal.SIGSTOP)
    asked = [later(ask, server, "a", value) for value in range(8)]
    stepping = later(step, server, 4)
    for name in ("a", "accumulator"):
        until(lambda name=name: sum(metric(server, "despina_execution_age_seconds", model=name)) > 0)
    os.kill(shared, signal.SIGKILL)
    assert [answer(each.result()) for each in asked] == list(range(1, 9))
    assert stepping.result() == 7

    for name in ("a", "culprit"):
        until(lambda name=name: shared not in pids(server, name))
    (own,) = pids(server, "culprit")
    assert pids(server, "a") == pids(server, "accumulator") != {own}
    until(lambda: psutil.Process(own).cpu_times().user > 1, what="the request to run again")
    assert not endless.done()
    os.kill(own, signal.SIGKILL)
    assert "the process of model 'culprit' was killed by SIGKILL" in answer(endless.result())
    assert (answer(ask(server, "culprit", 5)), step(server, 5, sequence_end=True)) == (10, 12)
    assert server.stop() == 0


def test_a_timeout_or_a_forced_unload_costs_other_models_nothing(repository, serve):
    looper(repository, "limited", parameter("despina.execute_timeout_secs", 0.5))
    looper(repository, "endless")
    accumulator(repository)
    server = serve(*EXPLICIT, "--drain-timeout-secs=1")
    assert step(server, 3, sequence_start=True) == 3
    assert "within its timeout of 0.5 s" in answer(ask(server, "limited", FOR_EVER))
    assert (answer(ask(server, "limited", 2)), step(server, 1)) == (4, 4)

    endless = start_endless(server, "endless")
    assert control(server, "unload", "endless").ok
    assert endless.result().status_code == 503
    assert step(server, 1) == 5

    # A worker that does not respond to a timeout is killed. It had started neither request.
    (shared,) = pids(server, "accumulator")
    os.kill(shared, signal.SIGSTOP)
    stepping = later(step, server, 1)
    assert (answer(ask(server, "limited", 2)), stepping.result()) == (4, 6)
    assert not is_alive(shared)


def test_a_worker_that_unloads_leave_large_is_replaced_under_traffic(repository, serve):
    """The memory here is that of a constant, which ONNX Runtime works out at the load."""
    nodes = [("Range", ["ZERO", "SIZE", "ONE"], "TABLE"), ("Gather", ["TABLE", "X"], "Y")]
    constants = {"ZERO": np.int64(0), "SIZE": np.int64(20 * MIB), "ONE": np.int64(1)}
    write_onnx(repository, "table", graph(nodes, {"X": ("INT64", [1])}, {"Y": ("INT64", [1])}, **constants))
    adder(repository, "passing", 1, table_bytes=12 * MIB)
    accumulator(repository)
    server = serve(*EXPLICIT)
    (old,) = pids(server, "accumulator")
    total = step(server, 0, sequence_start=True)
    for _ in range(3):
        load(server, "passing")
        unload(server, "passing")
        until(lambda: states(server, "passing") == {"UNAVAILABLE"})

    def is_replaced():
        nonlocal total
        total += 1
        assert (step(server, 1), answer(ask(server, "table", total))) == (total, total)
        return not is_alive(old)

    until(is_replaced, what="the old worker to go")
    is_replaced()
    assert metric(server, "despina_instance_restarts_total", model="accumulator") == [0]


def test_unloads_leave_nothing_in_the_heaps_of_a_shared_worker(repository, serve):
    """Each run is on another thread, which has its own heap. Too little is unloaded for a replacement."""
    nodes = [("Range", ["ZERO", "X", "ONE"], "ALL"), ("ReduceMax", ["ALL"], "Y")]
    constants = {"ZERO": np.int64(0), "ONE": np.int64(1)}
    write_onnx(repository, "passing", graph(nodes, {"X": ("INT64", [1])}, {"Y": ("INT64", [1])}, **constants))
    adder(repository, "staying", 1)
    server = serve("--model-control-mode=explicit", "--load-model=staying")
    (shared,) = pids(server, "staying")

    def private():
        memory = psutil.Process(shared).memory_info()
        return (memory.rss - memory.shared) / MIB

    before = private()
    for _ in range(12):
        load(server, "passing")
        assert answer(ask(server, "passing", 2 * MIB)) == 2 * MIB - 1
        assert private() - before > 8, "the measure must see the run"
        unload(server, "passing")
        until(lambda: states(server, "passing") == {"UNAVAILABLE"})
    until(lambda: private() - before < 12, what="the memory to be given back")
    assert pids(server, "staying") == {shared}


def test_the_memory_budget_counts_a_shared_worker_once(repository, serve):
    names = [f"m{number}" for number in range(12)]
    for number, name in enumerate(names):
        adder(repository, name, number)
    server = serve("--model-control-mode=on-demand", f"--memory-budget={200 * MIB}")
    assert [answer(ask(server, name, 0)) for name in names] == list(range(12))
    assert serving(server) == set(names)


def test_a_model_whose_run_cannot_be_stopped_costs_the_others_their_worker_only_once(repository, serve):
    nodes = [
        ("Expand", ["ONE", "X"], "ROW"),
        ("Unsqueeze", ["ROW", "AXES"], "IMAGE"),
        ("LpPool", ["IMAGE"], "Y", {"kernel_shape": [MIB]}),
    ]
    constants = {"ONE": np.float32([1]), "AXES": np.int64([0, 1])}
    model = graph(nodes, {"X": ("INT64", [1])}, {"Y": ("FLOAT", [1, 1, "n"])}, **constants)
    write_onnx(repository, "stuck", model, instances(1) + parameter("despina.execute_timeout_secs", 0.3))
    adder(repository, "a", 1)
    server = serve()
    workers = []
    for _ in range(2):
        assert "within its timeout" in answer(ask(server, "stuck", 2 * MIB))
        assert answer(ask(server, "a", 1)) == 2
        until(lambda: all(is_alive(pid) for pid in pids(server, "a")))
        workers.append(pids(server, "a"))
    assert workers[0] == workers[1]


def test_a_load_does_not_wait_for_a_shared_worker_that_has_been_stopped(repository, serve):
    adder(repository, "a", 1)
    adder(repository, "b", 2)
    server = serve("--model-control-mode=explicit", "--load-model=a", "--model-load-timeout-secs=15")
    (shared,) = pids(server, "a")
    os.kill(shared, signal.SIGSTOP)
    waiting = later(ask, server, "a", 1)
    load(server, "b")
    assert (answer(waiting.result()), answer(ask(server, "b", 1))) == (2, 3)


def test_flushing_denormals_holds_for_every_run_of_its_model_and_for_no_other(repository, serve):
    nodes = [
        ("Expand", ["TINY", "X"], "ROW"),
        ("Mul", ["ROW", "TINY"], "DENORMAL"),
        ("Div", ["DENORMAL", "ROW"], "Y"),
    ]
    model = graph(nodes, {"X": ("INT64", [1])}, {"Y": ("FLOAT", ["n"])}, TINY=np.float32([2**-70]))
    write_onnx(repository, "flushing", model, parameter("session.set_denormal_as_zero", 1))
    write_onnx(repository, "exact", model)
    server = serve("--model-control-mode=explicit", "--load-model=flushing")
    load(server, "exact")
    found = {name: {answer(ask(server, name, 1)) > 0 for _ in range(40)} for name in ("flushing", "exact")}
    assert found == {"flushing": {False}, "exact": {True}}


def test_a_slow_run_in_parallel_mode_holds_up_no_other_model_when_memory_is_given_back(repository, serve):
    parallel = parameter("execution_mode", 1) + parameter("inter_op_thread_count", 2)
    looper(repository, "looper", instances(1) + parallel)
    ports = ("INT64", ["n"])
    echo = graph([("Identity", ["X"], "Y")], {"X": ports}, {"Y": ports})
    write_onnx(repository, "echo", echo, "max_batch_size: 0")
    server = serve("--exit-timeout-secs=1")
    (shared,) = pids(server, "echo")
    start_endless(server, "looper")
    assert answer(infer(server, "echo", tensor("X", "INT64", [7] * 5000))) == 7

    def holds_tensors():
        assert answer(infer(server, "echo", tensor("X", "INT64", [1]), timeout=5)) == 1
        return os.stat(memory).st_blocks * 512 > 32 * 1024

    (memory,) = (path for path, target in descriptors(shared).items() if "memfd:despina" in target)
    until(lambda: not holds_tensors(), what="the memory to be given back")
    holds_tensors()
    os.kill(server.process.pid, signal.SIGKILL)


def test_a_run_that_its_shape_makes_slow_holds_up_no_other_model(repository, serve):
    nodes = [("Transpose", ["X"], "T"), ("MatMul", ["X", "T"], "P0")]
    nodes += [("MatMul", [f"P{power}"] * 2, f"P{power + 1}") for power in range(60)]
    nodes += [("Identity", ["P60"], "Y")]
    model = graph(nodes, {"X": ("FLOAT", ["n", "m"])}, {"Y": ("FLOAT", ["n", "n"])})
    write_onnx(
        repository, "square", model, "max_batch_size: 0 " + parameter("despina.execute_timeout_secs", 0.3)
    )
    adder(repository, "a", 1)
    server = serve()
    shared = pids(server, "a")
    for _ in range(20):
        assert answer(infer(server, "square", tensor("X", "FP32", [[0] * 1500]))) == 0
    assert "within its timeout" in answer(infer(server, "square", tensor("X", "FP32", [[0]] * 1500)))
    assert (answer(ask(server, "a", 1)), pids(server, "a")) == (2, shared)


def test_a_worker_with_little_address_space_keeps_it_for_its_runs(repository):
    nodes = [("Expand", ["ONE", "X"], "ROW"), ("ReduceMax", ["ROW"], "Y")]
    write_onnx(
        repository, "wide", graph(nodes, {"X": ("INT64", [1])}, {"Y": ("INT64", [1])}, ONE=np.int64([1]))
    )
    with Server(repository, command=f"prlimit --as={2048 * MIB} {SERVER_CMD}") as server:
        server.wait()
        assert {answer(ask(server, "wide", 1)) for _ in range(40)} == {1}
        assert answer(ask(server, "wide", 25 * MIB)) == 1
