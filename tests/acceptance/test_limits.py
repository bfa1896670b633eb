"""Oversize and malformed requests: a quick, clear refusal in bounded memory, and the server serves on."""

from __future__ import annotations

import contextlib
import http.client
import json
import re
import socket
import struct
import threading
import zlib
from pathlib import Path

import pytest
import requests

from kit.flags import NO_AUTO_COMPLETE
from kit.models import COPY
from kit.repository import write_model
from kit.rpc import assert_rpc_error, grpc_request, grpc_stub
from kit.waiting import SOON, later, until

MIB = 1 << 20
DEFAULT_LIMIT = 64 * MIB
MEMORY_CAP = 768 * MIB  # a server that grows by this much is ended, to protect the machine
SMALL = 48 * MIB  # growth allowed where nothing large has to be held
AROUND_THE_LIMIT = 2 * DEFAULT_LIMIT + SMALL  # growth allowed where it must read up to the limit

MODELS = {"INT32": ("numbers", "TYPE_INT32"), "BYTES": ("strings", "TYPE_STRING")}
INFER = "/v2/models/numbers/infer"


@pytest.fixture
def echo(repository, serve):
    """echo(*flags) starts a server with a model that returns the matrix it is given."""

    def start(*flags, datatype="INT32"):
        name, kind = MODELS[datatype]
        matrix = f"data_type: {kind} dims: [-1, -1]"
        config = f'backend: "python" input {{ name: "X" {matrix} }} output {{ name: "Y" {matrix} }}'
        write_model(repository, name, config, COPY)
        server = serve(NO_AUTO_COMPLETE, *flags)
        assert_serves(server, datatype)
        return server

    return start


def describe(shape, datatype="INT32", **more) -> dict:
    return {"inputs": [{"name": "X", "datatype": datatype, "shape": shape, **more}]}


def send(server, body, headers=None, datatype="INT32", path=None) -> requests.Response:
    url = server.url + (path or f"/v2/models/{MODELS[datatype][0]}/infer")
    data = json.dumps(body) if isinstance(body, dict) else body
    return requests.post(url, data=data, headers=headers, timeout=SOON)


def binary_head(shape, size, datatype="INT32") -> bytes:
    request = describe(shape, datatype, parameters={"binary_data_size": size})
    return json.dumps({**request, "parameters": {"binary_data_output": True}}).encode()


def send_binary(server, shape, payload: bytes, size=None, datatype="INT32") -> requests.Response:
    head = binary_head(shape, len(payload) if size is None else size, datatype)
    return send(server, head + payload, {"Inference-Header-Content-Length": str(len(head))}, datatype)


def assert_grpc_refuses(server, shape, payload: bytes, datatype="INT32") -> None:
    request = grpc_request(MODELS[datatype][0], ("X", datatype, shape, payload))
    with grpc_stub(server) as stub:
        assert_rpc_error(stub.ModelInfer, request, "INVALID_ARGUMENT", timeout=SOON)


def assert_refused(response: requests.Response) -> None:
    assert response.status_code in (400, 413), f"{response.status_code} {response.content[:200]}"
    assert response.json()["error"] and len(response.content) < 64 * 1024


def assert_serves(server, datatype="INT32") -> None:
    data = [1, 2] if datatype == "INT32" else ["a", "bc"]
    response = send(server, describe([1, 2], datatype, data=data), datatype=datatype)
    assert response.status_code == 200, response.text
    assert response.json()["outputs"][0]["data"] == data


def connect(server, length: int | None = None, path: str = INFER, headers: str = "") -> socket.socket:
    """A connection on which the head of a POST has been sent. Without a length, it is chunked."""
    connection = socket.create_connection(tuple(server.http.split(":")), timeout=SOON)
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n{headers}\r\n".encode())
    return connection


def read_reply(connection: socket.socket) -> tuple[int, dict]:
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read())


def upload(connection: socket.socket, pieces) -> tuple[int, dict]:
    """Listens while it sends: a server may refuse before the end of the body and stop reading."""
    sending = later(lambda: [connection.sendall(piece) for piece in pieces])
    try:
        return read_reply(connection)
    finally:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        sending.exception(SOON)


@contextlib.contextmanager
def bounded(server, allowed: int = SMALL, datatype: str = "INT32"):
    """The block may raise the server's peak memory by `allowed`. Then the same processes serve on."""
    pids = [process.pid for process in server.processes()]

    def total(field: str) -> int:
        amount = 0
        for pid in pids:
            with contextlib.suppress(OSError, TypeError):
                amount += 1024 * int(
                    re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
                )
        return amount

    def guard():
        while not done.wait(0.01):
            if total("VmRSS") - before > MEMORY_CAP:
                server.close()
                raise AssertionError(f"the server grew by over {MEMORY_CAP // MIB} MiB and was ended")

    for pid in pids:
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # restarts the record of the peak
    before, done = total("VmHWM"), threading.Event()
    guarding = later(guard)
    try:
        yield
    finally:
        done.set()
        guarding.result(SOON)
    growth = total("VmHWM") - before
    assert growth <= allowed, f"peak memory rose by {growth // MIB} MiB"
    assert_serves(server, datatype)
    assert set(pids) <= {process.pid for process in server.processes()}, "a process of the server died"


# Size


def test_a_request_just_under_the_default_limit_is_served(echo):
    server = echo()
    payload = bytes(range(256)) * ((DEFAULT_LIMIT - MIB) // 256)
    with bounded(server, MEMORY_CAP):
        response = send_binary(server, [1, len(payload) // 4], payload)
    assert response.status_code == 200 and response.content.endswith(payload)


@pytest.mark.beyond("Triton waits for the terabyte")
def test_a_body_declared_over_the_limit_is_refused_before_it_is_sent(echo):
    server = echo()
    with bounded(server), connect(server, 1 << 40) as connection:
        status, body = read_reply(connection)
        assert status in (400, 413) and body["error"]


@pytest.mark.beyond("Triton keeps all 200 MiB, copies them, and serves the request")
@pytest.mark.parametrize("chunked", [False, True], ids=["with_length", "chunked"])
def test_a_body_sent_over_the_limit_is_refused_without_being_kept(echo, chunked):
    server = echo()
    pieces = [json.dumps(describe([1, 1], data=[1])).encode(), *[b" " * MIB] * 200]
    length = None if chunked else sum(map(len, pieces))
    if chunked:
        pieces = (b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    with bounded(server, AROUND_THE_LIMIT), connect(server, length) as connection:
        status, body = upload(connection, pieces)
        assert status in (400, 413) and body["error"]


@pytest.mark.beyond("Triton 2.51 does not know the flag; later releases do")
def test_http_max_input_size_moves_the_limit(echo):
    server = echo(f"--http-max-input-size={MIB}")
    assert send_binary(server, [1, MIB // 8], bytes(MIB // 2)).status_code == 200
    head = binary_head([1, MIB // 2], 2 * MIB)
    with connect(
        server, len(head) + 2 * MIB, headers=f"Inference-Header-Content-Length: {len(head)}\r\n"
    ) as connection:
        status, body = upload(connection, [head, bytes(2 * MIB)])
    assert status in (400, 413) and body["error"]


@pytest.mark.beyond("Triton inflates all 200 MiB and serves the request")
def test_a_compressed_body_that_inflates_past_the_limit_is_refused(echo):
    server = echo()
    packer = zlib.compressobj(1, wbits=31)
    pieces = [json.dumps(describe([1, 1], data=[1])).encode(), *[b" " * MIB] * 200]
    body = b"".join(map(packer.compress, pieces)) + packer.flush()
    with bounded(server, AROUND_THE_LIMIT):
        assert_refused(send(server, body, {"Content-Encoding": "gzip"}))


@pytest.mark.beyond("Triton allocates the 400 MiB that the shape implies, then answers 500")
def test_a_large_shape_with_little_data_reserves_no_memory(echo):
    server = echo()
    with bounded(server):
        assert_refused(send(server, describe([1024, 100 * 1024], data=[1])))


# Structure


@pytest.mark.beyond("the whole Triton server segfaults")
@pytest.mark.parametrize("path", [INFER, "/v2/repository/index"], ids=["infer", "index"])
def test_deeply_nested_json_is_refused(echo, path):
    server = echo()
    nest = "[" * 200_000 + "1" + "]" * 200_000
    body = json.dumps({**describe([1, 1], data="NEST"), "ready": "NEST"}).replace('"NEST"', nest)
    with bounded(server, 2 * SMALL):
        assert_refused(send(server, body, path=path))


# Each count of elements or of bytes wraps around to 0 or to 4 elements in 64-bit arithmetic.
OVERFLOWS = [([1 << 32, 1 << 32], 0), ([(1 << 62) + 1, 4], 4), ([1 << 31, 1 << 31], 0)]


@pytest.mark.beyond("Triton passes the tensor on, and the worker aborts for good")
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_shape_whose_product_overflows_is_refused(echo, protocol):
    server = echo()
    with bounded(server):
        for shape, count in OVERFLOWS:
            if protocol == "grpc":
                assert_grpc_refuses(server, shape, bytes(4 * count))
            else:
                assert_refused(send_binary(server, shape, bytes(4 * count)))
                assert_refused(send(server, describe(shape, data=[0] * count)))


def test_byte_sizes_that_disagree_are_refused(echo):
    server = echo()
    with bounded(server):
        for size, sent in [(4, 4), (12, 12), (8, 4), (8, 12), (1 << 40, 8)]:
            assert_refused(send_binary(server, [1, 2], bytes(sent), size))
        for sent in (0, 7, 9):
            assert_grpc_refuses(server, [1, 2], bytes(sent))


def test_a_header_length_that_does_not_fit_the_body_is_refused(echo):
    server = echo()
    head = binary_head([1, 2], 8)
    with bounded(server):
        for length in (len(head) + 9, 1 << 30, 1 << 70, -1, "many"):
            assert_refused(send(server, head + bytes(8), {"Inference-Header-Content-Length": str(length)}))


def test_truncated_bytes_tensors_are_refused(echo):
    server = echo(datatype="BYTES")
    whole = struct.pack("<I", 2) + b"ab"
    with bounded(server, datatype="BYTES"):
        for payload in (
            whole,
            whole + whole[:2],
            whole + whole[:5],
            whole + b"\xff\xff\xff\xffab",
            whole * 3,
        ):
            assert_refused(send_binary(server, [1, 2], payload, datatype="BYTES"))
            assert_grpc_refuses(server, [1, 2], payload, "BYTES")


# Slow and half-sent requests


def test_stalled_requests_cost_little_block_nobody_and_can_still_finish(echo):
    server = echo()
    body = json.dumps(describe([1, 1], data=[7])).encode()
    with bounded(server), contextlib.ExitStack() as stack:
        for _ in range(64):
            stack.enter_context(connect(server, DEFAULT_LIMIT - 1)).sendall(b"{")
        slow = stack.enter_context(connect(server, len(body)))
        for start in range(0, len(body), 8):
            assert_serves(server)
            slow.sendall(body[start : start + 8])
        status, reply = read_reply(slow)
        assert (status, reply["outputs"][0]["data"]) == (200, [7])


def test_half_sent_requests_are_forgotten_when_their_clients_leave(echo):
    server = echo()

    def descriptors() -> int:
        return sum(process.num_fds() for process in server.processes())

    before = descriptors()
    with bounded(server, 2 * SMALL):
        for number in range(200):
            with connect(server, 2 * MIB) as connection:
                connection.sendall(bytes(MIB))
                if number % 2:  # leave with a reset, not a goodbye
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if number % 10 == 0:
                assert_serves(server)
        until(lambda: descriptors() <= before + 2, SOON, "the connections to close")


@pytest.mark.beyond("Triton waits out its whole exit timeout for the connection")
def test_a_half_sent_request_does_not_hold_up_shutdown(echo):
    server = echo("--exit-timeout-secs=60")
    with connect(server, 100) as connection:
        connection.sendall(b"{")
        assert_serves(server)
        assert server.stop(timeout=SOON) == 0
