"""The tokenizer step of ONNX pipelines, with real vocabularies of each kind, against Python's tokenizers."""

import json
import shutil

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from test_hub import TEXTS
from tokenizers import Tokenizer

from kit.command import finish, serving, start
from kit.graphs import graph
from kit.rest import infer, outputs, tensor

SOURCES = {
    "uncased": "Xenova/all-MiniLM-L6-v2",
    "cased": "google-bert/bert-base-cased",
    "bytes": "FacebookAI/roberta-base",
    "unigram": "FacebookAI/xlm-roberta-base",
    "t5": "google/flan-t5-small",
    "decoder": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
MAX_TOKENS = 64
SHORT = [text for text in TEXTS if len(text) < 1000] + [
    "Cafe\u0301 Zu\u0308rich, ﬁve ½ ＡＢＣ ™",  # noqa: RUF001
    "  two  spaces,\ta tab\r\n\nand lines  ",
    "a <mask> b</s>c <|im_end|> 1234567 ✓✓ x",
]
# Read in many pieces, whose cuts fall everywhere.
MIXED = " ".join(np.random.default_rng(0).choice(" ".join(SHORT).split(" "), 4000))
# Each would take minutes if its cost were quadratic.
HARD = [
    "moon" + "\u0301\u0323" * 100_000 + " ring",
    "moon" + " " * 200_000 + "ring",
    "moon " + "🜁" * 100_000 + " ring",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("tokenizers")
    network = graph(
        [("Gather", ["words", "input_ids"], "last_hidden_state")],
        {"input_ids": ("INT64", ["n", "length"])},
        {"last_hidden_state": ("FLOAT", ["n", "length", 1])},
        words=np.zeros((1, 1), np.float32),
    )
    for name, source in SOURCES.items():
        folder = scratch / name
        folder.mkdir()
        (folder / "model.onnx").write_bytes(network.SerializeToString())
        (folder / "config.json").write_text(json.dumps({"max_position_embeddings": MAX_TOKENS}))
        shutil.copy(hf_hub_download(source, "tokenizer.json"), folder)
        finish(start("pull", folder, scratch / "models"))
    flags = ["--model-control-mode=explicit", *(f"--load-model={name}-tokenizer" for name in SOURCES)]
    with serving(scratch / "models", scratch, *flags) as server:
        yield server.wait(timeout=240)


@pytest.fixture(scope="module", params=SOURCES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def reference(name):
    tokenizer = Tokenizer.from_file(hf_hub_download(SOURCES[name], "tokenizer.json"))
    tokenizer.no_padding()
    return tokenizer


def ask(server, name, output, **texts):
    inputs = [tensor(key, "BYTES", [[text]]) for key, text in texts.items()]
    return outputs(infer(server, f"{name}-tokenizer", *inputs, outputs=[{"name": output}]))[output]


def test_tokens_and_their_offsets(server, name, reference):
    reference.no_truncation()
    for text in [*SHORT, MIXED]:
        found = json.loads(ask(server, name, "tokens", text=text)[0])
        expected = reference.encode(text)
        assert [token["id"] for token in found] == expected.ids, text[:50]
        own = [token for token in found if not token["special"]]
        data = text.encode()
        assert all(data[token["start"] : token["stop"]].decode() == token["text"] for token in own)
        spans = [
            span for span, part in zip(expected.offsets, expected.sequence_ids, strict=True) if part == 0
        ]
        assert [token["text"] for token in own] == [text[start:stop] for start, stop in spans], text[:50]


@pytest.mark.parametrize("side", ["right", "left"])
def test_long_texts_are_cut_alike(server, name, reference, side):
    reference.enable_truncation(MAX_TOKENS, direction=side)
    for text in [MIXED, "The rings of Neptune are dark. " * 2000, *(HARD if side == "right" else [])]:
        found = ask(server, name, "input_ids", text=text, truncate=side)
        assert found == reference.encode(text).ids, text[:50]


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_longer_text_of_a_pair_keeps_the_odd_token(server, name, reference, side):
    reference.enable_truncation(MAX_TOKENS, direction=side)
    for words in [(3, 200), (200, 0), (40, 35), (35, 40), (801, 800), (800, 801), (800, 800)]:
        first, second = ("it " * words[0]).strip(), ("and " * words[1]).strip()
        found = ask(server, name, "input_ids", text=first, text_pair=second, truncate=side)
        assert found == reference.encode(first, second).ids, words
