"""What the pipelines of hub models compute, against onnxruntime."""

import json
import shutil
import socket

import numpy as np
import onnx
import pytest
from mock_hub import HIDDEN, WEIGHTS, WORDS, Hub, as_bytes, model_files, network, run, sentence_files

from kit.command import finish, run_printed_curl, serving, start
from kit.graphs import graph
from kit.rest import assert_error, config_of, infer, ok, outputs, post, statistics, tensor
from kit.server import HOST, assert_nothing_left
from kit.waiting import until

TEXTS = ["moon", "", "small moon of neptune", "rings of neptune", "moon of small rings"]
ENCODER, POOLED, CLASSIFIER, RERANKER = network(), network(pooled=True), network(3), network(1)
SCORING = {"architectures": ["BertForSequenceClassification"]}
LABELS = ["rock", 'ice "I"', "ガス"]
DENSE = np.random.default_rng(0).standard_normal((3, HIDDEN + 1)).astype(np.float16)
TAGS = {"moon": "B-BODY", "of": "I-BODY", "neptune": "I-BODY", "[UNK]": "B-ODD", "𠮷": "I-ODD"}
KINDS = ["O", "B-BODY", "I-BODY", "B-ODD", "I-ODD"]


def safetensors(**arrays):
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        offsets = [len(body), len(body) + array.nbytes]
        header[f"linear.{name}"] = {"dtype": "F16", "shape": array.shape, "data_offsets": offsets}
        body += array.tobytes()
    return len(as_bytes(header)).to_bytes(8, "little") + as_bytes(header) + body


def with_external_words(model, location):
    """A copy that keeps its largest tensor in another file, and that file."""
    copy = onnx.load_from_string(model.SerializeToString())
    words = copy.graph.initializer[0]
    data = words.raw_data
    onnx.external_data_helper.set_external_data(words, location)
    words.ClearField("raw_data")
    return copy, data


def staged_files():
    """A decoder's cache, weights in a folder, and all that sentence-transformers can add to a pooling."""
    model, data = with_external_words(ENCODER, "tensors/words")
    cache = onnx.helper.make_tensor_value_info("past_key_values.0.key", 1, ["n", 2, "past", "width"])
    model.graph.input.append(cache)
    files = {
        **model_files(model, head_dim=2),
        **sentence_files("Normalize", "Dense"),
        "onnx/tensors/words": data,
        "onnx/model.onnx_data": b"of another graph",
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True, "include_prompt": False},
        "2_Dense/config.json": {"in_features": HIDDEN, "out_features": 3},
        "2_Dense/model.safetensors": safetensors(weight=DENSE[:, 1:], bias=DENSE[:, 0]),
        "config_sentence_transformers.json": {
            "prompts": {"query": "rings of ", "document": "", "title": "small "},
            "default_prompt_name": "title",
            "truncate_dim": 2,
        },
    }
    files["sentence_distilbert_config.json"] = files.pop("sentence_bert_config.json")
    return files


def tagger():
    """Labels each word by itself, so windows cannot change the answer."""
    return graph(
        [("Gather", ["labels", "input_ids"], "logits")],
        {"input_ids": ("INT64", ["n", "length"])},
        {"logits": ("FLOAT", ["n", "length", len(KINDS)])},
        labels=np.eye(len(KINDS), dtype=np.float32)[[KINDS.index(TAGS.get(word, "O")) for word in WORDS]],
    )


def publish(hub):
    hub.publish("acme/staged", staged_files())
    tagging = {"architectures": ["BertForTokenClassification"], "id2label": dict(enumerate(KINDS))}
    hub.publish("acme/tagger", model_files(tagger(), **tagging))
    hub.publish("acme/escaping", model_files(with_external_words(ENCODER, "../config.json")[0]))
    chat = {"sentence_bert_config.json": {"modality_config": {"text": {}, "message": {}}}}
    hub.publish("acme/chat", {**staged_files(), **chat})
    hub.publish("acme/partial", model_files(with_external_words(ENCODER, "words")[0]))
    hub.publish("acme/original", {"model.safetensors": b"", **sentence_files("Normalize", mean_tokens=True)})
    hub.publish("port/embedder", model_files(ENCODER), cardData={"base_model": "acme/original"})
    hub.publish("acme/pooled", {**model_files(POOLED), **sentence_files("Dense", cls_token=True)})
    hub.publish("acme/classifier", model_files(CLASSIFIER, id2label=dict(enumerate(LABELS)), **SCORING))
    hub.publish("acme/reranker", model_files(RERANKER, id2label={0: "LABEL_0"}, **SCORING))


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    with Hub() as hub:
        publish(hub)
        yield hub.env(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def pulled(env, tmp_path_factory):
    repository = tmp_path_factory.mktemp("pulled") / "models"
    names = ["port/embedder", "acme/pooled", "acme/classifier", "acme/reranker", "acme/staged", "acme/tagger"]
    for pull in [start("pull", f"hf:{name}", repository, env=env) for name in names]:
        finish(pull)
    shutil.rmtree(env["XDG_CACHE_HOME"])
    return repository


@pytest.fixture(scope="module")
def server(pulled):
    flags = ["--disable-auto-complete-config", "--max-queued-requests=200"]
    with serving(pulled, pulled.parent, "--strict-outputs", *flags) as server:
        yield server.wait()


def send(server, model, wanted=(), **columns):
    inputs = [tensor(name, "BYTES", [[text] for text in texts]) for name, texts in columns.items()]
    return infer(server, model, *inputs, outputs=[{"name": name} for name in wanted])


def ask(server, model, wanted=(), **columns):
    return outputs(send(server, model, wanted, **columns))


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


@pytest.mark.parametrize(("query", "text", "kept"), [(9001, 9000, 7), (9000, 9001, 6), (9000, 9000, 6)])
def test_of_two_very_long_texts_the_longer_keeps_the_odd_token(server, query, text, kept):
    found = ask(server, "reranker", query=["of " * query], text=["neptune " * text])
    assert_close(found["score"], 1 / (1 + np.exp(-run(RERANKER, "of " * kept, "neptune " * (13 - kept)))))


def test_truncate_chooses_the_side_or_refuses(server):
    text = "rings " * 3000 + "small moon of neptune"
    found = ask(server, "embedder", text=[text, text, "moon " * 6], truncate=["right", "left", "none"])
    meant = ["rings " * 6, "rings rings small moon of neptune", "moon " * 6]
    assert_close(found["embedding"], [embedding(each) for each in meant])
    too_long = send(server, "embedder", text=["moon " * 7], truncate=["none"])
    assert_error(too_long, 400, "the text is too long: this model takes 8 tokens")
    pair = send(server, "reranker", query=["moon " * 7], text=["moon " * 7], truncate=["none"])
    assert_error(pair, 400, "the text is too long: this model takes 16 tokens")
    assert_error(send(server, "embedder", text=["moon"], truncate=["middle"]), 400, "truncate must be")


def test_a_run_of_any_length_gives_the_tokens_of_a_short_one(server):
    runs = ["\u0301\u0323" * 100_000, " " * 100_000, " " + "x" * 100_000]
    found = ask(server, "embedder", text=[f"moon{each} rings" for each in runs])
    assert_close(found["embedding"], [embedding(f"moon {each} rings") for each in ("", "", "[UNK]")])


def test_a_slow_text_lets_others_pass_and_ends_when_its_client_leaves(server):
    def count(kind):
        return statistics(server, "pooled-tokenizer")[kind]

    before = count("execution_count")
    # Marks give no tokens, so all of these would be read.
    body = json.dumps({"text": "\u0301\u0323" * 2_000_000}, ensure_ascii=False).encode()
    head = f"POST /v2/models/pooled/generate HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection((HOST, int(server.url.rpartition(":")[2]))) as client:
        client.sendall(head.encode() + body)
        until(lambda: count("execution_count") > before)
        answered = count("inference_stats")["success"]["count"]
        assert ask(server, "pooled", text=["moon"])["token_count"] == [3]
        assert count("inference_stats")["success"]["count"] == answered + 1
    until(lambda: count("inference_stats")["fail"]["count"] == 1)


def test_the_tokenizer_lists_all_tokens_with_their_bytes(server):
    text = "MÖON𠮷 🌑x" + " of" * 1000
    found = json.loads(ask(server, "embedder-tokenizer", ["tokens"], text=[text])["tokens"][0])
    assert len(found) == 1005
    assert [tuple(token.values()) for token in found[:4] + found[-2:]] == [
        (2, "[CLS]", True, None, None),
        (4, "MÖON", False, 0, 5),
        (10, "𠮷", False, 5, 9),
        (1, "🌑x", False, 10, 15),
        (5, "of", False, 3013, 3015),
        (3, "[SEP]", True, None, None),
    ]


def test_prompts_stages_and_a_decoders_caches(server):
    def staged(prompt, text):
        mean = run(ENCODER, f"{prompt} {text}")[len(prompt.split()) + bool(prompt) :].mean(axis=0)
        return np.tanh(DENSE[:, 1:] @ (mean / np.linalg.norm(mean)) + DENSE[:, 0])[:2]

    found = ask(server, "staged", text=["moon", "moon " * 9])
    assert_close(found["embedding"], [staged("small", "moon"), staged("small", "moon " * 5)])
    found = ask(server, "staged", text=["moon", "moon"], prompt_name=["query", "document"])
    assert_close(found["embedding"], [staged("rings of", "moon"), staged("", "moon")])
    assert_error(send(server, "staged", text=["moon"], prompt_name=["q"]), 400, "document, query, title")
    config = config_of(server, "staged")
    assert config["parameters"]["despina.prompt_names"]["string_value"] == "query,document,title"
    assert config["output"][0]["dims"] == [2]


@pytest.mark.parametrize(
    ("name", "fault"),
    [("escaping", "outside its folder"), ("partial", "is missing"), ("chat", "chat template")],
)
def test_what_could_not_run_as_published_is_refused(env, tmp_path, name, fault):
    assert fault in finish(start("pull", f"hf:acme/{name}", tmp_path, env=env), 1)


def entities(server, text, **more):
    (found,) = ask(server, "tagger", text=[text], **more)["entities"]
    return [(each["entity_group"], each["word"], each["start"], each["end"]) for each in json.loads(found)]


def test_entities_lie_where_the_text_has_them(server):
    assert entities(server, "") == []
    assert entities(server, "🌑𠮷 small MÖON of  Neptune moon") == [
        ("ODD", "🌑 𠮷", 0, 2),
        ("BODY", "moon of neptune", 9, 25),
        ("BODY", "moon", 26, 30),
    ]


def test_a_long_text_keeps_all_its_entities_unless_it_is_to_be_cut(server):
    text = "small moon of neptune rings " * 100
    every = [("BODY", "moon of neptune", at + 6, at + 21) for at in range(0, len(text), 28)]
    assert entities(server, text) == every
    assert entities(server, text, truncate=["right"]) == every[:3]
    assert entities(server, text, truncate=["left"]) == every[-3:]
    assert_error(send(server, "tagger", text=[text], truncate=["none"]), 400, "takes 16 tokens")
    assert_error(send(server, "tagger", text=[text * 40]), 400, "takes 16384 tokens")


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
    (folder / "onnx/data").mkdir()
    copy = onnx.load_from_string(model.SerializeToString())
    onnx.save(copy, str(folder / WEIGHTS), save_as_external_data=True, location="data/all")

    states = run(model, "rings [UNK] small moon")
    weighted = np.average(states, axis=0, weights=range(1, 7))
    expected = [states[0], states.max(0), states.mean(0), states.sum(0) / np.sqrt(6), weighted, states[-1]]
    with serving(folder, tmp_path, "--name=local") as server:
        assert_close(ask(server.wait(), "local", text=["small moon"])["embedding"], expected)
