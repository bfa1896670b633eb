"""The tasks on text, from safetensors, beside sentence-transformers' and transformers' own answers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from kit.command import finish, serving, start
from kit.rest import assert_error, infer, outputs, tensor

STORY = "Mary met the board of Siemens in Paris, and then she flew home to Berlin. "
ODD = [
    "a moon of Neptune",
    "",
    " \n",
    "a NUL\0in Paris\0",
    "Ada 🚀👩‍🔬 loves Zürich",
    "海王星の衛星、デスピナ in Tokyo",
    "[SEP] [CLS] <s>",
    "http://127.0.0.1/cat.jpg",
    STORY * 40,
    " " * 5000 + STORY,
    "e" + "\u0301\u0323" * 100_000 + " in Paris",
]
MEGABYTE = "First of all, " + STORY * 12_000 + "The end came in Rome."


def ask(server, model, wanted=(), **columns):
    """A column is a list with a string for each row, or one string for all."""
    count = max(len(each) if isinstance(each, list) else 1 for each in columns.values())
    rows = {name: each if isinstance(each, list) else [each] * count for name, each in columns.items()}
    inputs = [tensor(name, "BYTES", each, [count, 1]) for name, each in rows.items()]
    return infer(server, model, *inputs, timeout=120, outputs=[{"name": name} for name in wanted])


def close(found, expected, atol=1e-4):
    np.testing.assert_allclose(np.ravel(found), np.ravel(expected), rtol=0, atol=atol)


def ends(text):
    """The libraries take a second for a megabyte, and minutes for a pair of them. They read no more than this."""
    return text if len(text) < 500_000 else text[:10_000] + text[-10_000:]


@pytest.fixture(scope="class")
def server(request, tmp_path_factory):
    with serving(f"hf:{request.cls.ID}", tmp_path_factory.mktemp("text")) as started:
        yield started


@pytest.fixture(scope="class")
def library(request, server):
    """It loads while the server does."""
    loaded = request.cls.load()
    server.wait(timeout=280)
    return loaded


class TestEmbedding:
    ID, NAME = "sentence-transformers/all-MiniLM-L6-v2", "all-MiniLM-L6-v2"

    @classmethod
    def load(cls):
        return SentenceTransformer(cls.ID, device="cpu")

    def test_vectors_are_the_librarys(self, server, library):
        found = outputs(ask(server, self.NAME, text=[*ODD, MEGABYTE]))
        close(found["embedding"], library.encode([*ODD, MEGABYTE], batch_size=1))
        assert found["token_count"][:2] == [6, 2] and found["token_count"][-1] == 256

    def test_truncate(self, server, library, monkeypatch):
        found = outputs(ask(server, self.NAME, text=MEGABYTE, truncate=["right", "left"]))["embedding"]
        expected = [library.encode(ends(MEGABYTE))]
        monkeypatch.setattr(library.tokenizer, "truncation_side", "left")
        close(found, [*expected, library.encode(ends(MEGABYTE))])
        assert outputs(ask(server, self.NAME, text="moon " * 254, truncate="none"))["token_count"] == [256]
        for text in ("moon " * 255, MEGABYTE):
            assert_error(ask(server, self.NAME, text=text, truncate="none"), 400, "the text is too long")
        assert_error(ask(server, self.NAME, text="moon", truncate="both"), 400, "truncate")

    def test_bad_neighbours_fail_alone(self, server, library):
        extras = [{}, {"prompt_name": "lost"}] * 8
        with ThreadPoolExecutor(16) as clients:
            answers = list(clients.map(lambda more: ask(server, self.NAME, text="moon", **more), extras))
        for good, bad in zip(answers[::2], answers[1::2], strict=True):
            close(outputs(good)["embedding"], library.encode("moon"))
            assert_error(bad, 400, "lost")


class TestReranking:
    ID, NAME = "cross-encoder/ms-marco-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"

    @classmethod
    def load(cls):
        return CrossEncoder(cls.ID, device="cpu")

    def test_scores_are_the_librarys(self, server, library):
        pairs = [("Where did she fly?", text) for text in [*ODD, MEGABYTE]] + [("", ""), (MEGABYTE, "Paris")]
        # Of two long texts, the longer keeps the odd token.
        pairs += [(STORY * a, STORY * b) for a, b in [(20, 25), (25, 20), (100, 200), (200, 100), (99, 99)]]
        queries, texts = map(list, zip(*pairs, strict=True))
        found = outputs(ask(server, self.NAME, query=queries, text=texts))
        close(found["score"], library.predict([tuple(map(ends, pair)) for pair in pairs], batch_size=1), 1e-3)

    def test_two_megabytes(self, server, library):
        assert outputs(ask(server, self.NAME, query=MEGABYTE, text=MEGABYTE))["token_count"] == [512]


class TestClassification:
    ID = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    NAME = ID.split("/")[1]

    @classmethod
    def load(cls):
        return transformers.pipeline("text-classification", cls.ID, device="cpu")

    def test_labels_are_the_librarys(self, server, library):
        texts = [*ODD, MEGABYTE]
        found = outputs(ask(server, self.NAME, text=texts))
        expected = library(list(map(ends, texts)), truncation=True, top_k=None)
        assert found["label"] == [each[0]["label"] for each in expected]
        close(found["score"], [each[0]["score"] for each in expected])
        by_label = [sorted(each, key=lambda one: one["label"]) for each in expected]
        close(found["scores"], [[one["score"] for one in each] for each in by_label])


class TestTokenClassification:
    ID, NAME = "dslim/bert-base-NER", "bert-base-NER"

    @classmethod
    def load(cls):
        return transformers.pipeline("ner", cls.ID, aggregation_strategy="simple", device="cpu")

    def entities(self, server, **columns):
        return list(map(json.loads, outputs(ask(server, self.NAME, **columns))["entities"]))

    def test_entities_are_the_librarys(self, server, library):
        texts = [*ODD, MEGABYTE]
        for found, text in zip(self.entities(server, text=texts, truncate="right"), texts, strict=True):
            expected = library(ends(text))
            close([each.pop("score") for each in found], [each.pop("score") for each in expected], 1e-3)
            assert found == expected

    def test_a_long_text_is_read_in_windows(self, server, library):
        filler = "It rained for the whole of that day, and nobody wanted to go outside. "
        text = (STORY + filler * 3) * 16
        (found,) = self.entities(server, text=text)
        assert [text[each["start"] : each["end"]] for each in found] == [
            "Mary",
            "Siemens",
            "Paris",
            "Berlin",
        ] * 16

    def test_too_long_a_text_is_refused_unless_it_may_be_cut(self, server, library):
        assert_error(
            ask(server, self.NAME, text=MEGABYTE), 400, "the text is too long: this model takes 16384"
        )
        (found,) = self.entities(server, text=MEGABYTE, truncate="left")
        assert MEGABYTE[found[-1]["start"] : found[-1]["end"]] == found[-1]["word"] == "Rome"


def test_a_pulled_model_passes_the_check_and_serves_offline(tmp_path):
    finish(start("pull", f"hf:{TestReranking.ID}", tmp_path / "models", "--name=m", "--weights=safetensors"))
    finish(start("check", tmp_path / "models"), timeout=120)
    nothing = {
        "HF_HUB_OFFLINE": "1",
        "XDG_CACHE_HOME": str(tmp_path / "none"),
        "HF_HOME": str(tmp_path / "no"),
    }
    with serving(tmp_path / "models", tmp_path, env=nothing) as server:
        found = outputs(ask(server.wait(timeout=200), "m", query="moon", text=["a moon", "a tax"]))["score"]
        assert found[0] > found[1]
        assert "tokens" not in outputs(ask(server, "m-transformers", text="moon"))
        tokens = outputs(ask(server, "m-transformers", ["tokens"], text=["Zürich 海", "moon " * 600]))[
            "tokens"
        ]
    first, long = map(json.loads, tokens)
    assert [(each["text"], each["special"], each["start"], each["stop"]) for each in first] == [
        ("[CLS]", True, None, None),
        ("Zürich", False, 0, 7),
        ("海", False, 8, 11),
        ("[SEP]", True, None, None),
    ]
    assert first[0]["id"] == 101 and len(long) == 602
