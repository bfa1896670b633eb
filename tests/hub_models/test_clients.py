"""Client libraries with their default settings, against three models of the hub in one server."""

import io
import os
import wave

import numpy as np
import pytest
import requests

from kit.command import finish, start
from kit.server import Server, running
from kit.task_models import classifiers, viewer

# Set before the libraries are imported: none may fetch tables, read a .env file, or report on its use.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION", AWS_EC2_METADATA_DISABLED="true"
)

import cohere
import litellm
import openai
from huggingface_hub import InferenceClient

litellm.telemetry = False
litellm.disable_hf_tokenizer_download = True

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
LISTENER = "openai/whisper-tiny"
QUERY = "Which planet does Despina circle?"
DOCUMENTS = ["Bread needs yeast.", "Despina is a small moon that circles Neptune.", "Mars is a planet."]
KEY = "none"

pytestmark = [
    pytest.mark.usefixtures("only_loopback"),
    # Pydantic says these of LiteLLM's own types.
    pytest.mark.filterwarnings("ignore:.*ReadOnly", "ignore:Pydantic serializer warnings"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("clients") / "models"
    for source in (RERANKER, EMBEDDER, LISTENER):
        finish(start("pull", f"hf:{source}", repository), timeout=240)
    with Server(repository) as started:
        yield started.wait(timeout=240)


def generate(server, source, **request):
    """The model's answer on Triton's route, which its own tests hold to its library's."""
    answer = requests.post(f"{server.url}/v2/models/{source.split('/')[1]}/generate", **request, timeout=120)
    assert answer.ok, answer.text
    return answer.json()


def logits(server, documents=DOCUMENTS):
    return generate(server, RERANKER, json={"query": [QUERY] * len(documents), "text": documents})["score"]


def near(expected):
    return pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("client", [cohere.Client, cohere.ClientV2])
def test_cohere_reranks(server, client):
    answer = client(KEY, base_url=server.url).rerank(
        model=RERANKER, query=QUERY, documents=DOCUMENTS, top_n=2
    )
    assert [result.index for result in answer.results] == [1, 2]
    assert [result.relevance_score for result in answer.results] == near(logits(server)[1:])
    assert answer.meta.tokens.input_tokens > 0


def test_cohere_needs_no_model_and_gets_its_documents_back(server):
    documents = [{"text": text} for text in DOCUMENTS]
    answer = cohere.Client(KEY, base_url=server.url).rerank(
        query=QUERY, documents=documents, return_documents=True
    )
    assert answer.results[0].document.text == DOCUMENTS[1]


def test_cohere_cuts_documents_by_tokens(server):
    answer = cohere.ClientV2(KEY, base_url=server.url).rerank(
        model=RERANKER,
        query=QUERY,
        documents=["é is a small moon of Neptune", "a moon"],
        max_tokens_per_doc=4,
    )
    scores = [result.relevance_score for result in sorted(answer.results, key=lambda result: result.index)]
    assert scores == near(logits(server, ["é is a small", "a moon"]))


# Not "huggingface", for which it also asks the hub about the model, wherever that is served.
@pytest.mark.parametrize("provider", ["cohere", "jina_ai", "hosted_vllm"])
def test_litellm_reranks(server, provider):
    answer = litellm.rerank(f"{provider}/{RERANKER}", QUERY, DOCUMENTS, api_base=server.url, api_key=KEY)
    expected = np.array(logits(server))[[1, 2, 0]]
    assert [result["index"] for result in answer.results] == [1, 2, 0]
    assert [result["relevance_score"] for result in answer.results] == near(expected.tolist())


def test_texts_get_the_sigmoid_of_the_logits(server):
    ranks = requests.post(
        f"{server.url}/rerank", json={"query": QUERY, "texts": DOCUMENTS}, timeout=60
    ).json()
    chances = 1 / (1 + np.exp(-np.array(logits(server))))
    assert {rank["index"]: rank["score"] for rank in ranks} == near(dict(enumerate(chances)))


def test_inference_client_embeds_and_compares(server):
    client = InferenceClient(server.url, token=KEY)
    vectors = np.reshape(generate(server, EMBEDDER, json={"text": [QUERY, *DOCUMENTS]})["embedding"], (4, -1))
    np.testing.assert_allclose(client.feature_extraction(QUERY), vectors[:1], atol=1e-4)
    np.testing.assert_allclose(client.feature_extraction(DOCUMENTS, truncate=True), vectors[1:], atol=1e-4)
    assert client.sentence_similarity(QUERY, DOCUMENTS) == near((vectors[1:] @ vectors[0]).tolist())


def test_each_model_has_a_base_url(server):
    base = f"{server.url}/models/{EMBEDDER.split('/')[1]}"
    client = InferenceClient(base, token=KEY, provider="hf-inference")
    assert client.health_check()
    assert client.get_endpoint_info()["max_input_length"] == 256
    (tokens,) = requests.post(f"{base}/tokenize", json={"inputs": "é moon"}, timeout=60).json()
    assert [(token["start"], token["stop"]) for token in tokens] == [
        (None, None),
        (0, 2),
        (3, 7),
        (None, None),
    ]
    refusal = requests.post(f"{base}/embed", json={"inputs": "moon " * 300, "truncate": False}, timeout=60)
    assert (refusal.status_code, "the text is too long" in refusal.json()["error"]) == (400, True)


def test_speech_is_the_same_for_each_client(server):
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes((8000 * np.sin(np.arange(16_000) / 6)).astype("<i2").tobytes())
    sound = sound.getvalue()
    text = generate(server, LISTENER, data=sound)["text"]
    assert InferenceClient(server.url, token=KEY).automatic_speech_recognition(sound).text == text
    audio = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY).audio
    assert audio.transcriptions.create(model="whisper-1", file=sound).text == text
    whole = audio.transcriptions.create(
        model=LISTENER, file=sound, language="en", response_format="verbose_json"
    )
    assert (whole.language, whole.duration) == ("en", near(1))
    assert "".join(segment.text for segment in whole.segments).split() == whole.text.split()
    assert audio.translations.create(model="whisper-1", file=sound, response_format="vtt").startswith(
        "WEBVTT"
    )


def test_inference_client_classifies_with_made_up_models(tmp_path_factory):
    with running(tmp_path_factory, [classifiers, viewer]) as server:
        sorter, spotter, sole = (
            InferenceClient(server.url + base, token=KEY)
            for base in ("/models/sorter", "/models/spotter", "")
        )
        assert [(each.label, each.score) for each in sorter.text_classification("moon")] == [
            ("text", 4),
            ("pair", 0),
        ]
        assert [(each.entity_group, each.end) for each in spotter.token_classification("moon")] == [
            ("MOON", 4)
        ]
        picture = b"\xff\xd8" * 30
        assert [each.label for each in sole.image_classification(picture)] == ["60 bytes", "other"]
        named = InferenceClient(f"{server.url}/models/viewer", token=KEY)
        assert [each.label for each in named.image_classification(picture, top_k=1)] == ["80 bytes"]
