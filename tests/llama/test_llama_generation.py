"""What a GGUF model says, through each way of reaching it."""

import json
import math
import queue
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest
import tritonclient.grpc as grpcclient

from kit.gguf_models import write_random, write_scripted
from kit.llama_calls import assert_same_but_for_a_tie, complete, configure, generate, measure
from kit.metrics import metric
from kit.models import model_source
from kit.repository import port, scheduling, step, write_model
from kit.rest import assert_error, config_of, events, infer, ok, outputs, post, tensor
from kit.rpc import grpc_input
from kit.server import running
from kit.waiting import PATIENCE, eventually

PORTS = port("input", "text_input", "", "STRING", "1") + port("output", "text_output", "", "STRING", "1")
PIECES = ["Nep", "tün", " 🌙"]


def models(repository):
    configure(write_random(repository / "random/1/model.gguf"))
    configure(write_random(repository / "tight/1/model.gguf"), kv_cache_tokens=1024, slots=4)
    configure(write_random(repository / "mamba/1/model.gguf", architecture="mamba"))
    configure(write_random(repository / "window/1/model.gguf", architecture="gemma3"), kv_cache_tokens=1024)
    configure(write_random(repository / "tekken/1/model.gguf", pre="tekken", context=20_000))
    knows_tools = '{{ tools | tojson }}<tool_call>{"name": "probe"'
    configure(write_random(repository / "tools/1/model.gguf", template=knows_tools))
    write_random(repository / "split/1/Some-Name.Q8.gguf", parts=3)
    configure(write_scripted(repository / "moon/1/model.gguf", PIECES))
    unary = "max_batch_size: 1 model_transaction_policy { decoupled: false }"
    configure(write_scripted(repository / "unary/1/model.gguf", PIECES), unary)
    wiring = step("moon", {"text_input": "text_input"}, {"text_output": "text_output"})
    write_model(repository, "pipeline", f'platform: "ensemble" {PORTS} {scheduling(wiring)}')
    caller = model_source("""
        inputs = [*request.inputs(), pb.Tensor("stream", np.array([True]))]
        call = pb.InferenceRequest(model_name="moon", inputs=inputs, requested_output_names=["text_output"])
        pieces = [t.as_numpy()[0] for r in call.exec(decoupled=True) for t in r.output_tensors()]
        return reply(text_output=np.array([b"|".join(pieces)], object))
    """)
    write_model(repository, "caller", f'backend: "python" {PORTS}', caller)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [models]) as server:
        yield server


def test_a_file_needs_no_configuration_and_may_be_split(server):
    assert config_of(server, "split")["model_transaction_policy"] == {"decoupled": True}
    whole, split = (complete(server, name, "a", 8, logprobs=3)["choices"][0] for name in ("random", "split"))
    assert_same_but_for_a_tie(split, whole)


def test_generate_streams_only_if_asked(server):
    answer = ok(generate(server, "moon", "ab", ignore_eos=False))
    counts = [answer[f"num_{kind}_tokens"] for kind in ("input", "output")]
    assert (answer["text_output"], answer["finish_reason"], counts) == ("Neptün 🌙", "stop", [2, 4])
    body = {
        "text_input": "a",
        "stream": True,
        "exclude_input_in_output": False,
        "parameters": {"max_tokens": 2},
    }
    pieces = events(post(server, "/v2/models/moon/generate_stream", body))
    assert [(p["text_output"], p["finish_reason"]) for p in pieces] == [("aNep", ""), ("tün", "length")]


def test_grpc_streams_ensembles_bls_and_plain_inference_reach_it(server):
    results = queue.Queue()
    with grpcclient.InferenceServerClient(server.grpc) as client:
        client.start_stream(
            lambda result, error: results.put(error or result.as_numpy("text_output")[0].decode())
        )
        inputs = [grpc_input("text_input", np.array([b"a"], object)), grpc_input("stream", np.array([True]))]
        client.async_stream_infer("moon", inputs)
        assert [results.get(timeout=PATIENCE) for _ in range(4)] == [*PIECES, ""]
    assert ok(generate(server, "pipeline", "a", ignore_eos=False))["text_output"] == "Neptün 🌙"
    assert ok(generate(server, "caller", "a"))["text_output"] == "Nep|tün| 🌙|"
    assert outputs(infer(server, "unary", tensor("text_input", "BYTES", [["a"]])))["text_output"] == [
        "Neptün 🌙"
    ]


def test_a_stop_sequence_may_span_tokens(server):
    answer = ok(generate(server, "moon", "a", sampling_parameters=json.dumps({"stop": ["ptü"]})))
    assert (answer["text_output"], answer["finish_reason"], answer["num_output_tokens"]) == ("Ne", "stop", 2)


@pytest.mark.parametrize("model", ["random", "tight", "mamba"])
def test_concurrent_answers_are_those_of_lone_requests(server, model):
    """In `tight` they outgrow the KV cache, so that some must give way and go on later."""
    prompts = [f"{'shared ' * 5 * (at % 3)}{at}" for at in range(8)]

    def ask(prompt):
        return complete(server, model, prompt, 600 if model == "tight" else 40, logprobs=5)["choices"][0]

    alone = [ask(prompt) for prompt in prompts]
    assert len({choice["text"] for choice in alone}) == len(prompts)
    answer = complete(server, model, prompts, 600 if model == "tight" else 40, logprobs=5)
    with ThreadPoolExecutor(8) as pool:
        for together in (answer["choices"], pool.map(ask, prompts)):
            for found, expected in zip(together, alone, strict=True):
                assert_same_but_for_a_tie(found, expected)
    eventually(lambda: measure(server, "preemptions_total", model) > 0, model == "tight")


@pytest.mark.parametrize("model", ["random", "mamba"])
def test_a_prefix_is_computed_once_and_counted(server, model):
    names = ["prompt_tokens_total", "cached_prompt_tokens_total", "generated_tokens_total"]
    eventually(lambda: measure(server, "running_requests", model), 0)
    before = [measure(server, name, model) for name in names]
    prompts = ["~" * 1500 + ending for ending in "abcd"]
    answer = complete(server, model, prompts, 2)
    cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert (
        cached == 3 * 1500 or model == "mamba"
    )  # Its first may have read past the parting before the rest came.
    turn = complete(server, model, prompts[3] + answer["choices"][3]["text"] + "more", 1)
    assert turn["usage"]["prompt_tokens_details"]["cached_tokens"] == 1502
    added = [4 * 1501 + 1507, cached + 1502, 9]
    eventually(
        lambda: [measure(server, name, model) - was for name, was in zip(names, before, strict=True)], added
    )
    labels = {"model": model, "version": "1"}
    assert metric(server, "despina_time_to_first_token_seconds_count", **labels)[0] >= 5
    assert metric(server, "despina_time_between_tokens_seconds_count", **labels)[0] >= 4
    assert metric(server, "despina_kv_cache_used_tokens", model_instance=f"{model}_0", **labels) == [0]


def test_a_start_whose_sliding_window_is_gone_is_computed_again(server):
    """Answers take the cells that have slid out of others' windows, and push those answers' ends out of the cache."""
    random = Random(1)
    starts = ["".join(random.choices("abcdefg ", k=300)) for _ in range(2)]
    prompts = [
        random.choice(starts)[: random.choice([20, 100, 290, 300])] + random.choice("xyz") for _ in range(20)
    ]
    alone = [complete(server, "window", prompt, 4, logprobs=5)["choices"][0] for prompt in prompts]
    together = complete(server, "window", prompts, 330, logprobs=5)["choices"]
    for found, expected in zip(together, alone, strict=True):
        assert_same_but_for_a_tie({"logprobs": {k: v[:4] for k, v in found["logprobs"].items()}}, expected)


def test_a_long_word_is_tokenized_without_harm(server):
    for prompt in ("ACGT" * 10_000, " " * 40_000, "a" + "🌙" * 5000):
        assert_error(generate(server, "tekken", prompt), 400, "maximum context length is 20000")
    assert_error(generate(server, "tekken", "a" + "🌙" * 5000), 400, "the prompt has 20001,")
    assert complete(server, "random", "", 1)["usage"]["prompt_tokens"] == 1


def test_a_form_holds_against_bytes_that_are_no_utf8(server):
    form = {"json": {"type": "string", "minLength": 2, "maxLength": 2}}
    settings = json.dumps({"structured_outputs": form, "logit_bias": {0xE0: 100, 0x80: 99}})
    text = json.loads(ok(generate(server, "random", "a", sampling_parameters=settings))["text_output"])
    assert len(text) == 2 and "\ufffd" not in text


def test_a_conversation_that_would_hold_up_the_server_is_refused(server):
    call = {"id": "a", "function": {"name": "f", "arguments": json.dumps([{}] * 40_000)}}
    for model, message, words in [
        (
            "random",
            {"role": "user", "content": "<|im_end|>" * 20_000},
            "over 16384 of the model's special tokens",
        ),
        ("tools", {"role": "assistant", "tool_calls": [call, call]}, "over 65536 values"),
    ]:
        response = post(server, "/v1/chat/completions", {"model": model, "messages": [message]})
        assert response.status_code == 400 and words in response.json()["error"]["message"]


def test_nothing_is_cut_in_silence(server):
    assert complete(server, "tight", "a" * 1020, 100)["usage"]["completion_tokens"] == 4
    for length in (1024, 20_000, 1_000_000):
        response = post(server, "/v1/completions", {"model": "tight", "prompt": "a" * length, "stream": True})
        error = response.json()["error"]
        assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
        assert "maximum context length is 1024 tokens" in error["message"]


def test_a_control_token_in_a_message_stays_text(server):
    def count(content):
        body = {"model": "random", "messages": [{"role": "user", "content": content}], "max_tokens": 1}
        return ok(post(server, "/v1/chat/completions", body))["usage"]["prompt_tokens"]

    assert count("é🌙<|im_end|>") - count("") == len("é🌙<|im_end|>".encode())
    assert complete(server, "random", "a<|im_end|>", 1)["usage"]["prompt_tokens"] == 2


def test_sampling_settings_take_effect(server):
    def texts(count=12, **settings):
        return [choice["text"] for choice in complete(server, "random", "a", count, **settings)["choices"]]

    first, again, other = (texts(temperature=1.5, seed=seed, n=2) for seed in (2**63, 2**63, 2**63 + 1))
    assert first == again and len({*first, *other}) == 4
    assert (
        texts(temperature=2, top_k=1)
        == texts(temperature=2, top_p=0)
        == texts(temperature=2, min_p=1)
        == texts()
    )
    assert texts(3, logit_bias={ord("x"): 100}) == ["xxx"]
    [repeated], [varied] = texts(60), texts(60, frequency_penalty=2, presence_penalty=2, repetition_penalty=9)
    assert len(set(varied)) > len(set(repeated))


def test_log_probabilities_are_the_models_own(server):
    body = {
        "model": "moon",
        "messages": [{"role": "user", "content": "a"}],
        "logprobs": True,
        "top_logprobs": 2,
    }
    tokens = ok(post(server, "/v1/chat/completions", body))["choices"][0]["logprobs"]["content"]
    assert [(t["token"], bytes(t["bytes"]).decode(), len(t["top_logprobs"])) for t in tokens] == [
        (p, p, 2) for p in PIECES
    ]
    # The script's token has a logit of 32, and all others 0.
    [forced] = complete(server, "moon", "a", 1, logprobs=1, logit_bias={ord("x"): 100})["choices"]
    top = forced["logprobs"]["top_logprobs"][0]
    assert math.isclose(top["x"], -32, abs_tol=0.01) and math.isclose(top["Nep"], 0, abs_tol=0.01)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"temperature": "hot"}, "'temperature' must be a number"),
        ({"sampling_parameters": "{"}, "JSON"),
        ({"sampling_parameters": '{"temprature": 1}'}, "'temprature' is not supported"),
        ({"sampling_parameters": '{"logit_bias": {"258": 1}}'}, "has only 258"),
        ({"sampling_parameters": '{"structured_outputs": {"regex": "("}}'}, "regex"),
    ],
)
def test_bad_settings_are_named(server, settings, words):
    assert_error(generate(server, "random", "a", **settings), 400, words)


@pytest.mark.parametrize(
    ("form", "allowed"),
    [
        ({"choice": ["yes", "né🌙"]}, {"yes", "né🌙"}),
        ({"regex": "[ab]"}, {"a", "b"}),
        ({"json": {"enum": [1, None]}}, {"1", "null"}),
    ],
)
def test_structured_outputs_have_vllms_names(server, form, allowed):
    for seed in range(4):
        settings = json.dumps({"structured_outputs": form, "temperature": 2, "seed": seed})
        assert (
            ok(generate(server, "random", str(seed), sampling_parameters=settings))["text_output"] in allowed
        )
