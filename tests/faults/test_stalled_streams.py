"""A stream that is not read holds up no other request, however its model is written."""

import contextlib
import time

import grpc
import numpy as np
import pytest
import requests
from tritonclient.grpc import service_pb2, service_pb2_grpc

from kit.repository import DECOUPLED, instances, port, step, write_model
from kit.server import Server
from kit.waiting import GLANCE, PATIENCE, until

FEW, BEYOND_THE_BOUND = 3, 400  # Responses of 256 KiB.
TENSORS = port("input", "X") + port("output", "Y")
ONE = instances(1)
TIMEOUT = 'parameters { key: "despina.execute_timeout_secs" value { string_value: "2" } }'
SHARED = instances(1, 'rate_limiter { resources { name: "R" count: 1 } }')

# X is how many responses to send, and how many milliseconds to wait before the first.
PRELUDE = """
import asyncio, multiprocessing, queue, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import triton_python_backend_utils as pb

def reply(value, size=65536):
    return pb.InferenceResponse([pb.Tensor("Y", np.full(size, value, np.int32))])

def steps(request):
    sender, (count, delay_ms) = request.get_response_sender(), request.inputs()[0].as_numpy()
    time.sleep(delay_ms / 1000)
    for index in range(count):
        if sender.is_cancelled():
            break
        sender.send(reply(index))
        yield sender
    sender.send(flags=1)

def run(request):
    for _ in steps(request):
        pass

def call(model, count):
    inputs = [pb.Tensor("X", np.array([count, 0], np.int32))]
    return pb.InferenceRequest(model_name=model, inputs=inputs, requested_output_names=["Y"]).exec(decoupled=True)

def firsts(responses):
    return [int(r.output_tensors()[0].as_numpy()[0]) for r in responses if r.output_tensors()]

def read_late(count):
    responses = call("loop", count)
    time.sleep(1)
    return firsts(responses)

class TritonPythonModel:
"""
LOOP = """
    def execute(self, requests):
        for request in requests:
            run(request)
"""
ENGINE = """
    def initialize(self, args):
        self.arrivals = queue.Queue()
        threading.Thread(target=self.engine, daemon=True).start()
    def execute(self, requests):
        self.arrivals.put((requests[0].get_response_sender(), steps(requests[0])))
    def engine(self):
        while True:
            sender, rest = self.arrivals.get()
            if SKIPS and sender.is_paused():
                time.sleep(0.001)
            elif next(rest, None) is None:
                continue
            self.arrivals.put((sender, rest))
"""
ASYNC = """
    async def execute(self, requests):
        for sender in steps(requests[0]):
            await asyncio.sleep(0)
            if WAITS:
                await sender.wait_until_resumed()
"""
STREAMING = {
    "loop": LOOP,
    "engine": ENGINE.replace("SKIPS", "False"),
    "skipping_engine": ENGINE.replace("SKIPS", "True"),
    "async": ASYNC.replace("WAITS", "False"),
    "waiting_async": ASYNC.replace("WAITS", "True"),
    "pool": """
    pool = ThreadPoolExecutor(1)
    def execute(self, requests):
        self.pool.submit(run, requests[0])
""",
    "joined_thread": """
    def execute(self, requests):
        thread = threading.Thread(target=run, args=requests)
        thread.start()
        thread.join()
""",
    "threads": """
    def execute(self, requests):
        threading.Thread(target=run, args=requests).start()
""",
}
FORWARDING = """
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        for response in call("timed", requests[0].inputs()[0].as_numpy()[0]):
            if response.has_error() or response.output_tensors():
                sender.send(response)
        sender.send(flags=1)
"""
CALLERS = {
    "in_turn": """
        first, second = call("loop", 100), call("loop", 100)
        in_order = firsts(second) == firsts(first) == list(range(100))
""",
    "dropping": """
        dropped = call("threads", 100)
        time.sleep(0.5)
        del dropped
        in_order = True
""",
    "forking": """
        with multiprocessing.get_context("fork").Pool(1) as pool:
            in_order = pool.apply(read_late, [400]) == list(range(400))
""",
}
TYPESCRIPT_IN_TURN = """
const spec = { datatype: "INT32", dims: [-1] };
export default { inputs: { X: spec }, outputs: { Y: spec },
  async execute(_, { models }) {
    const [first, second] = [0, 1].map(() => models.stream("loop", { X: Int32Array.of(100, 0) }));
    const values = [(await first.next()).value.outputs.Y.data[0]];
    for (const stream of [second, first]) for await (const { outputs } of stream) values.push(outputs.Y.data[0]);
    return { Y: Int32Array.of(values.length === 200 && values.at(-1) === 99 ? 1 : 0) };
  },
};
"""
TYPESCRIPT_BUSY = """
const spec = { datatype: "INT32", dims: [-1] };
export default { inputs: { X: spec }, outputs: { Y: spec },
  async *stream(_, { models }) {
    let count = 0;
    for await (const _ of models.stream("threads", { X: Int32Array.of(400, 0) })) {
      if (count++ === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2000);
    }
    yield { Y: Int32Array.of(count) };
  },
};
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("stalled") / "models"
    for name, body in STREAMING.items():
        write_model(repository, name, TENSORS + ONE + DECOUPLED, PRELUDE + body)
    for name in ("limited", "rival"):
        write_model(repository, name, TENSORS + SHARED + DECOUPLED, PRELUDE + LOOP)
    for name, body in (("timed", LOOP), ("forwarding", FORWARDING)):
        write_model(repository, name, TENSORS + ONE + DECOUPLED + TIMEOUT, PRELUDE + body)
    steps = f"ensemble_scheduling {{ {step('timed', 'X', 'Y')} }}"
    write_model(repository, "ensemble", f'platform: "ensemble" {TENSORS} {steps}')
    for name, body in CALLERS.items():
        execute = f"    def execute(self, requests):{body}        return [reply(in_order, 1)]"
        write_model(repository, name, TENSORS + ONE, PRELUDE + execute)
    (write_model(repository, "typescript_in_turn", None) / "model.ts").write_text(TYPESCRIPT_IN_TURN)
    (write_model(repository, "typescript_busy", None) / "model.ts").write_text(TYPESCRIPT_BUSY)
    with contextlib.closing(Server(repository, "--rate-limit=execution_count")) as started:
        yield started.wait()


@contextlib.contextmanager
def stream(server, model, count, delay_ms=0):
    """On a connection of its own, with a small window, so that what is not read stays in the server."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
    request = service_pb2.ModelInferRequest(
        model_name=model,
        inputs=[{"name": "X", "datatype": "INT32", "shape": [2]}],
        raw_input_contents=[np.array([count, delay_ms], np.int32).tobytes()],
    )
    with grpc.insecure_channel(server.grpc, options) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        yield stub.ModelStreamInfer(iter([request]), timeout=2 * PATIENCE)


def value_of(message):
    """The first element of a response, or its error."""
    return message.error_message or int(
        np.frombuffer(message.infer_response.raw_output_contents[0], np.int32)[0]
    )


def read(responses):
    return [value_of(message) for message in responses]


def finished(server, model):
    (statistics,) = requests.get(f"{server.url}/v2/models/{model}/stats").json()["model_stats"]
    return sum(statistics["inference_stats"][outcome]["count"] for outcome in ("success", "fail"))


@pytest.mark.parametrize(
    "model, other",
    [*((name, name) for name in ("loop", "engine", "async", "pool", "joined_thread")), ("limited", "rival")],
)
def test_a_model_that_cannot_wait_serves_the_next_client_and_ends_the_stalled_stream(server, model, other):
    with stream(server, model, 10**6) as stalled:
        assert value_of(next(stalled)) == 0
        time.sleep(GLANCE)
        served = 0
        # The engine waits for the stalled reader whenever it has no other.
        while served == 0 or finished(server, model) == (served if model == other else 0):
            with stream(server, other, 100) as responses:
                assert read(responses) == list(range(100))
            served += 1
        *values, error = read(stalled)
    assert values == list(range(1, len(values) + 1))
    assert "more than 64 MiB behind" in error and "is_paused()" in error


@pytest.mark.parametrize("model", ["threads", "skipping_engine", "waiting_async"])
def test_a_model_that_can_wait_serves_the_next_client_and_loses_nothing(server, model):
    with stream(server, model, BEYOND_THE_BOUND) as stalled:
        assert value_of(next(stalled)) == 0
        with stream(server, model, FEW, delay_ms=800) as served:
            assert read(served) == list(range(FEW))
        assert finished(server, model) == 1
        assert read(stalled) == list(range(1, BEYOND_THE_BOUND))


@pytest.mark.parametrize("model", ["forwarding", "ensemble"])
def test_a_lone_slow_reader_loses_nothing_and_its_time_counts_against_no_timeout(server, model):
    before = finished(server, "timed")
    with stream(server, model, 200) as slow:
        assert value_of(next(slow)) == 0
        time.sleep(2.5)
        assert finished(server, "timed") == before
        assert read(slow) == list(range(1, 200))


def test_a_lone_slow_reader_of_an_async_model_loses_nothing(server):
    before = finished(server, "async")
    with stream(server, "async", BEYOND_THE_BOUND) as slow:
        assert value_of(next(slow)) == 0
        time.sleep(1)
        assert finished(server, "async") == before
        assert read(slow) == list(range(1, BEYOND_THE_BOUND))


@pytest.mark.parametrize("model", ["in_turn", "typescript_in_turn", "forking"])
def test_a_model_reads_other_models_streams_in_any_order_and_at_any_pace(server, model):
    with stream(server, model, 0) as responses:
        assert read(responses) == [1]


def test_a_stream_that_its_caller_drops_while_it_is_paused_runs_to_its_end(server):
    before = finished(server, "threads")
    with stream(server, "dropping", 0) as responses:
        assert read(responses) == [1]
    until(lambda: finished(server, "threads") == before + 1)


def test_a_caller_that_is_too_busy_to_pause_its_stream_has_it_paused(server):
    before = finished(server, "threads")
    with stream(server, "typescript_busy", 0) as responses:
        time.sleep(1)
        assert finished(server, "threads") == before
        assert read(responses) == [400]
