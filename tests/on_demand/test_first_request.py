"""On-demand mode with real workers and clients. src/lifecycle/on-demand has the cases that need a clock."""

import queue
import signal
import struct

import pytest
import requests
import tritonclient.grpc as grpcclient

from kit.lab import ask, ask_grpc, grpc_x, post_x, value
from kit.models import model_source
from kit.repository import DECOUPLED, port, write_model
from kit.rest import (
    assert_error,
    config_of,
    events,
    get,
    healthy,
    index,
    is_ready,
    load,
    ok,
    post,
    serving,
    unload,
)
from kit.server import assert_nothing_left, exit_status
from kit.waiting import GLANCE, PATIENCE, later, until

ON_DEMAND = "--model-control-mode=on-demand"

STREAMS = """
def on_execute(self, requests, inputs):
    for request, x in zip(requests, inputs):
        sender = request.get_response_sender()
        for y in range(int(x[0])):
            sender.send(self.reply([y]))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""

CALLS = """
def on_execute(self, requests, inputs):
    call = pb_utils.InferenceRequest(model_name="%s", inputs=[pb_utils.Tensor("X", inputs[0])], requested_output_names=["Y"])
    answer = call.exec()
    return [pb_utils.InferenceResponse(answer.output_tensors(), error=answer.error())]
"""


def test_every_way_in_loads_the_model(lab, serve, repository):
    lab.model("m")
    ports = port("input", "text", data_type="STRING", dims="1") + port(
        "output", "embedding", data_type="FP32"
    )
    source = model_source("return reply(embedding=np.ones(2, np.float32))")
    write_model(repository, "embedder", f'backend: "python" {ports}', source)
    ports = "".join(port(side, f"text_{side}", data_type="STRING", dims="1") for side in ("input", "output"))
    source = model_source('return reply(text_output=value(request, "text_input"))')
    write_model(repository, "parrot", f'backend: "python" {ports}', source)
    server = serve(ON_DEMAND)
    client = grpcclient.InferenceServerClient(server.grpc)
    raw = {"data": struct.pack("<i", 4), "headers": {"Inference-Header-Content-Length": "0"}}
    embed, complete = {"model": "embedder", "input": "a"}, {"model": "parrot", "prompt": "a"}
    for name, ask_it, answer in [
        ("m", lambda: ask(server, "m", 4), 5),
        ("m", lambda: ask_grpc(server, "m", 4), 5),
        ("m", lambda: post(server, "/v2/models/m/infer", **raw).content[-4:], struct.pack("<i", 5)),
        ("m", lambda: ok(post(server, "/v2/models/m/generate", {"X": 4}))["Y"], 5),
        ("m", lambda: events(post(server, "/v2/models/m/generate_stream", {"X": 4}))[0]["Y"], 5),
        ("m", lambda: ok(get(server, "/v2/models/m"))["versions"], ["1"]),
        ("m", lambda: config_of(server, "m")["name"], "m"),
        ("m", lambda: client.get_model_metadata("m").name, "m"),
        ("m", lambda: client.get_model_config("m").config.name, "m"),
        ("m", lambda: load(server, "m"), None),
        ("embedder", lambda: ok(post(server, "/v1/embeddings", embed))["data"][0]["embedding"], [1, 1]),
        ("parrot", lambda: ok(post(server, "/v1/completions", complete))["choices"][0]["text"], "a"),
        ("parrot", lambda: ok(get(server, "/v1/models/parrot"))["id"], "parrot"),
    ]:
        assert is_ready(server, name) and serving(server) == set()
        assert ask_it() == answer
        assert serving(server) == {name}
        unload(server, name)

    assert not is_ready(server, "nobody")
    for path in ("nobody", "..%2Fmodels%2Fm", "a%00b"):
        assert_error(post_x(server, path), 404, "unknown model")
    assert_error(post(server, "/v2/models/m/infer", data="{"), 400)
    assert serving(server) == set()
    lab.assert_orderly()


def test_ensembles_callees_and_streams(lab, serve):
    for name in ("a", "b", "c"):
        lab.model(name)
    for name in ("flow", "source"):
        lab.model(name, hooks=STREAMS, config=DECOUPLED)
    lab.model("caller", hooks=CALLS % "chain")
    lab.model("careless", hooks=CALLS % "source")
    lab.ensemble("chain", "a", "b")
    server = serve(ON_DEMAND)
    assert ask(server, "caller", 1) == 3
    assert serving(server) == {"caller", "chain", "a", "b"}
    assert "decoupled=True" in post_x(server, "careless").json()["error"]

    answers = queue.Queue()
    with grpcclient.InferenceServerClient(server.grpc) as client:
        client.start_stream(lambda result, error: answers.put(error or result.as_numpy("Y")))
        client.async_stream_infer("flow", grpc_x(0))  # It sends nothing, not even an empty last response.
        for x in range(20):
            client.async_stream_infer("c", grpc_x(x))
        assert [answers.get(timeout=PATIENCE)[0] for _ in range(20)] == list(range(1, 21))
    assert answers.empty()
    assert len(lab.events("initialize", "c")) == 1


def test_a_broken_model_says_why_in_the_index_alone(lab, serve):
    lab.model("m", hooks="def on_initialize(self): raise RuntimeError('a secret path')")
    server = serve(ON_DEMAND)
    for _ in range(3):
        refusal = post_x(server, "m")
        assert_error(refusal, 503, "the repository index says why")
        assert "secret" not in refusal.text
    assert "a secret path" in index(server)[0]["reason"]
    assert healthy(server, "health/ready")


def test_requests_that_wait_are_answered_at_shutdown(lab, serve):
    lab.model("m")
    lab.model("n")
    lab.model("never")
    lab.hold("m", "initialize")
    lab.hold("n", "initialize")
    server = serve(ON_DEMAND)
    with pytest.raises(requests.Timeout):
        post_x(server, "n", 99, timeout=GLANCE)
    inferred = later(post_x, server, "n", 1)
    # Large enough to be read in several steps, between which the shutdown goes on.
    generated = later(
        post, server, "/v2/models/m/generate", data='{"X": 2}'.encode("utf-16") + b" \0" * 2**20
    )
    lab.wait("initialize", count=2)
    server.process.send_signal(signal.SIGTERM)
    until(lambda: not healthy(server, "health/ready"))
    assert_error(post_x(server, "never"), 503, "stopping")
    assert_error(get(server, "/v2/models/never"), 503, "stopping")
    lab.release("m", "initialize")
    lab.release("n", "initialize")
    assert (value(inferred.result(PATIENCE)), ok(generated.result(PATIENCE))["Y"]) == (2, 3)
    assert exit_status(server) == 0
    assert sorted(lab.executed()) == [1, 2]
    lab.assert_orderly()
    assert_nothing_left(server)


def test_an_idle_model_is_unloaded_and_comes_back(lab, serve):
    lab.model("m")
    server = serve(ON_DEMAND, "--model-idle-secs=1")
    lab.hold("m", "finalize")
    assert ask(server, "m") == 1
    lab.wait("finalize")
    assert ask(server, "m") == 1
    lab.release("m", "finalize")
    until(lambda: "without a request" in index(server)[0].get("reason", ""))
    lab.assert_orderly()


def test_a_warmup_may_call_another_model_but_not_its_own(lab, serve):
    warmup = """model_warmup { name: "w" batch_size: 1
        inputs { key: "X" value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }"""
    lab.model("callee")
    lab.model("caller", hooks=CALLS % "callee", config=warmup)
    lab.model("vain", hooks=CALLS % "vain", config=warmup)
    server = serve(ON_DEMAND, "--model-load-thread-count=1", "--memory-budget=1MB")
    assert ask(server, "caller", 4) == 5
    assert lab.executed("callee") == [0, 4]
    assert_error(post_x(server, "vain"), 503, "failed to load")
    assert "by its own load" in index(server)[-1]["reason"]
