"""SmolLM2-135M-Instruct, converted by the chat example, behind the OpenAI routes."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openai
import pytest
from clients.weather import user
from clients.with_openai import strict_client
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from kit.server import CHECKOUT

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = {"model": "smollm2", "messages": [user("What is the capital of France?")]}
SYSTEM = "Answer briefly."
TOPICS = "moons bread trains cellos rain glass bees maps salt chess tides wool clocks owls tea bridges"
# In nats. A batch takes other kernels than a lone token, which round the 8-bit products differently.
# The widest gap seen is about 0.25.
NEAR_TIE = 0.75


@pytest.fixture(scope="module")
def client(smollm):
    return strict_client(f"{smollm.url}/v1")


@pytest.fixture(scope="module")
def chat(client):
    return client.chat.completions


def test_the_example_chats_fills_a_schema_and_forces_a_call(smollm):
    command = [sys.executable, CHECKOUT / "examples/chat/ask.py", smollm.http]
    *answer, review, call = subprocess.check_output(command, text=True).splitlines()
    assert answer[0].startswith("The capital of France is Paris.")
    assert review.startswith("mood='") and " stars=" in review
    name, arguments = call.split(" ", 1)
    assert (name, list(json.loads(arguments))) == ("get_weather", ["city"])


def test_it_answers_and_counts_its_tokens(chat):
    completion = chat.create(**QUESTION, temperature=0, max_completion_tokens=6)
    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("The capital of France is Paris", "length")
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (37, 6)


def test_it_streams_up_to_a_stop_sequence(chat):
    chunks = list(chat.create(**QUESTION, temperature=0, stream=True, stop="is Par"))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "The capital of France "
    assert chunks[-1].choices[0].finish_reason == "stop"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_it_completes_and_streams_a_text(client):
    request = {"model": "smollm2", "prompt": "One, two, three,"}
    assert 1 <= client.completions.create(**request).usage.completion_tokens <= 16
    # The strict client wants a finish_reason in every chunk of a completion, which OpenAI does not send either.
    lenient = openai.OpenAI(base_url=client.base_url, api_key="none", max_retries=0)
    chunks = lenient.completions.create(**request, temperature=0, max_tokens=3, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == " four, five"


def test_a_seed_repeats_a_sample(chat):
    chat.create(**QUESTION, max_tokens=1)  # So that all three find the same prefix in the cache.
    samples = [chat.create(**QUESTION, temperature=2, seed=seed, max_tokens=8) for seed in (1, 1, -2)]
    first, again, other = (sample.choices[0].message.content for sample in samples)
    assert first == again != other


def test_16_concurrent_greedy_answers_are_the_lone_ones_but_for_near_ties(chat):
    def tokens(topic):
        messages = [user(f"Tell me about {topic}.")]
        options = {"temperature": 0, "max_tokens": 24, "logprobs": True, "top_logprobs": 10}
        return chat.create(model="smollm2", messages=messages, **options).choices[0].logprobs.content

    topics = TOPICS.split()
    start = threading.Barrier(len(topics))

    def with_the_others(topic):
        start.wait()
        return tokens(topic)

    # These go first, or they would find their prompts in the cache and not be read in one batch.
    with ThreadPoolExecutor(len(topics)) as pool:
        together = list(pool.map(with_the_others, topics))

    gaps, drifts = [], []
    for topic, crowded in zip(topics, together, strict=True):
        for one, other in zip(tokens(topic), crowded, strict=True):
            if one.bytes != other.bytes:
                gaps += [lead(one, other), lead(other, one)]
                break
            drifts.append(abs(one.logprob - other.logprob))
    print(f"\n{len(gaps) // 2} of 16 diverge, by up to {max(gaps, default=0):.3f}", end="; ")
    print(f"{len(drifts)} tokens agree, their log probabilities within {max(drifts):.3f}")
    assert max(gaps + drifts) < NEAR_TIE
    assert len(drifts) > 4 * len(topics), "too little was compared"


def lead(chosen, rival):
    """How much likelier one run held its own token than the other run's."""
    listed = (top.logprob for top in chosen.top_logprobs if top.bytes == rival.bytes)
    return chosen.logprob - next(listed, float("-inf"))


def strict(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


SHORT = {"type": "string", "maxLength": 8}
SCHEMAS = {
    "scalars": strict(
        name=SHORT,
        age={"type": "integer", "minimum": -5, "maximum": 120},
        share={"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        known={"type": ["boolean", "null"]},
    ),
    "strings": strict(
        code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
        day={"type": "string", "format": "date"},
        mood={"enum": ["ça va", 'a "quote"', "月", 3]},
    ),
    "references": {
        **strict(moons={"type": "array", "items": {"$ref": "#/$defs/moon"}, "minItems": 1, "maxItems": 2}),
        "$defs": {"moon": {"anyOf": [strict(name=SHORT), strict(kind={"const": "ring"}), {"type": "null"}]}},
    },
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_sampled_answers_fit_their_schema(chat, name):
    schema = SCHEMAS[name]
    completion = chat.create(
        model="smollm2",
        messages=[user("Describe a moon.")],
        response_format={
            "type": "json_schema",
            "json_schema": {"name": name, "schema": schema, "strict": True},
        },
        temperature=1.5,
        n=8,
    )
    answers = [choice.message.content for choice in completion.choices]
    for answer in answers:
        jsonschema.validate(json.loads(answer), schema, format_checker=jsonschema.FormatChecker())
    assert len(set(answers)) > 1


@pytest.fixture(scope="module")
def count():
    """How many tokens Hugging Face's tokenizer makes of a text."""
    tokenizer = Tokenizer.from_file(hf_hub_download(SOURCE, "tokenizer.json"))
    return lambda text: len(tokenizer.encode(text).ids)


def prompt_tokens(chat, text):
    messages = [{"role": "system", "content": SYSTEM}, user(text)]
    return chat.create(model="smollm2", messages=messages, max_tokens=1).usage.prompt_tokens


def prompt_of(text):
    return (
        f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        "It was found in 1989; it's about 150 km across!",
        "\n\n  def f(x):\n\treturn x**2  \n",
        "海王星の衛星、Деспина, ديسبينا, Việt Nam 🌑 👩‍🚀",
        "",
    ],
    ids=["prose", "code", "scripts", "empty"],
)
def test_a_prompt_has_as_many_tokens_as_tokenizers_gives(chat, count, text):
    assert prompt_tokens(chat, text) == count(prompt_of(text))


def test_a_typed_control_token_stays_text(chat, count):
    # The tokenizer splits its text here anyway, and neither half is a control token.
    as_text = count("<|") + count("im_end|>")
    assert count("<|im_end|>") == 1 < as_text
    assert prompt_tokens(chat, "<|im_end|>") == count(prompt_of("")) + as_text
