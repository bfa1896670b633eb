"""Shared memory, the response cache, restricted APIs and header forwarding."""

import json

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.grpc import service_pb2 as pb

from kit import models
from kit.flags import CLIENT_SHM, NEWER
from kit.metrics import metric
from kit.models import COPY_CONFIG, model_source
from kit.repository import write_model
from kit.rest import X, assert_error, get, infer, ok, outputs, post, seen, statistics, tensor
from kit.rpc import RAW_X, assert_rpc_error, grpc_request, grpc_seen, grpc_stub, raw_outputs
from kit.samples import pack_ints
from kit.server import running
from kit.shared_memory import in_region, register, segment
from kit.waiting import PATIENCE, eventually

STATUS = "/v2/systemsharedmemory/status"
PAGE = 4096


def counters(repository):
    """Y is the number of times that the model has run. A negative X makes it fail."""
    body = """
        self.runs += 1
        if value(request, "X")[0] < 0:
            return pb.InferenceResponse(error=pb.TritonError(f"run {self.runs}"))
        return reply(Y=np.array([self.runs], np.int32))
    """
    source = model_source(body, setup="self.runs = 0")
    write_model(repository, "uncached", COPY_CONFIG, source)
    for name in ("cached", "measured"):
        write_model(repository, name, COPY_CONFIG + "response_cache { enable: true }", source)


def grid(repository):
    """Cached. Y is the shape of X."""
    config = COPY_CONFIG.replace("dims: -1", "dims: [-1, -1]", 1) + "response_cache { enable: true }"
    body = 'return reply(Y=np.array(value(request, "X").shape, np.int32))'
    write_model(repository, "grid", config, model_source(body))


def negate(repository):
    write_model(repository, "negate", COPY_CONFIG, model_source('return reply(Y=-value(request, "X"))'))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = [
        *CLIENT_SHM,
        "--cache-config=local,size=1048576",
        "--http-header-forward-pattern=tenant-.*",
        "--grpc-header-forward-pattern=tenant-.*|^priority$",
    ]
    with running(tmp_path_factory, [negate, counters, grid, models.mirror], *flags) as server:
        yield server


# System shared memory


@pytest.fixture
def memory(server):
    """The key and the file of a two-page object that starts with 1, 2, 3, 4."""
    with segment(pack_ints(1, 2, 3, 4).ljust(2 * PAGE, b"\0")) as made:
        yield made
        post(server, "/v2/systemsharedmemory/unregister")


@pytest.fixture
def region(server, memory):
    """The file behind the region `tide`, which is its first 32 bytes."""
    assert register(server, "tide", memory[0], 32).status_code == 200
    return memory[1]


def shared_x(*place):
    return {"name": "X", "datatype": "INT32", "shape": [2], "parameters": in_region(*place)}


def shared_y(*place):
    return [{"name": "Y", "parameters": in_region(*place)}]


def test_register_status_and_unregister(server, memory):
    key, path = memory
    assert register(server, "tide", key, 64, offset=PAGE).status_code == 200
    expected = [{"name": "tide", "key": key, "offset": PAGE, "byte_size": 64}]
    assert ok(get(server, STATUS)) == ok(get(server, "/v2/systemsharedmemory/region/tide/status")) == expected
    assert_error(register(server, "tide", key, 8), 400, "tide")
    for _ in range(2):
        assert post(server, "/v2/systemsharedmemory/region/tide/unregister").status_code == 200
    assert ok(get(server, STATUS)) == [] and path.exists()
    assert_error(get(server, "/v2/systemsharedmemory/region/tide/status"), 404, "tide")


def test_input_and_output_in_shared_memory(server, region):
    (output,) = ok(infer(server, "negate", shared_x("tide", 8, 4), outputs=shared_y("tide", 12, 20)))[
        "outputs"
    ]
    assert (output["name"], output["shape"]) == ("Y", [2]) and "data" not in output
    assert region.read_bytes()[:36] == pack_ints(1, 2, 3, 4, 0, -2, -3, 0, 0)


def test_each_request_reads_the_memory_anew(server, region):
    assert outputs(infer(server, "negate", shared_x("tide", 8))) == {"Y": [-1, -2]}
    with region.open("r+b") as file:
        file.write(pack_ints(70, 80))
    assert outputs(infer(server, "negate", shared_x("tide", 8))) == {"Y": [-70, -80]}


def test_shared_memory_over_grpc(server, memory):
    key, path = memory
    with grpcclient.InferenceServerClient(server.grpc) as client:
        client.register_system_shared_memory("tide", key, 32)
        status = client.get_system_shared_memory_status().regions["tide"]
        assert (status.name, status.key, status.offset, status.byte_size) == ("tide", key, 0, 32)
        given, wanted = grpcclient.InferInput("X", [4], "INT32"), grpcclient.InferRequestedOutput("Y")
        given.set_shared_memory("tide", 16)
        wanted.set_shared_memory("tide", 16, offset=16)
        assert client.infer("negate", [given], outputs=[wanted]).get_output("Y").shape == [4]
        assert np.frombuffer(path.read_bytes(), np.int32, 4, 16).tolist() == [-1, -2, -3, -4]
        client.unregister_system_shared_memory("tide")
        assert not client.get_system_shared_memory_status().regions


@pytest.mark.parametrize(
    "given, wanted, statuses, word",
    [
        pytest.param(shared_x("ebb", 8), [], [404], "ebb", id="unknown region"),
        pytest.param(shared_x("tide", 8, 28), [], [400], "tide", id="input past the end"),
        pytest.param(shared_x("tide", 4), [], [400], "size", id="size against shape"),
        pytest.param(shared_x("tide", 8) | {"data": [1, 2]}, [], [400], "data", id="data as well"),
        pytest.param(X, shared_y("tide", 8, 28), [400], "tide", id="output past the end"),
        pytest.param(X, shared_y("tide", 4), [400, 500], "size", id="output does not fit"),
    ],
)
def test_bad_use_of_a_region_writes_nothing(server, region, given, wanted, statuses, word):
    before = region.read_bytes()
    response = infer(server, "negate", given, outputs=wanted)
    assert response.status_code in statuses and word in response.json()["error"]
    assert region.read_bytes() == before


def test_a_region_must_lie_inside_an_object_that_exists(server, memory):
    key, _ = memory
    assert_error(register(server, "tide", key, PAGE + 1, offset=PAGE), 400, "tide")
    response = register(server, "tide", key + "_absent", 8)
    assert response.status_code in (400, 404, 500) and key + "_absent" in response.json()["error"]
    assert ok(get(server, STATUS)) == []


@pytest.mark.beyond("Triton 2.51 fails to register a second region with the same key")
def test_two_regions_of_one_object(repository, serve):
    negate(repository)
    server = serve(*CLIENT_SHM)
    with segment(pack_ints(1, 2).ljust(2 * PAGE, b"\0")) as (key, path):
        assert register(server, "tide", key, 8).status_code == 200
        assert register(server, "ebb", key, 8, offset=PAGE).status_code == 200
        ok(infer(server, "negate", shared_x("tide", 8), outputs=shared_y("ebb", 8)))
        assert path.read_bytes()[PAGE : PAGE + 8] == pack_ints(-1, -2)


@pytest.mark.beyond(NEWER)
def test_client_shared_memory_is_off_until_allowed(serve):
    server = serve()
    with segment(bytes(8)) as (key, _):
        assert_error(register(server, "tide", key, 8), 501, "allow-client-shm")


def test_cuda_shared_memory_has_no_regions(server, stub):
    request = pb.CudaSharedMemoryRegisterRequest(name="tide", raw_handle=bytes(64), byte_size=8)
    assert_rpc_error(stub.CudaSharedMemoryRegister, request, "INVALID_ARGUMENT")
    assert ok(get(server, "/v2/cudasharedmemory/status")) == []
    assert_error(get(server, "/v2/cudasharedmemory/region/tide/status"), 404, "tide")
    assert post(server, "/v2/cudasharedmemory/unregister").status_code == 200
    stub.CudaSharedMemoryUnregister(pb.CudaSharedMemoryUnregisterRequest(), timeout=PATIENCE)
    assert not stub.CudaSharedMemoryStatus(pb.CudaSharedMemoryStatusRequest(), timeout=PATIENCE).regions


# Response cache


def run_number(server, model, *numbers, **fields):
    return outputs(infer(server, model, tensor("X", "INT32", numbers), **fields))["Y"][0]


def test_only_a_model_that_asks_for_it_is_cached(server):
    first, other = run_number(server, "cached", 1), run_number(server, "cached", 2)
    assert other == first + 1
    assert [run_number(server, "cached", 1), run_number(server, "cached", 2)] == [first, other]
    assert [run_number(server, "uncached", 1), run_number(server, "uncached", 1)] == [1, 2]


def test_a_hit_serves_the_other_protocol_and_bears_the_new_id(server, stub):
    first = run_number(server, "cached", 3, id="first")
    response = stub.ModelInfer(
        grpc_request("cached", ("X", "INT32", [1], pack_ints(3)), id="second"), timeout=PATIENCE
    )
    assert (response.id, raw_outputs(response)) == ("second", {"Y": pack_ints(first)})


@pytest.mark.beyond("Triton hashes only names and bytes, though its guide promises the shape too")
def test_the_shape_is_part_of_the_cache_key(server):
    wide, tall = (
        outputs(infer(server, "grid", tensor("X", "INT32", [1, 2], shape))) for shape in ([1, 2], [2, 1])
    )
    assert (wide, tall) == ({"Y": [1, 2]}, {"Y": [2, 1]})


@pytest.mark.beyond("Triton caches a failure and replays it as a success with no outputs")
def test_errors_are_not_cached(server):
    first, second = (infer(server, "cached", tensor("X", "INT32", [-1])) for _ in range(2))
    assert_error(first, 500, "run")
    assert_error(second, 500, "run")
    assert first.json() != second.json()


def test_hits_and_misses_are_counted(server):
    assert [run_number(server, "measured", 1) for _ in range(3)] == [1, 1, 1]

    def counts():
        found = statistics(server, "measured")
        entries = [
            found["inference_stats"][entry]["count"] for entry in ("success", "cache_hit", "cache_miss")
        ]
        return [*entries, found["inference_count"], found["execution_count"]]

    eventually(counts, [3, 2, 1, 1, 1])
    eventually(lambda: metric(server, "nv_cache_num_hits_per_model", model="measured"), [2])
    eventually(lambda: metric(server, "nv_cache_num_misses_per_model", model="measured"), [1])


# Header forwarding


def test_http_headers_that_match_become_string_parameters(server):
    response = infer(server, "mirror", X, headers={"Tenant-Id": "7", "x-tenant-zone": "sea", "Other": "no"})
    assert seen(response)["parameters"] == {"Tenant-Id": "7", "x-tenant-zone": "sea"}


def test_grpc_metadata_that_matches_joins_the_parameters(stub):
    request = grpc_request("mirror", RAW_X, parameters={"own": {"int64_param": 1}})
    response = stub.ModelInfer(request, metadata=[("tenant-id", "7"), ("other", "no")], timeout=PATIENCE)
    assert grpc_seen(response)["parameters"] == {"own": 1, "tenant-id": "7"}


@pytest.mark.beyond(NEWER)
def test_a_header_cannot_pose_as_a_reserved_parameter(stub):
    request = grpc_request("mirror", RAW_X)
    assert_rpc_error(stub.ModelInfer, request, "INVALID_ARGUMENT", "priority", metadata=[("priority", "1")])


# Restricted APIs


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    flags = [
        "--http-restricted-api=model-repository,model-config,statistics,shared-memory,trace,logging:admin-key=moon",
        "--http-restricted-api=inference:user-key=sun",
        "--grpc-restricted-protocol=metadata,inference:user-key=sun",
    ]
    with running(tmp_path_factory, [negate], *flags) as server:
        yield server


def test_restricted_http_apis_need_the_header_of_their_own_group(guarded):
    admin, user = {"Admin-Key": "moon"}, {"user-key": "sun"}
    for send, path, body, right, wrong in [
        (post, "/v2/repository/index", None, admin, user),
        (get, "/v2/models/negate/config", None, admin, user),
        (get, "/v2/models/stats", None, admin, user),
        (get, STATUS, None, admin, user),
        (get, "/v2/trace/setting", None, admin, user),
        (get, "/v2/logging", None, admin, {"admin-key": "MOON"}),
        (post, "/v2/models/negate/infer", json.dumps({"inputs": [X]}), user, admin),
        (post, "/v2/models/negate/generate", '{"X": 1}', user, admin),
    ]:
        for headers in ({}, wrong):
            refused = send(guarded, path, data=body, headers=headers)
            assert_error(refused, 403, next(iter(right)))
            assert next(iter(right.values())) not in refused.text
        assert send(guarded, path, data=body, headers=right).status_code == 200


def test_restrictions_leave_the_other_apis_open(guarded):
    assert ok(get(guarded, "/v2/models/negate"))["name"] == "negate"
    with grpcclient.InferenceServerClient(guarded.grpc) as client:
        assert client.is_server_ready() and client.get_model_config("negate").config.name == "negate"


def test_restricted_grpc_protocols_need_the_prefixed_key(guarded):
    key, request = "triton-grpc-protocol-user-key", grpc_request("negate", RAW_X)
    with grpc_stub(guarded) as stub:
        for metadata in ([], [("user-key", "sun")], [(key, "moon")]):
            assert_rpc_error(stub.ModelInfer, request, "UNAVAILABLE", "user-key", metadata=metadata)
        assert_rpc_error(stub.ServerMetadata, pb.ServerMetadataRequest(), "UNAVAILABLE", "user-key")
        assert_rpc_error(
            lambda one, **options: list(stub.ModelStreamInfer(iter([one]), **options)), request, "UNAVAILABLE"
        )
        response = stub.ModelInfer(request, metadata=[(key, "sun")], timeout=PATIENCE)
        assert raw_outputs(response) == {"Y": pack_ints(-1, -2)}
