"""Tensors on a GPU: those of a Python model, and a context that breaks."""

import pytest

from kit.models import COPY_CONFIG, model_source
from kit.repository import DECOUPLED, write_model
from kit.rest import X, assert_error, infer, outputs, post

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
