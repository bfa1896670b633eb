"""The image's `serve`, started and called as SageMaker does it."""

import contextlib
import hashlib
import json
import os
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

from kit.models import COPY, COPY_CONFIG, model_source
from kit.repository import ensemble, step, write_model
from kit.rest import X, assert_error, binary_tensor, events, get, ok, outputs, post
from kit.server import CHECKOUT, HOST, SERVER_CMD, Server, assert_nothing_left, free_ports, is_alive
from kit.waiting import PATIENCE, until

BINARY = "application/vnd.sagemaker-triton.binary+json;json-header-size="
REQUEST = {"inputs": [X]}
PID = model_source("import os; return reply(Y=np.array([os.getpid()], np.int32))")
ADMIN = {"Authorization": "Bearer the-admin-key-of-this-test"}
USER = {"Authorization": "Bearer the-user-key-of-this-test"}


def serve(root, *flags, **variables):
    """`root` stands for /opt/ml. The script gets no argument, and the server no address but loopback."""
    (port,) = free_ports(1)
    script = (CHECKOUT / "deploy/sagemaker.sh").read_text().replace("/opt/ml", str(root))
    (root / "serve").write_text(script.replace("exec despina", f"exec {SERVER_CMD}"))
    flags = [f"--http-address={HOST}", f"--sagemaker-models-directory={root}/models", *flags]
    variables |= {"SAGEMAKER_BIND_TO_PORT": str(port), "SAGEMAKER_TRITON_ADDITIONAL_ARGS": " ".join(flags)}
    command = shlex.join(["sh", "-c", f"exec sh {root}/serve"])
    server = Server(root / "model", command=command, env={"TMPDIR": str(root), **variables})
    server.url = f"http://{HOST}:{port}"
    return server


@contextlib.contextmanager
def endpoint(root, *flags, **variables):
    with serve(root, *flags, **variables) as server:
        until(lambda: "has started" in server.log() or server.process.poll() is not None)
        assert get(server, "/ping").status_code == 200
        yield server


def test_the_only_model_answers_in_json_and_binary_and_a_stop_waits_for_it(tmp_path):
    begun, released = tmp_path / "begun", tmp_path / "released"
    body = f"""
        import os
        if value(request, "X")[0] < 0:
            open("{begun}", "w").close()
            while not os.path.exists("{released}"):
                time.sleep(0.01)
        return reply(Y=value(request, "X"))
    """
    write_model(tmp_path / "model", "m", COPY_CONFIG, model_source(body))
    with endpoint(tmp_path, "--http-max-input-size=1000") as server:
        assert outputs(post(server, "/invocations", REQUEST)) == {"Y": [1, 2]}

        data = np.array([3, 4], "<i4").tobytes()
        inputs = [binary_tensor("X", "INT32", [2], 8)]
        head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()

        def send(content_type):
            return post(server, "/invocations", data=head + data, headers={"Content-Type": content_type})

        answer = send(f"{BINARY}{len(head)}")
        length = int(answer.headers["Content-Type"].removeprefix(BINARY))
        assert json.loads(answer.content[:length])["model_name"] == "m" and answer.content[length:] == data
        assert "Content-Encoding" not in answer.headers
        for wrong in (f"{BINARY}999", f"{BINARY}-1", f"{BINARY}x"):
            assert_error(send(wrong), 400, "json-header-size")
        assert_error(send(f"x-{BINARY}{len(head)}"), 400, "MIME type")
        assert_error(post(server, "/invocations", data=b" " * 1001), 400, "--http-max-input-size")
        assert_error(post(server, "/v2/models/m/infer", REQUEST), 404)

        with ThreadPoolExecutor() as pool:
            slow = pool.submit(post, server, "/invocations", {"inputs": [{**X, "data": [-1, 0]}]})
            until(begun.exists)
            server.process.terminate()
            until(lambda: get(server, "/ping").status_code == 400)
            released.touch()
            assert outputs(slow.result()) == {"Y": [-1, 0]}
        assert server.process.wait(PATIENCE) == 0
        assert_nothing_left(server)


def test_the_named_model_streams(tmp_path):
    for name in "ab":
        write_model(tmp_path / "model", name, COPY_CONFIG, COPY)
    chosen = {
        "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME": "b",
        "SAGEMAKER_TRITON_INFERENCE_TYPE": "generate_stream",
    }
    with endpoint(tmp_path, **chosen) as server:
        (event,) = events(post(server, "/invocations", {"X": [1, 2]}))
        assert (event["model_name"], event["Y"]) == ("b", [1, 2])


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ([], "", "No model found"),
        (["a/1/model.py", "b/1/model.py"], "", "Set SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"),
        (["a/1/model.py"], "b", "b does not exist"),
        (["config.pbtxt", "1/model.py"], "", "Pack the model's folder itself"),
    ],
)
def test_an_archive_that_leaves_the_model_in_doubt_stops_the_start(tmp_path, files, name, message):
    for file in files:
        (tmp_path / "model" / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "model" / file).touch()
    with serve(tmp_path, SAGEMAKER_TRITON_DEFAULT_MODEL_NAME=name) as server:
        assert server.process.wait(PATIENCE) == 1 and message in server.log()


# Multi-model endpoints


@pytest.fixture(scope="module")
def multi(tmp_path_factory):
    root = tmp_path_factory.mktemp("ml")
    keys = {"DESPINA_ADMIN_KEY": ADMIN["Authorization"][7:], "DESPINA_API_KEY": USER["Authorization"][7:]}
    restricted = "--http-restricted-api=inference,model-repository:team=ours"
    (port,) = free_ports(1)
    with endpoint(
        root, restricted, "--allow-http=true", f"--http-port={port}", SAGEMAKER_MULTI_MODEL="true", **keys
    ) as server:
        server.index_url = f"http://{HOST}:{port}/v2/repository/index"
        server.archive = lambda name: root / "models" / name / "model"
        yield server


def call(server, method, path, body=None, headers=None):
    headers = {**ADMIN, "team": "ours", **(headers or {})}
    return requests.request(method, server.url + path, json=body, headers=headers, timeout=PATIENCE)


def load(server, name, url=None, headers=None):
    body = {"model_name": name, "url": str(url or server.archive(name))}
    return call(server, "POST", "/models", body, headers)


def invoke(server, name, body=REQUEST, headers=None):
    return call(server, "POST", f"/models/{name}/invoke", body, headers)


def test_a_model_is_loaded_listed_invoked_and_gone_when_its_unload_answers(multi):
    folder = multi.archive("h1")
    write_model(folder.parent, "model", f'name: "other"{COPY_CONFIG}', PID)
    assert_error(invoke(multi, "h1"), 404, "not loaded")
    target = {"X-Amzn-SageMaker-Target-Model": "m.tar.gz"}
    assert load(multi, "h1", headers=target).status_code == 200
    assert_error(load(multi, "h1"), 409)
    assert_error(load(multi, "again", folder), 409)
    listing = {"modelName": "h1", "modelUrl": str(folder.parent)}
    assert ok(call(multi, "GET", "/models/h1")) == listing
    assert listing in ok(call(multi, "GET", "/models"))["models"]

    answer = invoke(multi, "h1", headers={"X-Amzn-SageMaker-Target-Model": "another.tar.gz"})
    assert ok(answer)["model_name"] == "m.tar.gz"
    (pid,) = outputs(answer)["Y"]
    assert call(multi, "DELETE", "/models/h1").status_code == 200
    assert not is_alive(pid)
    for method in ("GET", "DELETE"):
        assert_error(call(multi, method, "/models/h1"), 404)

    assert load(multi, "h1", headers={"X-Amzn-SageMaker-Target-Model": "team/m.tar.gz"}).status_code == 200
    assert ok(invoke(multi, "h1"))["model_name"] == "h1"


def test_two_ensembles_keep_their_own_steps_of_one_name(multi):
    pids = {}
    for name in ("e1", "e2"):
        write_model(multi.archive(name), "step", COPY_CONFIG, PID)
        write_model(multi.archive(name), "inner", ensemble(step("step", "X", "Y"), batch=0))
        write_model(multi.archive(name), "outer", ensemble(step("inner", "X", "Y"), batch=0))
        assert load(multi, name).status_code == 200
        (pids[name],) = outputs(invoke(multi, name))["Y"]
    assert call(multi, "DELETE", "/models/e1").status_code == 200
    assert not is_alive(pids["e1"])
    assert outputs(invoke(multi, "e2"))["Y"] == [pids["e2"]]
    index = ok(requests.post(multi.index_url, headers={**ADMIN, "team": "ours"}, timeout=PATIENCE))
    assert [row["name"] for row in index if row["name"] in ("e1", "e2", "step")] == ["e2", "step"]


def test_a_load_that_runs_out_of_memory_gets_507_leaves_no_step_and_can_be_repeated(multi, tmp_path):
    folder, pid = multi.archive("big"), tmp_path / "pid"
    noting = f'import os; open("{pid}", "w").write(str(os.getpid()))'
    write_model(folder, "small", COPY_CONFIG, model_source('return reply(Y=value(request, "X"))', noting))
    write_model(folder, "large", COPY_CONFIG, model_source("pass", "np.zeros(2**60, np.uint8)"))
    write_model(folder, "both", ensemble(step("small", "X", "T"), step("large", "T", "Y"), batch=0))
    assert_error(load(multi, "big"), 507, "MemoryError")
    assert not is_alive(int(pid.read_text()))
    write_model(folder, "large", COPY_CONFIG, COPY)
    assert load(multi, "big").status_code == 200
    assert outputs(invoke(multi, "big")) == {"Y": [1, 2]}


def test_an_ensemble_never_gets_the_step_of_another_archive(multi):
    for name in ("whole", "broken", "lacking"):
        write_model(multi.archive(name), "outer", ensemble(step("common", "X", "Y"), batch=0))
    write_model(multi.archive("whole"), "common", COPY_CONFIG, COPY)
    write_model(multi.archive("broken"), "common", COPY_CONFIG, model_source("pass", "raise MemoryError"))
    assert load(multi, "whole").status_code == 200
    assert_error(load(multi, "broken"), 507, "MemoryError")
    assert_error(load(multi, "lacking"), 400, "'common'")
    assert_error(load(multi, "lacking", multi.archive("lacking") / "outer"), 400, "'common'")
    assert outputs(invoke(multi, "whole")) == {"Y": [1, 2]}


def pause(folder):
    """A line of Python that makes the file `begun`, and waits for the file `released`."""
    wait = f'[time.sleep(0.01) for _ in iter(lambda: os.path.exists("{folder}/released"), True)]'
    return f'import os; open("{folder}/begun", "w").close(); {wait}'


def test_an_unload_lets_a_request_finish_its_calls_and_a_load_of_that_name_waits(multi, tmp_path):
    folder = multi.archive("calling")
    body = f"""
        {pause(tmp_path)}
        names = dict(model_name="callee", requested_output_names=["Y"])
        return pb.InferenceRequest(inputs=request.inputs(), **names).exec()
    """
    write_model(folder, "caller", COPY_CONFIG, model_source(body))
    write_model(folder, "callee", COPY_CONFIG, COPY)
    write_model(folder, "both", ensemble(step("caller", "X", "T"), step("callee", "T", "Y"), batch=0))
    assert load(multi, "calling").status_code == 200
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(invoke, multi, "calling")
        until((tmp_path / "begun").exists)
        unload = pool.submit(call, multi, "DELETE", "/models/calling")
        until(lambda: "unloading model 'calling'" in multi.log())
        again = pool.submit(load, multi, "calling")
        assert_error(invoke(multi, "calling"), 404)
        (tmp_path / "released").touch()
        assert outputs(answer.result()) == {"Y": [1, 2]}
        assert unload.result().status_code == again.result().status_code == 200


def test_an_unload_waits_for_the_load_of_its_own_archive_only(multi, tmp_path):
    for name, setup in (("quick", "pass"), ("slow", pause(tmp_path))):
        write_model(multi.archive(name), "alike", COPY_CONFIG, model_source("pass", setup))
        write_model(multi.archive(name), "outer", ensemble(step("alike", "X", "Y"), batch=0))
    assert load(multi, "quick").status_code == 200
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load, multi, "slow")
        until((tmp_path / "begun").exists)
        unload = pool.submit(call, multi, "DELETE", "/models/slow")
        try:
            assert call(multi, "DELETE", "/models/quick").status_code == 200
        finally:
            (tmp_path / "released").touch()
        assert loading.result().status_code == unload.result().status_code == 200
    assert_error(call(multi, "GET", "/models/slow"), 404)


def test_a_stop_during_a_load_answers_it_and_leaves_nothing(tmp_path):
    folder = tmp_path / "models/h/model"
    write_model(folder, "m", COPY_CONFIG, model_source("pass", pause(tmp_path)))
    with endpoint(tmp_path, SAGEMAKER_MULTI_MODEL="true") as server, ThreadPoolExecutor() as pool:
        loading = pool.submit(load, server, "h", folder)
        until((tmp_path / "begun").exists)
        server.process.terminate()
        until(
            lambda: (
                call(server, "POST", "/models", {"model_name": "x", "url": f"{folder}/x"}).status_code == 503
            )
        )
        (tmp_path / "released").touch()
        assert loading.result().status_code in (200, 503)
        assert server.process.wait(PATIENCE) == 0
        assert_nothing_left(server)


def test_the_server_of_a_lone_file_loads_an_archive_beside_it(tmp_path):
    (port,) = free_ports(1)
    (tmp_path / "lone").mkdir()
    (tmp_path / "lone/model.py").write_text(COPY)
    (tmp_path / "lone/config.pbtxt").write_text(COPY_CONFIG)
    write_model(tmp_path / "h/model", "m", COPY_CONFIG, COPY)
    flags = f"--allow-sagemaker=true --sagemaker-port={port} --sagemaker-models-directory={tmp_path}"
    flags += f" --model-control-mode=explicit --http-address={HOST} --allow-http=false --allow-grpc=false"
    script = f"exec {SERVER_CMD} serve {tmp_path}/lone/model.py {flags} --allow-metrics=false"
    with Server(tmp_path, command=shlex.join(["sh", "-c", script])) as server:
        server.url = f"http://{HOST}:{port}"
        until(lambda: "has started" in server.log() or server.process.poll() is not None)
        assert load(server, "h", tmp_path / "h/model").status_code == 200
        assert outputs(invoke(server, "h")) == {"Y": [1, 2]}


def test_a_renamed_model_passes_its_agent(multi):
    digest = hashlib.md5(COPY.encode()).hexdigest()
    agent = f'agents {{ name: "checksum" parameters {{ key: "MD5:1/model.py" value: "{digest}" }} }}'
    config = f'name: "m" {COPY_CONFIG} model_repository_agents {{ {agent} }}'
    write_model(multi.archive("checked"), "m", config, COPY)
    answer = load(multi, "checked")
    assert answer.status_code == 200, answer.text


def test_only_a_real_shortage_gets_507_from_an_invocation(multi):
    body = """
        import os
        if value(request, "X")[0] == 1:
            np.zeros(2**60, np.uint8)
        os.kill(os.getpid(), 9)
    """
    write_model(multi.archive("hungry"), "m", COPY_CONFIG, model_source(body))
    assert load(multi, "hungry").status_code == 200
    assert_error(invoke(multi, "hungry", {"inputs": [{**X, "name": "out of memory"}]}), 400)
    assert_error(invoke(multi, "hungry"), 507, "MemoryError")
    assert_error(invoke(multi, "hungry", {"inputs": [{**X, "data": [0, 0]}]}), 507, "SIGKILL")


def test_a_load_outside_the_models_directory_or_in_doubt_is_refused(multi, tmp_path):
    write_model(tmp_path, "model", COPY_CONFIG, COPY)
    outside = os.path.relpath(tmp_path / "model", multi.archive("x"))
    for url in (tmp_path / "model", f"{multi.archive('x')}/{outside}", "x/model"):
        assert_error(load(multi, "x", url), 400, "expected a path")
    assert_error(load(multi, "x"), 400, "no folder")
    assert_error(call(multi, "POST", "/models", {"model_name": "x"}), 400, "url")
    for name in "ab":
        write_model(multi.archive("x"), name, COPY_CONFIG, COPY)
    assert_error(load(multi, "x"), 400, "cannot tell which")
    write_model(multi.archive("BLOOM"), "m", "wrong", COPY)
    assert_error(load(multi, "BLOOM"), 400)
    assert_error(load(multi, "BLOOM", headers={"X-Amzn-SageMaker-Target-Model": "oom-risk.tar.gz"}), 400)


@pytest.mark.parametrize(
    "route",
    [
        "POST /invocations",
        "POST /models/x/invoke",
        "POST /models",
        "GET /models",
        "GET /models/x",
        "DELETE /models/x",
    ],
)
def test_keys_and_restrictions_hold(multi, route):
    method, path = route.split()
    assert_error(call(multi, method, path, headers={"Authorization": None}), 401, "API key")
    assert_error(call(multi, method, path, headers={"team": None}), 403, "restricted")
    assert call(multi, method, path, headers=USER).status_code == (404 if "invo" in path else 403)
