"""The routes of Cohere, of Text Embeddings Inference and of OpenAI's speech, on made-up models."""

import math
import re

import openai
import pytest
import requests
from openai_models import client_of

from kit.command import run_printed_curl, serving
from kit.models import model_source
from kit.repository import write_model
from kit.server import Server, running
from kit.task_models import classifiers, listener, ranker, reader, viewer
from kit.waiting import until

FILE = b"\xff\xd8\x00\r\n"
DOCUMENTS = ["a ring", "é and moon moon", "moon"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [ranker, reader, classifiers, viewer, listener]) as started:
        yield started


def send(server, path, **body):
    return requests.post(server.url + path, json=body, timeout=30)


def post(server, path, **body):
    answer = send(server, path, **body)
    assert answer.ok, answer.text
    return answer.json()


def ranks(answer):
    return [(result["index"], result["relevance_score"]) for result in answer["results"]]


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank", "/"])
def test_documents_are_ranked_by_the_only_reranker(server, path):
    documents = [*DOCUMENTS[:2], {"text": "moon", "id": 7}]
    answer = post(
        server, path, query="moon", documents=documents, top_n=2, return_documents=True, truncate=True
    )
    assert (answer["model"], ranks(answer)) == ("ranker", [(1, 2), (2, 1)])
    assert [result["document"] for result in answer["results"]] == [{"text": DOCUMENTS[1]}, documents[2]]
    assert post(server, path, query="moon", documents=[])["results"] == []


def test_a_document_is_cut_by_the_models_own_tokens(server):
    for most, score in [(2, 0), (3, 1), (4, 2), (4096, 2)]:
        answer = post(server, "/v2/rerank", query="moon", documents=DOCUMENTS, max_tokens_per_doc=most)
        assert dict(ranks(answer)) == {0: 0, 1: score, 2: 1}


def test_texts_get_a_sigmoid_unless_they_ask_for_raw_scores(server):
    answer = post(server, "/rerank", query="moon", texts=DOCUMENTS[:2], raw_scores=True, return_text=True)
    assert answer == [
        {"index": 1, "score": 2, "text": DOCUMENTS[1]},
        {"index": 0, "score": 0, "text": "a ring"},
    ]
    answer = post(server, "/rerank", query="moon", texts=DOCUMENTS[:2])
    assert answer == [
        {"index": 1, "score": pytest.approx(1 / (1 + math.exp(-2)))},
        {"index": 0, "score": 0.5},
    ]


@pytest.mark.parametrize(
    ("fields", "truncate", "prompt"),
    [
        ({}, "", ""),
        ({"truncate": True, "input_type": "query"}, "right", "query"),
        ({"truncate": "START", "input_type": "passage"}, "left", "document"),
        ({"truncate": "NONE", "input_type": "clustering"}, "none", ""),
        ({"truncation_direction": "Left", "prompt_name": "own", "input_type": "query"}, "left", "own"),
    ],
)
def test_the_cut_and_the_prompt_reach_the_model(server, fields, truncate, prompt):
    texts = ["a" * size for size in (6, 1, 5, 2, 4, 0)]
    expected = [[len(text), len(truncate), len(prompt)] for text in texts]
    assert post(server, "/embed", inputs=texts, normalize=False, **fields) == expected
    assert [
        item["embedding"] for item in post(server, "/v1/embeddings", input=texts, **fields)["data"]
    ] == expected


def test_vectors_are_scaled_and_compared(server):
    assert post(server, "/models/reader", inputs="abc", truncate=False) == [[0.6, 0.8, 0]]
    inputs = {"source_sentence": "abc", "sentences": ["abc", ""]}
    for path in ("/", "/similarity"):
        assert post(server, path, inputs=inputs, parameters={"truncate": False}) == pytest.approx([1, 0.8])


def test_predict_tells_a_pair_from_a_batch(server):
    def scores(text, pair):
        both = [{"label": "text", "score": text}, {"label": "pair", "score": pair}]
        return both if text >= pair else both[::-1]

    assert post(server, "/predict", inputs="a") == scores(1, 0)
    assert post(server, "/predict", inputs=["a", "bc"]) == scores(1, 2)
    assert post(server, "/predict", inputs=[["abc", "d"], ["a"]]) == [scores(3, 1), scores(1, 0)]
    assert post(server, "/models/sorter", inputs="a", parameters={"top_k": 1}) == [scores(1, 0)[:1]]
    assert post(server, "/models/sorter", inputs=["a", "bc"]) == [scores(1, 0), scores(2, 0)]
    assert [entity["word"] for entity in post(server, "/", model="spotter", inputs="Triton")] == ["Triton"]


def test_an_ensemble_tokenizes_with_its_step(server):
    (tokens,) = post(server, "/tokenize", inputs="é moon")
    assert [(token["text"], token["start"]) for token in tokens] == [("<s>", None), ("é", 0), ("moon", 3)]
    assert post(server, "/models/ranker/tokenize", inputs=["é moon"], add_special_tokens=False) == [
        tokens[1:]
    ]


def test_info_and_health(server):
    def get(path):
        return requests.get(server.url + path, timeout=30)

    info = get("/models/reader/info").json()
    assert (info["model_id"], info["max_input_length"], info["model_type"]) == (
        "reader",
        256,
        {"embedding": {}},
    )
    assert get("/models/sorter/info").json()["model_type"]["classifier"]["id2label"] == {
        "0": "text",
        "1": "pair",
    }
    assert [get(f"{base}/health").status_code for base in ("", "/models/reader", "/models/no")] == [
        200,
        200,
        503,
    ]


def test_pictures_come_as_a_body_or_as_base64(server):
    answer = requests.post(server.url, data=FILE, headers={"Content-Type": "image/jpeg"}, timeout=30)
    assert answer.json() == [{"label": "5 bytes", "score": 0.9}, {"label": "other", "score": 0.1}]
    assert post(server, "/models/viewer", inputs="AAAA", parameters={"top_k": 1})[0]["label"] == "4 bytes"
    assert post(server, "/v1/embeddings", model="viewer", input="data:,a")["data"][0]["embedding"] == [7]


def test_speech_in_each_format(server):
    def hear(**fields):
        return client_of(server).audio.transcriptions.create(model="whisper-1", file=FILE, **fields)

    assert hear(language="fr", temperature=0, stream=False).text == f"{FILE.hex()} fr"
    assert hear(response_format="text") == f"{FILE.hex()}\n"
    srt = "1\n00:00:00,000 --> 00:00:01,500\na <b>\n\n2\n00:01:00,000 --> 01:01:01,250\nc d\n\n"
    assert hear(response_format="srt") == srt
    assert hear(response_format="vtt").startswith("WEBVTT\n\n00:00:00.000 --> 00:00:01.500\na &lt;b&gt;\n\n")
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "segment"}
    whole = requests.post(
        f"{server.url}/v1/audio/translations", fields, files={"file": FILE}, timeout=30
    ).json()
    assert (whole["text"], whole["language"], whole["duration"]) == (f"{FILE.hex()} translate", "en", 3661.3)
    assert whole["segments"][0] == {"id": 0, "start": 0, "end": 1.5, "text": " a <b>"}
    for fields, problem in [
        ({"prompt": "Neptune"}, "has no input 'prompt'"),
        ({"temperature": 0.5}, "has no input 'temperature'"),
        ({"timestamp_granularities": ["word"]}, "is not supported"),
        ({"response_format": "diarized_json"}, "must be one of json"),
    ]:
        with pytest.raises(openai.BadRequestError, match=problem):
            hear(**fields)
    chunks = post(server, "/models/listener", inputs="AAAA", parameters={"return_timestamps": True})["chunks"]
    assert chunks[0] == {"text": " a <b>", "timestamp": [0, 1.5]}


@pytest.mark.parametrize(
    ("path", "body", "problem"),
    [
        (
            "/",
            {"inputs": "a"},
            "several models fit this request: 'reader', 'sorter', 'spotter'.*/models/NAME",
        ),
        ("/models/sorter/embed", {"inputs": "a"}, "cannot embed: it needs an output 'embedding'"),
        ("/models/reader/tokenize", {"inputs": "a"}, "cannot tokenize"),
        ("/embed", {"inputs": ["a"] * 2049}, "may have 2048"),
        ("/embed", {"inputs": "a", "truncate": "middle"}, "'truncate' must be"),
        ("/embed", {"inputs": "a", "pooling": "max"}, "'pooling' is not supported"),
        ("/predict", {"inputs": ["a", "b", "c"]}, "a pair of strings"),
        ("/predict", {"inputs": "a", "raw_scores": True}, "asks for other scores"),
        ("/rerank", {"query": "a", "texts": ["a"], "truncate": "left"}, "has no input 'truncate'"),
        ("/rerank", {"query": "a", "documents": [{"title": "a"}]}, r"'documents\[0\]' must be"),
        ("/rerank", {"query": "a" * 100_000, "texts": [""] * 2048}, "input 'query'.*--http-max-input-size"),
    ],
)
def test_a_refusal_names_its_cause(server, path, body, problem):
    answer = send(server, path, **body)
    assert (answer.status_code, answer.json()["error_type"]) == (400, "Validation")
    assert re.search(problem, answer.json()["error"])


def test_on_demand_a_name_loads_its_model_and_nothing_is_guessed(repository, serve):
    ranker(repository)
    listener(repository)
    server = serve("--model-control-mode=on-demand")
    assert len(post(server, "/models/ranker/tokenize", inputs="a")[0]) == 2
    assert client_of(server).audio.transcriptions.create(model="listener", file=FILE).text == FILE.hex()
    assert "loads its models on demand" in send(server, "/rerank", query="a", texts=["a"]).json()["error"]


def test_no_model_is_chosen_until_the_first_ones_have_loaded(repository, tmp_path):
    reader(repository)
    gate = tmp_path / "gate"
    wait = f"import os\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)"
    config = (repository / "reader/config.pbtxt").read_text()
    write_model(repository, "rival", config, model_source("pass", wait))
    with Server(repository) as server:
        server.wait("live")
        until(lambda: send(server, "/models/reader/embed", inputs="a").ok)
        assert send(server, "/embed", inputs="a").status_code == 503
        gate.touch()
        assert "'reader', 'rival'" in send(server.wait(), "/embed", inputs="a").json()["error"]
        answer = send(server, "/rerank", query="a", texts=["a"])
        assert answer.status_code == 404 and "from 'query' and 'text' to 'score'" in answer.json()["error"]


@pytest.mark.parametrize(
    ("model", "expected"), [(ranker, "relevance_score"), (viewer, "5 bytes"), (listener, FILE.hex())]
)
def test_the_printed_curl_line_fits_the_task(repository, tmp_path, monkeypatch, model, expected):
    model(repository)
    (tmp_path / "FILE").write_bytes(FILE)
    with serving(repository, tmp_path) as server:
        server.wait()
        monkeypatch.chdir(tmp_path)
        assert expected in run_printed_curl(server)
