"""The trace level TENSORS, from the flags and from both protocols."""

import json

import numpy as np
import tritonclient.grpc as grpcclient

from kit.models import COPY_CONFIG, echo, model_source
from kit.repository import ensemble, step, write_model
from kit.rest import X, infer, ok, post, tensor
from kit.server import Server

IN, OUT = "TENSOR_QUEUE_INPUT", "TENSOR_BACKEND_OUTPUT"


def test_inputs_outputs_and_steps_are_written_while_the_level_is_on(tmp_path):
    repository, file = tmp_path / "models", tmp_path / "trace.json"
    echo(repository)
    write_model(repository, "double", COPY_CONFIG, model_source('return reply(Y=value(request, "X") * 2)'))
    write_model(repository, "twice", ensemble(step("double", "X", "T"), step("double", "T", "Y"), batch=0))
    calling = """
        names = {"model_name": "double", "requested_output_names": ["Y"]}
        return pb.InferenceRequest(inputs=request.inputs(), trace=request.trace(), **names).exec()
    """
    write_model(repository, "cached", COPY_CONFIG + "response_cache { enable: true }", model_source(calling))
    settings = ["level=TIMESTAMPS", "level=TENSORS", "rate=1", f"triton,file={file}"]
    values = {
        "BOOL": [True, False],
        "UINT8": [65],
        "FP32": [0.1],
        "INT64": [2**63 - 1],
        "BYTES": ['é"', "a,b"],
    }

    with Server(
        repository, "--cache-config=local,size=1048576", *(f"--trace-config={each}" for each in settings)
    ) as server:
        ok(infer(server.wait(), "twice", X, id="ensemble"))
        for request_id in ("miss", "hit"):
            ok(infer(server, "cached", X, id=request_id))
        assert ok(post(server, "/v2/trace/setting", {"trace_level": ["TIMESTAMPS"]}))
        ok(infer(server, "double", X, id="off"))
        with grpcclient.InferenceServerClient(server.grpc) as client:
            answer = client.update_trace_settings(settings={"trace_level": ["TENSORS", "TIMESTAMPS"]})
            assert list(answer.settings["trace_level"].value) == ["TIMESTAMPS", "TENSORS"]
            x = grpcclient.InferInput("X", [1], "INT32").set_data_from_numpy(np.array([5], np.int32))
            client.infer("double", [x], request_id="grpc")
        ok(
            infer(
                server,
                "echo",
                *(tensor(f"IN_{kind}", kind, data) for kind, data in values.items()),
                id="types",
            )
        )
        assert server.stop() == 0

    records = json.loads(file.read_text())
    spans = {record["id"]: record for record in records if "model_name" in record}

    def traced(request_id):
        return [
            (spans[record["id"]]["model_name"], record["activity"], record["tensor"]["data"])
            for record in records
            if "tensor" in record and spans[record["id"]]["request_id"] == request_id
        ]

    assert traced("ensemble") == [
        *[("twice", IN, "1,2"), ("twice", OUT, "4,8")],
        *[("double", IN, "1,2"), ("double", OUT, "2,4")],
        *[("double", IN, "2,4"), ("double", OUT, "4,8")],
    ]
    assert traced("hit") == [("cached", IN, "1,2"), ("cached", OUT, "2,4")]
    assert traced("miss") == [*traced("hit"), ("double", IN, "1,2"), ("double", OUT, "2,4")]
    first = next(record["tensor"] for record in records if "tensor" in record)
    assert first == {"name": "X", "data": "1,2", "shape": "2", "dtype": "INT32"}
    assert traced("off") == []
    assert traced("grpc") == [("double", IN, "5"), ("double", OUT, "10")]
    written = [data for _, activity, data in traced("types") if activity == IN]
    assert written == ["1,0", "65", "0.1", str(2**63 - 1), '"é\\"","a,b"']
