"""Names and messages from users stay text in the log, in metric labels and in headers."""

import re
from urllib.parse import quote

import pytest
import requests

from kit.flags import EXPLICIT, NO_AUTO_COMPLETE
from kit.models import COPY_CONFIG, model_source
from kit.repository import write_model
from kit.rpc import assert_rpc_error, grpc_request
from kit.samples import pack_ints
from kit.server import running

ODD = 'é"} 1\\\r\nForged: \x1b[2J'
FAILS = model_source(f"""
    pb.Logger.log_error({ODD!r})
    return pb.InferenceResponse(error=pb.TritonError({ODD!r} + request.request_id()))
""")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = [lambda repository: write_model(repository, ODD, COPY_CONFIG, FAILS)]
    with running(tmp_path_factory, models, EXPLICIT, NO_AUTO_COMPLETE, "--log-verbose=1") as server:
        yield server


def test_odd_names_ids_and_errors_forge_nothing(server, stub):
    name = quote(ODD, safe="")
    body = {"id": ODD, "inputs": [{"name": "X", "datatype": "INT32", "shape": [1], "data": [1]}]}
    answers = [
        requests.post(f"{server.url}/v2/repository/models/{name}/load"),
        requests.post(f"{server.url}/v2/repository/models/{name}2/load"),
        requests.post(f"{server.url}/v2/models/{name}/infer", json=body),
    ]
    assert [answer.ok for answer in answers] == [True, False, False]
    assert ODD * 2 in answers[2].json()["error"]
    assert all(answer.headers["Content-Type"] == "application/json" for answer in answers[1:])
    assert not any("Forged" in str(answer.headers) for answer in answers)
    request = grpc_request(ODD, ("X", "INT32", [1], pack_ints(1)), id=ODD)
    assert_rpc_error(stub.ModelInfer, request, "INTERNAL", ODD * 2)

    log = server.log_path.read_bytes()
    assert b"Forged" in log and not re.search(rb"\nForged|[\r\x1b]", log)
    page = requests.get(server.metrics_url).content.decode()
    label = ODD.replace("\\", "\\\\").replace("\n", "\\n").replace('"', '\\"')
    assert f'nv_inference_count{{model="{label}",version="1"}}' in page
    assert "\nForged" not in page


def test_a_name_or_a_path_in_a_load_request_writes_nothing_outside(server, tmp_path):
    outside = "../" * 20 + str(tmp_path).lstrip("/")
    for name, path in [(f"{outside}/m", "1/model.py"), ("m", f"{outside}/model.py"), ("m", f"1/{outside}/x")]:
        body = {"parameters": {"config": '{"backend": "python"}', f"file:{path}": "c2VudA=="}}
        answer = requests.post(f"{server.url}/v2/repository/models/{quote(name, safe='')}/load", json=body)
        assert answer.status_code == 400
    assert list(tmp_path.iterdir()) == []
