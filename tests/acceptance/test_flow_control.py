"""One slow, greedy or unlucky client harms nobody else, and loses nothing that was accepted."""

import contextlib
import json
import queue
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import requests
import tritonclient.grpc as grpcclient
from tritonclient.grpc import service_pb2, service_pb2_grpc

from kit.repository import write_model
from kit.server import HOST

MIB = 1 << 20
BASE = """
backend: "python"
instance_group [{ kind: KIND_CPU }]
input [{ name: "X" data_type: TYPE_INT32 dims: [-1] }]
output [{ name: "Y" data_type: TYPE_INT32 dims: [-1] }]
"""
DECOUPLED = BASE + "model_transaction_policy { decoupled: true }\n"
IMPORTS = "import asyncio, resource, time\nimport numpy as np\nimport triton_python_backend_utils as pb\n"
ECHO = (
    IMPORTS
    + """
class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("Y", r.inputs()[0].as_numpy())]) for r in requests]
"""
)
INFLATE = (
    IMPORTS
    + """
class TritonPythonModel:
    def execute(self, requests):
        sizes = (int(r.inputs()[0].as_numpy()[0]) for r in requests)
        return [pb.InferenceResponse([pb.Tensor("Y", np.ones(size, np.int32))]) for size in sizes]
"""
)
# Sends X responses of 4 KiB, as an engine with one event loop does.
ENGINE = (
    IMPORTS
    + """
class TritonPythonModel:
    async def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for _ in range(int(request.inputs()[0].as_numpy()[0])):
                if sender.is_cancelled():
                    break
                sender.send(pb.InferenceResponse([pb.Tensor("Y", np.full(1024, 1234567, np.int32))]))
                await asyncio.sleep(0)
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
)
PLAIN_LOOP = ENGINE.replace("async def", "def").replace("await asyncio.sleep(0)", "pass")
READS_ONE = (
    IMPORTS
    + """
class TritonPythonModel:
    def execute(self, requests):
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        before = peak()
        call = pb.InferenceRequest(model_name="source", inputs=requests[0].inputs(), requested_output_names=["Y"])
        responses = call.exec(decoupled=True)
        assert not next(responses).has_error()
        time.sleep(6)
        grown = peak() - before
        responses.cancel()
        return [pb.InferenceResponse([pb.Tensor("Y", np.array([grown], np.int32))])]
"""
)


def post(path, body):
    text = json.dumps(body)
    return f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def never_reading(server, sent):
    connection = socket.create_connection((HOST, int(server.http.split(":")[1])))
    connection.sendall(sent)
    return connection


def memory(server):
    return sum(process.memory_full_info().pss for process in server.processes())


def tensor(values):
    values = np.asarray(values, np.int32)
    return grpcclient.InferInput("X", values.shape, "INT32").set_data_from_numpy(values)


def test_more_sequences_than_slots_on_one_stream_all_finish(repository, serve):
    write_model(repository, "m", BASE + "max_batch_size: 1 sequence_batching {}", ECHO)
    answers, length = queue.Queue(), 1500
    with grpcclient.InferenceServerClient(serve().grpc) as client:
        client.start_stream(lambda result, error: answers.put(error))
        for step in range(length):
            for number in (1, 2):
                edges = {"sequence_start": step == 0, "sequence_end": step == length - 1}
                client.async_stream_infer("m", [tensor([[step]])], sequence_id=number, **edges)
        errors = [str(error) for _ in range(2 * length) if (error := answers.get(timeout=60))]
    assert not errors, f"{len(errors)} failed: {errors[0]}"


@pytest.mark.beyond("Triton has no bound on the bytes that it holds")
@pytest.mark.parametrize("connections, pipelined", [(1, 200), (200, 1)])
def test_answers_that_nobody_reads_are_bounded(repository, serve, connections, pipelined):
    write_model(repository, "m", BASE, INFLATE)
    server = serve(f"--max-queued-bytes={128 * MIB}")
    inputs = [{"name": "X", "datatype": "INT32", "shape": [1], "data": [2 * MIB]}]
    one = post("/v2/models/m/infer", {"inputs": inputs, "parameters": {"binary_data_output": True}})
    before = memory(server)
    with contextlib.ExitStack() as stack:
        for _ in range(connections):
            stack.enter_context(never_reading(server, one * pipelined))
        peak = max(time.sleep(0.5) or memory(server) for _ in range(20))
    assert (peak - before) // MIB < 400


def test_a_stream_that_nobody_reads_does_not_freeze_an_async_model(repository, serve):
    write_model(repository, "m", DECOUPLED, ENGINE)
    server = serve()
    with never_reading(server, post("/v2/models/m/generate_stream", {"X": 20_000})):
        time.sleep(3)  # Until the socket's buffers are full.
        answer = requests.post(f"{server.url}/v2/models/m/generate_stream", json={"X": 3}, timeout=15)
    assert answer.text.count("data:") == 3


def test_a_slow_reader_does_not_get_a_healthy_worker_killed(repository, serve):
    limit = 'parameters { key: "despina.execute_timeout_secs" value { string_value: "3" } }'
    write_model(repository, "m", DECOUPLED + limit, PLAIN_LOOP)
    server = serve()
    before = {process.pid for process in server.processes() if "python" in process.name()}
    with requests.post(
        f"{server.url}/v2/models/m/generate_stream", json={"X": 3000}, stream=True, timeout=60
    ) as slow:
        time.sleep(6)
        assert slow.content.count(b'"Y"') == 3000
    assert before <= {process.pid for process in server.processes()}


@pytest.mark.beyond("Triton queues every response for the caller")
def test_a_model_that_reads_a_stream_slowly_holds_little_of_it(repository, serve):
    write_model(repository, "source", DECOUPLED, PLAIN_LOOP)
    write_model(repository, "m", BASE, READS_ONE)
    answer = requests.post(f"{serve().url}/v2/models/m/generate", json={"X": 100_000}, timeout=60)
    assert answer.ok, answer.text
    assert answer.json()["Y"] < 48, "MiB that the caller grew by"


@contextlib.contextmanager
def delayed(address, seconds):
    """A loopback relay to `address` that holds each read for a moment, as a network does."""

    def carry(source, sink):
        held = queue.Queue()

        def deliver():
            with contextlib.suppress(OSError):
                while True:
                    due, data = held.get()
                    time.sleep(max(0, due - time.monotonic()))
                    if not data:
                        return sink.shutdown(socket.SHUT_WR)
                    sink.sendall(data)

        threading.Thread(target=deliver, daemon=True).start()
        with contextlib.suppress(OSError):
            while data := source.recv(MIB):
                held.put((time.monotonic() + seconds, data))
        held.put((0, b""))

    def accept():
        with contextlib.suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.create_connection((HOST, int(address.split(":")[1])))
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=carry, args=pair, daemon=True).start()

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"{HOST}:{listener.getsockname()[1]}"


def failures_of_large_calls(address, seconds):
    """gRPC's clients retry a refused call unnoticed only up to 256 KiB; these are the size of an image."""
    client, end = grpcclient.InferenceServerClient(address), time.monotonic() + seconds

    def work(_):
        failed = []
        while time.monotonic() < end:
            try:
                client.infer("m", [tensor(np.ones(150_000))])
            except grpcclient.InferenceServerException as error:
                failed.append(str(error))
        return failed

    with ThreadPoolExecutor(4) as pool:
        return [error for failed in pool.map(work, range(4)) for error in failed]


@pytest.mark.beyond("Triton fails about one call a run")
def test_an_aged_grpc_connection_fails_no_large_call(repository, serve):
    write_model(repository, "m", BASE, ECHO)
    server = serve("--grpc-max-connection-age=1000", "--grpc-max-connection-age-grace=30000")
    with delayed(server.grpc, 0.005) as address:
        failed = failures_of_large_calls(address, 12)
    assert not failed, f"{len(failed)} failed: {failed[0]}"


@pytest.mark.beyond("Triton has no shutdown delay")
def test_a_delayed_shutdown_fails_no_large_grpc_call(repository, serve):
    write_model(repository, "m", BASE, ECHO)
    for _ in range(3):
        server = serve("--shutdown-delay-secs=6")
        threading.Timer(0.5, server.process.send_signal, [signal.SIGTERM]).start()
        with delayed(server.grpc, 0.005) as address:
            failed = failures_of_large_calls(address, 5)
        assert not failed, f"{len(failed)} failed: {failed[0]}"


def message(model, value):
    inputs = [{"name": "X", "datatype": "INT32", "shape": [1]}]
    return service_pb2.ModelInferRequest(
        model_name=model, inputs=inputs, raw_input_contents=[np.int32(value).tobytes()]
    )


def test_a_grpc_call_with_too_much_metadata_fails_alone(repository, serve):
    write_model(repository, "slow", BASE, ECHO.replace("return [", "time.sleep(3)\n        return ["))
    stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(serve().grpc))
    innocent = stub.ModelInfer.future(message("slow", 1), timeout=20)
    time.sleep(1)
    large = stub.ModelInfer.future(message("slow", 2), timeout=10, metadata=[("x-context", "a" * 70_000)])
    assert large.code() in (grpc.StatusCode.OK, grpc.StatusCode.RESOURCE_EXHAUSTED)
    assert innocent.code() == grpc.StatusCode.OK
