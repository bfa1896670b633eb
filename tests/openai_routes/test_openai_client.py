"""The OpenAI routes, through the official client."""

import base64
import json

import numpy as np
import openai
import pytest
import requests
from openai_models import client_of, embedders, parrot, vector, witnesses

from kit.metrics import metric
from kit.models import addsub
from kit.server import running
from kit.waiting import GLANCE, PATIENCE, eventually

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of /v1/completions.

HELLO = [{"role": "user", "content": "hi"}]
LIMIT_BYTES = 200_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = [embedders, parrot, witnesses, addsub]
    with running(tmp_path_factory, models, f"--http-max-input-size={LIMIT_BYTES}") as server:
        yield server


@pytest.fixture(scope="module")
def api(server):
    with client_of(server) as client:
        yield client


def post(server, route, timeout=PATIENCE, **fields):
    return requests.post(f"{server.url}/v1/{route}", json=fields, timeout=timeout)


def cancelled(server):
    return metric(server, "nv_inference_request_failure", model="parrot", reason="CANCELED")[0]


def test_only_models_that_these_routes_can_serve_are_listed(api):
    names = [model.id for model in api.models.list()]
    assert names == ["bare", "embedder", "json", "parrot", "pipeline", "tensors", "unbatched"]
    assert api.models.retrieve("parrot").id == api.models.retrieve("hf:owner/parrot").id == "parrot"
    with pytest.raises(openai.NotFoundError, match="needs an input 'text' of TYPE_STRING"):
        api.models.retrieve("addsub")
    with pytest.raises(openai.NotFoundError) as missing:
        api.embeddings.create(model="nobody", input="a")
    assert missing.value.code == "model_not_found"


@pytest.mark.parametrize("model", ["embedder", "pipeline"])
@pytest.mark.parametrize("count", [1, 9, 150])
def test_vectors_come_in_the_order_of_their_texts(api, model, count):
    texts = [["ein Mond", "", "海王星の 衛星"][at % 3] * (at % 7) for at in range(1, count + 1)]
    answer = api.embeddings.create(model=model, input=texts, encoding_format="float")
    assert [(item.index, item.embedding) for item in answer.data] == list(enumerate(map(vector, texts)))
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == sum(len(text.split()) for text in texts)
    assert answer.model == model


def test_base64_is_what_the_client_asks_for_by_itself(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        assert client.embeddings.create(model="embedder", input="moon").data[0].embedding == vector("moon")
    answer = post(server, "embeddings", model="unbatched", input=["a", "bc"], encoding_format="base64").json()
    found = [np.frombuffer(base64.b64decode(item["embedding"]), "<f4").tolist() for item in answer["data"]]
    assert found == [vector("a"), vector("bc")]
    assert answer["usage"] == {"prompt_tokens": 0, "total_tokens": 0}  # This model does not count.


def test_dimensions_shorten_and_normalise_only_where_the_model_allows(api, server):
    answer = api.embeddings.create(model="embedder", input="moon", dimensions=2, encoding_format="float")
    start = np.array(vector("moon")[:2])
    np.testing.assert_allclose(answer.data[0].embedding, start / np.linalg.norm(start), rtol=1e-6)
    whole = post(server, "embeddings", model="unbatched", input="moon", dimensions=3).json()
    assert whole["data"][0]["embedding"] == vector("moon")


@pytest.mark.parametrize(
    ("text", "message"), [("boom", "went boom"), ("lose", "one FP32 vector for each text")]
)
def test_one_failed_text_fails_the_request(api, text, message):
    with pytest.raises(openai.InternalServerError, match=message) as failure:
        api.embeddings.create(model="embedder", input=[text] + ["longer"] * 20)
    assert failure.value.type == "server_error"


def test_a_completion_ends_by_itself_or_at_its_limit(api):
    whole = api.completions.create(model="parrot", prompt=["Neptün"], echo=True)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == ("NeptünNeptün", "stop")
    cut = api.completions.create(model="parrot", prompt="a" * 20)
    assert (cut.choices[0].text, cut.choices[0].finish_reason) == ("a" * 16, "length")
    assert (cut.usage.prompt_tokens, cut.usage.completion_tokens, cut.usage.total_tokens) == (20, 16, 36)
    assert whole.id != cut.id


def test_a_streamed_completion_keeps_characters_whole(server):
    # Not strict: the client's type for a completion has no null finish_reason, though OpenAI sends it too.
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        chunks = [
            chunk.choices[0]
            for chunk in client.completions.create(model="parrot", prompt="a🌙\n", stream=True)
        ]
    assert [(c.text, c.finish_reason) for c in chunks] == [
        ("a", None),
        ("🌙", None),
        ("\n", None),
        ("", "stop"),
    ]


def test_chat_uses_the_tokenizers_template(api):
    messages = [
        {"role": "developer", "content": "{{ 1 + 1 }}"},
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
    ]
    [choice] = api.chat.completions.create(model="parrot", messages=messages).choices
    assert choice.message.content == "^<system>{{ 1 + 1 }}<user>a\nb<assistant>"
    again = api.chat.completions.create(
        model="parrot", messages=[*HELLO, choice.message, *HELLO], max_tokens=3
    )
    assert (again.choices[0].message.content, again.choices[0].finish_reason) == ("^<u", "length")


def test_a_streamed_chat_adds_up_to_the_whole(api):
    with api.chat.completions.stream(
        model="parrot", messages=HELLO, stream_options={"include_usage": True}
    ) as stream:
        completion = stream.get_final_completion()
    [choice] = completion.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "^<user>hi<assistant>")
    assert (choice.finish_reason, completion.usage.total_tokens) == ("stop", 40)


def test_a_model_that_does_not_stream_gives_one_piece(server):
    events = post(server, "completions", model="bare", prompt="a", stream=True).text.split("\n\n")
    assert json.loads(events[0].removeprefix("data: "))["choices"][0]["text"] == '{"text_input": ["a"]}'
    assert events[2:] == ["data: [DONE]", ""]


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_sequence_ends_the_answer_and_the_model(api, server, stream):
    before = cancelled(server)
    messages = [{"role": "user", "content": "abab~"}]
    answer = api.chat.completions.create(model="parrot", messages=messages, stop=["ab~z", "x"], stream=stream)
    choices = [part.choices[0] for part in (answer if stream else [answer])]
    assert "".join((c.delta if stream else c.message).content or "" for c in choices) == "^<user>ab"
    assert choices[-1].finish_reason == "stop"
    eventually(lambda: cancelled(server), before + 1)


def test_a_client_that_leaves_cancels_its_request(api, server):
    before = cancelled(server)
    with api.chat.completions.create(
        model="parrot", messages=[{"role": "user", "content": "~"}], stream=True
    ) as stream:
        next(stream)
    with pytest.raises(requests.Timeout):
        post(server, "completions", timeout=GLANCE, model="parrot", prompt="~")
    eventually(lambda: cancelled(server), before + 2)


def test_a_failure_is_a_status_at_first_and_an_event_later(api):
    with pytest.raises(openai.InternalServerError, match="went boom"):
        api.completions.create(model="parrot", prompt="!", stream=True)
    stream = api.chat.completions.create(
        model="parrot", messages=[{"role": "user", "content": "!"}], stream=True
    )
    assert next(stream).choices[0].delta.content == "^"
    with pytest.raises(openai.APIError, match="went boom"):
        list(stream)


def test_settings_reach_the_inputs_of_their_names_or_else_the_json(api):
    settings = {"prompt": "a", "temperature": 0, "seed": 2**63 + 1, "stop": ["\t", "\r"]}
    answer = api.completions.create(model="tensors", **settings)
    assert json.loads(answer.choices[0].text) == {
        "text_input": [["a"]],
        "max_tokens": [[16]],
        "temperature": [[0]],
        "top_p": [[1]],
        "random_seed": [[2**63 + 1]],
        "stop_words": [["\t", "\r"]],
        "stream": [[False]],
        "exclude_input_in_output": [[True]],
    }
    assert (answer.choices[0].finish_reason, answer.usage) == ("length", None)
    seen = json.loads(
        api.completions.create(model="json", **settings, extra_body={"top_k": 5}).choices[0].text
    )
    expected = {"max_tokens": 16, "temperature": 0, "seed": 2**63 + 1, "top_k": 5, "stop": ["\t", "\r"]}
    assert json.loads(seen["sampling_parameters"][0]) == expected


def test_fields_that_ask_for_nothing_are_accepted(api):
    api.completions.create(model="bare", prompt="a", n=1, temperature=1, logit_bias={}, seed=None, user="u")
    plain = {"type": "text"}
    api.chat.completions.create(
        model="parrot", messages=HELLO, tools=[], logprobs=False, response_format=plain
    )
    defaults = {"parallel_tool_calls": True, "tool_choice": "auto", "service_tier": "default"}
    api.chat.completions.create(model="parrot", messages=HELLO, **defaults)


def test_a_setting_that_the_model_has_no_input_for_is_logged_once(api, server):
    for _ in range(2):
        settings = {"temperature": 0.1, "logit_bias": {"1": 2}, "stream_options": {"include_usage": True}}
        assert post(server, "completions", model="bare", prompt="a", stream=True, **settings).ok
    for field in ("temperature", "logit_bias", "stream_options.include_usage"):
        eventually(lambda f=field: server.log().count(f"'{f}', which has no effect on model 'bare'"), 1)


def test_several_prompts_and_choices_are_numbered_in_order(api):
    answer = api.completions.create(model="parrot", prompt=["a", "bc"], n=2)
    assert [(c.index, c.text) for c in answer.choices] == list(enumerate(["a", "a", "bc", "bc"]))
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (3, 6)


GOOD = {
    "embeddings": {"model": "embedder", "input": "a"},
    "completions": {"model": "bare", "prompt": "a"},
    "chat/completions": {"model": "parrot", "messages": HELLO},
    "responses": {"model": "parrot", "input": "a"},
}
TOOL = {"type": "function", "function": {"name": "f"}}
IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
REFUSALS = [
    ("embeddings", {"model": "parrot"}, "model", "cannot embed: it needs an input 'text'"),
    ("embeddings", {"model": None}, "model", "is required, since several models fit"),
    ("embeddings", {"input": []}, "input", "at least one"),
    ("embeddings", {"input": [[1, 2]]}, "input", "check_embedding_ctx_length=False"),
    ("embeddings", {"input": ["a"] * 2049}, "input", "may have 2048"),
    ("embeddings", {"input": "a" * LIMIT_BYTES}, None, "--http-max-input-size"),
    ("embeddings", {"encoding_format": "int8"}, "encoding_format", '"base64"'),
    ("embeddings", {"dimensions": 4}, "dimensions", "have 3"),
    ("embeddings", {"dimensions": 2, "model": "unbatched"}, "dimensions", "despina.matryoshka"),
    ("embeddings", {"constructor": 1}, "constructor", "not supported"),
    ("completions", {"model": "embedder"}, "model", "cannot complete text"),
    ("completions", {"prompt": ["a"] * 65, "n": 2}, "prompt", "may have 64"),
    ("completions", {"n": 0}, "n", "from 1 to 128"),
    ("completions", {"logprobs": 0}, "logprobs", "not supported"),
    ("completions", {"logit_bias": {"a": 1}}, "logit_bias", "token ids"),
    ("completions", {"temperature": 3}, "temperature", "from 0 to 2"),
    ("completions", {"max_tokens": 0}, "max_tokens", "from 1 to"),
    ("completions", {"model": "tensors", "seed": -1}, "seed", "UINT64"),
    ("completions", {"stop": ""}, "stop", "1 to 256"),
    ("completions", {"stream": "yes"}, "stream", "true or false"),
    ("chat/completions", {"model": "bare"}, "model", "no chat template"),
    ("chat/completions", {"messages": []}, "messages", "list of 1 to"),
    ("chat/completions", {"messages": ["hi"]}, "messages[0]", "an object"),
    ("chat/completions", {"messages": IMAGE}, "messages[0].content[0].type", '"text"'),
    ("chat/completions", {"messages": [{"role": "moon", "content": ""}]}, "messages[0].role", "one of"),
    ("chat/completions", {"messages": [{"role": "assistant", "content": ""}]}, "messages", "user goes first"),
    ("chat/completions", {"tools": [{"type": "function"}]}, "tools[0].name", "is required"),
    ("chat/completions", {"tools": [{"type": "web_search"}]}, "tools[0].type", '"function"'),
    ("chat/completions", {"tools": [TOOL, TOOL]}, "tools", "two tools named 'f'"),
    ("chat/completions", {"tool_choice": "required"}, "tool_choice", "there is none"),
    ("chat/completions", {"tool_choice": TOOL}, "tool_choice.function.name", "not among"),
    ("chat/completions", {"tools": [TOOL], "tool_choice": TOOL}, "tool_choice", "despina.engine"),
    (
        "chat/completions",
        {"messages": [{"role": "tool", "content": ""}]},
        "messages[0].tool_call_id",
        "required",
    ),
    ("chat/completions", {"top_logprobs": 2}, "top_logprobs", "needs 'logprobs'"),
    ("chat/completions", {"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs", "cannot set"),
    ("responses", {"previous_response_id": "a"}, "previous_response_id", "keeps no conversations"),
    ("responses", {"input": [{"type": "item_reference", "id": "a"}]}, "input[0].id", "'store' to false"),
    ("responses", {"truncation": "auto"}, "truncation", '"disabled"'),
    ("chat/completions", {"response_format": {"type": "json_object"}}, "response_format", "not supported"),
]


@pytest.mark.parametrize(("route", "change", "param", "words"), REFUSALS)
def test_what_cannot_be_done_is_refused_in_openais_shape(server, route, change, param, words):
    response = post(server, route, **GOOD[route] | change)
    error = response.json()["error"]
    assert (response.status_code, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert words in error["message"]
