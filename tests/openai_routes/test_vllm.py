"""Models of Triton's vllm backend on OpenAI's routes, and the routes of Triton's own front end for them."""

import json
import shutil
from pathlib import Path

import openai
import pytest
import requests
from openai_models import client_of

from kit.command import finish, start
from kit.flags import EXPLICIT
from kit.repository import write_model
from kit.server import Server
from kit.waiting import PATIENCE

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

TOKENIZER = {"chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}", "eos_token": "<|end|>"}
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


def vllm_model(repository, name, **engine):
    folder = write_model(repository, name, 'backend: "vllm" instance_group { kind: KIND_MODEL }')
    (folder / "model.json").write_text(json.dumps(engine))
    return folder


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backends")
    (folder / "vllm").mkdir()
    shutil.copy(Path(__file__).with_name("vllm_stand_in.py"), folder / "vllm/model.py")
    return f"--backend-directory={folder}"


@pytest.fixture(scope="module")
def api(tmp_path_factory, backends):
    repository, weights = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("weights")
    (weights / "tokenizer_config.json").write_text(json.dumps(TOKENIZER))
    folder = vllm_model(repository, "chat", model=str(weights), enable_lora="True", max_model_len=2000)
    (folder / "multi_lora.json").write_text('{"poet": "/poet", "team/a_b": "/b"}')
    vllm_model(repository, "chat_embedder", model="owner/embedder", runner="pooling")
    env = {"HF_HOME": str(tmp_path_factory.mktemp("hub"))}
    with (
        Server(repository, backends, "--lora-separator=_", env=env) as server,
        client_of(server.wait()) as client,
    ):
        yield client


def ask(api, text, model="chat", **fields):
    return api.chat.completions.create(model=model, messages=[{"role": "user", "content": text}], **fields)


def report(api, text="hi", **fields):
    return json.loads(ask(api, text, **fields).choices[0].message.content)


def grammar(api, **fields):
    return json.loads(report(api, **fields)["structured_outputs"])["grammar"]


def schema(value):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": value}}


def test_settings_reach_vllm_and_a_typed_control_token_stays_text(api):
    assert report(api, "a<|end|>", temperature=0.5, extra_body={"ignore_eos": True}) == {
        "prompt": "a<\u200b|end|>",
        "max_tokens": 2**31 - 1,
        "temperature": 0.5,
        "ignore_eos": True,
    }
    choices = ask(api, "hi", n=2, seed=8).choices
    first, second = (json.loads(choice.message.content)["seed"] for choice in choices)
    assert first == 8 != second


def test_a_stream_counts_each_token_once(api):
    *chunks, last = ask(api, "say:abcdefg", max_tokens=5, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "abcde"
    assert [reason for chunk in chunks if (reason := chunk.choices[0].finish_reason)] == ["length"]
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (11, 5)


def test_logprobs_tell_the_chosen_token_from_the_likeliest(api):
    tokens = ask(api, 'say:é"!', logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert [(t.token, t.logprob, t.bytes) for t in tokens] == [
        ("é", -7, [195, 169]),
        ('"', -7, [34]),
        ("!", -9999, [33]),
    ]
    assert [(t.token, t.logprob) for t in tokens[0].top_logprobs] == [("top1", -0.5), ("top2", -1)]
    streamed = [chunk.choices[0].logprobs for chunk in ask(api, "say:abc", logprobs=True, stream=True)]
    assert [t.token for logprobs in streamed if logprobs for t in logprobs.content] == list("abc")
    [choice] = api.completions.create(model="chat", prompt="say:ab", logprobs=0).choices
    assert choice.logprobs.top_logprobs == [{"a": -7}, {"b": -7}]


def test_schemas_and_forced_or_strict_tools_become_grammars(api):
    assert "Oslo" in grammar(api, response_format=schema(CITY))
    assert grammar(api, response_format={"type": "json_object"}).startswith("root ::=")
    assert "<tool_call>" in grammar(api, tools=TOOLS, tool_choice="required")
    strict = {**CITY, "additionalProperties": False}
    function = {"name": "weather", "parameters": strict, "strict": True}
    assert "Oslo" in grammar(api, tools=[{"type": "function", "function": function}])
    free = report(api, tools=TOOLS)
    assert "structured_outputs" not in free
    assert free["skip_special_tokens"] is False


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_calls_are_read(api, tool_choice):
    [choice] = ask(api, f"say:{CALL}", tools=TOOLS, tool_choice=tool_choice).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Oslo"}


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        (
            {"response_format": schema({"type": "array", "uniqueItems": True})},
            "response_format",
            "uniqueItems",
        ),
        ({"logit_bias": {"5": 1}}, "logit_bias", "Leave it out"),
        ({"top_p": 0}, "top_p", "above 0"),
    ],
)
def test_what_vllm_would_not_honour_is_refused(api, fields, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as refusal:
        ask(api, "hi", **fields)
    assert refusal.value.param == param


def test_a_long_prompt_is_the_clients_fault(api):
    with pytest.raises(openai.BadRequestError, match="2000 tokens, but the prompt has 2001") as refusal:
        ask(api, "a" * 2001)
    assert refusal.value.code == "context_length_exceeded"


def test_embeddings(api):
    answer = api.embeddings.create(model="chat_embedder", input=["four", "a"], encoding_format="float")
    assert [item.embedding for item in answer.data] == [[4, 0.5, -2], [1, 0.5, -2]]
    assert answer.usage.prompt_tokens == 5
    for fields, words in [
        ({"model": "chat_embedder", "dimensions": 2}, "despina.matryoshka"),
        ({"model": "chat"}, "does not support 'embed'"),
        ({"model": "chat_poet"}, "names a LoRA adapter"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            api.embeddings.create(input="a", **fields)


def test_adapters_have_ids_of_their_own(api):
    assert [model.id for model in api.models.list()] == [
        "chat",
        "chat_poet",
        "chat_team/a_b",
        "chat_embedder",
    ]
    assert api.models.retrieve("chat_poet").id == "chat_poet"
    assert report(api, model="chat_team/a_b")["lora_name"] == "team/a_b"
    assert ask(api, "hi", "chat_poet").model == "chat_poet"
    raw = api.responses.with_raw_response.create(model="chat_poet", input="hi")
    assert json.loads(raw.text)["model"] == "chat_poet"
    for call in (lambda: ask(api, "hi", "chat_cook"), lambda: api.models.retrieve("chat_cook")):
        with pytest.raises(openai.NotFoundError, match=r"no LoRA adapter 'cook'|adapter \\'cook"):
            call()


def test_a_template_comes_from_what_vllm_fetched_unless_the_model_has_one(
    repository, serve, backends, tmp_path
):
    vllm_model(repository, "main", model="owner/fetched")
    vllm_model(repository, "old", model="owner/fetched", revision="old")
    (vllm_model(repository, "own", model="owner/fetched") / "chat_template.jinja").write_text("say:own")
    env = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": ""}
    api = client_of(serve(backends, "--model-load-thread-count=1", env=env))
    said = [ask(api, "hi", model).choices[0].message.content for model in ("main", "old", "own")]
    assert said == ["fetched main", "fetched old", "own"]


def test_load_unload_and_health(repository, serve, backends):
    folder = vllm_model(repository, "m", model="owner/m", enable_lora=True)
    (folder / "multi_lora.json").write_text('{"poet": "/poet"}')
    server = serve(backends, EXPLICIT, "--http-restricted-api=model-repository:Authorization=Bearer moon")

    def post(action, key="moon"):
        headers = {"Authorization": f"Bearer {key}"}
        return requests.post(f"{server.url}/v1/models/{action}", headers=headers, timeout=PATIENCE)

    def listed():
        return [model.id for model in client_of(server, "moon").models.list()]

    assert requests.get(f"{server.url}/health/ready", timeout=PATIENCE).status_code == 200
    assert [post(action, "sun").status_code for action in ("m/load", "m/unload")] == [403, 403]
    assert post("m/load").json()["id"] == "m"
    assert listed() == ["m"]
    assert "absent" in post("absent/load").json()["error"]["message"]
    assert post("m/unload").json() == {"status": "success", "model": "m"}
    assert listed() == []


def test_check_says_what_a_vllm_model_lacks(repository, backends):
    folder = vllm_model(repository, "m", model="owner/m")
    assert "error:" not in finish(start("check", repository, backends))
    assert "vllm_backend into DIR/vllm/" in finish(start("check", repository), status=1)
    for text, words in [
        ('{"enable_lora": true}', "'1/multi_lora.json' is missing"),
        ("{", "is not valid JSON"),
    ]:
        (folder / "model.json").write_text(text)
        assert words in finish(start("check", repository, backends), status=1)
