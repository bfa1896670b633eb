"""CUDA shared memory, through tritonclient's own module for it. That needs cuda-bindings, as PyTorch 2.10 does."""

import base64
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.utils.cuda_shared_memory as cudashm

from kit.flags import CLIENT_SHM
from kit.gpus import in_region, register_cuda
from kit.models import COPY_CONFIG, model_source
from kit.repository import write_model
from kit.rest import assert_error, get, infer, ok, outputs, post
from kit.server import assert_nothing_left, exit_status


@pytest.fixture
def server(serve, repository):
    write_model(repository, "double", COPY_CONFIG, model_source('return reply(Y=value(request, "X") * 2)'))
    return serve(*CLIENT_SHM)


def test_clients_at_once_each_read_their_own_answer_from_the_gpu(server):
    def client(number):
        count = 4**number
        with grpcclient.InferenceServerClient(server.grpc) as client:
            names = f"in{number}", f"out{number}"
            given, taken = regions = [
                cudashm.create_shared_memory_region(name, 4 * count, 0) for name in names
            ]
            for name, region in zip(names, regions, strict=True):
                client.register_cuda_shared_memory(name, cudashm.get_raw_handle(region), 0, 4 * count)
            x, y = grpcclient.InferInput("X", [count], "INT32"), grpcclient.InferRequestedOutput("Y")
            x.set_shared_memory(names[0], 4 * count)
            y.set_shared_memory(names[1], 4 * count)
            for turn in range(20):
                numbers = np.arange(count, dtype=np.int32) + 100 * number + turn
                cudashm.set_shared_memory_region(given, [numbers])
                client.infer("double", [x], outputs=[y], client_timeout=60)
                np.testing.assert_array_equal(
                    cudashm.get_contents_as_numpy(taken, np.int32, [count]), numbers * 2
                )
            client.unregister_cuda_shared_memory(names[0])
            return regions

    with ThreadPoolExecutor(6) as pool:
        regions = list(pool.map(client, range(0, 12, 2)))
    assert len(ok(get(server, "/v2/cudasharedmemory/status"))) == len(regions)
    server.process.terminate()
    assert exit_status(server) == 0
    assert_nothing_left(server)


OWNER = """
import numpy as np, tritonclient.utils.cuda_shared_memory as cudashm
region = cudashm.create_shared_memory_region("r", 8, 0)
cudashm.set_shared_memory_region(region, [np.array([3, 4], np.int32)])
print(cudashm.get_raw_handle(region).decode(), flush=True)
input()
"""


def test_bad_handles_and_a_client_that_dies_do_the_server_no_harm(server):
    x = {"name": "X", "datatype": "INT32", "shape": [2], "parameters": in_region("r", 8)}
    for _ in range(2):
        with subprocess.Popen(
            [sys.executable, "-c", OWNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as owner:
            handle = base64.b64decode(owner.stdout.readline())
            assert_error(register_cuda(server, "r", bytes(64), 8), 400, "failed to open CUDA IPC handle")
            assert_error(register_cuda(server, "r", b"\xff" * 64, 8), 400, "failed to open CUDA IPC handle")
            assert_error(register_cuda(server, "r", handle, 2**30), 400, "reaches past")
            for name in ("twin", "r"):
                assert register_cuda(server, name, handle, 8).status_code == 200
            assert post(server, "/v2/cudasharedmemory/region/twin/unregister").status_code == 200
            assert outputs(infer(server, "double", x)) == {"Y": [6, 8]}
            owner.kill()
        assert outputs(infer(server, "double", x)) == {"Y": [6, 8]}
        assert post(server, "/v2/cudasharedmemory/unregister").status_code == 200
        assert_error(register_cuda(server, "r", handle, 8), 400, "failed to open CUDA IPC handle")
