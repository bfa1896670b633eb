"""What a start script or a repository made for Triton may ask for: it works, or the answer names the way out."""

import base64

import pytest
from tritonclient.grpc import service_pb2

from kit.flags import CLIENT_SHM, EXPLICIT
from kit.graphs import graph, write_onnx
from kit.metrics import metric
from kit.models import COPY, model_source
from kit.repository import DECOUPLED, config, ensemble, instances, step, write_model
from kit.rest import (
    assert_error,
    config_of,
    control,
    events,
    get,
    infer,
    is_ready,
    load,
    ok,
    outputs,
    post,
    tensor,
)
from kit.rpc import assert_rpc_error
from kit.server import Server, exit_status, running
from kit.waiting import eventually

ROW = tensor("X", "INT32", [[1]])
IDENTITY = graph([("Identity", ["X"], "Y")], {"X": ("INT32", ["n", 1])}, {"Y": ("INT32", ["n", 1])})
ON_A_GPU = "instance_group { kind: KIND_GPU count: 1 gpus: 0 }"
NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}


def adding(number):
    return model_source(f'return reply(Y=value(request, "X") + np.int32({number}))')


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [], EXPLICIT, "--cache-config=local,size=1000000", *CLIENT_SHM) as server:
        yield server


@pytest.mark.parametrize(
    ("text", "file", "words"),
    [
        (None, "model.plan", "no backend 'tensorrt'. Serve the ONNX file"),
        ('platform: "tensorrt_plan"', "", "no backend 'tensorrt'. Serve the ONNX file"),
        ('backend: "dali"', "", "--backend-directory"),
        (
            config('model_repository_agents { agents { name: "decrypt" } }'),
            "model.py",
            "unable to find repo agent 'decrypt'",
        ),
        (config('runtime: "libpatched.so"'), "model.py", "Remove 'runtime'"),
        (config('instance_group { profile: "0" }'), "model.py", "Remove 'profile'"),
        (config(x="is_shape_tensor: true"), "model.py", "only TensorRT"),
    ],
    ids=["plan", "platform", "library", "agent", "runtime", "profile", "shape tensor"],
)
def test_what_is_lacking_fails_the_load_and_names_the_way_out(server, request, text, file, words):
    name = request.node.callspec.id.replace(" ", "_")
    folder = write_model(server.repository, name, text)
    if file:
        (folder / file).write_text(COPY)
    assert_error(control(server, "load", name), 400, words)
    assert not is_ready(server, name)


def test_a_setting_that_does_nothing_is_logged(server):
    settings = {
        "batch_input": 'batch_input { target_name: "N" data_type: TYPE_INT32 source_input: "X" }',
        "cc_model_filenames": 'cc_model_filenames { key: "8.0" value: "other.py" }',
        "optimization.cuda": "optimization { cuda { graphs: true } }",
        "instance_group[0].host_policy": instances(1, 'host_policy: "numa0"'),
    }
    write_model(
        server.repository, "tuned", config(*settings.values(), 'runtime: "libtriton_python.so"'), COPY
    )
    load(server, "tuned")
    eventually(lambda: [path for path in settings if f"'{path}' has no effect" not in server.log()], [])


def test_cuda_shared_memory_is_refused_over_both_protocols(server, stub):
    handle = {"raw_handle": {"b64": base64.b64encode(bytes(64)).decode()}, "device_id": 0, "byte_size": 4}
    assert_error(post(server, "/v2/cudasharedmemory/region/r/register", handle), 400, "system shared memory")
    request = service_pb2.CudaSharedMemoryRegisterRequest(name="r", raw_handle=bytes(64), byte_size=4)
    assert_rpc_error(stub.CudaSharedMemoryRegister, request, "INVALID_ARGUMENT", "system shared memory")
    assert "cuda_shared_memory" not in ok(get(server, "/v2"))["extensions"]


def test_a_reload_empties_the_models_cache(server):
    for number in (1, 20):
        write_model(server.repository, "cached", config("response_cache { enable: true }"), adding(number))
        load(server, "cached")
        assert [outputs(infer(server, "cached", ROW))["Y"] for _ in range(2)] == [[1 + number]] * 2


def test_a_passive_instance_is_loaded_and_given_nothing(server):
    groups = instances(1, 'name: "idle" passive: true') + instances(1, 'name: "busy"')
    source = model_source(
        "return reply(Y=np.array([[self.busy]], np.int32))",
        setup='self.busy = args["model_instance_name"].startswith("busy"); print("up", args["model_instance_name"])',
    )
    write_model(server.repository, "passive", config(groups), source)
    load(server, "passive")
    assert [outputs(infer(server, "passive", ROW))["Y"] for _ in range(4)] == [[1]] * 4
    eventually(lambda: "up idle_0" in server.log(), True)


def test_a_model_chooses_the_buckets_of_its_histogram(serve, repository):
    family = "nv_inference_first_response_histogram_ms"
    control = f'metric_identifier {{ family: "{family}" }} histogram_options {{ buckets: [7, 60000] }}'
    body = 'request.get_response_sender().send(reply(Y=value(request, "X")), flags=1)'
    write_model(
        repository,
        "m",
        config(DECOUPLED, f"model_metrics {{ metric_control {{ {control} }} }}"),
        model_source(body),
    )
    server = serve("--metrics-config=histogram_latencies=true")
    assert post(server, "/v2/models/m/generate_stream", {"X": 1}).ok
    eventually(lambda: metric(server, f"{family}_bucket", model="m", le="60000"), [1])


def test_without_a_gpu_a_model_that_asks_for_one_fails_unless_there_is_a_fallback(serve, repository):
    kind = model_source(
        "return reply(Y=np.array([[self.cpu]], np.int32))", 'self.cpu = args["model_instance_kind"] == "CPU"'
    )
    write_model(repository, "python", config(ON_A_GPU), kind)
    accelerated = 'optimization { execution_accelerators { gpu_execution_accelerator { name: "tensorrt" } } }'
    write_onnx(repository, "onnx", IDENTITY, ON_A_GPU + accelerated)

    strict = serve(EXPLICIT, env=NO_GPUS)
    lenient = serve("--gpu-fallback=cpu", env=NO_GPUS)
    for name in ("python", "onnx"):
        assert_error(control(strict, "load", name), 400, "--gpu-fallback=cpu")
        assert outputs(infer(lenient, name, ROW)) == {"Y": [1]}
        assert [group["kind"] for group in config_of(lenient, name)["instance_group"]] == ["KIND_CPU"]


def test_with_namespacing_each_ensemble_finds_the_step_in_its_own_repository(tmp_path):
    for name, number in {"a": 10, "b": 200}.items():
        write_model(tmp_path / name, "add", config(), adding(number))
        write_model(tmp_path / name, f"via_{name}", ensemble(step("add", "X", "Y")))
    write_model(tmp_path / "b", "borrower", ensemble(step("via_a", "X", "T"), step("add", "T", "Y")))
    with Server(
        tmp_path / "a", f"--model-repository={tmp_path / 'b'}", "--model-namespacing=true"
    ).wait() as server:
        answers = {name: outputs(infer(server, name, ROW))["Y"] for name in ("via_a", "via_b", "borrower")}
        assert answers == {"via_a": [11], "via_b": [201], "borrower": [211]}
        assert_error(infer(server, "add", ROW), 400, "ambiguity")


def test_a_remote_repository_that_is_not_read_stops_the_start(serve):
    server = serve("--model-repository=hdfs://host/models", probe=None)
    assert exit_status(server) == 1
    assert "hdfs://" in server.log() and "mount" in server.log().lower()


@pytest.mark.parametrize(("limit", "overlaps"), [(0, True), (1, False)])
def test_max_inflight_requests_bounds_what_a_stream_puts_on_the_next_step(server, tmp_path, limit, overlaps):
    burst = """
        sender = request.get_response_sender()
        for flags in (0, 0, 0, pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL):
            sender.send(reply(Y=value(request, "X")), flags=flags)
    """
    count_running = f"""
        import os
        mine = {str(tmp_path)!r} + f"/{{os.getpid()}}"
        os.mkdir(mine)
        time.sleep(0.2)
        running = len(os.listdir({str(tmp_path)!r}))
        os.rmdir(mine)
        return reply(Y=np.array([[running]], np.int32))
    """
    write_model(server.repository, "burst", config(DECOUPLED), model_source(burst))
    write_model(server.repository, "slow", config(instances(2)), model_source(count_running))
    steps = step("burst", "X", "T"), step("slow", "T", "Y"), f"max_inflight_requests: {limit}"
    write_model(server.repository, "bounded", ensemble(*steps))
    load(server, "bounded")
    seen = [event["Y"] for event in events(post(server, "/v2/models/bounded/generate_stream", {"X": 1}))]
    assert len(seen) == 4 and (max(seen) > 1) == overlaps
