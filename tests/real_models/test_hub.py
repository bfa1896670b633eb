"""`despina serve hf:...` against tokenizers and onnxruntime in Python."""

import subprocess
import sys

import numpy as np
import onnxruntime
import openai
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from kit.command import finish, serving, start
from kit.server import CHECKOUT

SOURCE = "Xenova/all-MiniLM-L6-v2"
# Not in that repository, but in the sentence_bert_config.json of the model that it was converted from.
MAX_TOKENS = 256
TEXTS = [
    "",
    " \n\t",
    "Despina is a small moon of Neptune.",
    "It was found in 1989, in pictures that Voyager 2 took; it's about 150 km across!",
    "The rings of Neptune are dark and thin. " * 20,
    "One more sentence than the model can read. " * 20_000,
    "x" * 5000,
    "海王星の小さな衛星、デスピナ。𠮷野家",
    "海王星" * 3000,
    "Деспина — спутник Нептуна",
    "Η ΔΕΣΠΟΙΝΑ ΕΙΝΑΙ ΔΟΡΥΦΟΡΟΣ ΤΟΥ ΠΟΣΕΙΔΩΝΟΣ",  # noqa: RUF001
    "ديسبينا قمر من أقمار نبتون",
    "वरुण ग्रह का एक छोटा उपग्रह",
    "해왕성의 작은 위성",
    "İzmir'de çay, Straße, Việt Nam 🌑 👩‍🚀",
    "a\0b\u200bc\u00a0d [SEP] [MASK]",
]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("hub")


@pytest.fixture(scope="module")
def client(scratch):
    with serving(f"hf:{SOURCE}", scratch, env={"XDG_CACHE_HOME": str(scratch)}) as server:
        yield openai.OpenAI(base_url=f"{server.wait(timeout=240).url}/v1", api_key="none", max_retries=0)


@pytest.fixture(scope="module")
def reference():
    """The vector and the number of tokens of each text."""
    tokenizer = Tokenizer.from_file(hf_hub_download(SOURCE, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    runtime = onnxruntime.InferenceSession(hf_hub_download(SOURCE, "onnx/model.onnx"))
    vectors, counts = [], []
    for tokens in tokenizer.encode_batch(TEXTS):
        rows = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        (states,) = runtime.run(None, {name: np.array([row], np.int64) for name, row in rows.items()})
        mean = states[0].mean(axis=0)
        vectors.append(mean / np.linalg.norm(mean))
        counts.append(len(tokens.ids))
    return np.array(vectors), counts


def test_each_text_alone(client, reference):
    for text, vector, count in zip(TEXTS, *reference, strict=True):
        answer = client.embeddings.create(model=SOURCE, input=text)
        assert answer.usage.prompt_tokens == count, text[:50]
        np.testing.assert_allclose(answer.data[0].embedding, vector, rtol=0, atol=1e-4, err_msg=text[:50])


def test_many_texts_in_one_request(client, reference):
    answer = client.embeddings.create(model="all-MiniLM-L6-v2", input=TEXTS * 6)
    difference = np.abs([item.embedding for item in answer.data] - np.tile(reference[0], (6, 1))).max()
    print(f"largest difference from the reference: {difference:.1e}")
    assert difference < 1e-4


def test_the_example_finds_the_text_that_answers_its_question(client):
    command = [sys.executable, CHECKOUT / "examples/hub/similarity.py", client.base_url.netloc.decode()]
    assert subprocess.check_output(command, text=True).splitlines() == [
        " 0.06 The bread needs ten more minutes.",
        " 0.44 Despina is a moon of Neptune.",
    ]


def test_only_the_pipeline_is_listed(client):
    assert [model.id for model in client.models.list()] == ["all-MiniLM-L6-v2"]


def test_what_was_served_can_be_pulled_offline(client, scratch):
    env = {"XDG_CACHE_HOME": str(scratch), "HF_HUB_OFFLINE": "1"}
    finish(start("pull", f"hf:{SOURCE}", scratch / "models", env=env))
    assert f'"{MAX_TOKENS}"' in (scratch / "models/all-MiniLM-L6-v2-tokenizer/config.pbtxt").read_text()
