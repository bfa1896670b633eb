"""DLPack between a Python model's tensors and real PyTorch, both ways."""

import json

import pytest

from kit.models import model_source
from kit.repository import port, write_model
from kit.rest import assert_error, infer, outputs, tensor
from kit.rpc import grpc_request, raw_outputs
from kit.server import Server

DTYPES = {"BOOL": "bool", "FP16": "float16", "FP32": "float32", "FP64": "float64", "BF16": "bfloat16"}
DTYPES |= {f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}

BODY = """
    import gc, torch
    from torch.utils.dlpack import from_dlpack, to_dlpack

    [given] = request.inputs()
    how = json.loads(request.parameters()).get("how")
    seen = from_dlpack(given.to_dlpack()) if how == "capsule" else torch.from_dlpack(given)
    notes = {"dtype": str(seen.dtype), "values": seen.tolist()}
    made = torch.cat([seen, seen])
    if how == "strided":
        made = made.T
    result = pb.Tensor.from_dlpack("OUT_" + given.name(), to_dlpack(made) if how == "capsule" else made)
    if how == "shared":
        seen += 1
        made += 10
        notes["input"] = given.as_numpy().tolist()
    # The result must keep its memory alive, whatever PyTorch allocates next.
    del made
    gc.collect(0)
    litter = [torch.zeros(4, 2, dtype=seen.dtype) for _ in range(50)]
    return pb.InferenceResponse([result, pb.Tensor("NOTES", text(json.dumps(notes)))])
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, torch_path):
    repository = tmp_path_factory.mktemp("dlpack") / "models"
    config = 'backend: "python"' + port("output", "NOTES", data_type="STRING")
    for name in DTYPES:
        config += port("input", name, "optional: true", name, "-1, -1")
        config += port("output", f"OUT_{name}", "", name, "-1, -1")
    write_model(repository, "twice", config, model_source(BODY, setup="import torch"))
    with Server(repository, env={"PATH": torch_path}) as server:
        yield server.wait()


def twice(server, datatype, data, how):
    return infer(server, "twice", tensor(datatype, datatype, data), parameters={"how": how})


@pytest.mark.parametrize("how", ["capsule", "protocol"])
@pytest.mark.parametrize("datatype", DTYPES)
def test_each_datatype_crosses_both_ways(server, datatype, how):
    data = [[True, False], [False, True]] if datatype == "BOOL" else [[1, 2], [3, 96]]
    found = outputs(twice(server, datatype, data, how))
    assert json.loads(found["NOTES"][0]) == {"dtype": f"torch.{DTYPES[datatype]}", "values": data}
    assert found[f"OUT_{datatype}"] == [*data[0], *data[1]] * 2


def test_neither_way_copies(server):
    found = outputs(twice(server, "INT32", [[1, 2]], "shared"))
    assert json.loads(found["NOTES"][0])["input"] == [[2, 3]]
    assert found["OUT_INT32"] == [11, 12, 11, 12]


@pytest.mark.parametrize("rows", [0, 1 << 16], ids=["empty", "in shared memory"])
def test_sizes(stub, rows):
    raw = bytes(range(8)) * rows
    response = stub.ModelInfer(grpc_request("twice", ("INT32", "INT32", [rows, 2], raw)))
    assert raw_outputs(response)["OUT_INT32"] == raw * 2


def test_a_strided_tensor_is_refused(server):
    assert_error(twice(server, "FP32", [[1, 2], [3, 4]], "strided"), 500, "not contiguous")
