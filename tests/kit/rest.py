"""A thin HTTP client: inference, metadata and model control."""

from __future__ import annotations

import json

import numpy as np
import requests

from kit.waiting import PATIENCE, SOON, until

REFUSALS = (400, 404, 503)
CLOSE = {"Connection": "close"}  # A response that a test keeps must not keep its connection open.


def get(server, path, **options):
    return requests.get(server.url + path, timeout=PATIENCE, **options)


def post(server, path, body=None, timeout=PATIENCE, headers=None, **options):
    """Posts `body` as JSON, with NaN and Infinity as bare words, unless `data` is given."""
    if body is not None:
        options["data"] = json.dumps(body)
        headers = {"Content-Type": "application/json", **(headers or {})}
    return requests.post(server.url + path, timeout=timeout, headers=headers, **options)


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def assert_error(response, status, word=""):
    assert response.status_code == status, f"{response.status_code}, not {status}: {response.text}"
    message = response.json()["error"]
    assert message and word.lower() in message.lower(), f"{word!r} is not in {message!r}"


def refused(response: requests.Response) -> bool:
    return response.status_code in REFUSALS and bool(response.json()["error"])


def failed(response: requests.Response) -> bool:
    return response.status_code >= 400 and bool(response.json()["error"])


# Inference


def tensor(name, datatype, data, shape=None):
    shape = list(np.shape(data)) if shape is None else shape
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def binary_tensor(name, datatype, shape, size):
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}


X = tensor("X", "INT32", [1, 2])
LEFT = tensor("LEFT", "INT32", [[10, 20]])
RIGHT = tensor("RIGHT", "INT32", [[1, 2]])


def infer(server, model, *inputs, headers=None, timeout=PATIENCE, **fields):
    return post(server, f"/v2/models/{model}/infer", {"inputs": inputs, **fields}, timeout, headers)


def infer_binary(server, model, header, payload):
    head = json.dumps(header).encode()
    length = {"Inference-Header-Content-Length": str(len(head))}
    return post(server, f"/v2/models/{model}/infer", data=head + payload, headers=length)


def split_binary(response):
    """The JSON part and the binary part of a response."""
    assert response.status_code == 200, response.text
    length = int(response.headers["Inference-Header-Content-Length"])
    return json.loads(response.content[:length]), response.content[length:]


def outputs(response):
    return {output["name"]: output["data"] for output in ok(response)["outputs"]}


def seen(response):
    """What the mirror model saw."""
    return json.loads(outputs(response)["SEEN"][0])


def events(response):
    """The JSON documents in a complete server-sent event stream."""
    *blocks, rest = response.content.decode().split("\n\n")
    assert rest == "" and all(block.startswith("data: ") for block in blocks), response.text
    return [json.loads(block.removeprefix("data: ")) for block in blocks]


# Health and metadata


def healthy(server, path: str) -> bool:
    return requests.get(f"{server.url}/v2/{path}", timeout=SOON).status_code == 200


def is_ready(server, model):
    return get(server, f"/v2/models/{model}/ready").status_code == 200


def config_of(server, model):
    return ok(get(server, f"/v2/models/{model}/config"))


def statistics(server, model):
    (entry,) = ok(get(server, f"/v2/models/{model}/stats"))["model_stats"]
    return entry


# Model control


def request_load(server, name, timeout=PATIENCE) -> requests.Response:
    """A load with no body at all, as curl sends it."""
    return post(server, f"/v2/repository/models/{name}/load", timeout=timeout)


def control(server, action, name, parameters=None, timeout=60) -> requests.Response:
    body = {"parameters": parameters} if parameters else {}
    return post(server, f"/v2/repository/models/{name}/{action}", body, timeout, CLOSE)


def load(server, name, parameters=None) -> None:
    response = control(server, "load", name, parameters)
    assert response.status_code == 200, response.text


def unload(server, name, parameters=None) -> None:
    """Unloads and waits for the end of it: the call itself may return sooner."""
    response = control(server, "unload", name, parameters)
    assert response.status_code == 200, response.text
    until(lambda: states(server, name) <= {"UNAVAILABLE", None}, what=f"{name} to unload")


def index(server, **body) -> list[dict]:
    return ok(post(server, "/v2/repository/index", body))


def states(server, name) -> set[str | None]:
    return {entry.get("state") or None for entry in index(server) if entry["name"] == name}


def serving(server) -> set[str]:
    return {entry["name"] for entry in index(server, ready=True)}


def versions(server, name) -> set[int]:
    return {int(entry["version"]) for entry in index(server, ready=True) if entry["name"] == name}
