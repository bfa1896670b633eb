"""A server that gets only Vertex AI's variables, called as Vertex AI does it."""

import json
import shlex

import numpy as np
import pytest

from kit.models import COPY, COPY_CONFIG
from kit.repository import write_model
from kit.rest import X, assert_error, binary_tensor, events, get, ok, outputs, post, split_binary
from kit.server import HOST, SERVER_CMD, Server, free_ports
from kit.waiting import PATIENCE, until

HEALTH = "/v1/endpoints/1/deployedModels/2"
PREDICT = f"{HEALTH}:predict"
REQUEST = {"inputs": [X]}
KEYS = {"DESPINA_ADMIN_KEY": "the-admin-key-of-this-test", "DESPINA_API_KEY": "the-user-key-of-this-test"}
ADMIN, USER = ({"Authorization": f"Bearer {key}"} for key in KEYS.values())


def start(folder, names, *flags, **variables):
    for name in names:
        write_model(folder / "models", name, COPY_CONFIG, COPY)
    port, metrics = free_ports(2)
    variables |= {
        "AIP_MODE": "PREDICTION",
        "AIP_STORAGE_URI": str(folder / "models"),
        "AIP_HTTP_PORT": str(port),
        "AIP_HEALTH_ROUTE": HEALTH,
        "AIP_PREDICT_ROUTE": PREDICT,
    }
    # The shell drops the repository and the ports that `Server` adds.
    line = f"exec {SERVER_CMD} --http-address={HOST} --metrics-port={metrics} {shlex.join(flags)}"
    server = Server(folder / "models", command=shlex.join(["sh", "-c", line]), env=variables)
    server.url = f"http://{HOST}:{port}"
    return server


def started(server):
    until(lambda: "has started" in server.log() or server.process.poll() is not None)
    assert get(server, HEALTH).status_code == 200
    return server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--vertex-ai-default-model=b", "--http-restricted-api=statistics:team=ours"]
    control = ["--model-control-mode=explicit", "--load-model=*"]
    with start(tmp_path_factory.mktemp("vertex"), "ab", *flags, *control, **KEYS) as server:
        yield started(server)


def redirect(server, path, body=None, headers=ADMIN):
    return post(server, PREDICT, body, headers={**headers, "X-Vertex-Ai-Triton-Redirect": path})


def test_the_only_model_predicts_in_json_and_binary(tmp_path):
    with start(tmp_path, "a") as server:
        assert outputs(post(started(server), PREDICT, REQUEST)) == {"Y": [1, 2]}
        data = np.array([3, 4], "<i4").tobytes()
        inputs = [binary_tensor("X", "INT32", [2], 8)]
        head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        binary = {
            "Content-Type": f"application/vnd.vertex-ai-triton.binary+json;json-header-size={len(head)}"
        }
        assert split_binary(post(server, PREDICT, data=head + data, headers=binary))[1] == data
        for path in ("/predict", "/v2/models/a/infer"):
            assert_error(post(server, path, REQUEST), 404)
        assert_error(get(server, PREDICT), 405)
        assert server.stop() == 0


@pytest.mark.parametrize(
    ("names", "flags", "message"),
    [("ab", [], "only a single model"), ("a", ["--vertex-ai-default-model=c"], "default model 'c'")],
)
def test_without_a_default_model_the_start_fails(tmp_path, names, flags, message):
    with start(tmp_path, names, *flags) as server:
        assert server.process.wait(PATIENCE) == 1 and message in server.log()


def test_the_redirect_reaches_other_models_and_reads(server):
    assert ok(post(server, PREDICT, REQUEST, headers=USER))["model_name"] == "b"
    assert ok(redirect(server, "v2/models/a/versions/1/infer", REQUEST, USER))["model_name"] == "a"
    assert events(redirect(server, "v2/models/a/generate_stream", {"X": [1, 2]}))[0]["Y"] == [1, 2]
    assert ok(redirect(server, "v2/models/a/config"))["name"] == "a"
    assert [row["name"] for row in ok(redirect(server, "v2/repository/index"))] == ["a", "b"]
    assert (
        "nv_inference_request_success" in redirect(server, "metrics", headers={**USER, "team": "ours"}).text
    )
    for path in ("v1/models", "", "console/overview"):
        assert redirect(server, path).status_code == 404


@pytest.mark.parametrize(
    "path",
    [
        "v2/repository/models/a/unload",
        "v2/repository/models/index/load",
        "v2/systemsharedmemory/region/r/register",
        "v2/systemsharedmemory/unregister",
        "v2/trace/setting",
        "v2/logging",
    ],
)
def test_not_even_an_admin_changes_the_server_through_it(server, path):
    assert_error(redirect(server, path), 403, "only reads and infers")


def test_keys_and_restrictions_hold(server):
    assert_error(post(server, PREDICT, REQUEST), 401, "API key")
    for path in ("v2/models/a/infer", "v2", "v2/models/a/config", "v2/repository/index", "metrics"):
        assert_error(redirect(server, path, headers={}), 401, "API key")
    for path in ("v2/repository/index", "v2/systemsharedmemory/status"):
        assert_error(redirect(server, path, headers=USER), 403, "admin key")
    for path in ("v2/models/stats", "v2/models/a/stats", "metrics"):
        assert_error(redirect(server, path), 403, "restricted")
    # The health route needs no key, and so must not follow the header.
    assert get(server, HEALTH, headers={"X-Vertex-Ai-Triton-Redirect": "v2/models/a/config"}).content == b""
