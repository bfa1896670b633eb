"""The KServe v2 protocol over HTTP, with Triton's binary, classification and generate extensions."""

import gzip
import json
import math
import time
import zlib

import numpy as np
import pytest
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException

from kit import models
from kit.flags import NEWER
from kit.rest import (
    LEFT,
    RIGHT,
    X,
    assert_error,
    binary_tensor,
    events,
    get,
    infer,
    infer_binary,
    is_ready,
    ok,
    outputs,
    post,
    seen,
    split_binary,
    tensor,
)
from kit.samples import SAMPLES, pack_ints, pack_strings
from kit.server import running
from kit.wire import Wire

ADDSUB = "/v2/models/addsub/infer"
ADDSUB_BODY = json.dumps({"inputs": [LEFT, RIGHT]}).encode()
ADDSUB_RESPONSE = {
    "model_name": "addsub",
    "model_version": "1",
    "outputs": [
        {"name": "SUM", "datatype": "INT32", "shape": [1, 2], "data": [11, 22]},
        {"name": "DIFF", "datatype": "INT32", "shape": [1, 2], "data": [9, 18]},
    ],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    wanted = [models.echo, models.addsub, models.versioned, models.mirror]
    with running(tmp_path_factory, [*wanted, models.scores, models.shout, models.words]) as server:
        yield server


@pytest.fixture
def client(server):
    with httpclient.InferenceServerClient(server.http) as client:
        yield client


def client_input(name, datatype, array, binary=True):
    return httpclient.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary)


# Health and metadata


def test_health_answers_with_a_status_and_no_body(server):
    for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/addsub/ready"):
        response = get(server, path)
        assert (response.status_code, response.content) == (200, b"")
    assert get(server, "/v2/models/absent/ready").status_code == 400


def test_server_metadata_lists_the_extensions(client):
    metadata = client.get_server_metadata()
    assert metadata["name"] and metadata["version"]
    assert set(metadata["extensions"]) >= {
        "binary_tensor_data",
        "classification",
        "logging",
        "model_configuration",
        "model_repository",
        "parameters",
        "schedule_policy",
        "sequence",
        "statistics",
        "system_shared_memory",
        "trace",
    }


def test_model_metadata_shows_the_batch_dimension(server):
    response = get(server, "/v2/models/addsub")
    assert response.headers["Content-Type"].startswith("application/json")
    assert ok(response) == {
        "name": "addsub",
        "versions": ["1"],
        "platform": "python",
        "inputs": [{"name": n, "datatype": "INT32", "shape": [-1, 2]} for n in ("LEFT", "RIGHT")],
        "outputs": [{"name": n, "datatype": "INT32", "shape": [-1, 2]} for n in ("SUM", "DIFF")],
    }


def test_versions_are_numbers_and_the_highest_is_the_default(server, client):
    assert client.get_model_metadata("versioned")["versions"] == ["2", "10"]
    assert client.get_model_metadata("versioned", "2")["versions"] == ["2"]
    assert [client.is_model_ready("versioned", v) for v in ("1", "2", "10")] == [False, True, True]
    for path, version in [("versioned", 10), ("versioned/versions/2", 2)]:
        response = infer(server, path, X)
        assert ok(response)["model_version"] == str(version)
        assert outputs(response) == {"Y": [1 + version, 2 + version]}


@pytest.mark.parametrize(
    "send, path, status, word",
    [
        (get, "/v2/models/absent", 404, "absent"),
        (post, "/v2/models/absent/infer", 404, "absent"),
        (post, "/v2/models/versioned/versions/1/infer", 404, "version"),
        (get, "/v2/nothing", 404, ""),
        (get, ADDSUB, 405, ""),
    ],
)
def test_wrong_address_or_method(server, send, path, status, word):
    assert_error(send(server, path), status, word)


# Tensors


def test_response_document(server):
    response = infer(server, "addsub", LEFT, RIGHT)
    assert response.headers["Content-Type"].startswith("application/json")
    assert ok(response) == ADDSUB_RESPONSE


@pytest.mark.parametrize("datatype", [d for d in SAMPLES if d not in ("FP16", "BYTES")])
def test_datatype_in_json(server, datatype):
    sample = SAMPLES[datatype]
    (output,) = ok(infer(server, "echo", tensor(f"IN_{datatype}", datatype, sample.tolist())))["outputs"]
    assert (output["datatype"], output["shape"]) == (datatype, [4])
    if datatype.startswith("FP"):
        assert np.array(output["data"], sample.dtype).tolist() == sample.tolist()
    else:
        assert json.dumps(output["data"]) == json.dumps(sample.tolist())


def test_strings_in_json(server):
    strings = ["", "nul\0inside", 'quote " slash \\ line \n', "星 🌙"]
    assert outputs(infer(server, "echo", tensor("IN_BYTES", "BYTES", strings))) == {"OUT_BYTES": strings}


def test_every_datatype_in_binary(client):
    result = client.infer("echo", [client_input(f"IN_{d}", d, sample) for d, sample in SAMPLES.items()])
    for datatype, sample in SAMPLES.items():
        assert result.get_output(f"OUT_{datatype}")["datatype"] == datatype
        assert result.as_numpy(f"OUT_{datatype}").tolist() == sample.tolist()


def test_bf16_in_binary(server):
    payload = bytes.fromhex("803f 00c0 7f7f")
    request = {
        "inputs": [binary_tensor("IN_BF16", "BF16", [3], 6)],
        "parameters": {"binary_data_output": True},
    }
    header, data = split_binary(infer_binary(server, "echo", request, payload))
    assert (header["outputs"], data) == ([binary_tensor("OUT_BF16", "BF16", [3], 6)], payload)


def test_nan_and_infinity_are_bare_words_in_json(server):
    response = infer(server, "echo", tensor("IN_FP32", "FP32", [math.nan, math.inf, -math.inf]))
    nan, *infinities = outputs(response)["OUT_FP32"]
    assert math.isnan(nan) and infinities == [math.inf, -math.inf]


def test_data_may_be_nested_or_flat_and_comes_back_flat(server):
    nested, flat = tensor("LEFT", "INT32", [[1, 2], [3, 4]]), tensor("RIGHT", "INT32", [5, 6, 7, 8], [2, 2])
    total = ok(infer(server, "addsub", flat, nested))["outputs"][0]
    assert total == {"name": "SUM", "datatype": "INT32", "shape": [2, 2], "data": [6, 8, 10, 12]}


def test_tensors_without_elements(server):
    response = infer(server, "echo", tensor("IN_INT32", "INT32", []), tensor("IN_BYTES", "BYTES", []))
    assert outputs(response) == {"OUT_INT32": [], "OUT_BYTES": []}
    assert [output["shape"] for output in ok(response)["outputs"]] == [[0], [0]]


def test_binary_and_json_tensors_mix_in_one_request(server):
    request = {
        "inputs": [LEFT, binary_tensor("RIGHT", "INT32", [1, 2], 8)],
        "parameters": {"binary_data_output": True},
        "outputs": [
            {"name": "SUM", "parameters": {"binary_data": False}},
            {"name": "DIFF", "parameters": {"binary_data": True}},
        ],
    }
    response = infer_binary(server, "addsub", request, pack_ints(1, 2))
    header, data = split_binary(response)
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert header["outputs"] == [ADDSUB_RESPONSE["outputs"][0], binary_tensor("DIFF", "INT32", [1, 2], 8)]
    assert data == pack_ints(9, 18)


def test_a_body_with_no_json_is_the_only_input(server):
    no_header = {"Inference-Header-Content-Length": "0"}
    header, data = split_binary(
        post(server, "/v2/models/versioned/infer", data=pack_ints(1, 2, 3), headers=no_header)
    )
    assert (header["outputs"], data) == ([binary_tensor("Y", "INT32", [3], 12)], pack_ints(11, 12, 13))


def test_only_the_requested_outputs_come_back(server):
    assert outputs(infer(server, "addsub", LEFT, RIGHT, outputs=[{"name": "DIFF"}])) == {"DIFF": [9, 18]}
    assert seen(infer(server, "mirror", X, outputs=[{"name": "SEEN"}]))["outputs"] == ["SEEN"]
    assert seen(infer(server, "mirror", X))["outputs"] == ["SEEN", "TURNED"]


def test_request_id_reaches_the_model_and_comes_back(server):
    response = infer(server, "mirror", X, id='n° "7"')
    assert ok(response)["id"] == seen(response)["id"] == 'n° "7"'


def test_parameters_reach_the_model_except_the_reserved_ones(server):
    custom = {"count": -3, "ratio": 0.25, "flag": True, "word": "tide"}
    reserved = {"priority": 1, "timeout": 60_000_000, "binary_data_output": False}
    found = seen(infer(server, "mirror", X, parameters=custom | reserved))["parameters"]
    assert json.dumps(found, sort_keys=True) == json.dumps(custom, sort_keys=True)


def test_optional_input_and_reshape(server):
    assert seen(infer(server, "mirror", X))["shapes"] == {"X": [2]}
    response = infer(server, "mirror", X, tensor("FLAT", "INT32", [1, 2, 3, 4, 5, 6]))
    assert seen(response)["shapes"] == {"X": [2], "FLAT": [2, 3]}
    assert tensor("TURNED", "INT32", [1, 4, 2, 5, 3, 6]) in ok(response)["outputs"]


# Bad requests


@pytest.mark.parametrize(
    "inputs, fields, word",
    [
        pytest.param([LEFT], {}, "RIGHT", id="missing input"),
        pytest.param([LEFT, LEFT, RIGHT], {}, "LEFT", id="input twice"),
        pytest.param([LEFT, RIGHT | {"name": "MIDDLE"}], {}, "MIDDLE", id="unknown input"),
        pytest.param([LEFT, RIGHT | {"datatype": "INT64"}], {}, "INT64", id="wrong datatype"),
        pytest.param([LEFT, RIGHT | {"datatype": "INT33"}], {}, "RIGHT", id="unknown datatype"),
        pytest.param([LEFT, tensor("RIGHT", "INT32", [[1, 2, 3]])], {}, "shape", id="wrong shape"),
        pytest.param([LEFT, tensor("RIGHT", "INT32", [[1, 2]] * 2)], {}, "batch", id="uneven batch"),
        pytest.param(
            [tensor(n, "INT32", [[1, 2]] * 5) for n in ("LEFT", "RIGHT")], {}, "batch", id="batch too big"
        ),
        pytest.param(
            [LEFT, {"name": "RIGHT", "datatype": "INT32", "shape": [1, 2]}], {}, "data", id="no data"
        ),
        pytest.param([LEFT, RIGHT], {"outputs": [{"name": "PRODUCT"}]}, "PRODUCT", id="unknown output"),
        pytest.param([LEFT, RIGHT], {"parameters": {"stops": [1]}}, "stops", id="list as parameter"),
        pytest.param([LEFT, RIGHT], {"parameters": {"triton_mine": 1}}, "triton_", id="reserved parameter"),
    ],
)
def test_request_that_does_not_fit_the_model(server, inputs, fields, word):
    assert_error(infer(server, "addsub", *inputs, **fields), 400, word)


def echo_body(datatype, data, shape=None):
    return json.dumps({"inputs": [tensor(f"IN_{datatype}", datatype, data, shape)]})


MALFORMED = {
    "cut short": ('{"inputs": [', "JSON"),
    "no inputs": ("{}", "inputs"),
    "no shape": ('{"inputs": [{"name": "IN_BOOL", "datatype": "BOOL", "data": [true]}]}', "shape"),
    "negative dimension": (echo_body("INT32", [1], [-1]), "shape"),
    "too few elements": (echo_body("INT32", [1, 2], [3]), "shape"),
    "fraction as integer": (echo_body("INT32", [1.5]), "data"),
    "negative as unsigned": (echo_body("UINT8", [-1]), "data"),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_malformed_request_is_refused(server, case):
    body, word = MALFORMED[case]
    response = post(server, "/v2/models/echo/infer", data=body)
    assert response.status_code in (400, 500)
    assert word.lower() in response.json()["error"].lower()


@pytest.mark.beyond("Triton answers 500 to JSON that the client got wrong")
def test_malformed_request_is_the_fault_of_the_client(server):
    found = {
        case: post(server, "/v2/models/echo/infer", data=body).status_code
        for case, (body, _) in MALFORMED.items()
    }
    assert found == dict.fromkeys(MALFORMED, 400)


@pytest.mark.beyond("Triton wraps the number around in silence")
def test_integer_out_of_range_is_refused(server):
    assert_error(infer(server, "echo", tensor("IN_INT8", "INT8", [300])), 400, "IN_INT8")


@pytest.mark.beyond("Triton only counts the inputs, so an optional one stands in for a required one")
def test_an_optional_input_does_not_replace_a_required_one(server):
    assert_error(infer(server, "shout", tensor("times", "INT32", [2])), 400, "text_input")


@pytest.mark.beyond("Triton refuses FP16 in JSON, both ways")
def test_fp16_travels_in_json_both_ways(server):
    request = {"inputs": [binary_tensor("IN_FP16", "FP16", [1], 2)]}
    as_json = infer(server, "echo", tensor("IN_FP16", "FP16", [1.0]))
    for response in (as_json, infer_binary(server, "echo", request, b"\x00\x3c")):
        assert response.status_code == 200, response.text
        assert response.json()["outputs"][0]["data"] == [1.0]


@pytest.mark.parametrize(
    "datatype, shape, size, payload, word",
    [
        pytest.param("INT32", [2], 8, pack_ints(1), "IN_INT32", id="body too short"),
        pytest.param("INT32", [1], 4, pack_ints(1, 2), "data", id="body too long"),
        pytest.param("INT32", [2], 4, pack_ints(1), "size", id="size against shape"),
        pytest.param("BYTES", [1], 6, pack_ints(255) + b"ab", "IN_BYTES", id="string past the end"),
        pytest.param("BYTES", [2], 5, pack_strings(b"a"), "IN_BYTES", id="too few strings"),
    ],
)
def test_bad_binary_data(server, datatype, shape, size, payload, word):
    request = {"inputs": [binary_tensor(f"IN_{datatype}", datatype, shape, size)]}
    assert_error(infer_binary(server, "echo", request, payload), 400, word)


def test_json_header_longer_than_the_body(server):
    assert_error(
        infer(server, "addsub", LEFT, RIGHT, headers={"Inference-Header-Content-Length": "9999"}),
        400,
        "header",
    )


def test_the_error_code_of_the_model_picks_the_status(server):
    statuses = {"INVALID_ARG": 400, "NOT_FOUND": 404, "INTERNAL": 500, "UNSUPPORTED": 501, "UNAVAILABLE": 503}
    for code, status in statuses.items():
        assert_error(infer(server, "mirror", X, parameters={"fail": code}), status, 'on "purpose"')


def test_exception_in_the_model_fails_one_request(client):
    inputs = [client_input("X", "INT32", np.array([1], np.int32))]
    with pytest.raises(InferenceServerException, match="low tide") as caught:
        client.infer("mirror", inputs, parameters={"crash": "low tide"})
    assert caught.value.status() == "500"
    assert client.infer("mirror", inputs).as_numpy("SEEN").shape == (1,)


def test_infer_refuses_a_decoupled_model(server):
    assert_error(infer(server, "words", tensor("text_input", "BYTES", ["a"])), 501, "decoupled")


@pytest.mark.beyond(NEWER)
def test_max_input_size_holds_after_decompression_too(repository, serve):
    models.echo(repository)
    server = serve("--http-max-input-size=4096")
    assert len(outputs(infer(server, "echo", tensor("IN_INT32", "INT32", [0] * 100)))["OUT_INT32"]) == 100
    large = echo_body("INT32", [0] * 5000).encode()
    assert_error(post(server, "/v2/models/echo/infer", data=large), 400, "4096")
    packed = post(
        server, "/v2/models/echo/infer", data=gzip.compress(large), headers={"Content-Encoding": "gzip"}
    )
    assert_error(packed, 400, "4096")


# Transport


@pytest.mark.parametrize("encoding, codec", [("gzip", gzip), ("deflate", zlib)], ids=["gzip", "deflate"])
def test_compression_both_ways(server, encoding, codec):
    headers = {"Content-Encoding": encoding, "Accept-Encoding": encoding}
    body = echo_body("INT32", list(range(2000))).encode()
    response = post(server, "/v2/models/echo/infer", data=codec.compress(body), headers=headers, stream=True)
    assert (response.status_code, response.headers["Content-Encoding"]) == (200, encoding)
    assert json.loads(codec.decompress(response.raw.read()))["outputs"][0]["data"] == list(range(2000))


def test_client_compresses_binary_tensors(client):
    sent = np.arange(50_000, dtype=np.int64)
    inputs = [client_input("IN_INT64", "INT64", sent)]
    result = client.infer(
        "echo", inputs, request_compression_algorithm="gzip", response_compression_algorithm="deflate"
    )
    assert np.array_equal(result.as_numpy("OUT_INT64"), sent)


def test_unknown_or_broken_compression(server):
    assert_error(post(server, ADDSUB, data=ADDSUB_BODY, headers={"Content-Encoding": "lzma"}), 501)
    assert_error(post(server, ADDSUB, data=ADDSUB_BODY, headers={"Content-Encoding": "gzip"}), 400)


def test_content_type_of_the_request_is_ignored(server):
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    assert ok(post(server, ADDSUB, data=ADDSUB_BODY, headers=as_curl_sends_it)) == ADDSUB_RESPONSE


def test_chunked_body(server):
    chunks = (ADDSUB_BODY[at : at + 7] for at in range(0, len(ADDSUB_BODY), 7))
    assert ok(post(server, ADDSUB, data=chunks)) == ADDSUB_RESPONSE


def test_expect_100_continue(server):
    with Wire(server) as wire:
        wire.send(Wire.head("POST", ADDSUB, "Expect: 100-continue", f"Content-Length: {len(ADDSUB_BODY)}"))
        assert wire.response() == (100, b"")
        wire.send(ADDSUB_BODY)
        status, body = wire.response()
    assert (status, json.loads(body)) == (200, ADDSUB_RESPONSE)


def test_connection_outlives_an_error_and_closes_when_asked(server):
    with Wire(server) as wire:
        for inputs, status in [([LEFT, RIGHT], 200), ([LEFT], 400), ([LEFT, RIGHT], 200)]:
            wire.send(Wire.post(ADDSUB, {"inputs": inputs}))
            assert wire.response()[0] == status
        wire.send(Wire.head("GET", "/v2/health/live", "Connection: close"))
        assert wire.response() == (200, b"")
        assert wire.reader.read() == b""


def test_pipelined_requests_are_answered_in_order(server):
    slow = Wire.post("/v2/models/mirror/infer", {"id": "slow", "inputs": [X], "parameters": {"sleep": 0.3}})
    quick = Wire.post(ADDSUB, {"id": "quick", "inputs": [LEFT, RIGHT]})
    with Wire(server) as wire:
        wire.send(slow + quick)
        assert [json.loads(wire.response()[1])["id"] for _ in range(2)] == ["slow", "quick"]


@pytest.mark.beyond("Triton drops a request that is pipelined behind one that it answers at once")
def test_pipelined_health_checks(server):
    with Wire(server) as wire:
        wire.socket.settimeout(5)
        wire.send(Wire.head("GET", "/v2/health/live") * 2)
        assert [wire.response(), wire.response()] == [(200, b"")] * 2


@pytest.mark.beyond("Triton misreads a request line that spans packets")
def test_request_line_that_arrives_in_pieces(server):
    message = Wire.head("GET", "/v2/models/addsub/ready")
    with Wire(server) as wire:
        for at in range(0, len(message), 5):
            wire.send(message[at : at + 5])
            time.sleep(0.01)
        assert wire.response() == (200, b"")


# Classification


def test_classification_ranks_each_row_and_adds_labels(client):
    rows = np.array([[0.5, 3, -1, 2.25], [1, 0, 7, -2]], np.float32)
    wanted = [httpclient.InferRequestedOutput("Y", class_count=2)]
    result = client.infer("scores", [client_input("X", "FP32", rows)], outputs=wanted)
    assert result.get_output("Y")["datatype"] == "BYTES"
    assert result.as_numpy("Y").tolist() == [
        [b"3.000000:1:thalassa", b"2.250000:3"],
        [b"7.000000:2:galatea", b"1.000000:0:naiad"],
    ]


def test_classification_of_integers_asks_for_more_than_there_are(server):
    wanted = [{"name": "OUT_INT32", "parameters": {"classification": 9}}]
    response = infer(server, "echo", tensor("IN_INT32", "INT32", [9, 10, -4]), outputs=wanted)
    assert ok(response)["outputs"] == [tensor("OUT_INT32", "BYTES", ["10:1", "9:0", "-4:2"])]


@pytest.mark.beyond("this request kills Triton 2.51; later versions refuse it")
def test_classification_of_strings_is_refused(repository, serve):
    models.echo(repository)
    server = serve()
    server.segments()  # Noted now, so that they are removed even if the server dies.
    wanted = [{"name": "OUT_BYTES", "parameters": {"classification": 1}}]
    assert_error(infer(server, "echo", tensor("IN_BYTES", "BYTES", ["a"]), outputs=wanted), 400, "BYTES")
    assert is_ready(server, "echo")


# Generate


def test_generate_unwraps_single_elements(server):
    response = post(server, "/v2/models/shout/generate", {"text_input": "hi"})
    assert response.headers["Content-Type"].startswith("application/json")
    assert ok(response) == {"model_name": "shout", "model_version": "1", "text_output": "HI", "given": "{}"}


def test_generate_sorts_keys_into_inputs_and_parameters(server):
    body = {
        "id": "42",
        "text_input": "hi",
        "weights": [1, 2.5],
        "style": "loud",
        "parameters": {"times": 2, "heat": 0.5},
    }
    result = ok(post(server, "/v2/models/shout/versions/1/generate", body))
    assert (result["id"], result["text_output"], result["doubled"]) == ("42", "HIHI", [2, 5])
    given = json.loads(result["given"])
    assert (given["style"], given["heat"]) == ("loud", 0.5) and "times" not in given


def test_generate_without_a_required_input(server):
    for path in ("shout/generate", "words/generate_stream"):
        response = post(server, f"/v2/models/{path}", {})
        assert_error(response, 400, "text_input")
        assert response.headers["Content-Type"].startswith("application/json")


@pytest.mark.beyond("Triton sends this error with status 200")
def test_generate_refuses_several_responses(server):
    response = post(server, "/v2/models/words/generate", {"text_input": "one two"})
    assert response.status_code in (400, 500) and "stream" in response.json()["error"]


def test_generate_stream_sends_each_event_when_it_is_made(server, tmp_path):
    gate = tmp_path / "gate"
    response = post(
        server, "/v2/models/words/generate_stream", {"text_input": f"one @{gate} two"}, stream=True
    )
    try:
        assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
        lines = (
            json.loads(line.removeprefix(b"data: ")) for line in response.iter_lines(chunk_size=None) if line
        )
        assert next(lines) == {"model_name": "words", "model_version": "1", "text_output": "one"}
    finally:
        gate.touch()
    assert [event["text_output"] for event in lines] == ["two"]


@pytest.mark.parametrize("prompt, status, before", [("one boom", 200, ["one"]), ("boom", 400, [])])
def test_generate_stream_reports_an_error_as_an_event(server, prompt, status, before):
    response = post(server, "/v2/models/words/generate_stream", {"text_input": prompt})
    *good, last = events(response)
    assert (response.status_code, [event["text_output"] for event in good]) == (status, before)
    assert "went boom" in last["error"]
