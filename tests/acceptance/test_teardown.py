"""Unloading, shutting down and crashing: nothing leaks, and no accepted request is dropped."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import queue
import signal
import socket
import threading

import psutil
import pytest
import requests
import tritonclient.grpc as grpcclient

from kit.flags import EXPLICIT, NO_AUTO_COMPLETE, RATE_LIMIT
from kit.lab import ask, ask_grpc, grpc_x, post_x, value
from kit.metrics import metric
from kit.repository import DECOUPLED, sequences
from kit.rest import control, failed, healthy, load, refused, states, unload
from kit.server import assert_nothing_left, exit_status, is_alive
from kit.waiting import PATIENCE, SOON, later, until

NEEDS_SLOT = 'rate_limiter { resources { name: "slot" count: 1 } }'
LIMITER = pytest.mark.parametrize("flags", [(), RATE_LIMIT], ids=["unlimited", "rate_limited"])

# A worker that dies on its way out never reaches "released" or "exit", and faulthandler says why.
METERED = """
def on_initialize(self):
    import atexit, faulthandler
    faulthandler.enable(os.open(f"{LAB}/faults", os.O_WRONLY | os.O_APPEND | os.O_CREAT))
    witness = Probe()
    witness.name, witness.version, witness.life = self.name, self.version, self.life
    atexit.register(witness.note, "exit")

    class Meter:
        def __init__(self, labels):
            kind = pb_utils.MetricFamily.COUNTER
            self.family = pb_utils.MetricFamily(name="probe_calls", description="Calls", kind=kind)
            self.calls = self.family.Metric(labels=labels)

        def __del__(self):
            del self.family, self.calls
            witness.note("released")

    self.meter = Meter({"owner": self.name})

def on_execute(self, requests, inputs):
    self.meter.calls.increment(len(requests))
    return super().on_execute(requests, inputs)
"""

FRAGILE = """
def on_execute(self, requests, inputs):
    import ctypes
    x = int(inputs[0].flat[0])
    if x < 0:
        self.gate("death")
        {-1: lambda: os.kill(os.getpid(), 9), -2: lambda: ctypes.string_at(0), -3: lambda: os._exit(0)}[x]()
    return super().on_execute(requests, inputs)
"""

PARENT = """
def on_initialize(self):
    import subprocess
    self.child = subprocess.Popen(["sleep", "600"])
    self.note("child", child=self.child.pid)
"""

STREAMER = """
def on_execute(self, requests, inputs):
    import threading

    def stream(sender, x):
        sender.send(self.reply(x))
        self.gate("stream")
        sender.send(self.reply(x + 1))
        self.note("streamed")
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    for request, x in zip(requests, inputs):
        threading.Thread(target=stream, args=(request.get_response_sender(), x), daemon=True).start()
"""

SUMMER = """
def on_execute(self, requests, inputs):
    self.total = getattr(self, "total", 0) + inputs[0]
    return [self.reply(self.total)]
"""


@pytest.fixture
def serve(serve):
    """The configurations here are complete. bench/soak.py covers teardown with auto-completion on."""
    return functools.partial(serve, NO_AUTO_COMPLETE)


def wait_queued(server, name: str, count: int) -> None:
    def queued():
        return sum(metric(server, "nv_inference_pending_request_count", model=name))

    until(lambda: queued() == count, what=f"{count} requests to queue for {name}")


def wait_gone(pids, timeout: float = SOON) -> None:
    pids = set(pids)
    assert pids
    until(lambda: not any(map(is_alive, pids)), timeout, f"processes {pids} to end")


def wait_draining(server) -> None:
    """Waits until a signalled server has stopped calling itself ready."""

    def ready():
        try:
            return requests.get(f"{server.url}/v2/health/ready", timeout=1).ok
        except requests.RequestException:
            return False

    until(lambda: not ready(), what="the server to stop being ready")


def begin_unload(server, name: str):
    """Starts an unload, and returns its future once the model has stopped being ready."""
    unloading = later(unload, server, name)
    until(lambda: not healthy(server, f"models/{name}/ready"), what=f"{name} to stop being ready")
    return unloading


@pytest.fixture
def stream():
    """stream(server) gives a client with an open gRPC stream, and a function for its next Y or error."""
    clients = []

    def start(server):
        client, received = grpcclient.InferenceServerClient(server.grpc), queue.Queue()
        clients.append(client)
        client.start_stream(lambda result, error: received.put(error or int(result.as_numpy("Y").flat[0])))
        return client, lambda: received.get(timeout=PATIENCE)

    yield start
    for client in clients:
        client.stop_stream(cancel_requests=True)
        client.close()


class Traffic:
    """Three callers that send distinct values of X for the length of a `with` block."""

    def __init__(self, server, name: str) -> None:
        self.server, self.name = server, name
        self.answers: dict[int, int] = {}
        self.refusals: dict[int, str] = {}
        self.losses: dict[int, str] = {}
        self._numbers, self._stop = itertools.count(), threading.Event()

    def _call(self) -> None:
        while not self._stop.wait(0.01):
            x = next(self._numbers)
            try:
                response = post_x(self.server, self.name, x, timeout=15)
                if refused(response):
                    self.refusals[x] = response.text
                else:
                    self.answers[x] = value(response)
            except (AssertionError, requests.RequestException) as error:
                self.losses[x] = str(error)

    def flow(self, count: int = 10) -> None:
        """Waits for some more answers."""
        goal = len(self.answers) + count
        until(lambda: len(self.answers) >= goal, what="answers")

    def __enter__(self) -> Traffic:
        self._callers = [later(self._call) for _ in range(3)]
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for caller in self._callers:
            caller.result(PATIENCE)


# Unloading under the rate limiter


@pytest.mark.parametrize("leaver", ["holder", "waiter"])
def test_unload_of_a_model_that_holds_or_awaits_a_rate_limited_resource(lab, serve, leaver):
    stayer = "waiter" if leaver == "holder" else "holder"
    lab.model("holder", group=NEEDS_SLOT)
    lab.model("waiter", group=NEEDS_SLOT)
    server = serve(EXPLICIT, "--load-model=*", *RATE_LIMIT)
    lab.hold("holder", "execute")
    holding = later(ask, server, "holder", 10)
    lab.wait("execute", "holder")
    waiting = later(ask, server, "waiter", 20)
    wait_queued(server, "waiter", 1)
    unloading = begin_unload(server, leaver)
    assert lab.events("execute", "waiter") == [] and lab.events("finalize") == []
    lab.release("holder", "execute")
    assert (holding.result(PATIENCE), waiting.result(PATIENCE)) == (11, 21)
    unloading.result(PATIENCE)
    lab.assert_orderly(leaver)
    assert ask(server, stayer, 30) == 31
    wait_gone(entry["pid"] for entry in lab.events("initialize", leaver))


@LIMITER
def test_load_and_unload_cycles_under_traffic_lose_and_leave_nothing(lab, serve, flags):
    lab.model("m", count=2, group=NEEDS_SLOT)
    lab.model("neighbour", group=NEEDS_SLOT)
    server = serve(EXPLICIT, "--load-model=neighbour", *flags)
    footprints = []
    with Traffic(server, "m") as traffic, Traffic(server, "neighbour") as beside:
        for _ in range(3):
            load(server, "m")
            traffic.flow()
            server.segments()
            unload(server, "m")
            wait_gone(entry["pid"] for entry in lab.events("initialize", "m"))
            beside.flow()
            footprints.append((len(server.processes()), len(server.segments())))
    assert traffic.losses == beside.losses == beside.refusals == {}
    assert all(y == x + 1 for x, y in (traffic.answers | beside.answers).items())
    assert sorted(lab.executed("m")) == sorted(traffic.answers), "each request ran once or was refused"
    assert all(counts[-1] <= max(counts[:-1]) for counts in zip(*footprints, strict=True)), footprints
    lab.assert_orderly("m")


@LIMITER
def test_reload_under_traffic_refuses_nothing(lab, serve, flags):
    lab.model("m", add=1, count=2, group=NEEDS_SLOT)
    server = serve(EXPLICIT, "--load-model=m", *flags)
    with Traffic(server, "m") as traffic:
        for add in (20, 300):
            traffic.flow()
            lab.program("m", add=add)
            load(server, "m")
            assert ask(server, "m", -1000) == add - 1000
        traffic.flow()
    assert traffic.losses == traffic.refusals == {}
    assert {y - x for x, y in traffic.answers.items()} == {1, 20, 300}
    unload(server, "m")
    lab.wait("finalized", count=6)
    lab.assert_orderly()


# Custom metrics


@pytest.mark.beyond("Triton's worker segfaults while it frees the metric, and the server does not notice")
@pytest.mark.parametrize("ending", ["shutdown", "unload"])
def test_worker_with_custom_metrics_exits_cleanly(lab, serve, ending):
    lab.model("m", hooks=METERED)
    server = serve(EXPLICIT, "--load-model=m")
    assert ask(server, "m") == 1 and metric(server, "probe_calls") == [1]
    if ending == "shutdown":
        assert server.stop() == 0
    else:
        unload(server, "m")
    wait_gone(entry["pid"] for entry in lab.events("initialize"))
    assert (lab.folder / "faults").read_text() == ""
    story = [entry["event"] for entry in lab.events()]
    assert sorted(story[story.index("finalized") + 1 :]) == ["exit", "released"]


def test_unload_spares_the_metrics_of_a_model_that_shares_the_family(lab, serve):
    lab.model("a", hooks=METERED)
    lab.model("b", hooks=METERED)
    server = serve(EXPLICIT, "--load-model=*")
    assert [ask(server, name) for name in "aab"] == [1, 1, 1]
    unload(server, "a")
    assert ask(server, "b") == 1 and metric(server, "probe_calls", owner="b") == [2]


@pytest.mark.beyond("Triton keeps the custom series and the failure counters of an unloaded model")
def test_metric_series_end_with_their_model(lab, serve):
    lab.model("m", hooks=METERED)
    server = serve(EXPLICIT, "--load-model=m")
    assert ask(server, "m") == 1 and metric(server, "probe_calls") == [1]
    unload(server, "m")
    until(
        lambda: not metric(server, r"\w+", owner="m") + metric(server, r"\w+", model="m"),
        SOON,
        "the series to end",
    )
    load(server, "m")
    assert ask(server, "m") == 1 and metric(server, "probe_calls") == [1]


# Unloading with work outstanding


@pytest.mark.parametrize("batching", [False, True], ids=["plain", "dynamic_batching"])
def test_unload_finishes_queued_requests_and_refuses_new_ones(lab, serve, batching):
    shape = (1, 1) if batching else (1,)
    lab.model("m", config="max_batch_size: 2 dynamic_batching {}" if batching else "")
    server = serve(EXPLICIT, "--load-model=m")
    lab.hold("m", "execute")
    answers = [later(ask, server, "m", 0, shape=shape)]
    lab.wait("execute")
    answers += [later(ask, server, "m", x, shape=shape) for x in range(1, 6)]
    wait_queued(server, "m", 5)
    unloading = begin_unload(server, "m")
    assert refused(post_x(server, "m", 99, shape=shape))
    lab.release("m", "execute")
    assert [answer.result(PATIENCE) for answer in answers] == [1, 2, 3, 4, 5, 6]
    unloading.result(PATIENCE)
    lab.assert_orderly()


def test_unload_is_not_held_up_by_an_abandoned_sequence(lab, serve):
    lab.model("m", hooks=SUMMER, config=sequences(idle_us=2_000_000))
    server = serve(EXPLICIT, "--load-model=m")
    assert ask(server, "m", 5, sequence_id=1, sequence_start=True) == 5
    unload(server, "m")
    lab.assert_orderly()
    load(server, "m")
    assert refused(post_x(server, "m", 5, sequence_id=1)), "the sequence ended with its instance"
    assert ask(server, "m", 7, sequence_id=1, sequence_start=True) == 7


@pytest.mark.parametrize(
    "hang_up",
    [
        pytest.param(True, id="client_hangs_up"),
        pytest.param(
            False,
            id="client_stays",
            marks=pytest.mark.beyond("Triton stays UNLOADING for as long as the finished stream is open"),
        ),
    ],
)
def test_unload_lets_a_streaming_request_finish(lab, serve, stream, hang_up):
    lab.model("m", hooks=STREAMER, config=DECOUPLED)
    server = serve(EXPLICIT, "--load-model=m")
    lab.hold("m", "stream")
    client, receive = stream(server)
    client.async_stream_infer("m", grpc_x(10))
    assert receive() == 10
    unloading = begin_unload(server, "m")
    lab.release("m", "stream")
    assert receive() == 11
    if hang_up:
        client.stop_stream()
    lab.wait("finalized", timeout=SOON)
    unloading.result(PATIENCE)
    assert [entry["event"] for entry in lab.events()][-3:] == ["streamed", "finalize", "finalized"]


@pytest.mark.beyond("Triton runs every queued request of clients that have gone")
def test_queued_http_requests_whose_clients_left_are_not_executed(lab, serve):
    lab.model("m", config="max_batch_size: 1 dynamic_batching {}")
    server = serve(EXPLICIT, "--load-model=m")
    lab.hold("m", "execute")
    first = later(ask, server, "m", 0, shape=(1, 1))
    lab.wait("execute")
    body = json.dumps({"inputs": [{"name": "X", "datatype": "INT32", "shape": [1, 1], "data": [5]}]})
    head = f"POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(socket.create_connection(tuple(server.http.split(":")))).sendall(
                (head + body).encode()
            )
        wait_queued(server, "m", 8)
    assert healthy(server, "health/ready")
    lab.release("m", "execute")
    assert first.result(PATIENCE) == 1 and ask(server, "m", 9, shape=(1, 1)) == 10
    assert lab.executed().count(5) <= 2, "only those already handed to the instance may run"


def test_clients_that_leave_the_queue_do_not_pin_the_model(lab, serve):
    lab.model("m")
    server = serve(EXPLICIT, "--load-model=m")
    lab.hold("m", "execute")
    first = later(ask, server, "m")
    lab.wait("execute")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        call = client.async_infer("m", grpc_x(1), lambda result, error: None)
        wait_queued(server, "m", 1)
        call.cancel()
    with pytest.raises(requests.Timeout):
        post_x(server, "m", 2, timeout=0.5)
    lab.release("m", "execute")
    assert first.result(PATIENCE) == 1 and ask(server, "m", 3) == 4
    wait_queued(server, "m", 0)
    unload(server, "m")
    lab.assert_orderly()


# Signals


@pytest.mark.parametrize(
    "how, whole_group, repeats",
    [
        pytest.param(signal.SIGINT, False, 1, id="SIGINT"),
        pytest.param(signal.SIGTERM, False, 2, id="SIGTERM_twice"),
        pytest.param(signal.SIGINT, True, 2, id="SIGINT_to_group_twice"),
        pytest.param(signal.SIGTERM, True, 1, id="SIGTERM_to_group"),
    ],
)
def test_shutdown_answers_running_and_queued_requests(lab, serve, how, whole_group, repeats):
    lab.model("m")
    server = serve()
    lab.hold("m", "execute")
    answers = [later(ask, server, "m", 0)]
    lab.wait("execute")
    answers += [later(ask, server, "m", 1), later(ask_grpc, server, "m", 2)]
    wait_queued(server, "m", 2)
    server.segments()
    for _ in range(repeats):
        (os.killpg if whole_group else os.kill)(server.process.pid, how)
        wait_draining(server)
    lab.release("m", "execute")
    assert [answer.result(PATIENCE) for answer in answers] == [1, 2, 3]
    assert exit_status(server) == 0
    lab.assert_orderly()
    assert_nothing_left(server)


def test_shutdown_lets_an_open_sequence_end(lab, serve, stream):
    lab.model("m", hooks=SUMMER, config=sequences())
    server = serve()
    client, receive = stream(server)
    client.async_stream_infer("m", grpc_x(1), sequence_id=1, sequence_start=True)
    assert receive() == 1
    server.process.send_signal(signal.SIGTERM)
    wait_draining(server)
    client.async_stream_infer("m", grpc_x(2), sequence_id=1, sequence_end=True)
    assert receive() == 3
    client.stop_stream()
    assert exit_status(server) == 0
    lab.assert_orderly()


@pytest.mark.beyond("Triton waits out its whole exit timeout for an idle connection")
def test_shutdown_does_not_wait_for_idle_connections(lab, serve, stream):
    lab.model("m")
    server = serve("--exit-timeout-secs=60")
    client, receive = stream(server)
    client.async_stream_infer("m", grpc_x(1))
    assert receive() == 2
    with requests.Session() as keep_alive:
        assert keep_alive.get(f"{server.url}/v2/health/ready").ok
        server.process.send_signal(signal.SIGTERM)
        assert exit_status(server, SOON) == 0
    lab.assert_orderly()


@pytest.mark.beyond("Triton has no signal handler until its models are loaded, so none is finalized")
def test_shutdown_during_a_start_that_never_ends_finalizes_what_has_loaded(lab, serve):
    lab.model("quick")
    lab.model("slow")
    lab.hold("slow", "initialize")
    server = serve("--exit-timeout-secs=2", probe=None)
    lab.wait("initialized", "quick")
    lab.wait("initialize", "slow")
    server.segments()
    server.process.send_signal(signal.SIGTERM)
    status = exit_status(server, 2 + SOON)
    assert_nothing_left(server)
    lab.assert_orderly("quick")
    assert status >= 0, "the server was ended by the signal"


def test_shutdown_during_a_slow_load_call_leaves_nothing(lab, serve):
    lab.model("quick")
    lab.model("slow")
    lab.hold("slow", "initialize")
    server = serve(EXPLICIT, "--load-model=quick")
    later(control, server, "load", "slow")
    lab.wait("initialize", "slow")
    server.segments()
    server.process.send_signal(signal.SIGTERM)
    wait_draining(server)
    lab.release("slow", "initialize")
    assert exit_status(server) == 0
    assert_nothing_left(server)
    lab.assert_orderly("quick")


@pytest.mark.parametrize(
    "stage",
    [
        pytest.param(
            "execute", marks=pytest.mark.beyond("Triton exits in time but finalizes no other model")
        ),
        "finalize",
    ],
)
def test_exit_timeout_ends_a_hung_model_and_the_others_are_still_finalized(lab, serve, stage):
    lab.model("hung")
    lab.model("sound")
    server = serve("--exit-timeout-secs=2")
    lab.hold("hung", stage)
    request = later(post_x, server, "hung")
    lab.wait("execute" if stage == "execute" else "executed")
    server.segments()
    server.process.send_signal(signal.SIGTERM)
    assert exit_status(server, 2 + SOON) > 0, "a shutdown that was cut short is not a success"
    assert_nothing_left(server)
    lab.assert_orderly("sound")
    assert request.exception(SOON) or request.result().ok == (stage == "finalize")


def test_sigkill_of_the_server_leaves_no_worker_and_no_shared_memory(lab, serve):
    lab.model("m", count=2)  # one idle, one busy
    server = serve()
    lab.hold("m", "execute")
    later(post_x, server, "m")
    lab.wait("execute")
    server.stop(signal.SIGKILL)
    assert_nothing_left(server)


# Workers that fail


@pytest.mark.beyond("Triton never replaces the worker: the model stays ready and every request gets a 500")
@pytest.mark.parametrize("x", [-1, -2, -3], ids=["killed", "segfault", "os_exit"])
def test_a_dying_worker_fails_only_its_own_request_and_is_replaced(lab, serve, x):
    lab.model("m", hooks=FRAGILE)
    server = serve()
    lab.hold("m", "death")
    fatal = later(post_x, server, "m", x)
    lab.wait("execute")
    queued = later(post_x, server, "m", 1)
    wait_queued(server, "m", 1)
    lab.release("m", "death")
    assert failed(fatal.result(SOON))
    assert value(queued.result(PATIENCE)) == 2
    assert ask(server, "m", 2) == 3 and healthy(server, "models/m/ready")
    assert lab.executed() == [x, 1, 2], "the fatal request is not tried again"
    assert len(lab.events("initialize")) == 2
    assert server.stop() == 0
    assert_nothing_left(server)


@pytest.mark.beyond("Triton never replaces the worker")
def test_a_worker_killed_while_idle_is_replaced(lab, serve):
    lab.model("m")
    server = serve()
    pid = lab.events("initialize")[0]["pid"]
    os.kill(pid, signal.SIGKILL)
    wait_gone([pid])
    until(lambda: post_x(server, "m", timeout=2 * SOON).ok, 2 * SOON, "the model to answer again")
    assert not psutil.pid_exists(pid), "the dead worker was never reaped"


@pytest.mark.beyond("Triton never finishes the unload")
def test_a_model_whose_worker_died_can_be_unloaded_and_spares_the_others(lab, serve):
    lab.model("m", hooks=FRAGILE)
    lab.model("other")
    server = serve(EXPLICIT, "--load-model=*")
    assert failed(post_x(server, "m", -1)) and ask(server, "other") == 1
    later(control, server, "unload", "m")
    until(lambda: states(server, "m") == {"UNAVAILABLE"}, 2 * SOON, "the unload to end")
    wait_gone(entry["pid"] for entry in lab.events("initialize", "m"))


@pytest.mark.parametrize("failure", ['raise RuntimeError("no room")', "os._exit(3)"], ids=["raises", "exits"])
def test_failure_of_the_second_of_three_instances_leaves_nothing(lab, serve, failure):
    lab.model("m", count=3, hooks=f"def on_initialize(self):\n    if self.ticket() == 2: {failure}\n")
    server = serve(EXPLICIT)
    lab.hold("m", "initialize")
    loading = later(control, server, "load", "m")
    lab.wait("initialize")
    server.segments()
    lab.release("m", "initialize")
    assert failed(loading.result(15))
    assert states(server, "m") == {"UNAVAILABLE"} and refused(post_x(server, "m"))
    wait_gone(entry["pid"] for entry in lab.events("initialize"))
    lab.assert_orderly()
    assert server.stop() == 0
    assert_nothing_left(server)


@pytest.mark.beyond("Triton leaves them running")
@pytest.mark.parametrize("ending", ["unload", "sigkill"])
def test_children_that_a_model_spawned_end_with_it(lab, serve, ending):
    lab.model("m", hooks=PARENT)
    server = serve(EXPLICIT, "--load-model=m")
    child = lab.events("child")[0]["child"]
    assert is_alive(child)
    if ending == "unload":
        unload(server, "m")
    else:
        server.stop(signal.SIGKILL)
    wait_gone([child])
