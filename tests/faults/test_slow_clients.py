"""A client that does not read, or does not finish sending, on every scheduler. It slows only itself."""

import contextlib
import json
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import requests
import tritonclient.grpc as grpcclient
from tritonclient.grpc import service_pb2_grpc

from kit.flags import NO_AUTO_COMPLETE
from kit.repository import config, ensemble, sequences, step, write_model
from kit.rpc import grpc_input, grpc_request
from kit.samples import pack_ints
from kit.server import running
from kit.waiting import GLANCE, PATIENCE, until
from kit.wire import Wire

MIB = 1 << 20
BUDGET = 64 * MIB
IDLE_SECS = 1
# X is a value, and how many times Y repeats it.
REPEAT = """
import time
import numpy as np
import triton_python_backend_utils as pb

def fill(value, n):
    return np.full((1, n), value, np.int32) if value >= 0 else np.random.randint(0, 2**31, (1, n), np.int32)

class TritonPythonModel:
    def execute(self, requests):
        asked = [r.inputs()[0].as_numpy()[0] for r in requests]
        if any(count > 1 for _, count in asked):
            time.sleep(0.002)  # Quicker executions are sent ahead.
        return [pb.InferenceResponse([pb.Tensor("Y", fill(value, n))]) for value, n in asked]
"""
# Its large answers are slow, and end with the number of those that ran before.
COUNTING = """
import itertools, time
import numpy as np
import triton_python_backend_utils as pb

ran = itertools.count()

class TritonPythonModel:
    def execute(self, requests):
        count = requests[0].inputs()[0].as_numpy()[0, 1]
        if count > 1:
            time.sleep(0.05)
        return [pb.InferenceResponse([pb.Tensor("Y", np.full((1, count), next(ran) if count > 1 else 0, np.int32))])]
"""
# By model: the one whose executions show what it was given.
SCHEDULERS = {
    "plain": "plain",
    "batched": "batched",
    "stateful": "stateful",
    "chain": "plain",
    "limited": "plain",
}


def write(repository):
    write_model(repository, "plain", config(batch=1), REPEAT)
    write_model(repository, "counting", config(batch=1), COUNTING)
    write_model(
        repository, "batched", config("dynamic_batching { preserve_ordering: true }", batch=2), REPEAT
    )
    write_model(repository, "stateful", config(sequences(idle_us=IDLE_SECS * 10**6), batch=2), REPEAT)
    write_model(repository, "chain", ensemble(step("plain", "X", "Y"), batch=1))
    write_model(repository, "limited", ensemble(step("plain", "X", "Y"), "max_inflight_requests: 1", batch=1))
    write_model(repository, "stateful_chain", ensemble(step("stateful", "X", "Y"), batch=1))
    for name in ("chain", "limited", "stateful_chain"):
        (repository / name / "1").mkdir(exist_ok=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(
        tmp_path_factory,
        [write],
        f"--max-queued-bytes={BUDGET}",
        "--max-queued-requests=1100",
        NO_AUTO_COMPLETE,
    ) as server:
        yield server


def document(value, count, **parameters):
    x = {"name": "X", "datatype": "INT32", "shape": [1, 2], "data": [value, count]}
    return {"inputs": [x], "parameters": {"binary_data_output": True, **parameters}}


def in_sequence(number, index, length):
    return {"sequence_id": number, "sequence_start": index == 0, "sequence_end": index == length - 1}


def ask(server, model, value, count=1):
    body = document(value, count, **in_sequence(10**6 + value, 0, 1))
    answer = requests.post(f"{server.url}/v2/models/{model}/infer", json=body, timeout=PATIENCE)
    assert answer.ok, answer.text
    assert answer.content.endswith(pack_ints(value) * count)


def rows_run(server, model):
    stats = requests.get(f"{server.url}/v2/models/{model}/stats", timeout=PATIENCE).json()
    return stats["model_stats"][0]["inference_count"]


def settled(read):
    """Its value once that has stopped changing."""
    while True:
        before = read()
        time.sleep(GLANCE)
        if read() == before:
            return before


@pytest.mark.parametrize("model", SCHEDULERS)
def test_a_connection_that_is_not_read_gets_no_executions_and_loses_nothing(server, model):
    length, count = 60, MIB // 4
    before = rows_run(server, SCHEDULERS[model])
    path = f"/v2/models/{model}/infer"
    with Wire(server) as wire:
        wire.send(
            b"".join(Wire.post(path, document(n, count, **in_sequence(1, n, length))) for n in range(length))
        )
        until(lambda: rows_run(server, SCHEDULERS[model]) > before)
        assert settled(lambda: rows_run(server, SCHEDULERS[model])) - before < length * 0.9
        ask(server, model, 7)
        for n in range(length):
            status, body = wire.response()
            assert status == 200 and body.endswith(pack_ints(n) * count)


def test_requests_that_were_sent_ahead_wait_in_order_once_answers_turn_out_large(server):
    path, length, quick = "/v2/models/counting/infer", 34, 200
    with Wire(server) as wire:
        wire.send(Wire.post(path, document(0, 1)) * quick)
        assert all(wire.response()[0] == 200 for _ in range(quick))
        wire.send(Wire.post(path, document(0, MIB)) * length)
        until(lambda: rows_run(server, "counting") > quick)
        assert settled(lambda: rows_run(server, "counting")) - quick < 24
        for n in range(length):
            status, body = wire.response()
            assert status == 200 and body.endswith(pack_ints(n))


def test_a_sequence_does_not_go_idle_while_the_server_does_not_read_its_stream(server):
    def message(model, count, **parameters):
        request = grpc_request(model, ("X", "INT32", [1, 2], pack_ints(1, count)))
        for name, value in parameters.items():
            setattr(
                request.parameters[name], "bool_param" if isinstance(value, bool) else "int64_param", value
            )
        return request

    sent = queue.Queue()
    options = [
        ("grpc.max_receive_message_length", -1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.http2.bdp_probe", 0),
    ]
    with grpc.insecure_channel(server.grpc, options) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        answers = stub.ModelStreamInfer(iter(sent.get, None), timeout=PATIENCE)
        before = rows_run(server, "plain")
        sent.put(message("stateful", 1, **in_sequence(2, 0, 2)))
        sent.put(message("plain", 4 * MIB))
        until(lambda: rows_run(server, "plain") > before)
        sent.put(message("stateful", 1, **in_sequence(2, 1, 2)))
        sent.put(None)
        time.sleep(1.5 * IDLE_SECS)
        assert [answer.error_message for answer in answers] == ["", "", ""]


def test_more_sequences_than_slots_finish_in_order_through_an_ensemble(server):
    """The third alone has more requests waiting than the model's queue takes."""
    answers, length, numbers = queue.Queue(), 1300, (11, 12, 13)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        client.start_stream(
            lambda result, error: answers.put(str(error) if error else result.as_numpy("Y").item())
        )
        for index in range(length):
            for number in numbers:
                x = grpc_input("X", np.int32([[index, 1]]))
                client.async_stream_infer("stateful_chain", [x], **in_sequence(number, index, length))
        expected = [index for index in range(length) for _ in numbers]
        assert [answers.get(timeout=PATIENCE) for _ in expected] == expected


def test_clients_that_read_lose_nothing_when_their_answers_exceed_the_budget(server):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda value: ask(server, "batched", value, 2 * MIB), range(32)))


def test_time_spent_compressing_an_answer_is_no_stall_of_its_reader(server):
    """A negative value gives noise, which is slow to compress. `requests` asks for gzip."""

    def read(_):
        answer = requests.post(
            f"{server.url}/v2/models/batched/infer", json=document(-1, 5 * MIB), timeout=60
        )
        return answer.headers["Content-Encoding"], len(answer.content) > 20 * MIB

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(read, range(6))) == [("gzip", True)] * 6


def test_a_client_that_reads_is_served_beside_a_crowd_that_does_not(server):
    with contextlib.ExitStack() as stack:
        for _ in range(24):
            stack.enter_context(Wire(server)).send(Wire.post("/v2/models/plain/infer", document(1, 3 * MIB)))
        until(lambda: "unread answers" in server.log())
        for model in ("batched", "plain"):
            ask(server, model, 3, MIB)


def test_a_reader_that_pauses_amid_a_crowd_of_stalled_clients_gets_its_whole_answer(server):
    """It asks in the middle of the crowd, so room is made before, during and after its pause."""
    path, count = "/v2/models/plain/infer", 3 * MIB // 2  # A little more than the kernel buffers.
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in range(33)]
        pausing = wires[16]
        for wire in wires:
            wire.send(Wire.post(path, document(9, count) if wire is pausing else document(1, 3 * MIB)))
        cut_off = server.log().count("unread answers")
        pausing.reader.peek(1)
        time.sleep(0.8)
        status, body = pausing.response()
        assert status == 200 and body.endswith(pack_ints(9) * count)
        assert server.log().count("unread answers") > cut_off


def test_stalled_uploads_that_hold_the_whole_budget_make_room(server):
    head = Wire.head("POST", "/v2/models/plain/infer", f"Content-Length: {BUDGET // 2}")
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(Wire(server)) for _ in range(16)]
        for wire in stalled:
            wire.send(head + bytes(BUDGET // 16))
            if wire in (stalled[0], stalled[-1]):
                time.sleep(GLANCE)  # Until the server has read it, so that the first has stalled longest.
        ask(server, "plain", 5)
        status, body = stalled[0].response()
        assert status == 503 and "unfinished request" in json.loads(body)["error"]
