"""The chat example: SmolLM2-135M-Instruct behind the OpenAI routes."""

import shutil
import subprocess
import sys

import openai
import pytest
from huggingface_hub import hf_hub_download

from kit.server import CHECKOUT, Server

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = {"model": "smollm2", "messages": [{"role": "user", "content": "What is the capital of France?"}]}


def install(repository):
    model = repository / "smollm2"
    downloaded = shutil.ignore_patterns("*.json", "*.safetensors", ".cache")
    shutil.copytree(CHECKOUT / "examples/chat/smollm2", model, ignore=downloaded)
    for file in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (model / "1" / file).symlink_to(hf_hub_download(SOURCE, file))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("chat") / "models"
    install(repository)
    # NumPy's threads spin while they wait for each other, which is slow on a busy machine.
    with Server(repository, env={"OPENBLAS_NUM_THREADS": "1"}) as server:
        yield server.wait()


@pytest.fixture(scope="module")
def chat(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0).chat.completions


def test_the_example_client_completes_and_chats(server):
    command = [sys.executable, CHECKOUT / "examples/chat/ask.py", server.http]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines == ["One, two, three, four, five", "The capital of France is Paris."]


def test_it_answers_and_counts_its_tokens(chat):
    completion = chat.create(**QUESTION, temperature=0, max_completion_tokens=7)
    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("The capital of France is Paris.", "length")
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (37, 7)


def test_it_streams_up_to_a_stop_sequence(chat):
    chunks = list(chat.create(**QUESTION, temperature=0, stream=True, stop="is Par"))
    assert [chunk.choices[0].delta.content for chunk in chunks[:2]] == ["The", " capital"]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "The capital of France "
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_a_seed_repeats_a_sample(chat):
    samples = [
        chat.create(**QUESTION, temperature=2, top_p=0.95, seed=seed, max_tokens=4) for seed in (1, 1, -2)
    ]
    first, again, other = (sample.choices[0].message.content for sample in samples)
    assert first == again != other


def test_it_refuses_what_it_does_not_implement(chat):
    with pytest.raises(openai.BadRequestError, match="does not support presence_penalty"):
        chat.create(**QUESTION, presence_penalty=1)
