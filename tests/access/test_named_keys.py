"""Keys with names: their lists of models, their quotas, and what their clients do not share."""

import json
import queue
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import openai
import pytest
import requests
from tritonclient.grpc import service_pb2

from kit.calls import message
from kit.gguf_models import write_random
from kit.llama_calls import ENDLESS, configure, measure
from kit.metrics import metric, metrics_page
from kit.models import COPY, model_source
from kit.repository import config, ensemble, parameters, port, scheduling, sequences, step, write_model
from kit.rest import assert_error, get, infer, ok, outputs, post, tensor
from kit.rpc import assert_rpc_error, grpc_stub
from kit.server import Server, free_ports
from kit.task_models import ranker
from kit.waiting import PATIENCE, until

ROOT = Path(__file__).parents[2]
SETTINGS = {
    "listed": "models=pair,ranker,vl*",
    "alice": "",
    "bob": "",
    "twice": "requests=2/day",
    "talker": "requests=1/day",
    "piped": "requests=1/day",
    "frugal": "tokens=20/day",
    "leaving": "",
}
INFERENCE_KEYS = "".join(f"{name}-0123456789abcdef name={name} {rest}\n" for name, rest in SETTINGS.items())
INFERENCE_KEYS += "unnamed-0123456789abcdef\nrotated-0123456789abcdef name=twice\n"

COUNT = model_source(
    "self.runs += 1; return reply(Y=np.array([[self.runs]], np.int32))",
    "self.runs = 0",
)
SUM = model_source(
    """
    id = int(value(request, "ID")[0, 0])
    assert id == request.correlation_id()
    self.sums[id] = (0 if request.flags() & 1 else self.sums.get(id, 0)) + int(value(request, "X")[0, 0])
    return reply(Y=np.array([[self.sums[id], id]], np.int32))
    """,
    "self.sums = {}",
)
ID_CONTROL = 'control_input { name: "ID" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT32 } }'
# Its inner sequence is named by the request's second number, if that is not 0.
RELAY = model_source(
    """
    x, asked = value(request, "X"), json.loads(request.parameters())
    traces, self.last = {"own": request.trace(), "last": self.last}, request.trace()
    inner = pb.InferenceRequest(
        model_name=asked["to"], inputs=[pb.Tensor("X", x)], requested_output_names=["Y"],
        correlation_id=int(x[0, 1]), flags=int(x[0, 2]), **({"trace": traces[asked["trace"]]} if "trace" in asked else {}),
    ).exec()
    return pb.InferenceResponse(inner.output_tensors(), inner.error())
    """,
    "self.last = None",
)
OWN_ID = model_source("return reply(Y=np.array([[request.correlation_id()]], np.int32))")
EMBED = model_source("""
    rows = len(value(request, "text"))
    if request.requested_output_names() == {"tokens"}:
        return reply(tokens=np.array([[b"[]"]], object))
    return reply(embedding=np.ones((rows, 2), np.float32), token_count=np.full((rows, 1), 3, np.int32))
""")
SALT = model_source('return reply(Y=value(request, "cache_salt", np.array([[b""]], object)))')


def write_models(repository):
    for name in ("secret", "dormant", "inner"):
        write_model(repository, name, config(), COPY)
    write_model(repository, "pair", ensemble(step("inner", "X", "Y")))
    write_model(repository, "count", config("response_cache { enable: true }"), COUNT)
    write_model(repository, "sum", config(sequences(ID_CONTROL)), SUM)
    write_model(repository, "sums", ensemble(step("sum", "X", "Y")))
    write_model(repository, "relay", config(), RELAY)
    in_pairs = "dynamic_batching { max_queue_delay_microseconds: 600000000 }"
    write_model(repository, "paired", config(in_pairs, batch=2), RELAY)
    write_model(repository, "gated", config(parameters(**{"despina.gate.tolerance": "any"})), RELAY)
    shadow = "version_policy { all {} }" + parameters(**{"despina.shadow": 2})
    write_model(repository, "shadowed", config(shadow), COPY)
    write_model(repository, "shadowed", None, RELAY, version=2)
    write_model(repository, "iterative", config(sequences("iterative_sequence: true")), OWN_ID)
    ports = port("input", "text", data_type="STRING", dims="1") + port("output", "embedding", "", "FP32", "2")
    ports += port("output", "token_count", dims="1")
    listing = port("output", "tokens", "", "STRING", "1")
    write_model(repository, "encoder", f'backend: "python" max_batch_size: 1 {ports} {listing}', EMBED)
    for version in (1, 2):
        write_model(
            repository, "encoders", f'backend: "python" max_batch_size: 1 {ports} {shadow}', EMBED, version
        )
    wiring = step("encoder", {"text": "text"}, {"embedding": "embedding", "token_count": "token_count"})
    write_model(
        repository, "embedder", f'platform: "ensemble" max_batch_size: 1 {ports} {scheduling(wiring)}'
    )
    ranker(repository)
    salt = port("input", "cache_salt", "optional: true", "STRING", "1")
    ports = port("input", "X") + salt + port("output", "Y", "", "STRING", "1")
    write_model(repository, "salted", f'backend: "python" max_batch_size: 2 {ports}', SALT)
    configure(write_random(repository / "llama/1/model.gguf", context=32_768), context_length=32_768)
    folder = write_model(repository, "vl", 'backend: "vllm" instance_group { kind: KIND_MODEL }')
    (folder / "model.json").write_text('{"model": "none"}')


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("named")
    write_models(root / "models")
    (root / "backends/vllm").mkdir(parents=True)
    shutil.copy(ROOT / "tests/openai_routes/vllm_stand_in.py", root / "backends/vllm/model.py")
    (root / "api.keys").write_text(INFERENCE_KEYS)
    sagemaker, vertex = free_ports(2)
    flags = f"""--model-control-mode=on-demand --load-model=secret --load-model=pair --log-access
        --log-format=json --cache-config=local,size=1000000 --api-key-file={root}/api.keys
        --backend-directory={root}/backends --lora-separator=_ --allow-sagemaker=true --sagemaker-port={sagemaker}
        --allow-vertex-ai=true --vertex-ai-port={vertex} --vertex-ai-default-model=secret"""
    env = {
        "DESPINA_ADMIN_KEY": "ops-0123456789abcdef name=ops models=pair\nroot-0123456789abcdef",
        "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME": "secret",
        "AIP_PREDICT_ROUTE": "/predict",
        "AIP_HEALTH_ROUTE": "/health",
        "HF_HOME": str(root / "hub"),
    }
    with Server(root / "models", *flags.split(), env=env) as server:
        server.sagemaker, server.vertex = (f"http://127.0.0.1:{each}" for each in (sagemaker, vertex))
        yield server.wait()


def key(name):
    return {"authorization": f"Bearer {name}-0123456789abcdef"}


def metadata(name):
    return list(key(name).items())


def ask(server, name, model, *row, **given):
    return infer(server, model, tensor("X", "INT32", [list(row or [1])]), headers=key(name), parameters=given)


def tokens(server, name):
    return [
        sum(metric(server, "despina_key_tokens_total", key_name=name, kind=k)) for k in ("input", "output")
    ]


def spent(server, name, action):
    before = tokens(server, name)
    action()
    return [now - then for now, then in zip(tokens(server, name), before, strict=True)]


def loaded(server):
    return {
        each["name"]
        for each in ok(post(server, "/v2/repository/index", {"ready": True}, headers=key("root")))
    }


def pinned(kind):
    lines = (ROOT / "src/surface/routes.txt").read_text().splitlines()
    return [line.split()[1:] for line in lines if line.startswith(f"{kind} ")]


class Stream:
    def __init__(self, stub, name):
        self.requests = queue.Queue()
        self.answers = stub.ModelStreamInfer(iter(self.requests.get, None), PATIENCE, metadata(name))

    def error_of(self, model):
        self.requests.put(message(model, [1]))
        return next(self.answers).error_message

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.requests.put(None)


def test_no_route_shows_or_loads_a_model_that_is_not_on_the_list(server):
    ok(ask(server, "root", "secret"))
    paths = ok(get(server, "/openapi.json", headers=key("ops")))["paths"]
    routes = [(server.url, method, path, {}) for path in paths for method in paths[path]]
    routes += [
        (server.sagemaker, method, path.replace("[/]", ""), {}) for method, path, _ in pinned("SageMaker")
    ]
    routes += [(server.vertex, "post", "/predict", {})]
    redirected = [path for path in [*paths, "/metrics"] if path.startswith(("/v2", "/metrics"))]
    routes += [
        (server.vertex, "post", "/predict", {"X-Vertex-Ai-Triton-Redirect": p[1:]}) for p in redirected
    ]
    assert len(routes) > 100

    def answer(url, method, path, headers, model):
        def fill(text):
            return re.sub(r"\{\w+\}", "1", text.replace("{name}", model))

        body = {"model": model, "input": "a", "prompt": "a", "inputs": "a", "query": "a", "documents": ["a"]}
        headers = key("ops") | {name: fill(value) for name, value in headers.items()}
        response = requests.request(method, url + fill(path), json=body, headers=headers, timeout=PATIENCE)
        return response.status_code, response.text

    for route in routes:
        if "/assets/" in route[2]:
            continue
        answers = [answer(*route, model) for model in ("secret", "dormant", "absent")]
        assert not any(re.search("secret|dormant", text) for _, text in answers), route
        assert len({status for status, _ in answers}) == 1, route
        if "/models/{name}" in f"{route[2]} /{route[3]}":
            assert answers[0][0] == 403, (route, answers[0])
    assert {"secret", "dormant"} & loaded(server) == {"secret"}


def test_no_rpc_shows_or_loads_one_either(server):
    methods = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
    names = [path.split("/")[-1] for path, _ in pinned("RPC") if "GRPCInferenceService" in path]
    assert len(names) > 15
    allowed = set()
    with grpc_stub(server) as stub:
        for name in set(names) - {"ModelStreamInfer"}:
            kind = methods[name].input_type
            field = next((each for each in ("model_name", "name") if each in kind.fields_by_name), None)
            for model in ("secret", "dormant", ""):
                request = getattr(service_pb2, kind.name)(**({field: model} if field else {}))
                try:
                    text = str(getattr(stub, name)(request, PATIENCE, metadata("ops")))
                    allowed.add((name, model if field else ""))
                except grpc.RpcError as error:
                    assert error.code().name == "PERMISSION_DENIED", name
                    text = error.details()
                assert not re.search("secret|dormant", text), name
    open_ones = "ServerLive ServerReady ModelReady ServerMetadata ModelStatistics RepositoryIndex"
    assert allowed == {(name, "") for name in open_ones.split()}
    assert {"secret", "dormant"} & loaded(server) == {"secret"}


def test_a_key_uses_and_sees_what_is_on_its_list(server):
    assert outputs(ask(server, "listed", "pair", 7)) == {"Y": [7]}
    assert_error(ask(server, "listed", "inner"), 403, "list of models")
    ok(post(server, "/models/ranker/tokenize", {"inputs": "a b"}, headers=key("listed")))
    assert [each["id"] for each in ok(get(server, "/v1/models", headers=key("listed")))["data"]] == ["ranker"]
    stats = ok(get(server, "/v2/models/stats", headers=key("listed")))["model_stats"]
    assert [each["name"] for each in stats] == ["pair", "ranker"]
    assert [each["name"] for each in ok(post(server, "/v2/repository/index", headers=key("ops")))] == ["pair"]
    ok(get(server, "/v2/models/pair/trace/setting", headers=key("ops")))
    load = "/v2/repository/models/pair/load"
    assert post(server, load, headers=key("ops")).status_code == 200
    assert_error(post(server, load, {"parameters": {"config": "{}"}}, headers=key("ops")), 403, "parameters")


def test_keys_of_one_name_share_a_quota_on_every_protocol(server):
    # Three rows are three calls.
    ok(post(server, "/v1/embeddings", {"model": "embedder", "input": [*"abc"]}, headers=key("twice")))
    ok(ask(server, "rotated", "pair"))
    refused = ask(server, "twice", "dormant")
    assert_error(refused, 429, "quota of requests")
    assert 0 < int(refused.headers["Retry-After"]) <= 43_200
    assert "dormant" not in loaded(server)
    with openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="twice-0123456789abcdef", max_retries=0
    ) as client:
        with pytest.raises(openai.RateLimitError) as raised:
            client.embeddings.create(model="embedder", input="a")
        assert raised.value.code == "rate_limit_exceeded"
    with grpc_stub(server) as stub, pytest.raises(grpc.RpcError) as raised:
        stub.ModelInfer(message("pair", [1]), PATIENCE, metadata("rotated"))
    assert raised.value.code().name == "RESOURCE_EXHAUSTED"
    assert int(dict(raised.value.trailing_metadata())["retry-after"]) > 0
    assert metric(server, "despina_key_requests_total", key_name="twice") == [2]
    assert metric(server, "despina_key_refusals_total", key_name="twice", limit="requests") == [3]
    assert tokens(server, "twice") == [9, 0]
    until(lambda: re.search('"key_name":"twice","tokens":9', server.log()))
    assert "0123456789abcdef" not in server.log() + metrics_page(server)


def test_a_quota_refuses_one_message_of_a_stream_and_lets_a_sequence_borrow_one_period(server):
    with grpc_stub(server) as stub, Stream(stub, "piped") as stream:
        assert stream.error_of("pair") == ""
        assert all("Retry in" in stream.error_of("pair") for _ in range(2))
    ok(ask(server, "talker", "sum", 1, sequence_id=90, sequence_start=True))
    assert_error(ask(server, "talker", "pair", 1, sequence_id=91), 429)
    ok(ask(server, "talker", "sum", 10, sequence_id=90))
    assert_error(ask(server, "talker", "sum", 100, sequence_id=90), 429, "quota of requests")
    assert outputs(ask(server, "talker", "sum", 2, sequence_id=90, sequence_end=True))["Y"] == [13, 90]
    assert_error(ask(server, "talker", "sum", 1, sequence_id=90, sequence_start=True), 429)


def test_tokens_are_counted_whether_or_not_the_client_asks(server):
    def generate(name, model, route="generate", **body):
        return post(
            server, f"/v2/models/{model}/{route}", {"text_input": "say:hello", **body}, headers=key(name)
        )

    def vllm():
        answer = ok(generate("alice", "vl", sampling_parameters="{}"))
        assert set(answer) == {"model_name", "model_version", "text_output"}

    def embed():
        text, wanted = tensor("text", "BYTES", [["a"]]), [{"name": "embedding"}]
        assert set(outputs(infer(server, "embedder", text, headers=key("alice"), outputs=wanted))) == {
            "embedding"
        }

    assert spent(server, "alice", vllm) == [9, 5]
    until(lambda: "share vLLM's prefix cache" in server.log())
    assert spent(server, "alice", embed) == [3, 0]
    assert ok(post(server, "/models/embedder/tokenize", {"inputs": "a"}, headers=key("alice"))) == [[]]
    usage = ok(generate("frugal", "llama", max_tokens=30, **ENDLESS))
    cost = [usage["num_input_tokens"], 30]
    assert tokens(server, "frugal") == cost
    streamed = {"max_tokens": 30, "stream": True, **ENDLESS}
    assert spent(server, "alice", lambda: generate("alice", "llama", "generate_stream", **streamed)) == cost
    assert_error(generate("frugal", "llama", "generate_stream"), 429, "quota of tokens")
    body = {"model": "llama", "prompt": "a", "stream": True}
    assert post(server, "/v1/completions", body, headers=key("frugal")).status_code == 429


def test_a_cancelled_request_pays_for_the_tokens_that_it_never_got(server):
    def made():
        return measure(server, "generated_tokens_total", "llama")

    ok(post(server, "/v2/models/llama/generate", {"text_input": "a", "max_tokens": 1}, headers=key("root")))
    paid, before = tokens(server, "bob")[1], made()
    body = json.dumps({"model": "llama", "prompt": "abc", "max_tokens": 30_000, **ENDLESS})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: a\r\nAuthorization: {key('bob')['authorization']}\r\n"
    with socket.create_connection(server.http.split(":"), PATIENCE) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        until(lambda: made() > before + 1)
    until(lambda: tokens(server, "bob")[1] > paid)


def test_names_share_no_sequence(server):
    for model, id_ in [("sum", 5), ("sums", 6)]:
        assert outputs(ask(server, "alice", model, 10, sequence_id=id_, sequence_start=True))["Y"] == [
            10,
            id_,
        ]
        for other in ("bob", "unnamed"):
            assert_error(ask(server, other, model, 1, sequence_id=id_), 400, f"sequence {id_} to model")
            ok(ask(server, other, model, 1, sequence_id=id_, sequence_start=True))
            assert outputs(ask(server, other, model, 1, sequence_id=id_, sequence_end=True))["Y"][0] == 2
        assert outputs(ask(server, "alice", model, 10, sequence_id=id_, sequence_end=True))["Y"] == [20, id_]


def test_names_share_no_sequence_that_a_model_begins_for_them(server):
    def relay(name, x, flags):
        return outputs(ask(server, name, "relay", x, 7, flags, to="sum"))["Y"][0]

    assert [relay("alice", 10, 1), relay("bob", 1, 1), relay("alice", 10, 2), relay("bob", 1, 2)] == [
        10,
        1,
        20,
        2,
    ]


def test_a_batch_of_several_names_reaches_a_sequence_only_with_a_trace(server):
    def together(**given):
        with ThreadPoolExecutor() as pool:
            bob = pool.submit(ask, server, "bob", "paired", 1, 8, 0, to="sum", **given)
            ok(ask(server, "alice", "paired", 1, 0, 0, to="inner", **given))
            return bob.result()

    ok(ask(server, "alice", "sum", 10, sequence_id=8, sequence_start=True))
    assert_error(together(), 400, "trace=request.trace()")
    assert_error(together(trace="own"), 400, "START")
    assert outputs(ask(server, "alice", "sum", 0, sequence_id=8, sequence_end=True))["Y"][0] == 10


def test_a_call_for_a_request_that_has_been_answered_keeps_its_name(server):
    ok(ask(server, "alice", "relay", 10, 9, 1, to="sum"))
    assert outputs(ask(server, "bob", "relay", 1, 9, 2, to="sum", trace="last"))["Y"][0] == 11


def test_the_id_that_an_iterative_model_gets_cannot_be_guessed(server):
    assert outputs(ask(server, "alice", "iterative"))["Y"][0] >= 2**30


def test_a_shadow_costs_nothing_and_keeps_to_its_names_sequences(server):
    def copy_of(model, send):
        assert post(server, f"/v2/repository/models/{model}/load", headers=key("root")).ok
        # A shadow that is slow to start joins after the load.
        traffic = f"/v2/models/{model}/traffic"
        until(lambda: "reason" not in ok(get(server, traffic, headers=key("root")))["shadow"])
        ok(send())
        until(lambda: sum(metric(server, "despina_shadow_requests_total", model=model)) == 1)

    def embed():
        return infer(server, "encoders", tensor("text", "BYTES", [["a"]]), headers=key("alice"))

    assert spent(server, "alice", lambda: copy_of("encoders", embed)) == [3, 0]
    ok(ask(server, "alice", "sum", 10, sequence_id=11, sequence_start=True))
    copy_of("shadowed", lambda: ask(server, "bob", "shadowed", 1, 11, 0, to="sum"))
    assert outputs(ask(server, "alice", "sum", 0, sequence_id=11, sequence_end=True))["Y"][0] == 10


def test_names_share_no_cached_response(server):
    names = ["alice", "bob", "unnamed", "root", "alice"]
    assert [outputs(ask(server, name, "count"))["Y"][0] for name in names] == [1, 2, 3, 3, 1]
    relayed = [outputs(ask(server, name, "relay", 1, 0, 0, to="count"))["Y"][0] for name in names]
    assert relayed == [4, 5, 6, 6, 4]


def test_a_gate_leaves_nothing_of_a_names_in_the_cache_of_others(server):
    [runs] = outputs(ask(server, "alice", "gated", 41, 0, 0, to="count"))["Y"]
    write_model(server.repository, "gated", None, f"{RELAY}\n# Changed.")
    assert post(server, "/v2/repository/models/gated/load", headers=key("root")).status_code == 200
    assert outputs(ask(server, "unnamed", "relay", 41, 0, 0, to="count"))["Y"] == [runs + 2]


def test_names_share_no_prefix_and_no_stored_item(server):
    def cached(name):
        body = {"model": "llama", "prompt": "The password is " * 4, "max_tokens": 1}
        usage = ok(post(server, "/v1/completions", body, headers=key(name)))["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 16

    assert [cached(name) for name in ("alice", "bob", "unnamed", "alice", "root")] == [False] * 3 + [True] * 2

    def respond(name, given):
        body = {"model": "llama", "input": given, "max_output_tokens": 16, "temperature": 0}
        return post(server, "/v1/responses", body, headers=key(name))

    item = {"type": "item_reference", "id": ok(respond("alice", "hi"))["output"][0]["id"]}
    again = [item, {"role": "user", "content": "more"}]
    assert [respond(name, again).status_code for name in ("alice", "bob", "unnamed")] == [200, 400, 400]


def test_a_model_that_takes_a_cache_salt_gets_one_for_each_name(server):
    alice, bob, unnamed, again = (
        outputs(ask(server, name, "salted"))["Y"][0] for name in ("alice", "bob", "unnamed", "alice")
    )
    assert alice == again != bob != unnamed == ""


def test_a_narrowed_or_removed_key_takes_effect_on_an_open_stream(server):
    def rewrite(text):
        before = server.log().count("is now in use")
        draft = server.repository.parent / "draft"  # So that the server never meets an empty file.
        draft.write_text(text)
        draft.replace(draft.with_name("api.keys"))
        until(lambda: server.log().count("is now in use") > before)

    with grpc_stub(server) as stub, Stream(stub, "leaving") as leaving, Stream(stub, "bob") as narrowed:
        assert leaving.error_of("secret") == narrowed.error_of("secret") == ""
        rewrite(INFERENCE_KEYS.replace("leaving", "other").replace("name=bob", "name=bob models=pair"))
        assert "list of models" in narrowed.error_of("secret")
        assert narrowed.error_of("pair") == ""
        assert_rpc_error(lambda model, **_: leaving.error_of(model), "pair", "UNAUTHENTICATED")
    rewrite(INFERENCE_KEYS)
