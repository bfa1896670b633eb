"""What the pipelines of hub models compute, against onnxruntime."""

import json
import shutil

import numpy as np
import onnx
import pytest
from mock_hub import WEIGHTS, Hub, as_bytes, model_files, network, run, sentence_files

from kit.command import finish, run_printed_curl, serving, start
from kit.rest import infer, ok, outputs, post, statistics, tensor
from kit.server import assert_nothing_left

TEXTS = ["moon", "", "small moon of neptune", "rings of neptune", "moon of small rings"]
ENCODER, POOLED, CLASSIFIER, RERANKER = network(), network(pooled=True), network(3), network(1)
SCORING = {"architectures": ["BertForSequenceClassification"]}
LABELS = ["rock", 'ice "I"', "ガス"]


def publish(hub):
    hub.publish("acme/original", {"model.safetensors": b"", **sentence_files("Normalize", mean_tokens=True)})
    hub.publish("port/embedder", model_files(ENCODER), cardData={"base_model": "acme/original"})
    hub.publish("acme/pooled", {**model_files(POOLED), **sentence_files("Dense", cls_token=True)})
    hub.publish("acme/classifier", model_files(CLASSIFIER, id2label=dict(enumerate(LABELS)), **SCORING))
    hub.publish("acme/reranker", model_files(RERANKER, id2label={0: "LABEL_0"}, **SCORING))


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    with Hub() as hub:
        publish(hub)
        cache = str(tmp_path_factory.mktemp("cache"))
        yield {"HF_ENDPOINT": hub.url, "XDG_CACHE_HOME": cache, "HF_TOKEN": "", "HF_HUB_OFFLINE": ""}


@pytest.fixture(scope="module")
def pulled(env, tmp_path_factory):
    repository = tmp_path_factory.mktemp("pulled") / "models"
    for name in ("port/embedder", "acme/pooled", "acme/classifier", "acme/reranker"):
        finish(start("pull", f"hf:{name}", repository, env=env))
    shutil.rmtree(env["XDG_CACHE_HOME"])
    return repository


@pytest.fixture(scope="module")
def server(pulled):
    flags = ["--disable-auto-complete-config", "--max-queued-requests=200"]
    with serving(pulled, pulled.parent, "--strict-outputs", *flags) as server:
        yield server.wait()


def ask(server, model, **columns):
    inputs = [tensor(name, "BYTES", [[text] for text in texts]) for name, texts in columns.items()]
    return outputs(infer(server, model, *inputs))


def assert_close(found, expected):
    np.testing.assert_allclose(found, np.ravel(expected), atol=1e-5)


def embedding(text):
    mean = run(ENCODER, text).mean(axis=0)
    return mean / np.linalg.norm(mean)


def test_a_pulled_repository_passes_check(pulled):
    assert "error:" not in finish(start("check", pulled))


def test_a_conversion_pools_and_cuts_as_its_original_does(server):
    given = [*TEXTS, "Small MOON " * 50_000, "ΟΔΟΣ moon𠮷"]
    meant = [*TEXTS, "small moon " * 3, "οδοσ moon 𠮷"]
    found = ask(server, "embedder", text=given)
    assert_close(found["embedding"], [embedding(text) for text in meant])
    assert found["token_count"] == [len(text.split()) + 2 for text in meant]


def test_thousands_of_texts_in_one_request_are_batched_and_come_back_in_order(server):
    expected = np.array([embedding(text) for text in TEXTS])
    picks = np.random.default_rng(0).integers(len(TEXTS), size=2000)
    texts = [TEXTS[pick] for pick in picks]
    assert_close(ask(server, "embedder", text=texts)["embedding"], expected[picks])
    counts = statistics(server, "embedder-onnx")
    assert counts["execution_count"] < counts["inference_count"]

    answer = ok(post(server, "/v1/embeddings", {"model": "embedder", "input": texts[:500]}))
    assert_close(np.ravel([item["embedding"] for item in answer["data"]]), expected[picks[:500]])


def test_weights_that_pool_by_themselves_are_taken_at_their_word(server):
    assert_close(ask(server, "pooled", text=TEXTS)["embedding"], [run(POOLED, t, output=1) for t in TEXTS])


def test_classification_gives_every_score_and_names_the_best(server):
    powers = np.exp([run(CLASSIFIER, text) for text in TEXTS])
    scores = powers / powers.sum(axis=1, keepdims=True)
    found = ask(server, "classifier", text=TEXTS)
    assert_close(found["scores"], scores)
    assert_close(found["score"], scores.max(axis=1))
    assert found["label"] == [LABELS[index] for index in scores.argmax(axis=1)]


def test_classification_takes_pairs_too(server):
    powers = np.exp(run(CLASSIFIER, "moon", "of neptune"))
    found = ask(server, "classifier", text=["moon"], text_pair=["of neptune"])
    assert_close(found["scores"], powers / powers.sum())


def test_reranking_scores_pairs_and_cuts_the_longer_text_first(server):
    given = [("moon", text) for text in TEXTS] + [("moon of", "rings " * 99), ("moon " * 99, "rings " * 50)]
    meant = [*given[:-2], ("moon of", "rings " * 11), ("moon " * 7, "rings " * 6)]
    queries, texts = zip(*given, strict=True)
    logits = np.array([run(RERANKER, *pair) for pair in meant])
    assert_close(ask(server, "reranker", query=queries, text=texts)["score"], 1 / (1 + np.exp(-logits)))


def test_serve_takes_a_hub_name_and_leaves_nothing_behind(env, tmp_path):
    (tmp_path / "tmp").mkdir()
    with serving("hf:port/embedder", tmp_path, env={**env, "TMPDIR": str(tmp_path / "tmp")}) as server:
        (item,) = json.loads(run_printed_curl(server.wait()))["data"]
        assert_close(item["embedding"], embedding("[UNK] [UNK] [UNK]"))
        assert server.stop() == 0
        assert_nothing_left(server)
    assert list((tmp_path / "tmp").iterdir()) == []


def test_serve_takes_a_local_folder_with_external_weights_a_prompt_and_every_pooling(tmp_path):
    model = network(integer="INT32")
    modes = [
        "cls_token",
        "max_tokens",
        "mean_tokens",
        "mean_sqrt_len_tokens",
        "weightedmean_tokens",
        "lasttoken",
    ]
    files = {
        **model_files(model),
        **sentence_files(**dict.fromkeys(modes, True)),
        "config_sentence_transformers.json": {"prompts": {"q": 'rings\n"'}, "default_prompt_name": "q"},
    }
    folder = tmp_path / "my model"
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes("\ufeff".encode() + as_bytes(content))
    copy = onnx.load_from_string(model.SerializeToString())
    onnx.save(copy, str(folder / WEIGHTS), save_as_external_data=True, location="model.onnx_data")

    states = run(model, "rings [UNK] small moon")
    weighted = np.average(states, axis=0, weights=range(1, 7))
    expected = [states[0], states.max(0), states.mean(0), states.sum(0) / np.sqrt(6), weighted, states[-1]]
    with serving(folder, tmp_path, "--name=local") as server:
        assert_close(ask(server.wait(), "local", text=["small moon"])["embedding"], expected)
