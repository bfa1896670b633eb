"""A thin gRPC client."""

import contextlib
import json

import grpc
import tritonclient.grpc as grpcclient
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

from kit.samples import pack_ints
from kit.waiting import PATIENCE


@contextlib.contextmanager
def grpc_stub(server):
    options = {"max_send_message_length": -1, "max_receive_message_length": -1, "enable_http_proxy": 0}
    with grpc.insecure_channel(server.grpc, [(f"grpc.{k}", v) for k, v in options.items()]) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def grpc_input(name, array):
    """An input for tritonclient."""
    described = grpcclient.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return described.set_data_from_numpy(array)


def grpc_request(model, *inputs, **fields):
    """Each of `inputs` is (name, datatype, shape, raw bytes)."""
    return service_pb2.ModelInferRequest(
        model_name=model,
        inputs=[{"name": name, "datatype": kind, "shape": shape} for name, kind, shape, _ in inputs],
        raw_input_contents=[raw for *_, raw in inputs],
        **fields,
    )


RAW_X = ("X", "INT32", [2], pack_ints(1, 2))
RAW_LEFT = ("LEFT", "INT32", [1, 2], pack_ints(10, 20))
RAW_RIGHT = ("RIGHT", "INT32", [1, 2], pack_ints(1, 2))


def raw_outputs(response):
    return dict(zip((o.name for o in response.outputs), response.raw_output_contents, strict=True))


def grpc_seen(response):
    return json.loads(raw_outputs(response)["SEEN"][4:])


def assert_rpc_error(call, request, code, word="", **options):
    try:
        call(request, **{"timeout": PATIENCE, **options})
    except grpc.RpcError as error:
        assert error.code().name == code, f"{error.code().name}, not {code}: {error.details()}"
        assert word.lower() in error.details().lower(), f"{word!r} is not in {error.details()!r}"
    else:
        raise AssertionError(f"expected {code}, but the call succeeded")
