"""The phrases and statuses of errors that Triton's clients match on, and what they rely on after a load."""

import base64
import json

import pytest
from tritonclient.grpc import service_pb2

from kit.flags import CLIENT_SHM, EXPLICIT
from kit.metrics import metric
from kit.models import COPY, addsub, echo, model_source
from kit.repository import config, ensemble, instances, sequences, step, write_model
from kit.rest import assert_error, config_of, control, get, infer, load, ok, post, statistics, tensor
from kit.rpc import assert_rpc_error
from kit.server import running
from kit.shared_memory import in_region, register, segment
from kit.waiting import later, until

LIMIT = 100_000
ROW = tensor("X", "INT32", [[1]])
FLAGS = [EXPLICIT, "--load-model=echo", "--load-model=addsub", f"--http-max-input-size={LIMIT}", *CLIENT_SHM]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    restricted = "--grpc-restricted-protocol=statistics:pass=word"
    with running(tmp_path_factory, [echo, addsub], *FLAGS, restricted) as server:
        yield server


def echoed(datatype, data, shape):
    return {"inputs": [{"name": f"IN_{datatype}", "datatype": datatype, "shape": shape, "data": data}]}


def nested(depth):
    return json.loads("[" * depth + "7" + "]" * depth)


INFER = "/v2/models/echo/infer"
GENERATE = "/v2/models/echo/generate"


@pytest.mark.parametrize(
    ("path", "body", "phrase"),
    [
        (INFER, echoed("INT8", [1], [2]), "Failed to parse 'data' field: shape does not match true shape"),
        (INFER, echoed("INT8", [1, 2], [1]), "'data': Shape does not match true shape of 'data' field"),
        (
            INFER,
            echoed("INT8", [1], [-3]),
            "'shape': attempt to access JSON non-unsigned-integer as unsigned",
        ),
        (INFER, echoed("INT8", [1], [2**60, 9]), "causes total element count to exceed maximum size of"),
        (INFER, echoed("FP64", [1], [2**61]), "byte size overflow for input 'IN_FP64'"),
        (INFER, echoed("INT8", [], [0, 2**60]), "Unable to parse 'shape'"),
        (INFER, echoed("INT8", nested(101), [1]), "JSON nesting depth exceeds maximum allowed limit (100)"),
        (GENERATE, {"IN_BYTES": 5}, "attempt to access JSON non-string as string"),
        (GENERATE, {"IN_BOOL": "yes"}, "attempt to access JSON non-boolean as boolean"),
        (GENERATE, {"parameters": []}, "Expected JSON object for keyword: 'parameters'"),
        (GENERATE, {"parameters": {"a": []}}, "keyword: 'parameters': parameter 'a' has invalid type."),
        (GENERATE, {"a": "x" * LIMIT}, f"bytes exceeds the maximum allowed input size of {LIMIT} bytes"),
        ("/v2/repository/index", {"ready": 1}, "Invalid value for 'ready': expected a boolean"),
        ("/v2/models/absent/trace/setting", {}, "Request for unknown model : absent"),
    ],
)
def test_a_bad_document_gets_400_and_tritons_phrase(server, path, body, phrase):
    assert_error(post(server, path, body), 400, phrase)


def test_data_may_be_nested_as_deep_as_in_triton(server):
    assert ok(post(server, INFER, echoed("INT8", nested(100), [1])))["outputs"][0]["data"] == [7]


@pytest.mark.parametrize(
    ("size", "phrase"),
    [
        (
            8,
            "must only have 1 input (found 1) to be deduced but got 2 inputs in 'addsub' model configuration",
        ),
        (LIMIT + 1, f"exceeds the maximum allowed value of {LIMIT} bytes"),
    ],
)
def test_a_bad_raw_request_gets_tritons_phrase(server, size, phrase):
    headers = {"Inference-Header-Content-Length": "0"}
    assert_error(post(server, "/v2/models/addsub/infer", data=bytes(size), headers=headers), 400, phrase)


def test_grpc_names_the_protocol_and_the_model(stub):
    request = service_pb2.ModelStatisticsRequest()
    phrase = "This protocol is restricted, expecting header 'triton-grpc-protocol-pass'"
    assert_rpc_error(stub.ModelStatistics, request, "UNAVAILABLE", phrase)
    typed = {"name": "IN_INT8", "datatype": "INT8", "shape": [1], "contents": {"int_contents": [1]}}
    request = service_pb2.ModelInferRequest(model_name="echo", inputs=[typed], raw_input_contents=[b"a"])
    phrase = "when using raw_input_contents for 'IN_INT8' for model 'echo'"
    assert_rpc_error(stub.ModelInfer, request, "INVALID_ARGUMENT", phrase)


def test_a_region_that_cannot_be_registered(server, stub):
    with segment(bytes(8)) as (key, _):
        assert_error(
            register(server, "r", key, 9), 400, "failed to register shared memory region 'r': invalid args"
        )
    assert_error(register(server, "r", key, 8), 500, f"Unable to open shared memory region: '{key}'")
    assert_error(
        register(server, "r", "//", 8), 400, "register shared memory region 'r' - invalid shm key '//'"
    )
    unreserved = f"/triton_python_backend_shm_region_{key.strip('/')}"
    assert_error(register(server, "r", unreserved, 8), 500, "Unable to open shared memory region")
    request = service_pb2.CudaSharedMemoryRegisterRequest(name="r")
    assert_rpc_error(stub.CudaSharedMemoryRegister, request, "INVALID_ARGUMENT", "region 'r': invalid args")


def test_a_tensor_that_leaves_its_region(server):
    with segment(bytes(8)) as (key, _):
        assert register(server, "eight", key, 8).ok
        for offset, size, phrase in [
            (8, 1, "Invalid offset for shared memory region: 'eight'"),
            (2**64 - 1, 1, "Invalid offset for shared memory region: 'eight'"),
            (7, 2, "Invalid offset + byte size for shared memory region: 'eight'"),
            (1, 2**64 - 1, f"Integer overflow detected: byte_size ({2**64 - 1}) + offset (1)"),
        ]:
            outputs = [{"name": "OUT_INT8", "parameters": in_region("eight", size, offset)}]
            assert_error(post(server, INFER, {**echoed("INT8", [1], [1]), "outputs": outputs}), 400, phrase)


def test_a_sent_file_that_cannot_be_written(server):
    sent = {"config": "{}", f"file:1/{'n' * 300}": base64.b64encode(b"x").decode()}
    assert_error(control(server, "load", "sent", sent), 500, "failed to poll from model repository")
    assert get(server, "/v2/health/ready").ok


def test_a_step_that_fails_is_one_failure_of_its_ensemble(server):
    write_model(server.repository, "failing", config(), model_source("raise ValueError('no')"))
    write_model(server.repository, "chain", ensemble(step("failing", "X", "Y")))
    load(server, "chain")
    assert not infer(server, "chain", ROW).ok
    for model, reason in [("failing", "BACKEND"), ("chain", "OTHER")]:
        assert metric(server, "nv_inference_request_failure", model=model, reason=reason) == [1]
        assert sum(metric(server, "nv_inference_request_failure", model=model)) == 1
        assert statistics(server, model)["inference_stats"]["fail"]["count"] == 1


def finalizing(source, journal):
    """Its `finalize` takes long enough for a load that did not wait to be answered first."""
    return f"{source}    def finalize(self):\n        time.sleep(0.3)\n        open({str(journal)!r}, 'a').write('x')\n"


def replace_instances(server, name, *settings):
    """Drops the model's one instance for another, which differs in its priority."""
    text = config(instances(1, "rate_limiter { priority: 2 }"), *settings)
    (server.repository / name / "config.pbtxt").write_text(text)
    load(server, name)
    assert config_of(server, name)["instance_group"][0]["rate_limiter"]["priority"] == 2


def test_a_load_is_answered_after_the_idle_instances_that_it_drops_have_finalized(server, tmp_path):
    write_model(server.repository, "idle", config(instances(1)), finalizing(COPY, tmp_path / "journal"))
    load(server, "idle")
    replace_instances(server, "idle")
    assert (tmp_path / "journal").read_text() == "x"


def test_a_load_does_not_wait_for_a_dropped_instance_that_is_busy(server, tmp_path):
    began, go = tmp_path / "began", tmp_path / "go"
    body = f"""
        import os
        open({str(began)!r}, "w").close()
        while not os.path.exists({str(go)!r}):
            time.sleep(0.01)
        return reply(Y=value(request, "X"))
    """
    write_model(server.repository, "busy", config(instances(1)), model_source(body))
    load(server, "busy")
    answer = later(infer, server, "busy", ROW)
    until(began.exists)
    replace_instances(server, "busy")
    go.touch()
    assert answer.result().ok


def test_a_load_does_not_wait_for_a_dropped_instance_that_has_a_sequence(server):
    write_model(server.repository, "stateful", config(instances(1), sequences()), COPY)
    load(server, "stateful")
    ok(infer(server, "stateful", ROW, parameters={"sequence_id": 1, "sequence_start": True}))
    replace_instances(server, "stateful", sequences())
    ok(infer(server, "stateful", ROW, parameters={"sequence_id": 1, "sequence_end": True}))
