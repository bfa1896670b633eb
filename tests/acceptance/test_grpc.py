"""The gRPC service. The RPCs of the other extensions are tested beside their HTTP forms."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.grpc import model_config_pb2
from tritonclient.grpc import service_pb2 as pb
from tritonclient.utils import InferenceServerException

from kit import models
from kit.models import COPY, COPY_CONFIG
from kit.repository import write_model
from kit.rest import get, ok
from kit.rpc import (
    RAW_LEFT,
    RAW_RIGHT,
    RAW_X,
    assert_rpc_error,
    grpc_input,
    grpc_request,
    grpc_seen,
    grpc_stub,
    raw_outputs,
)
from kit.samples import SAMPLES, pack_ints, pack_strings
from kit.server import running
from kit.waiting import PATIENCE, eventually

WANT_FINAL = {"triton_enable_empty_final_response": {"bool_param": True}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    wanted = [models.echo, models.addsub, models.versioned, models.mirror, models.scores, models.words]
    with running(tmp_path_factory, wanted) as server:
        yield server


def typed_request(datatype, count, **contents):
    given = {"name": f"IN_{datatype}", "datatype": datatype, "shape": [count], "contents": contents}
    return pb.ModelInferRequest(model_name="echo", inputs=[given])


def say(prompt, **fields):
    return grpc_request("words", ("text_input", "BYTES", [1], pack_strings(prompt.encode())), **fields)


def stream(stub, *requests, **options):
    return stub.ModelStreamInfer(iter(requests), timeout=PATIENCE, **options)


def word_and_final(message):
    """The word in a streamed response, if it has one, and whether it is the last for its request."""
    response = message.infer_response
    word = response.raw_output_contents[0][4:].decode() if response.outputs else None
    assert "triton_final_response" in response.parameters
    return word, response.parameters["triton_final_response"].bool_param


# Health, metadata and the repository


def test_live_and_ready(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("addsub") and client.is_model_ready("versioned", "2")
    assert not client.is_model_ready("absent") and not client.is_model_ready("versioned", "1")


def test_standard_health_service(server):
    serving = b"\x08\x01"  # HealthCheckResponse { status: SERVING }
    with grpc.insecure_channel(server.grpc) as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=PATIENCE) == serving


def test_server_metadata_agrees_with_http(server, client):
    assert client.get_server_metadata(as_json=True) == ok(get(server, "/v2"))


def test_model_metadata(client):
    assert client.get_model_metadata("addsub") == pb.ModelMetadataResponse(
        name="addsub",
        versions=["1"],
        platform="python",
        inputs=[{"name": n, "datatype": "INT32", "shape": [-1, 2]} for n in ("LEFT", "RIGHT")],
        outputs=[{"name": n, "datatype": "INT32", "shape": [-1, 2]} for n in ("SUM", "DIFF")],
    )


def test_model_config(client):
    assert client.get_model_config("scores").config == model_config_pb2.ModelConfig(
        name="scores",
        backend="python",
        version_policy={"latest": {"num_versions": 1}},
        max_batch_size=4,
        input=[{"name": "X", "data_type": "TYPE_FP32", "dims": [4]}],
        output=[{"name": "Y", "data_type": "TYPE_FP32", "dims": [4], "label_filename": "moons.txt"}],
        instance_group=[{"name": "scores", "kind": "KIND_CPU", "count": 1}],
        default_model_filename="model.py",
        optimization={"input_pinned_memory": {"enable": True}, "output_pinned_memory": {"enable": True}},
    )


def test_load_index_and_unload(repository, serve):
    write_model(repository, "copy", COPY_CONFIG, COPY)
    with grpcclient.InferenceServerClient(serve("--model-control-mode=explicit").grpc) as client:

        def index():
            return [(m.name, m.version, m.state) for m in client.get_model_repository_index().models]

        assert index() == [("copy", "", "")]
        client.load_model("copy")
        assert index() == [("copy", "1", "READY")]
        client.unload_model("copy")
        eventually(index, [("copy", "1", "UNAVAILABLE")])


@pytest.mark.parametrize(
    "rpc, message, code, word",
    [
        ("ModelMetadata", pb.ModelMetadataRequest(name="absent"), "NOT_FOUND", "absent"),
        ("ModelConfig", pb.ModelConfigRequest(name="versioned", version="1"), "NOT_FOUND", "version"),
        ("ModelReady", pb.ModelReadyRequest(name="versioned", version="new"), "INVALID_ARGUMENT", "version"),
        ("RepositoryModelLoad", pb.RepositoryModelLoadRequest(model_name="echo"), "UNAVAILABLE", "load"),
    ],
    ids=["unknown model", "unserved version", "version is no number", "load without explicit control"],
)
def test_status_codes_outside_inference(stub, rpc, message, code, word):
    assert_rpc_error(getattr(stub, rpc), message, code, word)


# ModelInfer


def test_response_message(stub):
    assert stub.ModelInfer(
        grpc_request("addsub", RAW_RIGHT, RAW_LEFT, id="r1"), timeout=PATIENCE
    ) == pb.ModelInferResponse(
        model_name="addsub",
        model_version="1",
        id="r1",
        outputs=[{"name": n, "datatype": "INT32", "shape": [1, 2]} for n in ("SUM", "DIFF")],
        raw_output_contents=[pack_ints(11, 22), pack_ints(9, 18)],
    )


def test_every_datatype_as_raw_contents(client):
    result = client.infer("echo", [grpc_input(f"IN_{d}", sample) for d, sample in SAMPLES.items()])
    for datatype, sample in SAMPLES.items():
        assert result.get_output(f"OUT_{datatype}").datatype == datatype
        assert result.as_numpy(f"OUT_{datatype}").tolist() == sample.tolist()


@pytest.mark.parametrize(
    "field, datatypes",
    [
        ("bool_contents", "BOOL"),
        ("int_contents", "INT8 INT16 INT32"),
        ("int64_contents", "INT64"),
        ("uint_contents", "UINT8 UINT16 UINT32"),
        ("uint64_contents", "UINT64"),
        ("fp32_contents", "FP32"),
        ("fp64_contents", "FP64"),
        ("bytes_contents", "BYTES"),
    ],
)
def test_typed_contents_come_back_raw(stub, field, datatypes):
    for datatype in datatypes.split():
        sample = SAMPLES[datatype]
        response = stub.ModelInfer(typed_request(datatype, 4, **{field: sample.tolist()}), timeout=PATIENCE)
        expected = pack_strings(*sample) if datatype == "BYTES" else sample.tobytes()
        assert raw_outputs(response) == {f"OUT_{datatype}": expected}


def test_empty_tensor_keeps_its_place_among_the_raw_contents(stub):
    request = grpc_request("echo", ("IN_INT8", "INT8", [0], b""), ("IN_INT32", "INT32", [1], pack_ints(7)))
    assert raw_outputs(stub.ModelInfer(request, timeout=PATIENCE)) == {
        "OUT_INT8": b"",
        "OUT_INT32": pack_ints(7),
    }


def test_message_far_over_the_usual_4_mib_limit(client):
    sent = np.arange(5_000_000, dtype=np.int32)
    assert np.array_equal(client.infer("echo", [grpc_input("IN_INT32", sent)]).as_numpy("OUT_INT32"), sent)


def test_version_and_requested_outputs(stub):
    response = stub.ModelInfer(grpc_request("versioned", RAW_X, model_version="2"), timeout=PATIENCE)
    assert (response.model_version, raw_outputs(response)) == ("2", {"Y": pack_ints(3, 4)})
    response = stub.ModelInfer(
        grpc_request("addsub", RAW_LEFT, RAW_RIGHT, outputs=[{"name": "DIFF"}]), timeout=PATIENCE
    )
    assert raw_outputs(response) == {"DIFF": pack_ints(9, 18)}


def test_parameters_reach_the_model_except_the_reserved_ones(stub):
    parameters = {
        "count": {"int64_param": -(2**62) - 1},
        "ratio": {"double_param": 0.25},
        "flag": {"bool_param": False},
        "word": {"string_param": "tide"},
        "priority": {"uint64_param": 1},
        "timeout": {"int64_param": 60_000_000},
    }
    found = grpc_seen(stub.ModelInfer(grpc_request("mirror", RAW_X, parameters=parameters), timeout=PATIENCE))
    assert found["parameters"] == {"count": -(2**62) - 1, "ratio": 0.25, "flag": False, "word": "tide"}


def test_classification(client):
    inputs = [grpc_input("X", np.array([[0.5, 3, -1, 2.25]], np.float32))]
    result = client.infer("scores", inputs, outputs=[grpcclient.InferRequestedOutput("Y", class_count=3)])
    assert result.as_numpy("Y").tolist() == [[b"3.000000:1:thalassa", b"2.250000:3", b"0.500000:0:naiad"]]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_request(client, algorithm):
    sent = np.arange(50_000, dtype=np.int64) % 7
    result = client.infer("echo", [grpc_input("IN_INT64", sent)], compression_algorithm=algorithm)
    assert np.array_equal(result.as_numpy("OUT_INT64"), sent)


def test_calls_that_share_a_connection_get_their_own_answers(stub):
    def call(number):
        request = grpc_request("versioned", ("X", "INT32", [1], pack_ints(number)), id=str(number))
        response = stub.ModelInfer(request, timeout=PATIENCE)
        return response.id, raw_outputs(response)["Y"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(64))) == [(str(n), pack_ints(n + 10)) for n in range(64)]


def test_missed_deadline_leaves_the_connection_and_the_model_working(client):
    inputs = [grpc_input("X", np.array([1], np.int32))]
    with pytest.raises(InferenceServerException) as caught:
        client.infer("mirror", inputs, parameters={"sleep": 1}, client_timeout=0.2, request_id="late")
    assert caught.value.status() == "StatusCode.DEADLINE_EXCEEDED"
    result = client.infer("mirror", inputs, client_timeout=PATIENCE, request_id="next")
    assert grpc_seen(result.get_response())["id"] == "next"


def raw_and_typed():
    request = grpc_request("addsub", RAW_LEFT)
    request.inputs.add(name="RIGHT", datatype="INT32", shape=[1, 2], contents={"int_contents": [1, 2]})
    return request


BAD_REQUESTS = {
    "unknown model": (grpc_request("absent", RAW_X), "NOT_FOUND", "absent"),
    "missing input": (grpc_request("addsub", RAW_LEFT), "INVALID_ARGUMENT", "RIGHT"),
    "too few bytes": (grpc_request("mirror", ("X", "INT32", [2], pack_ints(1))), "INVALID_ARGUMENT", "size"),
    "negative dimension": (
        grpc_request("echo", ("IN_INT8", "INT8", [-1], b"1")),
        "INVALID_ARGUMENT",
        "IN_INT8",
    ),
    "wrong contents field": (typed_request("INT32", 1, fp32_contents=[1]), "INVALID_ARGUMENT", "IN_INT32"),
    "raw and typed together": (raw_and_typed(), "INVALID_ARGUMENT", "contents"),
    "decoupled model": (say("a"), "UNIMPLEMENTED", "decoupled"),
    "exception in the model": (
        grpc_request("mirror", RAW_X, parameters={"crash": {"string_param": "100% marée"}}),
        "INTERNAL",
        "100% marée",
    ),
}


@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_failed_inference(stub, case):
    assert_rpc_error(stub.ModelInfer, *BAD_REQUESTS[case])


def test_the_error_code_of_the_model_picks_the_status(stub):
    same = ["UNKNOWN", "INTERNAL", "NOT_FOUND", "UNAVAILABLE", "ALREADY_EXISTS", "CANCELLED"]
    codes = {"INVALID_ARG": "INVALID_ARGUMENT", "UNSUPPORTED": "UNIMPLEMENTED"} | {
        code: code for code in same
    }
    for given, expected in codes.items():
        request = grpc_request("mirror", RAW_X, parameters={"fail": {"string_param": given}})
        assert_rpc_error(stub.ModelInfer, request, expected, 'on "purpose"')


def test_unknown_method_and_unreadable_message(server):
    with grpc.insecure_channel(server.grpc) as channel:
        assert_rpc_error(channel.unary_unary("/inference.GRPCInferenceService/Absent"), b"", "UNIMPLEMENTED")
        assert_rpc_error(
            channel.unary_unary("/inference.GRPCInferenceService/ModelInfer"), b"\xff\xff", "INTERNAL"
        )


# ModelStreamInfer


def test_stream_to_an_ordinary_model_keeps_the_order(stub):
    requests = [grpc_request("versioned", ("X", "INT32", [1], pack_ints(n)), id=str(n)) for n in range(20)]
    responses = [message.infer_response for message in stream(stub, *requests)]
    assert [(r.id, raw_outputs(r)["Y"]) for r in responses] == [
        (str(n), pack_ints(n + 10)) for n in range(20)
    ]
    assert all(r.parameters["triton_final_response"].bool_param for r in responses)


@pytest.mark.parametrize(
    "prompt, parameters, expected",
    [
        pytest.param("one two", {}, [("one", False), ("two", False)], id="no empty final by default"),
        pytest.param("one", WANT_FINAL, [("one", False), (None, True)], id="empty final when asked"),
        pytest.param("", WANT_FINAL, [(None, True)], id="nothing but the final"),
    ],
)
def test_decoupled_responses(stub, prompt, parameters, expected):
    messages = list(stream(stub, say(prompt, id="r1", parameters=parameters)))
    assert [word_and_final(message) for message in messages] == expected
    assert {(m.error_message, m.infer_response.id) for m in messages} == {("", "r1")}


def test_errors_travel_in_the_stream_and_do_not_end_it(stub):
    call = stream(
        stub,
        grpc_request("absent", RAW_X, id="unknown"),
        grpc_request("addsub", RAW_LEFT, id="invalid"),
        say("boom", id="failed"),
        grpc_request("versioned", RAW_X, id="good"),
    )
    errors = {message.infer_response.id: message.error_message for message in call}
    assert "absent" in errors["unknown"] and "RIGHT" in errors["invalid"] and "went boom" in errors["failed"]
    assert (errors["good"], call.code()) == ("", grpc.StatusCode.OK)


def test_triton_grpc_error_header_turns_a_model_error_into_the_status(repository, serve):
    # On a server of its own, because Triton 2.51 sometimes dies after ending a stream this way.
    models.mirror(repository)
    server = serve()
    server.segments()
    request = grpc_request("mirror", RAW_X, parameters={"fail": {"string_param": "NOT_FOUND"}})
    with grpc_stub(server) as stub:
        call = stream(stub, request, metadata=[("triton_grpc_error", "true")])
        with pytest.raises(grpc.RpcError):
            list(call)
    assert call.code() == grpc.StatusCode.NOT_FOUND and 'on "purpose"' in call.details()


def test_client_stream_delivers_each_response_when_it_is_made(client, tmp_path):
    gate, arrived = tmp_path / "gate", queue.Queue()
    client.start_stream(lambda result, error: arrived.put(error or result))
    prompt = grpc_input("text_input", np.array([f"one @{gate} two".encode()], object))
    client.async_stream_infer("words", [prompt], enable_empty_final_response=True)
    try:
        assert arrived.get(timeout=PATIENCE).as_numpy("text_output").tolist() == [b"one"]
    finally:
        gate.touch()
    assert arrived.get(timeout=PATIENCE).as_numpy("text_output").tolist() == [b"two"]
    assert arrived.get(timeout=PATIENCE).get_response().parameters["triton_final_response"].bool_param


def test_many_large_responses_at_once_on_one_connection(stub):
    payloads = [bytes([number]) * (12 << 20) for number in range(12)]
    requests = (grpc_request("echo", ("IN_UINT8", "UINT8", [len(p)], p)) for p in payloads)
    calls = [stub.ModelInfer.future(request, timeout=4 * PATIENCE) for request in requests]
    assert all(
        call.result().raw_output_contents[0] == sent for call, sent in zip(calls, payloads, strict=True)
    )
