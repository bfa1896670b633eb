"""Tensors on a GPU: those of a Python model, those of a client, and a context that breaks."""

import struct
import uuid
from pathlib import Path

import pytest
from tritonclient.grpc import service_pb2 as pb

from kit.flags import CLIENT_SHM
from kit.gpus import in_region, register_cuda
from kit.models import COPY, COPY_CONFIG, model_source
from kit.repository import DECOUPLED, write_model
from kit.rest import X, assert_error, get, infer, ok, outputs, post
from kit.rpc import grpc_stub
from kit.waiting import PATIENCE

ON_GPU_1 = "instance_group { kind: KIND_GPU gpus: 1 }"
ON_THE_CPU = "instance_group { kind: KIND_CPU }"

# The stand-in's GPU memory is the host's, so a NumPy array only has to say that it is there.
ON_GPU = """
    import ctypes
    ctypes.CDLL("libcuda.so.1").cuInit(0)
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    class OnGpu:
        def __init__(self, array, device_type=2):
            self.array, self.device = array, (device_type, 1)
        def __dlpack_device__(self):
            return self.device
        def __dlpack__(self, stream=None):
            capsule = self.array.__dlpack__()
            (ctypes.c_int32 * 2).from_address(address(capsule, b"dltensor") + 8)[:] = self.device
            return capsule
    self.OnGpu = OnGpu
"""


def test_from_dlpack_copies_a_cuda_tensor_and_refuses_what_it_cannot(serve_on_gpus, repository):
    body = """
        whole = np.arange(12, dtype=np.int32).reshape(3, 4)
        source = eval(json.loads(request.parameters())["source"], {"OnGpu": self.OnGpu, "whole": whole})
        tensor = pb.Tensor.from_dlpack("Y", source)
        whole[:] = -1
        assert tensor.is_cpu()
        return reply(Y=np.array([*tensor.shape(), *tensor.as_numpy().flat], np.int32))
    """
    write_model(repository, "gpu", COPY_CONFIG + ON_GPU_1, model_source(body, ON_GPU))
    server = serve_on_gpus()

    def run(source):
        return infer(server, "gpu", X, parameters={"source": source})

    assert outputs(run("OnGpu(whole[1:])"))["Y"] == [2, 4, *range(4, 12)]
    assert outputs(run("OnGpu(whole[2], 13).__dlpack__()"))["Y"] == [4, 8, 9, 10, 11]
    assert outputs(run("OnGpu(whole[1:2, :2])"))["Y"] == [1, 2, 4, 5]
    assert outputs(run("OnGpu(whole[1, 1, ...])"))["Y"] == [5]
    assert outputs(run("OnGpu(whole[:0])"))["Y"] == [0, 4]
    assert_error(run("OnGpu(whole.T)"), 500, "not contiguous")
    assert_error(run("OnGpu(whole, 10)"), 500, "DLPack device type 10")


BREAKS = """
    import ctypes, os
    def fail(how):
        if how != "plain":
            ctypes.CDLL("libcuda.so.1").standInBreak()
        if how in ("plain", "raise"):
            raise RuntimeError("it failed")
        return pb.InferenceResponse(error=pb.TritonError("it failed"))
    how = json.loads(request.parameters()).get("how")
    response = fail(how) if how else reply(Y=np.array([os.getpid()], np.int32))
"""


@pytest.mark.parametrize("how", ["raise", "respond"])
def test_a_worker_whose_context_breaks_is_replaced_and_one_that_only_fails_is_not(
    serve_on_gpus, repository, how
):
    write_model(
        repository, "gpu", COPY_CONFIG + ON_GPU_1, model_source(BREAKS + "    return response", ON_GPU)
    )
    server = serve_on_gpus()
    first = outputs(infer(server, "gpu", X))
    assert_error(infer(server, "gpu", X, parameters={"how": "plain"}), 500, "it failed")
    assert outputs(infer(server, "gpu", X)) == first
    for _ in range(4):  # A client that retries must not bring on a crash loop's 503s.
        assert_error(infer(server, "gpu", X, parameters={"how": how}), 500, "it failed")
    assert outputs(infer(server, "gpu", X)) != first
    assert "its CUDA context is broken: stand-in fault (CUDA_ERROR_ILLEGAL_ADDRESS, 700)" in server.log()


def test_a_context_that_breaks_on_a_models_own_thread_costs_no_later_request(serve_on_gpus, repository):
    body = """
        import ctypes, os, threading
        sender = request.get_response_sender()
        def work():
            if value(request, "X")[0]:
                ctypes.CDLL("libcuda.so.1").standInBreak()
                response = pb.InferenceResponse(error=pb.TritonError("it failed"))
            else:
                response = reply(Y=np.array([os.getpid()], np.int32))
            sender.send(response, flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        threading.Timer(0.05, work).start()
    """
    write_model(repository, "gpu", COPY_CONFIG + ON_GPU_1 + DECOUPLED, model_source(body, ON_GPU))
    server = serve_on_gpus()
    first, failure, second = (
        post(server, "/v2/models/gpu/generate_stream", {"X": x}).text for x in (0, 1, 0)
    )
    assert "it failed" in failure
    assert '"Y"' in first and '"Y"' in second and first != second


@pytest.fixture
def allocation():
    """The stand-in's handle, and the file that holds its 4,096 bytes."""
    path = Path("/dev/shm", f"acceptance_client_{uuid.uuid4().hex}")
    path.write_bytes(struct.pack("<4i", 0, 7, 8, 9).ljust(4096, b"\0"))
    yield f"/{path.name}".encode().ljust(64, b"\0"), path
    path.unlink()


def test_cuda_shared_memory_carries_inputs_and_outputs(serve_on_gpus, repository, allocation):
    handle, path = allocation
    write_model(repository, "copy", COPY_CONFIG + ON_THE_CPU, COPY)
    server = serve_on_gpus(*CLIENT_SHM)
    assert "cuda_shared_memory" in ok(get(server, "/v2"))["extensions"]
    assert register_cuda(server, "in", handle, 16).status_code == 200
    with grpc_stub(server) as stub:
        request = pb.CudaSharedMemoryRegisterRequest(
            name="out", raw_handle=handle, device_id=1, byte_size=4096
        )
        stub.CudaSharedMemoryRegister(request, timeout=PATIENCE)
        status = stub.CudaSharedMemoryStatus(pb.CudaSharedMemoryStatusRequest(name="out"), timeout=PATIENCE)
    assert [(each.name, each.device_id, each.byte_size) for each in status.regions.values()] == [
        ("out", 1, 4096)
    ]

    x = {"name": "X", "datatype": "INT32", "shape": [3], "parameters": in_region("in", 12, 4)}
    ok(infer(server, "copy", x, outputs=[{"name": "Y", "parameters": in_region("out", 12, 100)}]))
    assert struct.unpack_from("<5i", path.read_bytes(), 96) == (0, 7, 8, 9, 0)

    assert ok(get(server, "/v2/systemsharedmemory/status")) == []
    assert post(server, "/v2/systemsharedmemory/unregister").status_code == 200
    assert post(server, "/v2/cudasharedmemory/region/out/unregister").status_code == 200
    assert ok(get(server, "/v2/cudasharedmemory/status")) == [{"name": "in", "device_id": 0, "byte_size": 16}]
    assert post(server, "/v2/cudasharedmemory/unregister").status_code == 200
    assert_error(infer(server, "copy", x), 404, "Unable to find shared memory region")
    assert path.name not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_a_bad_cuda_region_is_refused_and_leaves_nothing(serve_on_gpus, allocation):
    handle, path = allocation
    assert_error(register_cuda(serve_on_gpus(), "r", handle, 8), 501, "allow-client-shm")
    server = serve_on_gpus(*CLIENT_SHM)
    assert_error(register_cuda(server, "r", handle, 4097), 400, "past the 4096 bytes")
    assert_error(register_cuda(server, "r", handle, 8, device=2), 400, "The GPUs here are 0, 1")
    assert_error(register_cuda(server, "r", handle[:63], 8), 400, "63 bytes")
    assert_error(register_cuda(server, "r", bytes(64), 8), 400, "failed to open CUDA IPC handle")
    assert_error(post(server, "/v2/cudasharedmemory/region/r/register", {"byte_size": 8}), 400, "raw_handle")
    assert path.name not in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert register_cuda(server, "r", handle, 8).status_code == 200
    system = {"key": path.name, "byte_size": 8}
    assert_error(post(server, "/v2/systemsharedmemory/region/r/register", system), 400, "already in manager")
