"""The commands in examples/README.md, as they are written there."""

import json
import re
import shlex
import subprocess

import numpy as np
import pytest
from mock_hub import Hub, model_files, network, run

from kit.command import finish, serving, start
from kit.server import CHECKOUT
from kit.waiting import PATIENCE

BLOCKS = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "examples/README.md").read_text(), re.S)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs the block that holds some words, on free ports. Returns what each line after `serve` printed."""
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    monkeypatch.chdir(tmp_path)

    def follow(words, before=""):
        [block] = [block for block in BLOCKS if words in block]
        lines = iter((before + block).replace("\\\n", "").splitlines())
        while (command := shlex.split(next(lines)))[:2] != ["despina", "serve"]:
            finish(start(*command[1:]))
        with serving(command[2], tmp_path, *command[3:]) as server:
            return [output_of(line, server.wait()) for line in lines]

    return follow


def output_of(line, server):
    line = line.replace("127.0.0.1:8000", server.http).replace("127.0.0.1:8002/metrics", server.metrics_url)
    return subprocess.check_output(line, shell=True, text=True, timeout=PATIENCE)


def test_the_first_requests(follow):
    sketch, count, metric, numbers, words = follow("read_sketch", before="despina serve examples/models\n")
    assert json.loads(sketch)["probabilities"][0] > 0.9
    assert json.loads(count)["words"] == 4 and re.search(r"^words_total\{.*\} 4$", metric, re.M)
    assert re.findall(r'"number":(\d)', numbers) == ["3", "2", "1"]
    assert re.findall(r'"word":"(\w+)"', words) == ["a", "moon", "of", "Neptune"]


def test_padding_and_why_its_batch_closed(follow):
    answer, metric = follow("examples/padding")
    assert json.loads(answer)["totals"] == [1, 3, 6]
    assert re.findall(r'reason="(\w+)".* 1$', metric, re.M) == ["delay"]


def test_a_typescript_model_calls_one_that_imports_a_package(follow):
    [answer] = follow("examples/spelling")
    assert json.loads(answer)["corrected"] == "Despina, Triton"


def test_strict_outputs_refuses_the_mistyped_model(follow):
    [answer] = follow("--strict-outputs")
    assert "returned output 'mean' as FP64, but declares FP32" in json.loads(answer)["error"]


def test_pulled_models_classify_and_rerank(follow, tmp_path, monkeypatch):
    """Tiny models stand in for the hub's, under their names."""
    classifier, reranker = network(2), network(1)
    scoring = {"architectures": ["BertForSequenceClassification"]}
    labels = ["NEGATIVE", "POSITIVE"]
    with Hub() as hub:
        files = model_files(classifier, id2label=dict(enumerate(labels)), **scoring)
        hub.publish("distilbert/distilbert-base-uncased-finetuned-sst-2-english", files)
        files = model_files(reranker, id2label={0: "LABEL_0"}, **scoring)
        hub.publish("cross-encoder/ms-marco-MiniLM-L6-v2", files)
        for name, value in hub.env(tmp_path).items():
            monkeypatch.setenv(name, value)
        sentiment, ranking = map(json.loads, follow("despina pull"))
    assert sentiment["label"] == labels[run(classifier, "[UNK] [UNK] moon").argmax()]
    texts = ["[UNK] moon of neptune", "small rings"]
    logits = np.ravel([run(reranker, "[UNK] moon [UNK]", text) for text in texts])
    np.testing.assert_allclose(ranking["score"], 1 / (1 + np.exp(-logits)), atol=1e-5)


def test_check_gives_the_broken_repositorys_mistakes_as_json():
    report = json.loads(finish(start("check", "examples/broken", "--json", cwd=CHECKOUT), 1))
    places = [(problem["model"], problem["line"]) for problem in report["problems"]]
    assert places == [("digits", 2), ("digits", 3), ("read_sketch", 15), ("sketch_to_pixels", 1)]
