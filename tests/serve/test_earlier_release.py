"""
A repository that release 0634ca1 pulled, and its hub cache, give the same vectors today.

earlier_release.json holds every file that it wrote for `despina pull hf:acme/tiny models`, but for the weights,
which are made again here. It is a record: never write it anew with a later release.
"""

import hashlib
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kit.command import finish, serving, start
from kit.graphs import graph
from kit.rest import ok, post

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "moon", "of", "neptune", "rings", "small"]
TABLE = (np.arange(11 * 4, dtype=np.float32).reshape(11, 4) * 7 % 13 - 6) / 8
MAX_TOKENS = 8
TEXTS = ["moon", "", "Small MOON of Triton", "rings of neptune " * 5]


def weights():
    """A token's vector is the square of its row of the table, plus the sum of the rows of all unmasked tokens."""
    nodes = [
        ("Gather", ["table", "input_ids"], "own"),
        ("Cast", ["attention_mask"], "flat", {"to": 1}),
        ("Unsqueeze", ["flat", "last"], "mask"),
        ("Mul", ["own", "mask"], "masked"),
        ("ReduceSum", ["masked", "tokens"], "context"),
        ("Mul", ["own", "own"], "squared"),
        ("Add", ["squared", "context"], "last_hidden_state"),
    ]
    inputs = dict.fromkeys(("input_ids", "attention_mask"), ("INT64", ["n", "length"]))
    outputs = {"last_hidden_state": ("FLOAT", ["n", "length", 4])}
    return graph(
        nodes, inputs, outputs, table=TABLE, last=np.array([2]), tokens=np.array([1])
    ).SerializeToString()


def expected(text):
    words = [word if word in WORDS else "[UNK]" for word in text.lower().split()][: MAX_TOKENS - 2]
    rows = TABLE[[WORDS.index(word) for word in ("[CLS]", *words, "[SEP]")]]
    mean = (rows**2 + rows.sum(axis=0)).mean(axis=0)
    return mean / np.linalg.norm(mean)


@pytest.fixture
def written(tmp_path):
    record = Path(__file__).with_name("earlier_release.json").read_text()
    assert hashlib.sha256(weights()).hexdigest() in record, "these are not the weights that it fetched"
    for name, text in json.loads(record).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(weights() if text is None else text.encode())
    return tmp_path


@pytest.mark.parametrize("source", ["repository", "cache"])
def test_the_vectors_are_the_same(written, source):
    env = {"XDG_CACHE_HOME": str(written / source), "HF_HUB_OFFLINE": "1", "HF_TOKEN": ""}
    env |= {"HF_HUB_CACHE": str(written / "none"), "HF_TOKEN_PATH": str(written / "none")}
    with serving("hf:acme/tiny" if source == "cache" else written / "models", written, env=env) as server:
        answer = ok(post(server.wait(), "/v1/embeddings", {"model": "tiny", "input": TEXTS}))
    found = [row["embedding"] for row in answer["data"]]
    np.testing.assert_allclose(found, [expected(text) for text in TEXTS], atol=1e-6)


def test_a_prune_leaves_what_its_server_uses_though_that_takes_no_lock(written):
    """Its ONNX worker holds no file open. The signs are a shell, and links in the folder that the shell names."""
    [cached] = written.glob("cache/**/model.onnx")
    link = written / "temporary/scratch-x/tiny-onnx/1/model.onnx"
    link.parent.mkdir(parents=True)
    link.symlink_to(cached)
    env = {"XDG_CACHE_HOME": str(written / "cache")}
    shell = ["/bin/sh", "-c", "read -r line", "despina-janitor", written / "temporary"]
    with subprocess.Popen(shell, stdin=subprocess.PIPE):
        assert "it is in use" in finish(start("cache", "prune", "--all", env=env)) and cached.exists()
    assert "Removed" in finish(start("cache", "prune", "--all", env=env)) and not cached.exists()
